"""CIFAR-10 and CIFAR-100 (Krizhevsky, Nair and Hinton)."""

from pathlib import Path
from typing import Any

from torchvision.datasets import CIFAR10, CIFAR100

from datamodules.loader import Source
from datamodules.storage.download import Archive
from datamodules.storage.files import parsing
from datamodules.vision.images import ImageDataModule
from datamodules.vision.read.cifar import load_pickle, read_batches


class _CIFAR(ImageDataModule):
    published_sizes = (50_000, 0, 10_000)
    image_shape = (3, 32, 32)
    crop_padding = 4
    horizontal_flip = True

    def _files(self, published: Any, name: str, *extra: list[str]) -> list[Path]:
        listed = {"train": published.train_list, "test": published.test_list}
        members = {f"{published.base_folder}/{file}": md5 for file, md5 in (*listed["train"], *listed["test"], *extra)}
        needed = [f"{published.base_folder}/{file}" for file, _ in (*listed[name], *extra)]
        # `data_dir` may be the unpacked folder itself.
        loose = [self.data_root / Path(member).name for member in needed]
        if not (self.data_root / published.base_folder).exists() and all(path.is_file() for path in loose):
            return loose
        return self.locate(Archive(published.url, published.tgz_md5, members), needed)


class CIFAR10DataModule(_CIFAR):
    """CIFAR-10: 50,000 training and 10,000 test images of 32x32 in 10 classes, from torchvision's files."""

    declared_classes = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
    pixel_mean = (0.4914, 0.4822, 0.4465)
    pixel_std = (0.2470, 0.2435, 0.2616)

    def open_source(self, name: str) -> Source | None:
        return (
            read_batches(self._files(CIFAR10, name), self.image_shape, range(10)) if name in ("train", "test") else None
        )


class CIFAR100DataModule(_CIFAR):
    """CIFAR-100: 50,000 training and 10,000 test images of 32x32 in 100 classes, from torchvision's files."""

    pixel_mean = (0.5071, 0.4865, 0.4409)
    pixel_std = (0.2673, 0.2564, 0.2762)

    @property
    def num_classes(self) -> int:
        """The number of classes. Unlike their names, it needs no file."""
        return len(self.classes or range(100))

    def open_source(self, name: str) -> Source | None:
        if name not in ("train", "test"):
            return None
        batch, meta = self._files(CIFAR100, name, [CIFAR100.meta["filename"], CIFAR100.meta["md5"]])
        source = read_batches([batch], self.image_shape, range(100), "fine_labels")
        with parsing(meta):
            source.class_names = list(load_pickle(meta)["fine_label_names"])
        return source
