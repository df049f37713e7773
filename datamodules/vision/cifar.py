"""CIFAR-10 (Krizhevsky, Nair and Hinton)."""

from dataclasses import dataclass

from datamodules.sources.cifar import read_batches
from datamodules.sources.download import Archive
from datamodules.sources.source import Source
from datamodules.vision.images import ImageDataModule


@dataclass(kw_only=True, eq=False, repr=False)
class CIFAR10DataModule(ImageDataModule):
    """CIFAR-10: 50,000 training and 10,000 test images of 32x32 in 10 classes, from torchvision's files."""

    declared_classes = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
    image_shape = (3, 32, 32)
    pixel_mean = (0.4914, 0.4822, 0.4465)
    pixel_std = (0.2470, 0.2435, 0.2616)
    crop_padding = 4
    mirrors_well = True

    def open_source(self, name: str) -> Source | None:
        from torchvision.datasets import CIFAR10

        files = {
            part: {f"{CIFAR10.base_folder}/{file}": md5 for file, md5 in listed}
            for part, listed in (("train", CIFAR10.train_list), ("test", CIFAR10.test_list))
        }
        if name not in files:
            return None
        archive = Archive(CIFAR10.url, CIFAR10.tgz_md5, files["train"] | files["test"])
        return read_batches(self.locate(archive, list(files[name])), self.image_shape, len(self.declared_classes))
