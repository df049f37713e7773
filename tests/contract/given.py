"""Each DataModule that takes paths, labels or groups, with a way to write the same samples in its own format.

A sample is a dict of its `number`, `label`, `tags`, `price` and `owner`. Its input shows the number, so that a test can
tell from a batch alone which samples were served.
"""

import csv
import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import datamodules as dm
from tests.vision.shards import write_tar

NAMES = "ant", "bee", "cow"
DATA = Path("data")


def samples(first, count, names=NAMES):
    """Three in a row have one owner."""
    return [
        {
            "number": n,
            "label": names[n % len(names)],
            "tags": " ".join(name for bit, name in enumerate(names) if (n % (2 ** len(names) - 1) + 1) >> bit & 1),
            "price": n + 0.5,
            "owner": f"p{n // 3}",
        }
        for n in range(first, first + count)
    ]


def png(row):
    Image.new("RGB", (4, 4), (row["number"],) * 3).save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def file_stem(row):
    return f"{row['owner']}_{row['number']}"


def image_file(row):
    return put(DATA / "images" / f"{file_stem(row)}.png", png(row)).relative_to(DATA).as_posix()


def table_with(inputs):
    def write(stem, rows):
        rows = [
            {k: v for name in row for k, v in (inputs(row) if name == "number" else {name: row[name]}).items()}
            for row in rows
        ]
        writer = csv.DictWriter(text := io.StringIO(), rows[0])
        writer.writeheader()
        writer.writerows(rows)
        return put(stem.with_suffix(".csv"), text.getvalue().encode())

    return write


def write_shard(stem, rows):
    files = {}
    for row in rows:
        files |= {f"{file_stem(row)}.png": png(row), f"{file_stem(row)}.json": json.dumps(row)}
    return write_tar(stem.with_suffix(".tar"), files)


def write_folders(stem, rows):
    for row in rows:
        path = put(stem / row.get("label", "") / f"{file_stem(row)}.png", png(row))
        path.with_suffix(".json").write_text(json.dumps(row))
    return stem


def write_coco(stem, rows):
    """The categories are numbered in the order in which the rows have them."""
    ids = {name: number for number, name in enumerate(dict.fromkeys(row["label"] for row in rows), 1)}
    content = {
        "images": [{"id": n, "file_name": image_file(row)} for n, row in enumerate(rows)],
        "annotations": [
            {"id": n, "image_id": n, "category_id": ids[row["label"]], "bbox": [0, 0, 3, 3]}
            for n, row in enumerate(rows)
        ],
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
    }
    return put(stem.with_suffix(".json"), json.dumps(content).encode())


def write_arrays(stem, rows):
    stem.parent.mkdir(parents=True, exist_ok=True)
    np.savez(stem, **{name: np.array([row[name] for row in rows]) for name in rows[0]})
    return stem.with_suffix(".npz")


def shades(images):
    return (images.mean((1, 2, 3)) * 255).round().int().tolist()


def of_images(module, batch):
    return shades(batch[0]), batch[1] if len(batch) > 1 else None


def of_boxes(module, batch):
    return shades(batch[0]), [target["labels"][0] for target in batch[1]]


def of_records(module, batch):
    return shades(batch["image"]), batch.get("labels")


def of_texts(module, batch):
    texts = (
        module.decode(ids[mask.bool()]) for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True)
    )
    return [int(re.search(r"\d+", text)[0]) for text in texts], batch.get("labels")


def of_arrays(module, batch):
    return batch[0]["number"].flatten().int().tolist(), torch.hstack(
        [y.reshape(len(y), -1) for y in batch[1].values()]
    ) if batch[1] else None


@dataclass(frozen=True)
class Given:
    kind: type
    write: Callable
    """Takes a path without its suffix and the samples, and returns the path."""
    read: Callable
    """Takes the DataModule and a batch, and returns the samples' numbers and their targets."""
    options: dict = field(default_factory=dict)
    prefix: str = ""
    """What stands before a value's name in `labels` and `group_by`."""
    lacks: dict = field(default_factory=dict)
    """Each ability that cannot apply, with the reason."""


IMAGES = {"image_size": 4, "normalize": False, "augment": False}
RECORDS = {"columns": {"image": dm.ImageColumn(**IMAGES)}}
image_table = table_with(lambda row: {"image": image_file(row)})
APART = {"shared samples": "the files of other shards and folders are never read to be compared"}
FOLDERS = APART | {"several files": "a folder holds all of a split"}

GIVEN = {
    "ImageTable": Given(dm.ImageTableDataModule, image_table, of_images, IMAGES | {"labels": "label"}),
    "WebDataset": Given(
        dm.WebDatasetDataModule, write_shard, of_images, IMAGES | {"labels": "json.label"}, "json.", APART
    ),
    "ImageFolder": Given(dm.ImageFolderDataModule, write_folders, of_images, IMAGES),
    "Detection": Given(
        dm.DetectionDataModule,
        write_coco,
        of_boxes,
        IMAGES,
        lacks={
            "one class each": "an image has several boxes",
            "several files": "a split is one JSON file",
            "no labels": "`predict_dir` takes such images",
        },
    ),
    "TextClassification": Given(
        dm.TextClassificationDataModule,
        table_with(lambda row: {"text": f"Text {row['number']}"}),
        of_texts,
        {"labels": "label"},
    ),
    "Chat": Given(
        dm.ChatDataModule,
        table_with(lambda row: {"asked": f"What is {row['number']}?", "answer": "A number."}),
        of_texts,
        {"prompt_column": "asked", "response_column": "answer"},
        lacks=dict.fromkeys(("classes", "no labels"), "the answers are what is learned"),
    ),
    "Table": Given(
        dm.TableDataModule,
        table_with(lambda row: {"number": row["number"]}),
        of_arrays,
        {"inputs": "number", "labels": "label"},
    ),
    "Array": Given(
        dm.ArrayDataModule,
        write_arrays,
        of_arrays,
        {"inputs": "number", "labels": "label"},
        lacks={"shared samples": "arrays may be far larger than memory, and are not read to be compared"},
    ),
    "Records from a table": Given(dm.RecordsDataModule, image_table, of_records, RECORDS),
    "Records from folders": Given(dm.RecordsDataModule, write_folders, of_records, RECORDS, "json.", FOLDERS),
    "Records from shards": Given(
        dm.RecordsDataModule, write_shard, of_records, RECORDS | {"labels": "json.label"}, "json.", APART
    ),
}
