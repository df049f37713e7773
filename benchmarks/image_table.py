"""Images that a table labels: against the same ones in class folders, and with a million rows."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.images import write_photos
from benchmarks.measure import Cost, Folders, Table, isolated, rate
from datamodules import ImageFolderDataModule, ImageTableDataModule

_TURNS, _ROWS = 7, 1_000_000
_TASKS: dict[str, dict[str, Any]] = {
    "1,000 classes": {"labels": ["label"]},
    "20 tags": {"labels": ["tags"], "label_separator": " "},
    "a number": {"labels": ["price"]},
    "1,000 classes, 250,000 groups": {"labels": ["label"], "group_by": "patient"},
}


def _against_folders(root: Path, cache: bool) -> tuple[str, ...]:
    """The two take turns, since the machine drifts by more than they differ."""
    options: Any = {"data_dir": root, "cache_dir": root.parent, "val_split": 0, "batch_size": 64, "cache": cache}
    modules = ImageTableDataModule(path=root / "train.csv", **options), ImageFolderDataModule(**options)
    loaders = [module.train_dataloader() for module in modules]
    turns = [[rate(loader, len(loader.dataset), seconds=1) for loader in loaders] for _ in range(_TURNS)]
    rates = (f"{statistics.median(own):,.0f}" for own in zip(*turns, strict=True))
    return "`cache`" if cache else "defaults", *rates, f"{statistics.median(a / b for a, b in turns):.2f}"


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


def _start(root: Path, task: str) -> tuple[str, ...]:
    with Cost() as cost:
        module = ImageTableDataModule(data_dir=root, path=root.with_suffix(".csv"), image_size=8, **_TASKS[task])
        next(iter(module.train_dataloader()))
    return task, f"{cost.seconds:.1f} s", f"{cost.megabytes:.0f} MB"


def run(folders: Folders) -> Iterator[Table]:
    """Compare with class folders, then start on a million rows."""
    root = write_photos(folders, folders.scratch / "listed")
    lines = [f"{path.parent.name}/{path.stem},{path.parent.name}\n" for path in sorted(root.glob("*/*.jpg"))]
    (root / "train.csv").write_text("id,label\n" + "".join(lines))
    header: tuple[str, ...] = "Settings", "ImageTable, images/s", "ImageFolder, images/s", "Median ratio of the turns"
    rows = [isolated(_against_folders, root, cache) for cache in (False, True)]
    yield Table("2,400 JPEGs from a CSV file and from class folders", header, rows)
    _write_million(root := folders.scratch / "rows")
    header = "Labels", "To the first batch", "Peak memory added"
    yield Table("A CSV file of a million images", header, [isolated(_start, root, task) for task in _TASKS])
