"""Named rows against a TensorDataset and hand-written slicing; collocation points; reading a table."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.measure import Cost, Folders, Table, best_of, isolated, race, rate, worker_counts
from datamodules import ArrayDataModule, CollocationDataModule, TableDataModule
from datamodules.extras import optional

BATCH = 1024
ROWS = 1_000_000
_PEER_BATCHES = 150


def _arrays(rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {name: rng.random((rows, 1), np.float32) for name in "xytu"}


def _loader(arrays: dict[str, np.ndarray], standardize: bool = False) -> DataLoader:
    module = ArrayDataModule(arrays=arrays, labels=["u"], batch_size=BATCH, val_split=0, standardize=standardize)
    return module.train_dataloader()


def _ours(standardize: bool) -> tuple[float, str]:
    return rate(_loader(_arrays(ROWS), standardize), ROWS, 1), "defaults"


def _tensor_dataset() -> tuple[float, str]:
    data = TensorDataset(*map(torch.from_numpy, _arrays(ROWS).values()))

    def measure(workers: int) -> float:
        # An epoch takes many seconds, so time a part of one, which spares this peer its shuffle and its start.
        batches = iter(DataLoader(data, BATCH, shuffle=True, num_workers=workers))
        for _ in islice(batches, 2 * workers + 1):
            pass
        began = time.perf_counter()
        return sum(len(batch[0]) for batch in islice(batches, _PEER_BATCHES)) / (time.perf_counter() - began)

    return best_of(measure, worker_counts())


class _Slicing:
    def __init__(self, rows: int) -> None:
        self._tensors = list(map(torch.from_numpy, _arrays(rows).values()))

    def __iter__(self) -> Iterator[list[torch.Tensor]]:
        for indices in torch.randperm(len(self._tensors[0])).split(BATCH):
            yield [tensor.index_select(0, indices) for tensor in self._tensors]


def _slicing() -> tuple[float, str]:
    return rate(_Slicing(ROWS), ROWS, 1), "`randperm`, `index_select`"


def _growth(rows: int) -> tuple[float, float, float, float]:
    arrays = _arrays(rows)
    with Cost() as start:
        loader = _loader(arrays)
        next(iter(loader))
    epoch = rows / rate(loader, rows, 1, epochs=3)
    return start.seconds, start.megabytes, epoch, rows / rate(_Slicing(rows), rows, 1, epochs=3)


def _points(method: str) -> tuple[float, str]:
    bounds = dict.fromkeys("xyt", (0.0, 1.0))
    module = CollocationDataModule(bounds=bounds, method=method, batch_size=BATCH)  # type: ignore[arg-type]
    return rate(module.train_dataloader(), BATCH * module.steps_per_epoch, 0.5), method


def _tables(folders: Folders) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for suffix in "csv", "parquet":
        path = folders.scratch / f"rows.{suffix}"
        columns = ", ".join(f"round(random(), 6) AS {name}" for name in "xytu")
        made = optional("duckdb", "science").sql(f"SELECT {columns} FROM range({ROWS})")
        getattr(made, f"write_{suffix}")(str(path))
        with Cost() as cost:
            next(iter(TableDataModule(path=path, labels=["u"], batch_size=BATCH).train_dataloader()))
        rows.append((path.name, f"{path.stat().st_size / 1e6:.0f}", f"{cost.seconds:.2f}"))
    return rows


def run(folders: Folders) -> Iterator[Table]:
    """Measure on generated data."""
    contenders = {
        "ArrayDataModule": partial(_ours, False),
        "ArrayDataModule with `standardize`": partial(_ours, True),
        "Hand-written tensor slicing": _slicing,
        "TensorDataset behind a DataLoader": _tensor_dataset,
    }
    yield race("A million shuffled rows of four arrays, in batches of 1,024", "Rows/s", contenders)  # type: ignore[arg-type]
    costs = {rows: isolated(_growth, rows) for rows in (ROWS, 10 * ROWS)}
    _, _, ours, theirs = costs[ROWS]
    yield Table(
        "Growth with the number of rows",
        ("Rows", "To the first batch, s", "Added MB", "Epoch, s", "÷ a million", "Slicing's epoch, s", "÷ a million"),
        [
            (f"{rows:,}", f"{start:.3f}", f"{mb:.0f}", f"{a:.3f}", f"{a / ours:.1f}", f"{b:.3f}", f"{b / theirs:.1f}")
            for rows, (start, mb, a, b) in costs.items()
        ],
    )
    methods = {f"CollocationDataModule, {method}": partial(_points, method) for method in ("uniform", "sobol")}
    yield race("Fresh points in three dimensions, in batches of 1,024", "Points/s", methods)  # type: ignore[arg-type]
    header = "File", "MB", "To the first batch, s"
    yield Table("TableDataModule on a million rows of four columns", header, isolated(_tables, folders))
