"""The base of the DataModules for a user's own photographs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from datamodules.loader import Source
from datamodules.storage.archives import as_folder
from datamodules.columns.image.options import NOTHING_TO_DOWNLOAD
from datamodules.vision.photos import PhotoDataModule
from datamodules.rows.class_folders import read_unlabelled


@dataclass(kw_only=True, eq=False, repr=False)
class OwnPhotosDataModule(PhotoDataModule):
    """Adds a folder to predict on. A subclass defines `open_labelled`."""

    predict_dir: str | Path | None = None
    """A folder, zip or tar of unlabelled images to predict on, in place of the test split."""

    inapplicable: ClassVar[Mapping[str, str]] = NOTHING_TO_DOWNLOAD

    def check_options(self) -> None:
        super().check_options()
        self.require("predict_dir", isinstance(self.predict_dir, str | Path | None), "a path")

    def apply_options(self) -> None:
        super().apply_options()
        self._folders: dict[Path, Path] = {}

    @property
    def data_root(self) -> Path:
        """`data_dir` as a path. A zip or tar file, or a path into one, stands for the folder that it holds."""
        return self.folder_at(self.data_dir) if "_folders" in vars(self) else super().data_root

    def folder_at(self, given: str | Path) -> Path:
        """Return the folder that an option names, which may be a URL or an archive."""
        if (path := self.locations.path(given)) not in self._folders:
            self._folders[path] = as_folder(path, self.cache_root)
        return self._folders[path]

    def open_source(self, name: str) -> Source | None:
        if name == "predict" and self.predict_dir is not None:
            return read_unlabelled(self.folder_at(self.predict_dir), self.cache_root)
        return self.open_labelled(name)

    def open_labelled(self, name: str) -> Source | None:
        """Do what `open_source` does, for all but `predict_dir`."""
        raise NotImplementedError
