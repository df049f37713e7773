"""Handwritten digits (Alpaydin and Kaynak), as bundled with scikit-learn."""

import numpy as np

from datamodules.columns.image.image_array import ImageArray
from datamodules.loader import Source
from datamodules.vision.images import ImageDataModule
from datamodules.vision.photos import NOTHING_TO_DOWNLOAD


class DigitsDataModule(ImageDataModule):
    """1,797 grey digits of 8x8 that need no download. There is no official test split: set `test_split` for one."""

    published_sizes = (1797, 0, 0)
    declared_classes = tuple("0123456789")
    image_shape = (1, 8, 8)
    pixel_mean = (0.3053,)
    pixel_std = (0.3759,)
    crop_padding = 1
    inapplicable = dict(ImageDataModule.inapplicable) | NOTHING_TO_DOWNLOAD

    def open_source(self, name: str) -> Source | None:
        if name != "train":
            return None
        from sklearn.datasets import load_digits

        digits = load_digits()
        # The originals count inked dots from 0 to 16.
        return ImageArray(np.rint(digits.images[:, None] * (255 / 16)).astype(np.uint8), digits.target)
