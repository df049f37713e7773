"""Train an epoch of a Parquet table of three times a memory cap, under that cap, and compare it with one in memory."""

import hashlib
import resource
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import mkdtemp
from time import perf_counter
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from benchmarks.measure import Folders, isolated
from benchmarks.results import Table, figure
from datamodules import TableDataModule

CAP = 300_000_000
"""Bytes of private memory, beyond what the process holds once it has trained on a small table."""
_KINDS = "50 columns of float64", "numbers with gaps, and text", "embeddings of 256 float32", "windows of 40 columns"


def _columns(kind: str, size: int) -> dict[str, Any]:
    rng, rows = np.random.default_rng(0), size // {"embeddings": 1032, "windows": 320}.get(kind.split()[0], 400)

    def floats(count: int) -> dict[str, Any]:
        return {f"x{number}": rng.random(rows) for number in range(count)}

    if kind.startswith("embeddings"):
        return floats(1) | {"vector": pa.FixedSizeListArray.from_arrays(rng.random(rows * 256, np.float32), 256)}
    if kind.startswith("windows"):
        return floats(39) | {"when": np.datetime64("2020", "s") + np.arange(rows)}
    if kind.startswith("numbers"):
        words = pa.array(["north", "south", "east", "west"], pa.string())
        gaps = {f"gaps{n}": np.where(rng.random(rows) < 0.1, np.nan, rng.random(rows)) for n in range(5)}
        return floats(40) | gaps | {f"word{n}": words.take(rng.integers(0, 4, rows)) for n in range(5)}
    return floats(50)


def _write(kind: str, path: Path, size: int) -> None:
    """One row group, which is the hardest to read in parts."""
    pq.write_table(pa.table(_columns(kind, size)), path, row_group_size=1 << 26)


def _epoch(kind: str, table: Any, cache: Path) -> tuple[float, float, str]:
    """Return the seconds to the first batch and for the rest, and a digest of all batches."""
    began, summary, started = perf_counter(), hashlib.sha256(), 0.0
    windows: dict[str, Any] = {"lookback": 4, "horizon": 1} if kind.startswith("windows") else {}
    data = TableDataModule(
        path=table, labels="x0", missing="impute", standardize=True, batch_size=2048, cache_dir=cache, **windows
    )
    weight = torch.zeros((), requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.01)
    for inputs, labels, _ in data.train_dataloader():
        started = started or perf_counter()
        optimizer.zero_grad()
        (weight * next(iter(inputs.values())).mean() - labels["x0"]).square().mean().backward()
        optimizer.step()
        for values in *inputs.values(), *labels.values():
            summary.update(values.numpy().tobytes())
    data.state_dict()
    return started - began, perf_counter() - started, summary.hexdigest()


def _capped(kind: str, folder: Path, cap: int) -> tuple[float, float, str]:
    _epoch(kind, folder / "small.parquet", folder / "cache")  # Imports, and starts threads.
    limit = psutil.Process().memory_info().data + cap
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    return _epoch(kind, folder / "large.parquet", folder / "cache")


def _in_memory(kind: str, folder: Path) -> tuple[float, float, str]:
    _epoch(kind, folder / "small.parquet", folder / "cache")
    return _epoch(kind, pq.read_table(folder / "large.parquet"), folder / "cache")


def run(folders: Folders, cap: int = CAP) -> Iterator[Table]:
    """Each start and each epoch is in a process of its own."""
    rows = []
    for kind in _KINDS:
        folder = Path(mkdtemp(dir=folders.scratch))
        _write(kind, folder / "small.parquet", cap // 100)
        isolated(_write, kind, folder / "large.parquet", 3 * cap)
        first, later = (isolated(_capped, kind, folder, cap) for _ in range(2))
        held = isolated(_in_memory, kind, folder)
        assert first[2] == later[2] == held[2], f"The batches of {kind} differ from those of the table in memory."
        rows.append((kind, *map(figure, (first[0], later[0], held[0], later[1], held[1]))))
        shutil.rmtree(folder)
    header = "Table", "First start, s", "Later start, s", "Start in memory, s", "Epoch, s", "Epoch in memory, s"
    title = f"A Parquet table of {3 * cap // 10**6} MB under a cap of {cap // 10**6} MB"
    yield Table(title, header, rows)
