"""Windows of ETTh1 against per-sample Datasets and pytorch-forecasting; Titanic's rows against plain numbers."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Subset

from benchmarks.measure import Cost, Folders, Table, best_of, isolated, race, rate, worker_counts
from datamodules import TableDataModule
from datamodules.extras import optional

LOOKBACK, HORIZON, BATCH = 336, 96, 128
ROWS, ROW_BATCH = 1_000_000, 1024
_SLOW_PEER_EPOCH = 2048


def _standardized(path: Path) -> Any:
    readings = optional("pandas", "dev").read_csv(path, index_col="date")
    return ((readings - readings.mean()) / readings.std(ddof=0)).astype(np.float32).reset_index(drop=True)


def _ours(path: Path) -> tuple[float, str]:
    windows = {"time_by": "date", "lookback": LOOKBACK, "horizon": HORIZON}
    module = TableDataModule(path=path, standardize=True, val_split=0, batch_size=BATCH, **windows)  # type: ignore[arg-type]
    return rate(module.train_dataloader(), len(module.split_indices("train"))), "defaults"


class _Windows(Dataset):
    """Slices one window at a time: from each column, or from one matrix as forecasting papers' code does."""

    def __init__(self, path: Path, named: bool) -> None:
        readings = _standardized(path)
        self._matrix, self._named = torch.tensor(readings.to_numpy()).contiguous(), named
        self._columns = {name: torch.tensor(readings[[name]].to_numpy()) for name in readings}

    def __len__(self) -> int:
        return len(self._matrix) - LOOKBACK - HORIZON + 1

    def __getitem__(self, index: int) -> Any:
        past, future = slice(index, index + LOOKBACK), slice(index + LOOKBACK, index + LOOKBACK + HORIZON)
        if not self._named:
            return self._matrix[past], self._matrix[future]
        return tuple({name: column[steps] for name, column in self._columns.items()} for steps in (past, future))


def _best_loader(data: Any, **options: Any) -> tuple[float, str]:
    def measure(workers: int) -> float:
        loader = DataLoader(data, BATCH, True, num_workers=workers, persistent_workers=workers > 0, **options)
        return rate(loader, len(data))

    return best_of(measure, worker_counts())


def _per_sample(path: Path, named: bool) -> tuple[float, str]:
    return _best_loader(_Windows(path, named))


def _pytorch_forecasting(path: Path) -> tuple[float, str]:
    import pytorch_forecasting

    readings = _standardized(path)
    names, unscaled = list(readings), pytorch_forecasting.data.TorchNormalizer("identity", center=False)
    data = pytorch_forecasting.TimeSeriesDataSet(
        readings.assign(step=np.arange(len(readings)), series=0),
        "step",
        names,
        ["series"],
        max_encoder_length=LOOKBACK,
        max_prediction_length=HORIZON,
        time_varying_unknown_reals=names,
        target_normalizer=pytorch_forecasting.data.MultiNormalizer([unscaled] * len(names)),
    )
    return _best_loader(Subset(data, range(_SLOW_PEER_EPOCH)), collate_fn=data._collate_fn)


def _write_rows(folders: Folders) -> tuple[Path, Path]:
    """Repeat Titanic's rows, and write them as they are and with all their cells made numbers."""
    pandas = optional("pandas", "dev")
    rows = pandas.read_csv(folders.samples / "tables/titanic.csv").drop(columns=["name", "ticket"])
    rows = rows.sample(ROWS, replace=True, random_state=0)
    plain = rows.assign(**{name: pandas.factorize(rows[name])[0] for name in ("sex", "cabin", "embarked")}).fillna(28)
    paths = folders.scratch / "as_they_come.csv", folders.scratch / "plain.csv"
    for table, path in zip((rows, plain), paths, strict=True):
        table.to_csv(path, index=False)
    return paths


def _rows(paths: tuple[Path, Path]) -> list[tuple[str, ...]]:
    warnings.simplefilter("ignore")
    loaders, starts = [], []
    for path in paths[::-1]:  # The first also pays for imports.
        options: dict[str, Any] = {"labels": ["survived"], "stratify_by": "survived", "missing": "impute"}
        make = partial(TableDataModule, path=path, standardize=True, val_split=0, batch_size=ROW_BATCH, **options)
        make().setup()
        with Cost() as cost:
            loaders.append(make().train_dataloader())
            next(iter(loaders[-1]))
        starts.append(cost.seconds)
    turns = [[rate(loader, ROWS, 0.5) for loader in loaders] for _ in range(5)]
    speeds = np.median(turns, axis=0)
    names = "All numbers, none missing", "Three columns of text, and empty cells in three"
    return [
        (name, f"{start:.2f}", f"{speed:,.0f}", f"{speeds[0] / speed:.2f}")
        for name, start, speed in zip(names, starts, speeds, strict=True)
    ]


def run(folders: Folders) -> Iterator[Table]:
    """The peers get values that were standardised beforehand."""
    path = folders.samples / "tables/ETTh1.csv"
    contenders = {
        "TableDataModule": partial(_ours, path),
        "A per-sample Dataset of the same named columns": partial(_per_sample, path, True),
        "A per-sample Dataset of one matrix": partial(_per_sample, path, False),
        "pytorch-forecasting": partial(_pytorch_forecasting, path),
    }
    title = f"Standardised windows of ETTh1: {LOOKBACK} steps in, {HORIZON} out, in batches of {BATCH}"
    yield race(title, "Windows/s", contenders)  # type: ignore[arg-type]
    header = "Columns", "To the first batch, s", "Rows/s", "First row ÷ this"
    title = "A million of Titanic's rows from a CSV file, standardised, in batches of 1,024"
    yield Table(title, header, isolated(_rows, _write_rows(folders)))
