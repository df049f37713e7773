"""Named rows against a TensorDataset and hand-written slicing; collocation points; reading a table."""

import statistics
import time
from collections.abc import Iterator, Sequence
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
_PEER_BATCHES = 100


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
    """Gathers each batch from four tensors, or from one of four columns, whose views it then yields."""

    def __init__(self, packed: bool) -> None:
        tensors = list(map(torch.from_numpy, _arrays(ROWS).values()))
        self._tensors, self._packed = tensors, torch.cat(tensors, 1) if packed else None

    def __iter__(self) -> Iterator[Sequence[torch.Tensor]]:
        batches, packed = torch.from_numpy(np.random.default_rng().permutation(ROWS)).split(BATCH), self._packed
        if packed is not None:
            return (packed.index_select(0, indices).split(1, 1) for indices in batches)
        return ([tensor.index_select(0, indices) for tensor in self._tensors] for indices in batches)


def _slicing(packed: bool) -> tuple[float, str]:
    return rate(_Slicing(packed), ROWS, 1), "`index_select`"


def _growth() -> list[tuple[str, ...]]:
    loaders, starts = {}, {}
    for rows in ROWS, 10 * ROWS:
        arrays = _arrays(rows)
        with Cost() as starts[rows]:
            loaders[rows] = _loader(arrays)
            next(iter(loaders[rows]))
    # The sizes take turns, so that drift in the machine hits both alike.
    turns = [{rows: rows / rate(loader, rows, 0.3) for rows, loader in loaders.items()} for _ in range(3)]
    epochs = {rows: statistics.median(turn[rows] for turn in turns) for rows in loaders}
    return [
        (f"{rows:,}", f"{starts[rows].seconds:.3f}", f"{epoch:.3f}", f"{epoch / epochs[ROWS]:.1f}")
        for rows, epoch in epochs.items()
    ]


def _points(method: str) -> tuple[float, str]:
    bounds = dict.fromkeys("xyt", (0.0, 1.0))
    module = CollocationDataModule(bounds=bounds, method=method, batch_size=BATCH)  # type: ignore[arg-type]
    return rate(module.train_dataloader(), BATCH * module.steps_per_epoch, 0.5), "defaults"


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
        "Hand-written slicing of four tensors": partial(_slicing, False),
        "Hand-written slicing of one (N, 4) tensor": partial(_slicing, True),
        "TensorDataset behind a DataLoader": _tensor_dataset,
    }
    yield race("A million shuffled rows of four arrays, in batches of 1,024", "Rows/s", contenders)  # type: ignore[arg-type]
    yield Table(
        "Growth with the rows", ("Rows", "To the first batch, s", "Epoch, s", "÷ a million's"), isolated(_growth)
    )
    methods = {f"CollocationDataModule, {method}": partial(_points, method) for method in ("uniform", "sobol")}
    yield race("Fresh points in three dimensions, in batches of 1,024", "Points/s", methods)  # type: ignore[arg-type]
    header = "File", "MB", "To the first batch, s"
    yield Table("TableDataModule on a million rows of four columns", header, isolated(_tables, folders))
