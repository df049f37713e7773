"""For each reader and cache, a function that writes version 0 or 1 of some small data, and returns its DataModule.

The versions differ in their values and, where the format allows, in nothing else: not even in size.
"""

import json
import zipfile
from functools import partial

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from scipy.io import savemat

import datamodules as dm
from tests.graphs.samples import write_tu
from tests.science.cubes import save as save_cube
from tests.science.cubes import weather
from tests.vision.annotated import save as save_image
from tests.vision.annotated import write_boxes
from tests.vision.shards import jpeg, write_tar

COUNT = 6
IMAGES = {"augment": False, "normalize": False, "image_size": 8}


def pixels(version, *shape):
    return np.random.default_rng(version).integers(0, 256, shape, np.uint8)


def write_table(frame, path):
    writers = {
        ".csv": partial(frame.to_csv, index=False),
        ".xlsx": partial(frame.to_excel, index=False),
        ".jsonl": partial(frame.to_json, orient="records", lines=True),
        ".parquet": frame.to_parquet,
    }
    writers[path.suffix](path)
    return path


def rows(kind, suffix, columns, **options):
    def write(root, version):
        frame = pd.DataFrame({name: [cell(version, n) for n in range(COUNT)] for name, cell in columns.items()})
        frame = frame[list(columns)[:: 1 - 2 * version]]  # An old header must not name the new cells.
        return partial(kind, path=write_table(frame, root / f"rows{suffix}"), **options)

    return write


numbers = partial(rows, dm.TableDataModule, columns={"x": lambda v, n: v + n / 4, "y": lambda v, n: 9 - v + n / 8})
chats = partial(rows, dm.ChatDataModule, columns={"prompt": "{1}?".format, "completion": "{0} and {1}".format})
texts = partial(rows, dm.TextClassificationDataModule, columns={"text": "{} {}".format, "label": lambda v, n: n % 2})


def raw_text(kind, files=1):
    def write(root, version):
        for file in range(files):
            (root / f"{file}.txt").write_text("".join(f"File {file}. Text {version}. No {n}.\n\n" for n in range(3)))
        return partial(kind, corpora=root, splits=[1, 0, 0], seq_length=24)

    return write


def token_file(root, version):
    dm.write_token_file(root / "ids", np.arange(6000).reshape(60, 100) % 90 + 100 * version)
    return partial(dm.GPTDataModule, corpora=root / "ids", splits=[1, 0, 0], seq_length=999)


def sentences(root, version):
    ids = np.arange(3000) % 90 + 1
    dm.write_token_file(root / "ids", [np.split(part, [40 + 20 * version]) for part in ids.reshape(-1, 100)], "int64")
    return partial(dm.BERTDataModule, corpora=root / "ids", splits=[1, 0, 0], seq_length=64, vocab_size=300)


def bare_ids(root, version):
    (np.arange(9000) % (90 + version)).astype(np.uint16).tofile(root / "ids.bin")
    options = {"token_dtype": "uint16", "eod_token": 7, "vocab_size": 99, "splits": [1, 0, 0], "seq_length": 999}
    return partial(dm.GPTDataModule, corpora=root / "ids.bin", **options)


def arrays(suffix, **hdf5):
    def write(root, version):
        values, path = (
            {name: np.arange(2.0 * COUNT).reshape(-1, 2) ** (1 + version) for name in "xy"},
            root / f"x{suffix}",
        )
        if suffix == ".h5":
            with h5py.File(path, "w") as file:
                for name, array in values.items():
                    file.create_dataset(name, data=array, **hdf5)
        elif suffix == ".npz":
            np.savez(path, **values)
        elif suffix == ".mat":
            savemat(path, values)
        elif suffix == ".pt":
            torch.save({name: torch.from_numpy(array) for name, array in values.items()}, path)
        else:
            for name, array in values.items():
                np.save(root / f"{name}.npy", array)
        return partial(dm.ArrayDataModule, path=path if suffix else root, standardize=True)

    return write


def cube(suffix, **options):
    def write(root, version):
        path = save_cube(weather(COUNT + 1, missing=False) + version, root / f"cube{suffix}", **options)
        return partial(dm.ArrayDataModule, path=path, lookback=1, horizon=1)

    return write


def graphs(root, version):
    tables = {"A": [[1, 2], [3, 4]], "graph_indicator": [1, 1, 2, 2], "graph_attributes": [version, 5]}
    write_tu(root, tables | {"node_attributes": np.arange(4) + version})
    return partial(dm.TUGraphDataModule, name="TOY", data_dir=root)


def cached_photos(root, version):
    for n in range(COUNT):
        save_image(pixels(version + 2 * n, 9, 9, 3), root / f"{n % 2}/{n}.bmp")
    return partial(dm.ImageFolderDataModule, data_dir=root, cache=True, **IMAGES)


