"""The base of the published data sets of photographs."""

import warnings
from pathlib import Path
from typing import ClassVar

from datamodules.columns.image.usual import IMAGENET_AREA
from datamodules.loader import Source
from datamodules.rows.split_folders import split_folder
from datamodules.storage.download import Archive
from datamodules.storage.listing import child, subfolders
from datamodules.vision.images import ImageDataModule
from datamodules.vision.photos import PhotoFacts
from datamodules.vision.read.class_folders import read_split


class NamedPhotoDataModule(PhotoFacts, ImageDataModule):
    """Reads a data set's official layout, or else `train/` and `test/` with class folders."""

    folders: ClassVar[tuple[str, ...]]
    """Its usual folders in `data_dir`, the one to download into first. `data_dir` may also be that folder itself."""
    landmarks: ClassVar[tuple[str, ...]]
    """Paths in that folder, any of which shows the official layout."""
    class_count: ClassVar[int]
    horizontal_flip = True
    least_crop_area = IMAGENET_AREA

    def open_official(self, root: Path, name: str) -> Source | None:
        """Read a split of the official layout, fetching what is missing."""
        raise NotImplementedError

    @property
    def num_classes(self) -> int | None:
        """The number of classes: that of the files if they are there, else the published one."""
        return super().num_classes if self._layout() else len(self.classes or range(self.class_count))

    def open_source(self, name: str) -> Source | None:
        root, official = self._layout() or (self.data_root / self.folders[0], True)
        source = self.open_official(root.absolute(), name) if official else read_split(root, name, self.cache_root)
        if name == "train" and source and (found := len(source.class_names or ())) != self.class_count:
            warnings.warn(
                f"{root} has {found} classes, where the published data set has {self.class_count}.", stacklevel=2
            )
        return source

    def unpacked(self, root: Path, url: str, md5: str | None, *members: str) -> list[Path]:
        """Return paths in `root`, fetching them from an archive that unpacks to the first of `folders`."""
        if all((root / member).exists() for member in members):
            return [root / member for member in members]
        paths = [f"{self.folders[0]}/{member}" for member in members]
        return self.locate(
            Archive(url, md5, dict.fromkeys(paths)), paths, root.parent if root.name == self.folders[0] else ""
        )

    def _layout(self) -> tuple[Path, bool] | None:
        """Return the data set's folder, and whether its layout is the official one."""
        roots = [root for folder in self.folders if (root := child(self.data_root, folder))] + [self.data_root]
        for root in roots:
            if any((root / landmark).exists() for landmark in self.landmarks):
                return root, True
            if (train := split_folder(root, "train")) and subfolders(train):
                return root, False
            # Class folders alone. In `data_dir` itself, a few folders could well be other data sets.
            if len(subfolders(root)) == self.class_count and (root != self.data_root or self.class_count > 50):
                return root, False
        return None
