"""What looking for identical samples adds to a start, the first time and later, at one size and at ten times that."""

import io
import os
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.measure import Folders, isolated
from benchmarks.results import Table, figure
from datamodules import ImageFolderDataModule, TableDataModule, WebDatasetDataModule

_FILES, _ROWS, _CLASSES = 10_000, 100_000, 100


def _contents(count: int) -> Iterator[bytes]:
    """JPEGs with 5 to 10 KB of noise after their end, so that nearly all share a size. One in a hundred is a copy."""
    Image.new("RGB", (8, 8)).save(jpeg := io.BytesIO(), "JPEG")
    rng, content = np.random.default_rng(0), b""
    for number in range(count):
        content = content if number % 100 == 99 else jpeg.getvalue() + rng.bytes(int(rng.integers(5_000, 10_000)))
        yield content


def _folders(root: Path, count: int) -> tuple[Any, dict[str, Any]]:
    for number, content in enumerate(_contents(count)):
        os.makedirs(folder := f"{root}/{number * _CLASSES // count}", exist_ok=True)
        Path(f"{folder}/{number}.jpg").write_bytes(content)
    return ImageFolderDataModule, {"data_dir": root, "image_size": 8}


def _shard(root: Path, count: int) -> tuple[Any, dict[str, Any]]:
    with tarfile.open(path := root / "images.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, content in enumerate(_contents(count)):
            for ending, own in ("jpg", content), ("cls", b"%d" % (number * _CLASSES // count)):
                info = tarfile.TarInfo(f"{number}.{ending}")
                info.size = len(own)
                tar.addfile(info, io.BytesIO(own))
    return WebDatasetDataModule, {"path": path, "image_size": 8}


def _csv(root: Path, count: int) -> tuple[Any, dict[str, Any]]:
    rows = np.random.default_rng(0).random((count, 8))
    rows[99::100] = rows[98::100]
    np.savetxt(path := root / "rows.csv", rows, "%.6f", ",", header=",".join("abcdefgy"), comments="")
    return TableDataModule, {"path": path, "labels": "y"}


def _seconds(kind: Any, options: dict[str, Any], cache_dir: str, group_repeats: bool) -> float:
    began = perf_counter()
    next(iter(kind(**options, cache_dir=cache_dir, group_repeats=group_repeats, num_workers=0).train_dataloader()))
    return perf_counter() - began


def _starts(kind: Any, options: dict[str, Any], scratch: Path) -> list[str]:
    start = partial(_seconds, kind, options)
    start(cache := mkdtemp(dir=scratch), True)  # Imports and compiles.
    firsts = np.median([[start(mkdtemp(dir=scratch), looks) for looks in (True, False)] for _ in range(3)], axis=0)
    turns = max(round(2 / start(cache, True)), 7)
    later = np.array([[start(cache, looks) for looks in (True, False)] for _ in range(turns)])
    ratio = np.median(later[:, 0] / later[:, 1])
    return [*map(figure, firsts), figure(float(np.median(later[:, 0]))), f"{ratio:.2f}"]


def run(folders: Folders) -> Iterator[Table]:
    """Time the first batch with and without `group_repeats`."""
    rows = []
    for name, write, count in (
        ("files", _folders, _FILES),
        ("samples in a shard", _shard, _FILES),
        ("rows", _csv, _ROWS),
    ):
        for own in count, 10 * count:
            kind, options = write(Path(mkdtemp(dir=folders.scratch)), own)
            rows.append((f"{own:,} {name}", *isolated(_starts, kind, options, folders.scratch)))
    header = "Data", "First start, s", "With `group_repeats: false`, s", "Later start, s", "That ÷ with `false`"
    yield Table("Looking for copies, which are 1% of the samples", header, rows)
