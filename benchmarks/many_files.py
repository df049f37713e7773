"""The start on a folder of ImageNet's size."""

import io
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import psutil
from PIL import Image
from torchvision.datasets import ImageFolder

from benchmarks.measure import Cost, Folders, in_turns, isolated
from benchmarks.results import Table, spreads
from datamodules import ImageFolderDataModule


def _write(root: Path, classes: int = 1000, each: int = 1300) -> None:
    """Tiny JPEGs that differ after their end, under names as long as ImageNet's."""
    Image.new("RGB", (8, 8)).save(jpeg := io.BytesIO(), "JPEG")
    for number in range(classes):
        folder = root / f"n{number:08d}"
        folder.mkdir(parents=True)
        for name in (f"{folder.name}_{own}.JPEG" for own in range(each)):
            (folder / name).write_bytes(jpeg.getvalue() + name.encode())


def _start(root: Path, cached: bool) -> tuple[float, float]:
    cache_dir = root.parent if cached else mkdtemp(dir=root.parent)
    module = ImageFolderDataModule(data_dir=root, cache_dir=cache_dir, image_size=8)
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
    loader = ImageFolderDataModule(data_dir=root, cache_dir=root.parent, image_size=8).train_dataloader()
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
