"""JPEG folders with a random resized crop to 224, policies on CIFAR-10, and a folder of ImageNet's size."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks import cifar
from benchmarks.measure import Cost, Folders, Table, best_of, isolated, race, rate, worker_counts
from datamodules import ImageFolderDataModule

_BATCH, _COPIES = 64, 20
_MEAN, _STD = ImageFolderDataModule.pixel_mean, ImageFolderDataModule.pixel_std


def _ours(root: Path, cache: bool) -> tuple[float, str]:
    module = ImageFolderDataModule(data_dir=root, cache_dir=root.parent, val_split=0, batch_size=_BATCH, cache=cache)
    loader = module.train_dataloader()
    return rate(loader, len(loader.dataset), seconds=5), f"{loader.num_workers} threads"


def _torchvision(root: Path) -> tuple[float, str]:
    crop = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    data = ImageFolder(root, transforms.Compose([*crop, transforms.ToTensor(), transforms.Normalize(_MEAN, _STD)]))
    loader = partial(DataLoader, data, _BATCH, True, persistent_workers=True)
    return best_of(lambda workers: rate(loader(num_workers=workers), len(data)), worker_counts(2))


def _decoding(root: Path) -> tuple[float, str]:
    import simplejpeg
    from joblib import cpu_count

    files = [path.read_bytes() for path in root.glob("*/*.jpg")]

    class Decoded:
        def __iter__(self) -> Iterator[int]:
            return pool.map(lambda content: len(simplejpeg.decode_jpeg(content)), files)

    with ThreadPoolExecutor(cpu_count()) as pool:
        return rate(Decoded(), len(files)), f"{cpu_count()} threads"


def _timm(root: Path) -> tuple[float, str]:
    import torch
    from timm.data import create_dataset, create_loader

    data = create_dataset("", str(root))
    options: dict[str, Any] = {"color_jitter": None, "interpolation": "bilinear", "device": torch.device("cpu")}
    loader = partial(create_loader, data, 224, _BATCH, is_training=True, use_prefetcher=True, **options)
    return best_of(lambda workers: rate(loader(num_workers=workers), len(data) // _BATCH * _BATCH), worker_counts(2))


def _ffcv(root: Path, mode: str) -> tuple[float, str]:
    from ffcv import transforms as t
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    data, path = ImageFolder(root), str(root.parent / "photos.beton")
    field = RGBImageField(write_mode=mode, max_resolution=384 if mode == "raw" else None)  # 384x256, as in our cache.
    DatasetWriter(path, {"image": field, "label": IntField()}).from_indexed_dataset(data)

    def measure(workers: int) -> float:
        normalise = t.NormalizeImage(255 * np.array(_MEAN), 255 * np.array(_STD), np.float32)
        image = [RandomResizedCropRGBImageDecoder((224, 224)), t.RandomHorizontalFlip(), normalise, t.ToTensor()]
        pipelines = {"image": [*image, t.ToTorchImage()], "label": [IntDecoder(), t.ToTensor()]}
        loader = Loader(path, _BATCH, workers, order=OrderOption.RANDOM, drop_last=False, pipelines=pipelines)
        return rate(loader, len(data))

    return best_of(measure, worker_counts(1)[-2:-1], "threads, after converting")


def write_photos(folders: Folders, root: Path) -> Path:
    """Fill class folders with copies of the sample photographs."""
    for photo in folders.samples.glob("photos/*/*.jpg"):
        (root / photo.parent.name).mkdir(parents=True, exist_ok=True)
        for copy in range(_COPIES):
            shutil.copyfile(photo, root / photo.parent.name / f"{copy}_{photo.name}")
    return root


def _write_million(root: Path, classes: int = 1000, each: int = 1300) -> None:
    """Hard links to a tiny JPEG for each class, under names as long as ImageNet's."""
    for number in range(classes):
        folder = root / f"n{number:08d}"
        folder.mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(first := f"{folder}/{folder.name}_0.JPEG")
        for copy in range(1, each):
            os.link(first, f"{folder}/{folder.name}_{copy}.JPEG")


def _start(root: Path, name: str) -> tuple[str, ...]:
    module = ImageFolderDataModule(data_dir=root, cache_dir=root.parent, image_size=8)
    with Cost() as start:
        with Cost() as index:
            module.setup()
        next(iter(module.train_dataloader()))
    return name, f"{start.seconds:.1f} s", f"{index.megabytes:.0f} MB"


def _torchvision_start(root: Path) -> tuple[str, ...]:
    with Cost() as cost:
        ImageFolder(root)
    return "torchvision, every time", f"{cost.seconds:.1f} s", f"{cost.megabytes:.0f} MB"


def _memory_by_epoch(root: Path) -> tuple[str, ...]:
    """Each epoch orders all the files, and reads the first hundred batches."""
    loader = ImageFolderDataModule(data_dir=root, cache_dir=root.parent, image_size=8).train_dataloader()
    sizes = []
    for _ in range(6):
        for _ in zip(range(100), loader, strict=False):
            pass
        sizes.append(f"{psutil.Process().memory_info().rss / 1e6:.0f} MB")
    return tuple(sizes)


def run(folders: Folders) -> Iterator[Table]:
    """Race on photographs and on policies, then start on 1.3 million files."""
    root = write_photos(folders, folders.scratch / "photos")
    contenders: dict[str, Any] = {
        "datamodules": partial(_ours, root, False),
        "datamodules, `cache`": partial(_ours, root, True),
        "torchvision": partial(_torchvision, root),
        "timm": partial(_timm, root),
        "FFCV, JPEG": partial(_ffcv, root, "jpg"),
        "FFCV, raw pixels": partial(_ffcv, root, "raw"),
        "ceiling without a cache: only decoding whole images": partial(_decoding, root),
    }
    yield race("2,400 JPEGs of about 500x333: random resized crop to 224, float32", "Images/s", contenders)
    policy = transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10)
    cutout = transforms.RandomErasing(1, scale=(0.25, 0.25), ratio=(1, 1))
    contenders = {
        "datamodules": partial(cifar.ours, folders, policy="autoaugment_cifar10", cutout=16),
        "torchvision": partial(cifar.torchvision, folders, [policy, *cifar.v1_recipe(), cutout]),
    }
    yield race("CIFAR-10 with AutoAugment and cutout", "Images/s", contenders)
    _write_million(root := folders.scratch / "million")
    rows = [isolated(_start, root, f"datamodules, {time} time") for time in ("first", "second")]
    header: tuple[str, ...] = "Loader", "To the first batch", "Peak memory for the index"
    yield Table("A folder of 1.3 million files", header, [*rows, isolated(_torchvision_start, root)])
    header = tuple(f"Epoch {epoch}" for epoch in range(6))
    yield Table("The process's memory on that folder", header, [isolated(_memory_by_epoch, root)])
