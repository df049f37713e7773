"""CIFAR-10 with the standard crop, flip and normalisation, as float32 batches of 256."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Subset
from torchvision import transforms
from torchvision.datasets import CIFAR10
from torchvision.transforms import v2

from benchmarks.measure import Cost, Folders, Table, best_of, isolated, race, rate, worker_counts
from datamodules import CIFAR10DataModule

BATCH = 256
_TORCHVISION_EPOCH = 15_360  # Its speed does not depend on the epoch's length, and a whole one takes long.
MEAN, STD = CIFAR10DataModule.pixel_mean, CIFAR10DataModule.pixel_std


def v1_recipe() -> list[Any]:
    """torchvision's usual transforms."""
    crop_and_flip = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
    return [*crop_and_flip, transforms.ToTensor(), transforms.Normalize(MEAN, STD)]


def v2_recipe() -> list[Any]:
    """The same in torchvision's newer transforms."""
    to_float = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    return [v2.RandomCrop(32, padding=4), v2.RandomHorizontalFlip(), *to_float]


def ours(folders: Folders, **options: Any) -> tuple[float, str]:
    """Our train loader, with defaults for all but `options`."""
    loader = CIFAR10DataModule(data_dir=folders.data, download=False, batch_size=BATCH, **options).train_dataloader()
    return rate(loader, len(loader.dataset), seconds=4, epochs=3), f"{loader.num_workers} {loader.worker_mode} workers"


def torchvision(folders: Folders, recipe: list[Any]) -> tuple[float, str]:
    """torchvision's Dataset behind a DataLoader."""
    data = Subset(CIFAR10(folders.data, transform=transforms.Compose(recipe)), range(_TORCHVISION_EPOCH))

    def measure(workers: int) -> float:
        return rate(DataLoader(data, BATCH, True, num_workers=workers, persistent_workers=workers > 0), len(data))

    return best_of(measure, [0, *worker_counts(2)])


class _Batches:
    def __init__(self, folders: Folders, finish: Any) -> None:
        self._pixels = torch.from_numpy(CIFAR10(folders.data).data).permute(0, 3, 1, 2).contiguous()
        self._finish = finish

    def __iter__(self) -> Iterator[torch.Tensor]:
        for rows in torch.randperm(len(self._pixels)).split(BATCH):
            yield self._finish(self._pixels[rows].float().div_(255))


def _kornia(folders: Folders) -> tuple[float, str]:
    import kornia.augmentation as k

    def measure(mode: str) -> float:
        crop = k.RandomCrop((32, 32), padding=4, cropping_mode=mode)
        return rate(
            _Batches(folders, torch.nn.Sequential(crop, k.RandomHorizontalFlip(), k.Normalize(MEAN, STD))), 50_000
        )

    return max((measure(mode), f"whole batches, {mode} crop") for mode in ("slice", "resample"))


def _ffcv(folders: Folders) -> tuple[float, str]:
    from ffcv import transforms as t
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    path = str(folders.scratch / "cifar.beton")
    DatasetWriter(path, {"image": RGBImageField(), "label": IntField()}).from_indexed_dataset(CIFAR10(folders.data))
    mean, std = 255 * np.array(MEAN), 255 * np.array(STD)

    def measure(workers: int, compiled: bool) -> float:
        to_torch = [t.ToTensor(), t.ToTorchImage()]
        in_torch = [*to_torch, t.Convert(torch.float32), transforms.Normalize(mean, std, inplace=True)]
        finish = [t.NormalizeImage(mean, std, np.float32), *to_torch] if compiled else in_torch
        image = [SimpleRGBImageDecoder(), t.RandomHorizontalFlip(), t.RandomTranslate(4), *finish]
        pipelines = {"image": image, "label": [IntDecoder(), t.ToTensor()]}
        loader = Loader(
            path, BATCH, workers, os_cache=True, order=OrderOption.RANDOM, drop_last=False, pipelines=pipelines
        )
        for _ in loader:  # Compiles, and leaves no thread of a half-read epoch behind.
            pass
        return rate(loader, 50_000, epochs=3)

    counts = worker_counts(1)[:-1]  # It refuses more threads than cores.
    return max(best_of(partial(measure, compiled=compiled), counts, "threads") for compiled in (True, False))


def _ceiling(folders: Folders) -> tuple[float, str]:
    pixels, out = np.ascontiguousarray(CIFAR10(folders.data).data), np.empty((BATCH, 32, 32, 3), np.float32)

    class Copies:
        def __iter__(self) -> Iterator[None]:
            for start in range(0, len(pixels), BATCH):
                rows = pixels[start : start + BATCH]
                np.copyto(out[: len(rows)], rows)
                yield

    return rate(Copies(), len(pixels)), "1 thread, in file order"


def _start(folders: Folders) -> tuple[str, ...]:
    module = CIFAR10DataModule(data_dir=folders.data, download=False, batch_size=BATCH)
    with Cost() as whole:
        with Cost() as first:
            module.setup()
            loader = module.train_dataloader()
            next(iter(loader))
        rate(loader, 1, seconds=0, epochs=3)
    return f"{first.seconds:.2f} s", f"{whole.megabytes:.0f} MB"


def run(folders: Folders) -> Iterator[Table]:
    """Race the peers, then measure our start."""
    contenders: dict[str, Any] = {
        "datamodules": partial(ours, folders),
        "datamodules, no workers": partial(ours, folders, num_workers=0),
        "datamodules, with a `collate_fn`": partial(ours, folders, collate_fn=torch.utils.data.default_collate),
        "torchvision v1": partial(torchvision, folders, v1_recipe()),
        "torchvision v2": partial(torchvision, folders, v2_recipe()),
        "kornia": partial(_kornia, folders),
        "FFCV": partial(_ffcv, folders),
        "ceiling: bytes to float32 in a reused buffer": partial(_ceiling, folders),
    }
    yield race("CIFAR-10: crop, flip and normalise, batches of 256", "Images/s", contenders)
    header = "From `setup()` to the first batch, kernels cached", "Peak memory added over three epochs"
    yield Table("CIFAR-10: start and memory", header, [isolated(_start, folders)])
