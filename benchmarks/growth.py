"""Time and peak memory at one size and at ten times that: for rows, columns, tags and predictions."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch
from lightning.pytorch import LightningModule, Trainer
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks.measure import Cost, Folders, in_turns, isolated
from benchmarks.results import Table, figure
from datamodules import TableDataModule, TextClassificationDataModule
from datamodules.commands.predictions import PredictionSaver

_BATCH, _CLASSES = 256, 200
Job = Callable[[Path, Path], object]
"""Works on a file, with an empty folder for its cache and its output."""


def _numbers(rows: int, columns: int) -> pd.DataFrame:
    values = np.random.default_rng(0).random((rows, columns), np.float32)
    return pd.DataFrame(values, columns=["y", *(f"x{number}" for number in range(1, columns))])


def _write_rows(path: Path, count: int) -> None:
    _numbers(count, 20).to_parquet(path)


def _write_columns(path: Path, count: int) -> None:
    _numbers(500, count).to_csv(path, index=False, float_format="%.4f")


def _write_tags(path: Path, count: int) -> None:
    drawn = np.random.default_rng(0).integers(0, count // 10, (count, 3))
    labels = [" ".join(f"t{tag}" for tag in tags) for tags in drawn.tolist()]
    pd.DataFrame({"text": [f"text {row}" for row in range(count)], "label": labels}).to_csv(path, index=False)


def _write_to_predict(path: Path, count: int) -> None:
    _numbers(count, 2).drop(columns="y").to_parquet(path)


def _our_table(path: Path, folder: Path) -> object:
    data = TableDataModule(path=path, labels="y", batch_size=_BATCH, num_workers=0, cache_dir=folder)
    return next(iter(data.train_dataloader()))


def _train_batch(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[count // 10 :][:_BATCH]


def _pandas_table(path: Path, folder: Path) -> object:
    frame = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, dtype=np.float32)
    return torch.tensor(frame.iloc[_train_batch(len(frame))].to_numpy())


def _our_tags(path: Path, folder: Path) -> object:
    options: dict[str, Any] = {"batch_size": _BATCH, "num_workers": 0, "cache_dir": folder}
    return next(iter(TextClassificationDataModule(path=path, label_separator=" ", **options).train_dataloader()))


def _pandas_tags(path: Path, folder: Path) -> object:
    tags = MultiLabelBinarizer(sparse_output=True).fit_transform(pd.read_csv(path)["label"].str.split())
    return torch.from_numpy(tags[_train_batch(tags.shape[0])].astype(np.float32).toarray())


class _Model(LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, _CLASSES)

    def predict_step(self, batch: Any) -> torch.Tensor:
        return self.layer(batch[0]["x1"].reshape(-1, 1)).softmax(1)


def _predict(path: Path, folder: Path, *callbacks: Any) -> Any:
    train = _numbers(5 * _CLASSES, 2).assign(y=[f"c{number}" for number in range(_CLASSES)] * 5)
    data = TableDataModule(path=train, test_path=path, labels="y", batch_size=_BATCH, num_workers=0, cache_dir=folder)
    quiet: dict[str, Any] = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = Trainer(accelerator="cpu", default_root_dir=folder, callbacks=list(callbacks), **quiet)
    return trainer.predict(_Model(), datamodule=data, return_predictions=not callbacks)


def _our_predictions(path: Path, folder: Path) -> None:
    _predict(path, folder, PredictionSaver(folder / "p.csv"))


def _arrow_predictions(path: Path, folder: Path) -> None:
    """PyArrow writes a CSV file several times as fast as pandas does."""
    torch.save(predictions := torch.cat(_predict(path, folder)), folder / "predictions.pt")
    values, names = predictions.numpy(), np.array([f"c{number}" for number in range(_CLASSES)], object)
    columns = {"index": np.arange(len(values)), "class": names[values.argmax(1)]}
    pyarrow.csv.write_csv(pa.table(columns | dict(zip(names, values.T, strict=True))), folder / "p.csv")


class _Work(NamedTuple):
    title: str
    size: int
    suffix: str
    write: Callable[[Path, int], None]
    ours: Job
    peer_name: str
    peer: Job


_WORKS = (
    _Work("{:,} rows of 20 numbers, Parquet", 400_000, ".parquet", _write_rows, _our_table, "pandas", _pandas_table),
    _Work("{:,} columns of 500 rows, CSV", 500, ".csv", _write_columns, _our_table, "pandas", _pandas_table),
    _Work("{:,} texts with 3 of {:,} tags", 6_000, ".csv", _write_tags, _our_tags, "scikit-learn", _pandas_tags),
    _Work(
        f"{{:,}} predictions of {_CLASSES} classes",
        20_000,
        ".parquet",
        _write_to_predict,
        _our_predictions,
        "PyArrow",
        _arrow_predictions,
    ),
)


def _cost(job: Job, trial: Path, path: Path) -> tuple[float, float]:
    """Measure a job with an empty cache, after a run on a small file has done the imports."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for file in trial, path:
        with (
            TemporaryDirectory(dir=path.parent) as folder,
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            Cost() as cost,
        ):
            job(file, Path(folder))
    return cost.seconds, cost.megabytes


def run(folders: Folders) -> Iterator[Table]:
    """Measure the way to the first batch, or to the saved predictions. The peers do not check or stratify the data."""
    rows = []
    for number, work in enumerate(_WORKS):
        sizes = work.size // 5, work.size, 10 * work.size
        paths = [folders.scratch / f"{number}_{size}{work.suffix}" for size in sizes]
        for path, size in zip(paths, sizes, strict=True):
            isolated(work.write, path, size)
        for path, size in zip(paths[1:], sizes[1:], strict=True):
            jobs = (partial(_cost, job, paths[0], path) for job in (work.ours, work.peer))
            ours, peer = (list(map(figure, np.median(runs, axis=0))) for runs in in_turns(*jobs))
            rows.append((work.title.format(size, size // 10), *ours, work.peer_name, *peer))
    header = "Work", "Ours, s", "Peak memory added, MB", "Peer", "Its time, s", "Its memory, MB"
    yield Table("Growth: to the first batch with an empty cache, or to saved predictions", header, rows)
