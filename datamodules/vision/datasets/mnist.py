"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Zalando Research)."""

from pathlib import Path
from typing import Any, ClassVar

from torchvision.datasets import MNIST, FashionMNIST

from datamodules.loader import Source
from datamodules.storage.download import Archive
from datamodules.storage.files import parsing
from datamodules.vision.images import ImageDataModule
from datamodules.vision.read.idx import read_idx
from datamodules.vision.read.image_array import ImageArray


class _IDXImages(ImageDataModule):
    published: ClassVar[Any]
    """torchvision's class, for its URLs, checksums and folder."""

    published_sizes = (60_000, 0, 10_000)
    image_shape = (1, 28, 28)
    crop_padding = 2

    def open_source(self, name: str) -> Source | None:
        if name not in ("train", "test"):
            return None
        images, labels = (self._file(*entry) for entry in self.published.resources[2 * (name == "test") :][:2])
        pixels, numbers = read_idx(images, self.image_shape[1:]), read_idx(labels, ())
        with parsing(labels):
            if numbers.max(initial=0) > 9:
                raise ValueError(f"it has the label {numbers.max()}")
            return ImageArray(pixels[:, None], numbers)

    def _file(self, name: str, md5: str) -> Path:
        folder = Path(self.published.__name__, "raw")
        if (unpacked := self.data_root / folder / name.removesuffix(".gz")).is_file():
            return unpacked
        url, *others = (mirror + name for mirror in self.published.mirrors)
        return self.locate(Archive.single(url, md5, tuple(others)), folder=folder)[0]


class MNISTDataModule(_IDXImages):
    """MNIST: 60,000 training and 10,000 test images of handwritten digits, grey and 28x28."""

    published = MNIST
    declared_classes = tuple("0123456789")
    pixel_mean = (0.1307,)
    pixel_std = (0.3081,)


class FashionMNISTDataModule(_IDXImages):
    """Fashion-MNIST: 60,000 training and 10,000 test images of clothes in 10 classes, grey and 28x28."""

    published = FashionMNIST
    declared_classes = tuple(FashionMNIST.classes)
    pixel_mean = (0.2860,)
    pixel_std = (0.3530,)
    horizontal_flip = True
