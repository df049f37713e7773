"""The start on a folder of ImageNet's size."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import psutil
from PIL import Image
from torchvision.datasets import ImageFolder

from benchmarks.measure import Cost, Folders, in_turns, isolated
from benchmarks.results import Table, spreads
from datamodules import ImageFolderDataModule

_LINKS: dict[str, Any] = {"group_repeats": False}  # The files are links, and so all copies.


def _write(root: Path, classes: int = 1000, each: int = 1300) -> None:
    """Hard links to a tiny JPEG for each class, under names as long as ImageNet's."""
    for number in range(classes):
        folder = root / f"n{number:08d}"
        folder.mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(first := f"{folder}/{folder.name}_0.JPEG")
        for copy in range(1, each):
            os.link(first, f"{folder}/{folder.name}_{copy}.JPEG")


def _start(root: Path, cached: bool) -> tuple[float, float]:
    cache_dir = root.parent if cached else mkdtemp(dir=root.parent)
    module = ImageFolderDataModule(data_dir=root, cache_dir=cache_dir, image_size=8, **_LINKS)
    with Cost() as start:
        with Cost() as index:
            module.setup()
        next(iter(module.train_dataloader()))
    return start.seconds, index.megabytes


def _torchvision_start(root: Path) -> tuple[float, float]:
    with Cost() as cost:
        ImageFolder(root)
    return cost.seconds, cost.megabytes


def _memory_by_epoch(root: Path) -> list[str]:
    """Each epoch orders all the files, and reads the first hundred batches."""
    loader = ImageFolderDataModule(data_dir=root, cache_dir=root.parent, image_size=8, **_LINKS).train_dataloader()
    sizes = []
    for _ in range(6):
        for _ in zip(range(100), loader, strict=False):
            pass
        sizes.append(f"{psutil.Process().memory_info().rss / 1e6:.0f} MB")
    return sizes


def run(folders: Folders) -> Iterator[Table]:
    """Start with a cached listing and without one, and watch the memory."""
    _write(root := folders.scratch / "million")
    memory = isolated(_memory_by_epoch, root)
    starts = in_turns(partial(_start, root, False), partial(_start, root, True), partial(_torchvision_start, root))
    names = "datamodules, the first time", "datamodules, later", "torchvision, every time"
    rows = [(name, *spreads(runs)) for name, runs in zip(names, starts, strict=True)]
    yield Table(
        "A folder of 1.3 million files", ("Loader", "To the first batch, s", "Peak memory of the index, MB"), rows
    )
    yield Table("The process's memory on that folder", [f"Epoch {epoch}" for epoch in range(6)], [memory])
