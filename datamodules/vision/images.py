"""The base of all image DataModules. By itself, it serves images of one size that are held in memory."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from datamodules.columns.image.column import ImageColumn
from datamodules.columns.image.image_array import ImageArray
from datamodules.columns.image.options import ImageOptions, check_images, given_size
from datamodules.columns.image.usual import ImageFacts
from datamodules.core import BaseDataModule, Split, held
from datamodules.errors import DataError
from datamodules.index import as_array
from datamodules.loader import Recipe
from datamodules.storage.download import Archive, locate
from datamodules.storage.virtual import joined


@dataclass(kw_only=True, eq=False, repr=False)
class ImageDataModule(ImageOptions, BaseDataModule):
    """Batches of `(float32 NCHW images, int64 labels)`. A data set states the facts below and opens an `ImageArray`."""

    download: bool = True
    """Download the data set if `data_dir` lacks it and it has a host."""
    mirror: str | None = None
    """The URL of a folder that holds the data set's archives, to try before the official host."""
    image_shape: ClassVar[tuple[int, int, int]]
    """Channels, height and width."""

    pixel_mean: ClassVar[tuple[float, ...]]
    """Each channel's mean on the 0 to 1 scale: the default of `mean`."""

    pixel_std: ClassVar[tuple[float, ...]]
    """Each channel's standard deviation: the default of `std`."""

    crop_padding: ClassVar[int] = 0
    """The black border from which the standard crop is taken."""

    horizontal_flip: ClassVar[bool | None] = False
    """Whether `flip` is horizontal by default, which is right if a mirrored image keeps its class. None if unknown."""

    least_crop_area: ClassVar[float | None] = None
    """For photographs, which differ in size: the smallest share of one that the usual random crop keeps. With 0 there
    is no usual one, and they are squashed whole."""

    largest_crop: ClassVar[float] = 1
    """The limit of `crop_scale`."""

    inapplicable: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("cache", "on_bad_image", "bit_depth"), "its images are in memory"
    )
    most_useful_workers = 2
    set_by_pretrained = "preprocessing"
    inspected_with = ImageColumn.inspected_with

    def check_options(self) -> None:
        super().check_options()
        check_images(self, self.image_shape[0], self.largest_crop)
        self.require_url("mirror")
        if self.augment_on_device:
            self.refuse("collate_fn", "with `augment_on_device`, samples are not finished until they are on the device")

    def apply_options(self) -> None:
        super().apply_options()
        if self.augment_on_device:
            self.device_hook.install()

    def image_facts(self) -> ImageFacts:
        """Return the data set's defaults. Override it if only the files can tell them."""
        shape, flips = self.image_shape, self.horizontal_flip
        padding = round(self.crop_padding * min(given_size(self) or shape[2:]) / shape[2])
        is_published = self.published_sizes is not None
        return ImageFacts(shape, self.pixel_mean, self.pixel_std, flips, padding, self.least_crop_area, is_published)

    def new_column(self) -> ImageColumn:
        """Return a column with the image options as they are now."""
        return ImageColumn.taking(self, self.column_setting(), facts=self.image_facts())

    @property
    def held_column(self) -> ImageColumn:
        """What makes the batches. A new loader follows an option that has changed since, such as `image_size`."""
        made = self._columns
        if not made or any(getattr(made[0], f.name) is not getattr(self, f.name) for f in fields(ImageOptions)):
            made[:] = [self.new_column()]
        return made[0]

    @held
    def _columns(self) -> list[ImageColumn]:
        return []

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """Channels, height and width. With a user's transform, one image is read to find out."""
        if not self.held_column.has_transform:
            return self.held_column.shape
        name = next(name for name in ("train", "val", "test", "predict") if self.has_split(name))
        images = self.sample_batch(1, name)[0]
        return tuple((images[0] if isinstance(images, tuple) else images).shape[-3:])

    @property
    def skipped_images(self) -> list[str]:
        """The images that `on_bad_image` has left out of the splits used so far."""
        return self.held_column.skipped

    def file_names(self, name: str) -> list[str]:
        """Return the path of each photograph of a split, in the order of `split_indices`."""
        return [split.source.describe(i) for split in self.splits_named(name) for i in as_array(split.indices).tolist()]

    def normalisation(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return what is subtracted from each channel, and what it is then divided by."""
        return self.held_column.normalisation()

    def locate(self, archive: Archive, needed: list[str] | None = None, folder: str | Path = "") -> list[Path]:
        """Return the paths of an archive's members in a folder of `data_dir`, fetching it as the options allow."""
        needed = needed or list(archive.members)
        root = locate(
            archive, needed, joined(self.data_root, folder), self.cache_root, download=self.download, mirror=self.mirror
        )
        return [root / member for member in needed]

    def splits_named(self, name: str) -> list[Split]:
        return [self.held_column.readable(split, name) for split in super().splits_named(name)]

    def recipe(self, split: Split, training: bool) -> Recipe:
        fits = isinstance(split.source, ImageArray) and split.source.pixels.shape[1:] == self.image_shape
        if self.least_crop_area is None and not fits:
            raise DataError(
                f"{type(self).__name__}.open_source must return an ImageArray of {self.image_shape} images."
            )
        return self.held_column.recipe(split, training)

    def loaders(self, name: str) -> list[DataLoader]:
        if loaders := super().loaders(name):
            self.held_column.check_split(self.splits_named(name)[0], name, self.val_split != 0)
        return loaders

    def runs_user_code(self) -> bool:
        return super().runs_user_code() or self.held_column.runs_user_code()

    def sample_batch(self, size: int, split: str = "train", balanced: bool = False) -> Any:
        return type(self).on_after_batch_transfer(self, super().sample_batch(size, split, balanced), 0)

    def shown_sample(self, split: Split, sample: Any) -> Any:
        return self.held_column.shown(sample[0]), *sample[1:]
