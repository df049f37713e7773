"""Windows of ETTh1 against per-sample Datasets and pytorch-forecasting; Titanic's rows against plain numbers."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Subset

from benchmarks import set_ups
from benchmarks.measure import Cost, Folders, in_turns
from benchmarks.race import Contender, Settings, race
from benchmarks.results import Race, Table, spread
from benchmarks.set_ups import by_hand, data_loaders
from datamodules import TableDataModule
from datamodules.extras import optional

LOOKBACK, HORIZON, BATCH = 336, 96, 128
ROWS, ROW_BATCH = 1_000_000, 1024
_SLOW_PEER_EPOCH = 2048


def _standardized(path: Path) -> Any:
    readings = optional("pandas", "dev").read_csv(path, index_col="date")
    return ((readings - readings.mean()) / readings.std(ddof=0)).astype(np.float32).reset_index(drop=True)


def _ours(path: Path) -> Settings:
    windows: Any = {"time_by": "date", "lookback": LOOKBACK, "horizon": HORIZON}
    return set_ups.ours(TableDataModule, path=path, standardize=True, val_split=0, batch_size=BATCH, **windows)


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


def _per_sample(path: Path, named: bool) -> Settings:
    return data_loaders(_Windows(path, named), BATCH)


def _all_windows(path: Path) -> torch.Tensor:
    """Return a view of (windows, steps, columns)."""
    return torch.tensor(_standardized(path).to_numpy()).contiguous().unfold(0, LOOKBACK + HORIZON, 1).transpose(1, 2)


def _whole_batches(path: Path) -> Settings:
    windows = _all_windows(path)

    def batches() -> Iterator[Any]:
        for rows in torch.randperm(len(windows)).split(BATCH):
            yield windows.index_select(0, rows).split([LOOKBACK, HORIZON], 1)

    return by_hand(batches, len(windows), "one matrix, standardised beforehand")


def _whole_batches_by_name(path: Path) -> Settings:
    windows, names = _all_windows(path), list(_standardized(path))

    def batches() -> Iterator[Any]:
        for rows in torch.randperm(len(windows)).split(BATCH):
            parts = windows.index_select(0, rows).split([LOOKBACK, HORIZON], 1)
            yield [dict(zip(names, part.split(1, 2), strict=True)) for part in parts]

    return by_hand(batches, len(windows), "views that are not contiguous")


def _ceiling(path: Path) -> Settings:
    return set_ups.copying(_all_windows(path).numpy(), BATCH, np.float32)


def _pytorch_forecasting(path: Path) -> Settings:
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
    return data_loaders(Subset(data, range(_SLOW_PEER_EPOCH)), BATCH, collate_fn=data._collate_fn)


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


def _titanic(path: Path) -> TableDataModule:
    warnings.simplefilter("ignore")
    options: dict[str, Any] = {"labels": "survived", "stratify_by": "survived", "missing": "impute"}
    return TableDataModule(path=path, standardize=True, val_split=0, batch_size=ROW_BATCH, **options)


def _start(path: Path) -> float:
    with Cost() as cost:
        next(iter(_titanic(path).train_dataloader()))
    return cost.seconds


def run(folders: Folders) -> Iterator[Race | Table]:
    """The peers get values that were standardised beforehand."""
    path = folders.samples / "tables/ETTh1.csv"
    contenders = [
        Contender("TableDataModule", "ours", partial(_ours, path)),
        Contender("a per-sample Dataset", "usual", partial(_per_sample, path, False)),
        Contender("The same with named columns, as ours has", "peer", partial(_per_sample, path, True)),
        Contender("pytorch-forecasting", "peer", partial(_pytorch_forecasting, path)),
        Contender("whole-batch torch", "peer", partial(_whole_batches, path)),
        Contender("The same with a view for each column", "peer", partial(_whole_batches_by_name, path)),
        Contender("only copying the windows", "ceiling", partial(_ceiling, path)),
    ]
    title = f"Standardised windows of ETTh1: {LOOKBACK} steps in, {HORIZON} out, in batches of {BATCH}"
    yield race(title, "windows", contenders, "Forecasting windows")
    paths = dict(
        zip(("Three columns of text, and empty cells in three", "All numbers"), _write_rows(folders), strict=True)
    )
    contenders = [Contender(name, "ours", partial(set_ups.ours, _titanic, path=path)) for name, path in paths.items()]
    yield race("A million of Titanic's rows from a CSV file, standardised, in batches of 1,024", "rows", contenders)
    starts = in_turns(*(partial(_start, path) for path in paths.values()))
    yield Table(
        "The start on those rows", ("Columns", "To the first batch, s"), [*zip(paths, map(spread, starts), strict=True)]
    )
