"""Images that a table labels: against the same ones in class folders, and with a million rows."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import set_ups
from benchmarks.images import write_photos
from benchmarks.measure import Cost, Folders, in_turns
from benchmarks.race import Contender, Settings, race
from benchmarks.results import Race, Table, spreads
from datamodules import ImageFolderDataModule, ImageTableDataModule

_ROWS = 1_000_000
_TASKS: dict[str, dict[str, Any]] = {
    "1,000 classes": {"labels": ["label"]},
    "20 tags": {"labels": ["tags"], "label_separator": " "},
    "a number": {"labels": ["price"]},
    "1,000 classes, 250,000 groups": {"labels": ["label"], "group_by": "patient"},
}


def _ours(kind: type, root: Path, **options: Any) -> Settings:
    options |= set_ups.IMAGENET
    return set_ups.ours(kind, data_dir=root, cache_dir=root.parent, val_split=0, batch_size=64, **options)


def _write_million(root: Path) -> None:
    """One flat folder of hard links to tiny JPEGs, and ids without their suffix, as on Kaggle."""
    root.mkdir()
    random, lines = np.random.default_rng(0), ["id,label,tags,price,patient"]
    for row, (label, *tags) in enumerate(random.integers(0, 1000, (_ROWS, 4)).tolist()):
        if row % 10_000 == 0:  # A file can have only so many links.
            Image.new("RGB", (8, 8)).save(first := f"{root}/{row:016x}.jpg")
        else:
            os.link(first, f"{root}/{row:016x}.jpg")
        lines.append(f"{row:016x},c{label},{' '.join(f't{tag % 20}' for tag in tags)},{tags[0] / 7:.2f},p{row // 4}")
    root.with_suffix(".csv").write_text("\n".join(lines) + "\n")


def _start(root: Path, options: dict[str, Any]) -> tuple[float, float]:
    options = options | {"group_repeats": False}  # The files are links, and so all copies.
    with Cost() as cost:
        module = ImageTableDataModule(data_dir=root, path=root.with_suffix(".csv"), image_size=8, **options)
        next(iter(module.train_dataloader()))
    return cost.seconds, cost.megabytes


def run(folders: Folders) -> Iterator[Race | Table]:
    """Compare with class folders, then start on a million rows."""
    root = write_photos(folders, folders.scratch / "listed")
    lines = [f"{path.parent.name}/{path.stem},{path.parent.name}\n" for path in sorted(root.glob("*/*.jpg"))]
    (root / "train.csv").write_text("id,label\n" + "".join(lines))
    contenders = [
        Contender("ImageTableDataModule", "ours", partial(_ours, ImageTableDataModule, root, path=root / "train.csv")),
        Contender("ImageFolderDataModule", "other", partial(_ours, ImageFolderDataModule, root)),
    ]
    yield race("JPEGs from a CSV file and from class folders", "images", contenders)
    _write_million(root := folders.scratch / "rows")
    starts = in_turns(*(partial(_start, root, options) for options in _TASKS.values()))
    rows = [(task, *spreads(runs)) for task, runs in zip(_TASKS, starts, strict=True)]
    yield Table("A CSV file of a million images", ("Labels", "To the first batch, s", "Peak memory added, MB"), rows)
