"""What `DatasetDataModule` costs over a plain DataLoader, on torchvision's CIFAR-10 with its transforms."""

import statistics
from collections.abc import Iterator

from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import CIFAR10

from benchmarks.cifar import BATCH, v1_recipe
from benchmarks.measure import Folders, Table, isolated, rate, worker_counts
from datamodules import DatasetDataModule

_SAMPLES = 10_240


def _rows(folders: Folders) -> list[tuple[str, ...]]:
    recipe = transforms.Compose(v1_recipe())
    data, bare = (Subset(CIFAR10(folders.data, transform=t), range(_SAMPLES)) for t in (recipe, None))
    loaders = {
        "DatasetDataModule": DatasetDataModule(train=data, val_split=0, batch_size=BATCH).train_dataloader(),
        "DatasetDataModule with `train_transform`, seeded for each sample": DatasetDataModule(
            train=bare, train_transform=recipe, val_split=0, batch_size=BATCH
        ).train_dataloader(),
    }
    plain = {
        f"DataLoader, {n} workers": DataLoader(data, BATCH, True, num_workers=n, persistent_workers=n > 0)
        for n in (0, *worker_counts(2))
    }
    # The speeds are close, so the loaders take turns and drift in the machine hits all alike.
    turns = [{name: rate(loader, _SAMPLES, seconds=0) for name, loader in (loaders | plain).items()} for _ in range(7)]
    speeds = {name: statistics.median(turn[name] for turn in turns) for name in turns[0]}
    best = max(speeds[name] for name in plain)
    return [(name, f"{speed:,.0f}", f"{speed / best:.2f}") for name, speed in speeds.items()]


def run(folders: Folders) -> Iterator[Table]:
    """Compare with the plain loader's best worker count."""
    header = "Loader", "Images/s", "÷ the best DataLoader"
    yield Table("A user's Dataset: torchvision's CIFAR-10 and transforms", header, isolated(_rows, folders))
