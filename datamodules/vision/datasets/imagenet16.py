"""ImageNet shrunk to 16x16 (Chrabaszcz, Loshchilov and Hutter)."""

from dataclasses import dataclass, field

from datamodules.errors import MissingDataError
from datamodules.loader import Source
from datamodules.storage.listing import child
from datamodules.vision.images import ImageDataModule
from datamodules.vision.photos import NOTHING_TO_DOWNLOAD
from datamodules.vision.read.cifar import read_batches


@dataclass(kw_only=True, eq=False, repr=False)
class ImageNet16DataModule(ImageDataModule):
    """ImageNet16-120: 151,700 training and 6,000 test images of 16x16. It has to be downloaded by hand."""

    classes: list[int | str] | None = field(default_factory=lambda: [*range(120)])
    """Keep only these of the 1,000 classes, renumbered from 0 in this order. By default the first 120; null for all."""

    published_sizes = (151_700, 0, 6000)
    declared_classes = tuple(map(str, range(1000)))
    image_shape = (3, 16, 16)
    pixel_mean = (122.68 / 255, 116.66 / 255, 104.01 / 255)
    pixel_std = (63.22 / 255, 61.26 / 255, 65.09 / 255)
    crop_padding = 2
    horizontal_flip = True
    inapplicable = dict(ImageDataModule.inapplicable) | NOTHING_TO_DOWNLOAD

    def open_source(self, name: str) -> Source | None:
        files = {"train": [f"train_data_batch_{number}" for number in range(1, 11)], "test": ["val_data"]}
        if name not in files:
            return None
        itself = self.data_root if (self.data_root / files[name][0]).exists() else self.data_root / "ImageNet16"
        paths = [(child(self.data_root, "ImageNet16", "ImageNet16-120") or itself) / file for file in files[name]]
        if missing := [path for path in paths if not path.is_file()]:
            raise MissingDataError(
                f"{missing[0].absolute()} is missing. Sign up at https://image-net.org/download-images, get the 16x16 "
                "training and validation images, and put train_data_batch_1 to 10 and val_data in that folder."
            )
        return read_batches(paths, self.image_shape, range(1, 1001))
