"""Hugging Face's imagefolder layout, where each split's `metadata` file names the images beside it."""

from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import datamodules as dm

GREYS = {"train": 40, "validation": 200, "dev/more": 120}


def write_set(suffix="jsonl"):
    table = pd.DataFrame({"file_name": ["0.png", "1.png"], "label": ["oak", "elm"]})
    for split, grey in GREYS.items():
        (folder := Path("set", split)).mkdir(parents=True)
        for n in range(2):
            Image.new("RGB", (8, 8), (grey + n,) * 3).save(folder / f"{n}.png")
        how = {"orient": "records", "lines": True} if suffix == "jsonl" else {"index": False}
        getattr(table, f"to_{suffix.removesuffix('l')}")(folder / f"metadata.{suffix}", **how)


def val_greys(**options):
    data = dm.ImageTableDataModule(image_size=8, normalize=False, num_workers=0, **options)
    return [round(255 * float(image.mean())) for images, _ in data.val_dataloader() for image in images]


@pytest.mark.parametrize(("suffix", "data_dir"), [("jsonl", "set"), ("csv", "set/train"), ("parquet", "elsewhere")])
def test_names_start_beside_the_file(suffix, data_dir):
    write_set(suffix)
    tables = {"path": f"set/train/metadata.{suffix}", "val_path": f"set/validation/metadata.{suffix}"}
    assert val_greys(data_dir=data_dir, **tables) == [200, 201]


def test_each_of_several_files_names_its_own_images():
    write_set()
    both = ["validation/metadata.jsonl", "dev/more/metadata.jsonl"]
    assert val_greys(data_dir="set", path="train/metadata.jsonl", val_path=both) == [200, 201, 120, 121]


@pytest.mark.parametrize("lost", [["0.png"], ["0.png", "1.png"]])
def test_a_missing_image_is_never_taken_from_train(lost):
    write_set()
    for name in lost:
        Path("set/validation", name).unlink()
    with pytest.raises(dm.MissingDataError, match=r"not in \S*set/validation\."):
        val_greys(data_dir="set", val_path="validation/metadata.jsonl")


def test_a_metadata_file_may_still_name_images_in_data_dir():
    write_set()
    Path("set/train/metadata.jsonl").rename("set/metadata.jsonl")
    Image.new("RGB", (8, 8)).save("set/0.png")
    assert val_greys(data_dir="set/validation", val_path="set/metadata.jsonl") == [200, 201]
