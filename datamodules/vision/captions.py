"""Images with captions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from datamodules.checks import as_list
from datamodules.columns import Column
from datamodules.columns.image.column import SOFT_LABELS, ImageColumn
from datamodules.columns.image.options import ImageOptions, check_images
from datamodules.columns.image.usual import ImageFacts
from datamodules.columns.tokens.captions import CaptionColumn
from datamodules.columns.tokens.column import HoldsTextColumn
from datamodules.columns.tokens.options import TokenizerOptions, check_tokenizer
from datamodules.core import NEEDS_ONE_CLASS, RowsDataModule, held

PIXELS, CAPTION = "pixel_values", "caption"
"""The keys of the columns."""


@dataclass(kw_only=True, eq=False, repr=False)
class ImageTextDataModule(ImageOptions, TokenizerOptions, HoldsTextColumn, RowsDataModule):
    """Images with captions, from a table, COCO's JSON, a folder with `.txt` files, or tar shards.

    A sample is an image. An epoch shows it once, with one of its captions, and evaluation takes its first.
    """

    image_column: str | None = None
    """The column that holds the images, or their file names from `data_dir` on. In folders and shards, their ending.
    By default, the only one that holds images or has a name such as `image` or `file_name`."""
    text_columns: list[str] | str | None = None
    """The columns that hold a caption or a list of captions. In folders and shards, names such as `txt` or
    `json.captions`. By default, the one with a usual name, such as `caption`, `text` or `txt`."""

    baseline = "datamodules.models.TwoTowers"
    linked_to_model = ("input_shape", "vocab_size", "seq_length")
    naming_options: ClassVar = {PIXELS: "image_column", CAPTION: "text_columns"}
    inapplicable: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys((*NEEDS_ONE_CLASS, *SOFT_LABELS, "mixup_fn"), "an image has captions, and no class"),
        "sample_weights": "an image that came twice in a batch would be its own negative",
    }

    def check_options(self) -> None:
        self.require("sampler", self.sampler not in ("balanced", "weighted"), "one that takes each image once")
        super().check_options()
        check_images(self)
        check_tokenizer(self)
        names = as_list(self.text_columns)
        self.require(
            "text_columns", self.text_columns is None or 0 < len(set(names)) == len(names), "different columns"
        )
        if self.augment_on_device:
            self.refuse("collate_fn", "with `augment_on_device`, samples are not finished until they are on the device")

    def new_columns(self) -> dict[str, Column]:
        return {PIXELS: self.picture_column, CAPTION: self.token_column}

    @held
    def picture_column(self) -> ImageColumn:
        """What makes the pixels. It mirrors only on request, since a caption may say what is on the left."""
        return ImageColumn.taking(self, self.setting_of(PIXELS), name=self.image_column, facts=ImageFacts(flips=False))

    @held
    def token_column(self) -> CaptionColumn:
        """What turns the captions into tokens."""
        return CaptionColumn.taking(self, self.setting_of(CAPTION), name=self.text_columns)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Channels, height and width. With a user's transform, one image is read to find out."""
        if not self.picture_column.has_transform:
            return self.picture_column.shape
        images = self.sample_batch(1, next(filter(self.has_split, ("train", "val", "test", "predict"))))[PIXELS]
        return tuple((images[0] if isinstance(images, tuple) else images).shape[-3:])

    @property
    def skipped_images(self) -> list[str]:
        """The images that `on_bad_image` has left out of the splits used so far."""
        return self.picture_column.skipped

    def normalisation(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return what is subtracted from each channel, and what it is then divided by."""
        return self.picture_column.normalisation()
