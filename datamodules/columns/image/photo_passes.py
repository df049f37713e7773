"""Go over a column's photographs once, to cache them or to find those that cannot be read."""

import warnings

import numpy as np

from datamodules.columns.column import Setting
from datamodules.columns.image.augment.crops import Size
from datamodules.columns.image.photo_cache import PhotoCache
from datamodules.columns.image.photos import Photos
from datamodules.errors import DataError
from datamodules.index import as_array
from datamodules.loader import Source, Split


class PhotoPasses:
    """Holds the `PhotoCache` of each source. Without `size`, those keep no pixels."""

    def __init__(self, size: int | Size | None, skips: bool, interpolation: str, setting: Setting) -> None:
        self._options = size, skips, setting.cache_root, interpolation
        self._is_capped = setting.is_capped
        self._caches: dict[Source, list[PhotoCache]] = {}
        self._readable: dict[Split, Split] = {}

    def cache_of(self, split: Split) -> PhotoCache:
        """Return one with the split's images. Without a cap it has all of the source's, which serves every fold."""
        source, labels, indices = split.source, split.source_labels, as_array(split.indices)
        assert isinstance(source, Photos)
        made = self._caches.setdefault(source, [])
        if found := next((cache for cache in made if cache.holds(indices)), None):
            return found
        if not self._is_capped:
            indices = np.arange(len(source)) if labels is None else np.flatnonzero(labels >= 0)
        made.append(PhotoCache(source, indices, *self._options))
        return made[-1]

    def readable(self, split: Split, name: str) -> Split:
        """Return the split without the images that cannot be read."""
        if split not in self._readable:
            self._readable[split] = self._without_unreadable(split, name)
        return self._readable[split]

    def skipped(self) -> list[str]:
        """Name the images that `readable` has left out."""
        lost = (
            (split.source, np.setdiff1d(as_array(split.indices), as_array(kept.indices)))
            for split, kept in self._readable.items()
        )
        return sorted({source.describe(index) for source, indices in lost for index in indices.tolist()})

    def _without_unreadable(self, split: Split, name: str) -> Split:
        bad = np.isin(as_array(split.indices), self.cache_of(split).unreadable)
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