def archive(name, **options):
    def write(root, version):
        files = {f"{(n + version) % 2}/{n}.jpg": jpeg(n + 9 * version) for n in range(COUNT)}
        if name.endswith(".zip"):
            with zipfile.ZipFile(root / name, "w") as zipped:
                for member, content in files.items():
                    zipped.writestr(member, content)
        else:
            write_tar(root / name, files, "w:gz" if name.endswith(".gz") else "w")
        return partial(dm.ImageFolderDataModule, data_dir=root / name, **IMAGES, **options)

    return write


def shards(root, version):
    for shard in range(2):
        own = range(3 * shard, 3 * shard + 3)
        files = {f"{n}.jpg": jpeg(n + 9 * version) for n in own} | {f"{n}.cls": f"{(n + version) % 2}" for n in own}
        write_tar(root / f"{shard}.tar", files)
    return partial(dm.WebDatasetDataModule, path=root / "*.tar", **IMAGES)


def embedded(**options):
    def write(root, version):
        columns = {"image": [jpeg(n + 9 * version) for n in range(COUNT)]}
        columns["label"] = [(n + version) % 2 for n in range(COUNT)]
        pq.write_table(pa.table(columns), root / "images.parquet", row_group_size=2)
        return partial(dm.ImageTableDataModule, path=root / "images.parquet", **IMAGES, **options)

    return write


def hdf5_images(grouped):
    def write(root, version):
        images, labels = pixels(version, COUNT, 8, 8, 3), (np.arange(COUNT) + version) % 2
        with h5py.File(root / "images.h5", "w") as file:
            for n in range(COUNT if grouped else 0):
                file.create_group(str(n)).update(data=images[n], target=labels[n])
            file.update({} if grouped else {"images": images, "labels": labels})
        return partial(dm.HDF5ImageDataModule, data_dir=root / "images.h5", **IMAGES)

    return write


def masks(root, version):
    for n in range(COUNT):
        save_image(pixels(n, 8, 8, 3), root / f"images/{n}.png")
        save_image(pixels(n, 8, 8) % (2 + version), root / f"masks/{n}.png")
    return partial(dm.SegmentationDataModule, data_dir=root, **IMAGES)


def boxes(root, version):
    def move(content):
        for annotation in content["annotations"]:
            annotation["bbox"] = [version, 1, 20, 20]
        for image in content["images"]:
            image["file_name"] = f"{root.name}/{image['file_name']}"

    return partial(dm.DetectionDataModule, path=write_boxes(root, COUNT, move)["path"], data_dir=root.parent, **IMAGES)


def person_coco(root, version):
    (root / "annotations").mkdir()
    for part in "train2014", "val2014":
        images = [{"id": n, "file_name": f"{n}.jpg", "width": 9, "height": 9} for n in range(COUNT)]
        found = [{"image_id": n, "category_id": 1, "area": 50} for n in range(version, COUNT, 2)]
        (root / f"annotations/instances_{part}.json").write_text(json.dumps({"images": images, "annotations": found}))
        for n in range(COUNT):
            save_image(pixels(n, 9, 9, 3), root / f"{part}/{n}.jpg")
    return partial(dm.PersonCOCODataModule, data_dir=root, download=False, **IMAGES)


CASES = {
    "CSV": numbers(".csv"),
    "workbook": numbers(".xlsx"),
    "Parquet": numbers(".parquet"),
    "JSON Lines": numbers(".jsonl"),
    "chat": chats(".jsonl"),
    "chat in CSV": chats(".csv"),
    "chat in Parquet": chats(".parquet"),
    "labelled texts": texts(".csv"),
    "raw text": raw_text(dm.GPTDataModule),
    "raw text in shards": raw_text(dm.GPTDataModule, files=2),
    "token file": token_file,
    "sentences": sentences,
    "bare ids": bare_ids,
    "npy": arrays(""),
    "npz": arrays(".npz"),
    "MATLAB": arrays(".mat"),
    "torch": arrays(".pt"),
    "HDF5": arrays(".h5"),
    "HDF5 in chunks": arrays(".h5", chunks=(1, 2)),
    "NetCDF": cube(".nc"),
    "Zarr": cube(
        ".zarr", encoding={name: {"chunks": (1, *size)} for name, size in {"sst": (5, 6), "u": (2, 5, 6)}.items()}
    ),
    "Zarr 2": cube(".zarr", zarr_format=2),
    "TU graphs": graphs,
    "cached photos": cached_photos,
    "zip": archive("images.zip"),
    "tar, with cached photos": archive("images.tar", cache=True),
    "compressed tar": archive("images.tar.gz"),
    "shards": shards,
    "images in Parquet": embedded(),
    "images in Parquet, in place": embedded(shuffle_window=2),
    "HDF5 images": hdf5_images(grouped=False),
    "HDF5 images in groups": hdf5_images(grouped=True),
    "masks": masks,
    "boxes": boxes,
    "PersonCOCO": person_coco,
}
