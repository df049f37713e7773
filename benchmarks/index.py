"""Splits, orders and restarts at the scale of ImageNet-21k."""

import statistics
from collections.abc import Iterator

import numpy as np
import torch
from sklearn.model_selection import train_test_split
from torch.utils.data import TensorDataset

from benchmarks.measure import Cost, Folders, Table, isolated
from datamodules import DatasetDataModule

_CLASSES = 21_000


def _labels(size: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, _CLASSES, size)


def _module(size: int, labels: np.ndarray | None, **options: int) -> DatasetDataModule:
    data = TensorDataset(torch.zeros(1).expand(size))
    return DatasetDataModule(train=data, labels=labels, num_workers=0, **options)  # type: ignore[arg-type]


def _ours(size: int) -> Cost:
    labels = _labels(size)
    with Cost() as cost:
        next(iter(_module(size, labels).train_dataloader()))
    return cost


def _theirs(size: int) -> Cost:
    labels = _labels(size)
    with Cost() as cost:
        train, _ = train_test_split(np.arange(size), test_size=0.1, stratify=labels)
        torch.randperm(len(train)).tolist()
    return cost


def _restarts(size: int, labelled: bool) -> tuple[str, ...]:
    labels, cells = _labels(size) if labelled else None, []
    for epochs in 0, 0.999, 1000.5:
        times = []
        for _ in range(3):
            loader = _module(size, labels, val_split=0, consumed_samples=int(epochs * size)).train_dataloader()
            with Cost() as cost:
                next(iter(loader))
            times.append(cost.seconds)
        cells.append(f"{1000 * statistics.median(times):,.0f} ms")
    return "stratified" if labelled else "shuffle", *cells


def run(folders: Folders) -> Iterator[Table]:
    """Grow the labels tenfold, then restart early and late."""
    rows = []
    for size in 1_400_000, 14_000_000:
        ours, theirs = isolated(_ours, size), isolated(_theirs, size)
        costs = (f"{cost.seconds:.2f} s, {cost.megabytes:.0f} MB" for cost in (ours, theirs))
        rows.append((f"{size:,}", *costs, f"{theirs.seconds / ours.seconds:.1f}"))
    header = "Labels", "datamodules, stratified order", "scikit-learn's split and a plain shuffle", "Their time ÷ ours"
    yield Table("A stratified split and an epoch's order, in 21,000 classes", header, rows)
    rows = [isolated(_restarts, 14_000_000, labelled) for labelled in (True, False)]
    header = "Order", "At the start", "At 99.9% of the epoch", "In epoch 1,000"
    yield Table("The first batch after a restart, among 14 million samples", header, rows)
