"""Images with a class for each pixel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from datamodules.columns.image.annotated import AnnotatedColumn
from datamodules.columns.image.augment.masks import MaskAnnotator
from datamodules.columns.image.column import ImageColumn
from datamodules.columns.image.mask_files import MaskedFiles, read_pairs
from datamodules.core import Predictions, PredictionTable, Split, check_groups, held
from datamodules.core.labelled import is_runs_pattern
from datamodules.errors import MissingDataError, OptionError
from datamodules.loader import Source
from datamodules.rows import Given, GivenPaths
from datamodules.rows.split_folders import split_folder
from datamodules.storage.archives import as_folder
from datamodules.storage.listing import child
from datamodules.storage.virtual import joined
from datamodules.vision.images import ImageDataModule
from datamodules.vision.photos import NOT_ONE_CLASS, NOTHING_TO_DOWNLOAD, OwnPhotoOptions, photos_in
from datamodules.vision.predicted import mask_columns

_SPLITS = "train", "val", "test"


@dataclass(kw_only=True, eq=False, repr=False)
class SegmentationDataModule(OwnPhotoOptions, ImageDataModule):
    """A folder of images and a folder of masks, in `data_dir` or in its `train/`, `val/` and `test/`.

    Batches are images and int64 masks of shape (batch, height, width).
    """

    image_dir: str | Path = "images"
    """The folder of the images."""
    mask_dir: str | Path = "masks"
    """The folder of the masks, each named as its image is. A mask's values are class numbers."""
    ignore_index: int = 255
    """The value of pixels that have no class, in the masks and in a batch's padding."""
    groups: str | None = None
    """A regular expression that finds a group, such as a video, in each image's path inside its split's `image_dir`.
    The first parenthesis, or else the match, names the group. No group lies in two splits."""

    largest_crop = 16
    inapplicable: ClassVar[Mapping[str, str]] = NOT_ONE_CLASS | NOTHING_TO_DOWNLOAD
    baseline = "datamodules.models.Segmenter"
    linked_to_model = ("num_classes", "ignore_index")

    def check_options(self) -> None:
        super().check_options()
        self.require("sampler", self.sampler != "balanced", "another than `balanced`, as an image has several classes")
        self.require("mask_dir", Path(self.mask_dir) != Path(self.image_dir), "another folder than `image_dir`")
        check_groups(self)

    def open_source(self, name: str) -> Source | None:
        if name == "predict" and self.predict_dir is not None:
            return photos_in(self.predict_dir, self)
        if name != "predict":
            return self._files.opened(name)
        images = self._folder(self.image_dir, "test")
        return photos_in(images, self) if images and not self._given("test") else None

    @held
    def _files(self) -> GivenPaths[MaskedFiles]:
        return self.given_paths(self._read, self._given)

    def _given(self, split: str) -> Given | None:
        """Return a split's folder of images. Those of a test split without masks are only predicted on."""
        if (images := self._folder(self.image_dir, split)) is None:
            return None
        if split == "test" and not ((masks := self._folder(self.mask_dir, split)) and masks.is_dir()):
            return None
        return Given(split, "data_dir", images, is_subfolder=True)

    def _read(self, given: Given, train: MaskedFiles | None) -> MaskedFiles:
        if (masks := self._folder(self.mask_dir, given.split)) is None:
            raise MissingDataError(f"{given.value} has no masks: `mask_dir` has no folder for {given.split}.")
        source = read_pairs(given.value, masks, self.cache_root, given.split == "train")
        values = list(map(int, train.class_names or ())) if train else source.class_values(self.ignore_index)
        source.name_classes(values, list(map(str, values)))
        source.group(self.groups, partial(is_runs_pattern, self.fixed_values, self.groups))
        return source

    def new_column(self) -> ImageColumn:
        return AnnotatedColumn.taking(self, self.column_setting(), facts=self.image_facts(), annotator=self.annotator)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Channels, height and width."""
        return self.held_column.shape

    def annotator(self, split: Split, training: bool) -> MaskAnnotator:
        """Return what reads and moves the split's masks."""
        values = self.mask_values(self.class_names) if isinstance(split.source, MaskedFiles) else []
        return MaskAnnotator(split.source, values, self.ignore_index)

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> PredictionTable:
        """Save each mask at its image's own size, in a folder beside the table."""
        values, folder = self.mask_values(self.predicted_classes), output.with_name(f"{output.stem}_predicted_masks")
        if not values:
            raise OptionError("Only the training masks, or a checkpoint's data state, can say what the classes are.")
        return mask_columns(split, predictions, self.held_column, values, folder)

    def mask_values(self, names: Sequence[str] | None) -> list[int]:
        """Return the value that each of these classes has in the mask files."""
        return list(map(int, names or ()))

    def _folder(self, option: str | Path, part: str) -> Path | None:
        """Find a split's images or masks, in `train/images`, `images/train`, or with no splits in `images`."""
        root, whole = self.data_root, self._inside(self.data_root, option)
        if not whole.is_dir() and any(split_folder(root, name) for name in _SPLITS):
            return (split := split_folder(root, part)) and self._inside(split, option)
        if any(split_folder(whole, name) for name in _SPLITS):
            return split_folder(whole, part)
        return whole if part == "train" else None

    def _inside(self, parent: Path, name: str | Path) -> Path:
        """Return a subfolder, in any letter case."""
        folder = joined(parent, self.locations.path(name))
        return as_folder(folder, self.cache_root) if folder.exists() else child(parent, str(name)) or folder
