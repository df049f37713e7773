"""A user's own folders of images."""

from dataclasses import dataclass

from datamodules.columns.image.photos import IMAGES
from datamodules.core import LabelledRows, check_groups, held
from datamodules.loader import Source
from datamodules.rows import Given, folder_rows
from datamodules.rows.split_folders import given_folder
from datamodules.vision.images import ImageDataModule
from datamodules.vision.labelled import open_photos, wanted_images
from datamodules.vision.photos import OwnPhotoOptions


@dataclass(kw_only=True, eq=False, repr=False)
class ImageFolderDataModule(OwnPhotoOptions, ImageDataModule):
    """Images in class folders: `data_dir` holds those alone, or `train/` and perhaps `val/` and `test/` with them.

    It may be a zip or tar file, which is read in place.
    """

    groups: str | None = None
    """A regular expression that finds a group, such as a patient, in each image's path from its class folder on.
    The first parenthesis, or else the match, names the group. No group is parted between the splits that are cut."""

    def check_options(self) -> None:
        super().check_options()
        check_groups(self)

    @held
    def labelled_rows(self) -> LabelledRows:
        return LabelledRows(
            self,
            folder_rows,
            wanted_images(None, self.on_bad_image),
            labels_are="spared" if self.views else "needed",
            given=self._folder_of,
            groups=self.groups,
            predicts_elsewhere=self.predict_dir is not None,
        )

    def open_source(self, name: str) -> Source | None:
        return open_photos(self, name, self.predict_dir)

    def missing_split_advice(self, name: str) -> str:
        place = "set `predict_dir`" if name == "predict" else f"put their class folders in {self.data_root / name}"
        return f"{super().missing_split_advice(name)} For other images, {place}."

    def _folder_of(self, split: str) -> Given | None:
        predict_dir = None if self.predict_dir is None else self.locations.path(self.predict_dir)
        return given_folder(self.data_root, "data_dir", IMAGES.suffixes, split, [predict_dir])
