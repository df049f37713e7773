"""How the archive was made: this module, run with the package of commit 3ca62e7. Never write it again."""

import json
import os
import shutil
import tarfile
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from tests.golden.release1.cases import numbers
from tests.golden.release2.cases import ARCHIVE, BASELINES, CROSSVAL, DATA, arguments, fit, large_weights
from tests.graphs.samples import write_tu
from tests.science.cubes import save, weather
from tests.support.cli import last_run, logged, run
from tests.support.files import write_cifar10
from tests.text.files import labelled, prose, talks, write_jsonl, write_records, write_txt
from tests.vision import annotated, layouts, shards, tables


def write_images(root):
    write_cifar10(root / "CIFAR10", per_file=10)
    writers = {"CIFAR100": layouts.write_cifar100, "SVHN": layouts.write_svhn, "MNIST": layouts.write_mnist}
    writers |= {"ImageNet16": layouts.write_imagenet16, "ImageNet": layouts.write_imagenet}
    writers |= {"Flowers102": layouts.write_flowers, "Food101": layouts.write_food, "MIT67": layouts.write_mit67}
    writers |= {"Sport8": layouts.write_sport8, "Aircraft": layouts.write_aircraft, "StanfordCars": layouts.write_cars}
    writers |= {"PersonCOCO": layouts.write_coco, "VOCSegmentation": annotated.write_voc, "hdf5": layouts.write_hdf5}
    writers |= {"table": tables.write_tables, "masks": annotated.write_masks, "boxes": annotated.write_boxes}
    for name, write in writers.items():
        write(root / name)
    layouts.write_mnist(root / "FashionMNIST", "FashionMNIST")
    layouts.write_class_folders(root / "folder")
    for number in range(0, 18, 3):
        shutil.copy(root / f"folder/ant/folder_{number}.jpg", root / f"folder/ant/copy_{number}.jpg")
    shutil.make_archive(root / "folder", "zip", root / "folder")
    tables.write_parquet(root / "parquet", each=24, size=(12, 10))
    shards.write_shards(root / "shards", each=16, size=(12, 10))


def write_others(root):
    write_txt(root / "a.txt", prose(30))
    write_jsonl(root / "b.jsonl", prose(16, seed=1))
    write_records(root / "chats.jsonl", talks(60))
    write_records(root / "texts.jsonl", labelled(50))
    days, values = np.datetime64("2024-01-01") + np.arange(56), numbers(56) / 4
    rows = {
        "untidy": ["size,colour,day,sold"]
        + [f"{n / 8 if n % 5 else ''},{['red', 'blue', ''][n % 3]},{n % 28 + 1} Feb 2024,{n % 2}" for n in range(50)],
        "repeats": ["x,kind"] + [f"{values[n % 36]},{'ab'[n % 2]}" for n in range(50)],
        "dated": ["date,heat,load"] + [f"{days[n]},{n % 7 / 2},{values[n]}" for n in range(56)],
        "series": ["shop,day,sales"] + [f"{'ab'[n % 2]},{days[n // 2]},{values[n]}" for n in range(56)],
    }
    for name, lines in rows.items():
        (root / f"{name}.csv").write_text("\n".join(lines) + "\n")
    np.savez(root / "arrays.npz", x=numbers(50, 3) / 4, u=numbers(50, 1, modulus=97) / 2)
    save(weather(50, missing=False), root / "weather.nc")
    chunks = {"sst": {"chunks": (4, 5, 6)}, "u": {"chunks": (4, 2, 5, 6)}}
    save(weather(56, missing=False), root / "weather.zarr", zarr_format=2, encoding=chunks)
    (root / "graphs").mkdir()
    write_tu(root / "graphs")


def write_run(name, folder):
    folder.mkdir(parents=True)
    expected = fit(*arguments(name), "--seed_everything=5")
    shutil.copy(last_run() / "config.yaml", folder)
    shutil.move("run.ckpt", folder)
    if name in BASELINES:
        run("predict", f"--ckpt_path={folder}/run.ckpt", "--data.predict_on=val")
        shutil.copy(last_run() / "predictions.pt", folder)
        run("validate", f"--ckpt_path={folder}/run.ckpt")
        (expected["val_loss"],) = logged("val_loss")
    torch.save(expected, folder / "expected.pt")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["XDG_CACHE_HOME"] = scratch
        Path("files").mkdir()
        # Pixels in a pattern, which the archive can compress.
        with patch.object(layouts, "noise", lambda seed, *shape: (numbers(*shape) + seed % 251).astype(np.uint8)):
            write_images(Path("files"))
        write_others(Path("files"))
        for case in DATA:
            write_run(case, Path("runs", case))
        Path("runs/weights.json").write_text(json.dumps(large_weights()))
        run("crossval", *CROSSVAL)
        shutil.move("crossval", "runs")
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for part in "files", "runs":
                archive.add(part, filter=anonymous)
