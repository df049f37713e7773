"""The share of a ResNet-18 training step that is spent waiting for data. Without a GPU, it only shows that it runs.

A GPU works behind the loop that feeds it, so time spent in a loader need not be time lost. The wait is therefore how
much longer a step takes than one on a batch that is already there. That counts the copy, and any fight for the GIL.
"""

import os
import shutil
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision import transforms
from torchvision.datasets import CIFAR10, ImageFolder
from torchvision.models import resnet18

from benchmarks import cifar
from benchmarks.images import usual_recipe
from benchmarks.measure import Folders, epochs, isolated
from benchmarks.results import Table
from benchmarks.set_ups import IMAGENET, worker_counts
from datamodules import CIFAR10DataModule, CUDAPrefetcher, ImageFolderDataModule


@dataclass(frozen=True)
class Workload:
    """What every contender trains on, and for how long."""

    device: str
    side: int
    batch: int
    steps: int
    """In an epoch."""

    @property
    def images(self) -> int:
        """The images in an epoch."""
        return self.batch * self.steps

    @property
    def on_gpu(self) -> bool:
        """Whether this is the real measurement."""
        return self.device == "cuda"


class _Training:
    """An epoch of training steps, which ends when the device has done them all."""

    def __init__(self, work: Workload, loader: Iterable[Any], finish: Callable[[Any], Any]) -> None:
        self._work, self._loader, self._finish = work, loader, finish
        self._model = resnet18().to(work.device, memory_format=torch.channels_last)
        self._optimizer = torch.optim.SGD(self._model.parameters(), 0.01, momentum=0.9)

    def __iter__(self) -> Iterator[None]:
        work = self._work
        for batch in self._loader:
            images, labels = self._finish(move_data_to_device(batch, work.device))
            with torch.autocast(work.device, enabled=work.on_gpu):
                logits = self._model(images.contiguous(memory_format=torch.channels_last))
                loss = torch.nn.functional.cross_entropy(logits, labels)
            self._optimizer.zero_grad()
            loss.backward()
            self._optimizer.step()
            yield
        if work.on_gpu:
            torch.cuda.synchronize()


def _speed(work: Workload, loader: Iterable[Any], finish: Callable[[Any], Any] = lambda batch: batch) -> float:
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(1)  # The cores are the loader's.
    turn = epochs(_Training(work, loader, finish), work.images)
    return statistics.median(turn() for _ in range(3 if work.on_gpu else 1))


def _no_loader(work: Workload) -> tuple[float, str]:
    images = torch.randn(work.batch, 3, work.side, work.side, device=work.device)
    labels = torch.randint(10, (work.batch,), device=work.device)
    return _speed(work, [(images, labels)] * work.steps), "one batch, kept on the device"


def _ours(work: Workload, make: Callable[..., Any], **options: Any) -> tuple[float, str]:
    module = make(batch_size=work.batch, max_samples=work.images, val_split=0, pin_memory=work.on_gpu, **options)
    loader = module.train_dataloader()
    speed = _speed(work, loader, lambda batch: module.on_after_batch_transfer(batch, 0))
    return speed, f"{loader.num_workers} {loader.worker_mode} workers"


def _torchvision(work: Workload, make: Callable[[], Dataset]) -> tuple[float, str]:
    data = Subset(make(), range(work.images))
    loader = partial(DataLoader, data, work.batch, True, pin_memory=work.on_gpu, persistent_workers=True)
    settings = product(worker_counts(2), (2, 4)) if work.on_gpu else [(2, 2)]
    return max(
        (_speed(work, loader(num_workers=workers, prefetch_factor=ahead)), f"{workers} workers, {ahead} batches ahead")
        for workers, ahead in settings
    )


def _table(title: str, work: Workload, ours: Callable[..., Any], theirs: Callable[[], Dataset]) -> Table:
    contenders = {
        "no loader": partial(_no_loader, work),
        "datamodules": partial(_ours, work, ours),
        "datamodules, `CUDAPrefetcher`": partial(_ours, work, ours, loader_wrappers=[CUDAPrefetcher]),
        "datamodules, `augment_on_device`": partial(_ours, work, ours, augment_on_device=True),
        "torchvision": partial(_torchvision, work, theirs),
    }
    results = {name: isolated(contender) for name, contender in contenders.items()}
    ceiling, _ = results["no loader"]
    rows: list[tuple[str, ...]] = [
        (name, settings, f"{speed:,.0f}", f"{1 - speed / ceiling:.1%}") for name, (speed, settings) in results.items()
    ]
    where = (
        isolated(torch.cuda.get_device_name) if work.on_gpu else "a CPU, too briefly for the figures to mean anything"
    )
    header = "Loader", "Settings", "Images/s", "Share of a step spent waiting"
    return Table(f"ResNet-18 on {title}, in batches of {work.batch}, on {where}", header, rows)


def _copy_photos(folders: Folders, count: int) -> Path:
    root, photos = folders.scratch / "resnet", sorted(folders.samples.glob("photos/*/*.jpg"))
    for number, photo in enumerate(islice(cycle(photos), count)):
        (folder := root / photo.parent.name).mkdir(parents=True, exist_ok=True)
        if number < len(photos):
            shutil.copyfile(photo, folder / photo.name)
        else:
            os.link(folder / photo.name, folder / f"{number}_{photo.name}")
    return root


def run(folders: Folders) -> Iterator[Table]:
    """Train on CIFAR-10, then on photographs."""
    on_gpu = torch.cuda.is_available()
    work = Workload("cuda", 32, 256, 195) if on_gpu else Workload("cpu", 32, 4, 2)
    small = partial(CIFAR10DataModule, data_dir=folders.data, download=False)
    recipe = transforms.Compose(cifar.usual_recipe())
    yield _table("CIFAR-10", work, small, partial(CIFAR10, folders.data, transform=recipe))

    work = Workload("cuda", 224, 128, 150) if on_gpu else Workload("cpu", 32, 4, 2)
    root = _copy_photos(folders, work.images)
    photos = partial(ImageFolderDataModule, data_dir=root, cache_dir=folders.scratch, image_size=work.side, **IMAGENET)
    recipe = usual_recipe(work.side)
    yield _table(f"JPEGs cropped to {work.side}", work, photos, partial(ImageFolder, root, recipe))
