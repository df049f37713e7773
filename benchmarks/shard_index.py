"""Open the index of 100 million samples. The shards are empty files, and their indexes are written directly."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil

from benchmarks.measure import Cost, Folders, isolated
from benchmarks.results import Table
from datamodules import WebDatasetDataModule
from datamodules.rows import shard_index
from datamodules.storage.inventory import entries
from datamodules.storage.tars import BLOCK, Member

_SHARDS, _EACH, _CLASSES = 10_000, 10_000, 21_000


def _module(root: Path, **options: Any) -> WebDatasetDataModule:
    """The shards all have one index, and so would be copies of each other."""
    options |= {"global_batch_size": 32_768, "group_repeats": False}
    return WebDatasetDataModule(path=root / "*.tar", cache_dir=root / "cache", **options)


def _simulate(root: Path) -> str:
    """Every shard gets the index of one with random sizes and classes, and keys of nine digits, as LAION's are."""
    rng, first = np.random.default_rng(0), root / "first"
    first.mkdir(parents=True)
    sizes = rng.integers(20_000, 200_000, _EACH)
    starts = np.cumsum(sizes // BLOCK + 4) * BLOCK
    images = [Member(f"{n:09d}.jpg", int(starts[n]), int(sizes[n])) for n in range(_EACH)]
    labels = [f'["{label}"]' for label in rng.integers(0, _CLASSES, _EACH)]
    shard_index.save_index(
        first,
        [images],
        rng.integers(2**63, size=_EACH).tolist(),
        {"labels": labels},
        {"lacking0": [0], "strays": [0], "fields": []},
    )
    for shard in range(_SHARDS):
        (root / f"{shard:05d}.tar").touch()
    with (
        Cost() as cost,
        patch.object(shard_index, "_index", lambda *args: os.link(first / "index.npz", args[-1] / "index.npz")),
    ):
        _module(root).opened_sources("train")
    return f"{cost.seconds:.0f} s"


def _start(root: Path, name: str, options: dict[str, Any]) -> tuple[str, ...]:
    module, process = _module(root, **options), psutil.Process()
    module.set_ranks(rank=0, num_replicas=1024)
    before = process.memory_info()
    with Cost() as start:
        with Cost() as opening:
            module.opened_sources("train")
        sampler: Any = module.train_dataloader().sampler
        tickets = sampler.tickets()
        next(tickets)
    now = process.memory_info()
    own = ((now.rss - now.shared) - (before.rss - before.shared)) / (_SHARDS * _EACH)
    peak = start.megabytes * 1e6 / (_SHARDS * _EACH)
    return name, f"{opening.seconds:.1f} s", f"{start.seconds:.1f} s", f"{own:.1f}", f"{peak:.1f}"


def run(folders: Folders) -> Iterator[Table]:
    """Join the shards' indexes once, and then start as one of 1,024 ranks."""
    root = folders.scratch / "many-shards"
    joining = isolated(_simulate, root)
    found = entries(root / "cache")
    kinds = (sum(entry.size for entry in found if entry.path.name.startswith(kind)) for kind in ("joined", "tar"))
    header: tuple[str, ...] = (
        "Joining the shards' indexes, once",
        "Bytes a sample, mapped and shared",
        "On disk for each shard",
    )
    row = joining, *(f"{size / (_SHARDS * _EACH):.1f}" for size in kinds)
    yield Table("The index of 100 million samples in 10,000 shards, simulated", header, [row])
    runs: dict[str, dict[str, Any]] = {
        "`sampler: shuffle`, `val_split: 0`": {"sampler": "shuffle", "val_split": 0},
        "stratified order and val split: the rank that computes them": {},
        "stratified order and val split: any other rank": {},
    }
    header = (
        "Options",
        "Opening the index",
        "To the first step's indices",
        "A rank's own bytes a sample",
        "At the peak, with shared",
    )
    yield Table("A start on that index", header, [isolated(_start, root, *each) for each in runs.items()])
