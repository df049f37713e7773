"""What `shuffle_window` does for shards and a zip in a store that takes 30 ms to answer. It needs no peer."""

import os
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import set_ups
from benchmarks.measure import Folders, isolated
from benchmarks.race import Contender, Settings, race
from benchmarks.remote import BATCH, DELAY, KEYS, PATTERN, SAMPLES, in_shards, write_shards
from benchmarks.results import Race, Table
from benchmarks.slow_store import slow_store
from datamodules import ImageFolderDataModule, WebDatasetDataModule

_WINDOW, _RANKS, _ZIP = 1200, 3, "classes.zip"


def _write_zip(bucket: Path) -> None:
    """The same images in class folders. Bytes after a JPEG's end are ignored, and keep them from being copies."""
    with zipfile.ZipFile(bucket / _ZIP, "w") as archive:
        for number, (image, label) in enumerate(sorted(in_shards(bucket), key=lambda sample: sample[1])):
            archive.writestr(f"{label:03d}/{number:05d}.jpg", image + os.urandom(8))


def _module(path: str, endpoint: str, cache_dir: Path, **more: Any) -> Any:
    options: Any = {"cache_dir": cache_dir, "storage_options": KEYS | {"endpoint_url": endpoint}, "val_split": 0}
    options |= {"shuffle_window": _WINDOW, **set_ups.IMAGENET} | more
    if path.endswith(_ZIP):
        return ImageFolderDataModule(data_dir=path, **options)
    return WebDatasetDataModule(path=path, **options)


def _ours(*place: Any) -> Settings:
    ways = set_ups.ours(partial(_module, *place), batch_size=BATCH)
    return {f"{workers}, `shuffle_window` of {_WINDOW:,}": set_up for workers, set_up in ways.items()}


def _prepare(place: tuple[Any, ...], options: dict[str, Any]) -> None:
    _module(*place, **options).setup("fit")


def _epoch(place: tuple[Any, ...], options: dict[str, Any]) -> int:
    """Return the images that the ranks trained on."""
    count = 0
    for rank in range(_RANKS):
        module = _module(*place, global_batch_size=32 * _RANKS, image_size=8, **options)
        module.set_ranks(rank=rank, num_replicas=_RANKS)
        count += sum(len(labels) for _, labels in module.train_dataloader())
    return count


def run(folders: Folders) -> Iterator[Race | Table]:
    """Race the store against the disk, and count what the store sends."""
    root, cache_dir = folders.scratch / "store", folders.scratch / "cache"
    write_shards(folders.samples / "photos", bucket := root / "photos")
    _write_zip(bucket)
    with slow_store(root, DELAY) as (endpoint, sent):
        shards, zipped = ((f"s3://photos/{name}", endpoint, cache_dir) for name in (PATTERN, _ZIP))
        local = f"{bucket}/{PATTERN}", endpoint, cache_dir
        contenders = [
            Contender("Shards in the store", "ours", partial(_ours, *shards)),
            Contender("The same on local disk", "other", partial(_ours, *local)),
        ]
        title = f"{SAMPLES:,} JPEGs with `shuffle_window`, and 30 ms added to each request: random resized crop to 224"
        yield race(title, "images", contenders, rounds=9)

        def row(name: str, place: tuple[Any, ...], **options: Any) -> tuple[str, ...]:
            isolated(_prepare, place, options)
            size = sum(file.stat().st_size for file in bucket.glob(_ZIP if place is zipped else "*.tar"))
            sent.requests = sent.bytes = 0
            images = isolated(_epoch, place, options)
            return name, f"{sent.requests:,}", f"{images / sent.requests:.0f}", f"{sent.bytes / size:.2f}"

        rows = [
            row("tar shards", shards),
            row("a zip of class folders, with a tenth held out", zipped, val_split=0.1),
            row("tar shards, from a restart at 90%", shards, consumed_samples=SAMPLES * 9 // 10 // 96 * 96),
        ]
        header = "Data", "Requests", "Images for each", "Bytes fetched ÷ the size of the data"
        yield Table(f"An epoch with that window on {_RANKS} ranks together, with their listings", header, rows)
