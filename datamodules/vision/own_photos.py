"""The base of the DataModules for a user's own photographs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from datamodules.loader import Source
from datamodules.vision.options import NOTHING_TO_DOWNLOAD
from datamodules.vision.photos import PhotoDataModule
from datamodules.vision.read.class_folders import read_unlabelled


@dataclass(kw_only=True, eq=False, repr=False)
class OwnPhotosDataModule(PhotoDataModule):
    """Adds a folder to predict on. A subclass defines `open_labelled`."""

    predict_dir: str | Path | None = None
    """A folder of unlabelled images to predict on, in place of the test split."""

    inapplicable: ClassVar[Mapping[str, str]] = NOTHING_TO_DOWNLOAD

    def check_options(self) -> None:
        super().check_options()
        self.require("predict_dir", isinstance(self.predict_dir, str | Path | None), "a path")

    def open_source(self, name: str) -> Source | None:
        if name == "predict" and self.predict_dir is not None:
            return read_unlabelled(Path(self.predict_dir).expanduser(), self.cache_root)
        return self.open_labelled(name)

    def open_labelled(self, name: str) -> Source | None:
        """Do what `open_source` does, for all but `predict_dir`."""
        raise NotImplementedError
