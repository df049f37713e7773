"""Shuffled batches of small graphs, against PyTorch Geometric's loader."""

import shutil
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.measure import Folders, Table, best_of, race, rate, worker_counts
from datamodules import GraphDataModule, TUGraphDataModule

BATCH = 64
_SECONDS = 1.5


def _data_set(folders: Folders, name: str) -> Any:
    from torch_geometric.datasets import TUDataset

    return TUDataset(str(folders.scratch), name, use_node_attr=True, use_edge_attr=True)


def _ours(folders: Folders, name: str, from_files: bool) -> tuple[float, str]:
    options: dict[str, Any] = {"batch_size": BATCH, "val_split": 0}
    loader = (
        TUGraphDataModule(name=name, data_dir=folders.scratch, download=False, **options)
        if from_files
        else GraphDataModule(graphs=_data_set(folders, name), **options)
    ).train_dataloader()
    return rate(loader, len(loader.dataset), _SECONDS), "defaults"


def _geometric(folders: Folders, name: str, as_list: bool) -> tuple[float, str]:
    from torch_geometric.loader import DataLoader

    graphs = list(_data_set(folders, name)) if as_list else _data_set(folders, name)

    def measure(workers: int) -> float:
        loader = DataLoader(graphs, BATCH, shuffle=True, num_workers=workers, persistent_workers=workers > 0)
        return rate(loader, len(graphs), _SECONDS, epochs=3)

    return best_of(measure, [0, *worker_counts(2)[:1]])


def run(folders: Folders) -> Iterator[Table]:
    """Time whole epochs of MUTAG. PyTorch Geometric gets its best number of workers."""
    name = "MUTAG"
    raw = folders.scratch / name / "raw"
    raw.mkdir(parents=True, exist_ok=True)
    for file in (folders.samples / "graphs" / name).glob("*.txt"):
        shutil.copyfile(file, raw / file.name)
    contenders: dict[str, Any] = {
        "TUGraphDataModule": partial(_ours, folders, name, True),
        "GraphDataModule on a TUDataset": partial(_ours, folders, name, False),
        "PyTorch Geometric's DataLoader on a TUDataset": partial(_geometric, folders, name, False),
        "PyTorch Geometric's DataLoader on a list": partial(_geometric, folders, name, True),
    }
    yield race(f"{name} in batches of {BATCH}", "Graphs/s", contenders)
