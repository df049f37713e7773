"""Images in HDF5 files."""

import re

from datamodules.columns.image.options import check_channels, given_size
from datamodules.columns.image.usual import ImageFacts
from datamodules.core import Split
from datamodules.errors import DataError, MissingDataError
from datamodules.loader import Recipe, Source
from datamodules.vision.images import ImageDataModule
from datamodules.vision.photos import NOTHING_TO_DOWNLOAD, PhotoFacts
from datamodules.vision.read.hdf5 import HDF5Images

_SUFFIXES = ".h5", ".hdf5", ".hdf"
_SPLITS = "train", "val", "test"
_GREY = (0.449,), (0.226,)  # ImageNet's statistics, averaged over the channels.


class HDF5ImageDataModule(PhotoFacts, ImageDataModule):
    """Images in HDF5: `data_dir` is one file, or a folder with `train.h5` and perhaps `val.h5` and `test.h5`.

    A file holds uint8 `images` and `labels`, or groups 0, 1, ... with `data` and `target`. Images of one size keep
    it, and get a padded crop. They are treated as photographs if they differ or exceed `image_size`.
    """

    inapplicable = NOTHING_TO_DOWNLOAD | {"bit_depth": "its images have 8 bits"}

    def open_source(self, name: str) -> Source | None:
        root = self.data_root
        files = [root] if root.is_file() else [p for p in sorted(root.glob("[!.]*")) if p.suffix.lower() in _SUFFIXES]
        if not files:
            raise MissingDataError(f"{root.absolute()} is neither an HDF5 file nor a folder with train.h5 in it.")
        named = {split: [p for p in files if re.search(rf"(?<![a-z]){split}", p.stem.lower())] for split in _SPLITS}
        if root.is_file() or (len(files) == 1 and not any(named.values())):
            named = {"train": files}
        if len(named.get(name, ())) > 1 or not any(named.values()):
            raise DataError(f"{root} has several HDF5 files. Set `data_dir` to one, or name them train, val and test.")
        return HDF5Images(named[name][0], self.cache_root) if named.get(name) else None

    def image_facts(self) -> ImageFacts:
        facts = super().image_facts()
        if (shape := self._one_shape()) is None:
            return facts
        check_channels(self, shape[0])
        mean, std = _GREY if shape[0] == 1 else (facts.mean, facts.std)
        padding = min(given_size(self) or shape[1:]) // 8
        return facts._replace(shape=shape, mean=mean, std=std, padding=padding, least_area=None)

    def recipe(self, split: Split, training: bool) -> Recipe:
        source, shape = split.source, self._one_shape()
        assert isinstance(source, HDF5Images)
        if shape is not None:
            self.refuse("cache", "its images have one size, and need no decoding")
            if source.shape != shape:
                raise DataError(
                    f"{source.describe(0)} and the rest of its file must be {shape}, as the training images are."
                )
        return super().recipe(split, training)

    def _one_shape(self) -> tuple[int, int, int] | None:
        source = next(source for name in _SPLITS for source in self.opened_sources(name))
        assert isinstance(source, HDF5Images)
        shape, size = source.shape, given_size(self)
        too_large = shape and size and shape[1] > size[0] and shape[2] > size[1]
        return None if too_large else source.shape
