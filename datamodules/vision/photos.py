"""The base of the DataModules whose images differ in size."""

import warnings
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np

from datamodules.core import Split
from datamodules.errors import DataError
from datamodules.index import as_array
from datamodules.loader import Recipe, Source
from datamodules.columns.image.augment.crops import Centre, as_size, short_side
from datamodules.columns.image.framing import Cropped, Resized
from datamodules.vision.images import ImageDataModule
from datamodules.columns.image.photo_cache import PhotoCache
from datamodules.columns.image.photos import Photos
from datamodules.columns.image.pictures import Picture
from datamodules.columns.image.recipe import ImageRecipe


class PhotoDataModule(ImageDataModule):
    """A random resized crop and flip in training, and a resize and centre crop otherwise. Its sources are `Photos`."""

    least_crop_area: ClassVar[float] = 0.08
    """The smallest share of a photograph that the random crop keeps."""

    image_shape = (3, 224, 224)
    pixel_mean = (0.485, 0.456, 0.406)
    pixel_std = (0.229, 0.224, 0.225)
    horizontal_flip = True
    inapplicable: ClassVar[Mapping[str, str]] = {}
    most_useful_workers = 12

    def apply_options(self) -> None:
        super().apply_options()
        self._passes: dict[tuple[Source | Split, int | None, bool], PhotoCache] = {}
        self._readable: dict[Split, Split] = {}
        if self.cache and not self._caches:
            warnings.warn(
                "`cache` is ignored: it holds shrunk images, and `train_transform` and `eval_transform` get whole "
                "ones. Turn it off, or use the built-in crops.",
                stacklevel=2,
            )

    @property
    def skipped_images(self) -> list[str]:
        """The images that `on_bad_image` has left out of the splits used so far."""
        lost = (
            (split.source, np.setdiff1d(as_array(split.indices), as_array(kept.indices)))
            for split, kept in self._readable.items()
        )
        return sorted({source.describe(index) for source, indices in lost for index in indices.tolist()})

    def file_names(self, name: str) -> list[str]:
        """Return the path of each image of a split, in the order of `split_indices`."""
        return [split.source.describe(i) for split in self.splits_named(name) for i in as_array(split.indices).tolist()]

    def splits_named(self, name: str) -> list[Split]:
        splits = super().splits_named(name)
        if not self._caches and self.on_bad_image == "error":
            return splits
        for split in splits:
            if split not in self._readable:
                self._readable[split] = self._without_unreadable(split, name)
        return [self._readable[split] for split in splits]

    def framing(self, split: Split, training: bool) -> Resized | Cropped:
        areas = (self.crop_areas() or (self.least_crop_area, 1)) if training and self.augment else None
        return self._cropped(split.source, self._opener(split, training), areas, self._centre, training)

    def recipe(self, split: Split, training: bool) -> Recipe:
        recipe = super().recipe(split, training)
        if isinstance(recipe, ImageRecipe) and split.source.reads_remotely:
            recipe.is_cached = self._stored(split, training) is not split.source
        return recipe

    def _opener(self, split: Split, training: bool) -> Callable[[int], Picture]:
        return self._stored(split, training).open

    def _stored(self, split: Split, training: bool) -> Photos | PhotoCache:
        """Return what a split's images are opened from."""
        assert isinstance(split.source, Photos)
        transform = self.train_transform if training else self.eval_transform
        return self._pass_over(self._as_cut(split)) if self.cache and transform is None else split.source

    @property
    def _centre(self) -> Centre:
        size = self.given_size or as_size(self.image_shape[1:])
        return self.given_centre(size) or Centre(size, (short_side(size[0]), short_side(size[1])))

    @property
    def _caches(self) -> bool:
        return self.cache and (self.train_transform is None or self.eval_transform is None)

    def _as_cut(self, split: Split) -> Split:
        return next(whole for whole, kept in self._readable.items() if kept is split)

    def _without_unreadable(self, split: Split, name: str) -> Split:
        """Unreadable images are left out after the splits are cut, so mending one moves no other to another split."""
        bad = np.isin(as_array(split.indices), self._pass_over(split).unreadable)
        if not bad.any():
            return split
        first = split.source.describe(int(as_array(split.indices)[bad.argmax()]))
        if bad.all():
            raise DataError(f"No image of the {name} split can be read, such as {first}.")
        warnings.warn(
            f"Skipped {bad.sum()} of the {len(split)} {name} images as unreadable, such as {first}. `skipped_images` "
            "lists them.",
            stacklevel=2,
        )
        return split.where(~bad)

    def _pass_over(self, split: Split) -> PhotoCache:
        """Check or cache the split's images. Without a cap, all of the source's are done, which serves every fold."""
        source, labels, capped = split.source, split.source_labels, bool(self.max_samples or self.max_batches)
        assert isinstance(source, Photos)
        short, skip = max(self._centre.resized) if self._caches else None, self.on_bad_image != "error"
        key = split if capped else source, short, skip
        if key not in self._passes:
            kept = np.arange(len(source)) if labels is None else np.flatnonzero(labels >= 0)
            indices = as_array(split.indices) if capped else kept
            self._passes[key] = PhotoCache(source, indices, short, skip, self.cache_root, self.resizing)
        return self._passes[key]
