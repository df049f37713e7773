"""A user's own folders of images."""

import re
import warnings
from dataclasses import dataclass

from datamodules.errors import OptionError
from datamodules.loader import Source
from datamodules.storage.listing import subfolders
from datamodules.vision.own_photos import OwnPhotosDataModule
from datamodules.rows.class_folders import (
    flat_folder,
    group_names,
    number_groups,
    read_classes,
    read_split,
    read_unlabelled,
    split_folder,
    unwrapped,
    warn_of_unread_folders,
)
from datamodules.columns.image.photos import ImageFiles


@dataclass(kw_only=True, eq=False, repr=False)
class ImageFolderDataModule(OwnPhotosDataModule):
    """Images in class folders: `data_dir` holds those alone, or `train/` and perhaps `val/` and `test/` with them.

    It may be a zip or tar file, which is read in place.
    """

    groups: str | None = None
    """A regular expression that finds a group, such as a patient, in each image's path from its class folder on.
    The first parenthesis, or else the match, names the group. No group is parted between the splits that are cut."""

    def check_options(self) -> None:
        super().check_options()
        self.require("groups", isinstance(self.groups, str | None), "a regular expression")
        try:
            re.compile(self.groups or "")
        except re.error as error:
            raise OptionError(f"`groups` is {self.groups!r}, which is not a regular expression: {error}.") from None

    def open_labelled(self, name: str) -> Source | None:
        root = unwrapped(self.data_root)
        predict_dir = None if self.predict_dir is None else self.locations.path(self.predict_dir)
        if self.views and (flat := flat_folder(root)):  # Views are for learning without labels too.
            files = read_unlabelled(flat, self.cache_root) if name == "train" else None
            if name in ("val", "test") and (own := split_folder(root, name)) and subfolders(own):
                files = read_classes(own, self.cache_root)
            elif name in ("val", "predict") and (own := split_folder(root, name.replace("predict", "test"))):
                files = None if subfolders(own) else read_unlabelled(own, self.cache_root)
        else:
            files = read_split(root, name, self.cache_root)
        if name == "train":
            warn_of_unread_folders(root, predict_dir)
        if files is not None and self.groups is not None and name != "predict":
            names = group_names(files, self.groups)
            files.groups = number_groups(names)
            if name != "train":
                self._warn_of_shared_groups(set(names), name, self.groups)
        return files

    def missing_split_advice(self, name: str) -> str:
        place = "set `predict_dir`" if name == "predict" else f"put their class folders in {self.data_root / name}"
        return f"{super().missing_split_advice(name)} For other images, {place}."

    def _warn_of_shared_groups(self, names: set[str], split: str, pattern: str) -> None:
        for train in self.opened_sources("train"):
            assert isinstance(train, ImageFiles)
            if shared := sorted(names.intersection(group_names(train, pattern))):
                warnings.warn(
                    f"{len(shared)} groups, such as {shared[0]!r}, lie in both train and {split}.", stacklevel=2
                )
