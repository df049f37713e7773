"""Images in HDF5 files."""

import re

from datamodules.core import Split
from datamodules.errors import DataError, MissingDataError
from datamodules.loader import Source
from datamodules.columns.image.framing import Cropped, Resized
from datamodules.columns.image.options import NOTHING_TO_DOWNLOAD
from datamodules.vision.photos import PhotoDataModule
from datamodules.vision.read.hdf5 import HDF5Images

_SUFFIXES = ".h5", ".hdf5", ".hdf"
_SPLITS = "train", "val", "test"
_GREY = (0.449,), (0.226,)  # ImageNet's statistics, averaged over the channels.


class HDF5ImageDataModule(PhotoDataModule):
    """Images in HDF5: `data_dir` is one file, or a folder with `train.h5` and perhaps `val.h5` and `test.h5`.

    A file holds uint8 `images` and `labels`, or groups 0, 1, ... with `data` and `target`. Images of one size keep
    it, and get a padded crop and flip. They are cropped as photographs if they differ or exceed `image_size`.
    """

    inapplicable = NOTHING_TO_DOWNLOAD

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

    def stored_shape(self) -> tuple[int, int, int]:
        return self._one_shape() or self.image_shape

    def padding(self) -> int:
        shape = self._one_shape()
        return min(self.given_size or shape[1:]) // 8 if shape else 0

    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        self.check_channels(self.stored_shape()[0])
        return _GREY if self.stored_shape()[0] == 1 else super().statistics()

    def framing(self, split: Split, training: bool) -> Resized | Cropped:
        source, shape = split.source, self._one_shape()
        assert isinstance(source, HDF5Images)
        if shape is None:
            return super().framing(split, training)
        self.refuse("cache", "its images have one size, and need no decoding")
        if source.shape != shape:
            raise DataError(
                f"{source.describe(0)} and the rest of its file must be {shape}, as the training images are."
            )
        return self._of_one_size(source, source.stacked, training)

    def _one_shape(self) -> tuple[int, int, int] | None:
        source = next(source for name in _SPLITS for source in self.opened_sources(name))
        assert isinstance(source, HDF5Images)
        shape, size = source.shape, self.given_size
        too_large = shape and size and shape[1] > size[0] and shape[2] > size[1]
        return None if too_large else source.shape
