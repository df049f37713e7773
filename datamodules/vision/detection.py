"""Images with boxes around their objects."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from datamodules.columns.image.annotated import BoxedColumn
from datamodules.columns.image.augment.objects import BoxAnnotator
from datamodules.columns.image.coco import CocoFiles
from datamodules.columns.image.column import ImageColumn
from datamodules.core import Predictions, PredictionTable, Split, check_groups, held
from datamodules.core.labelled import is_runs_pattern
from datamodules.generators.own import is_albumentations
from datamodules.loader import Source
from datamodules.rows import PATH_OPTIONS, Given, GivenPaths, PathOptions, check_paths
from datamodules.storage.patterns import find_paths
from datamodules.vision.images import ImageDataModule
from datamodules.vision.photos import NOT_ONE_CLASS, NOTHING_TO_DOWNLOAD, OwnPhotoOptions, photos_in
from datamodules.vision.predicted import box_columns


@dataclass(kw_only=True, eq=False, repr=False)
class DetectionDataModule(PathOptions, OwnPhotoOptions, ImageDataModule):
    """Boxes from COCO JSON, whose file names start from `data_dir`.

    Batches are images, and for each a dict of `boxes` (xyxy, in the batch's pixels) and `labels`. Class 0 is the
    background. Evaluation's dicts also have crowds, which `iscrowd` marks.
    """

    path: str | Path | None = None
    """The COCO JSON file of the training data."""
    val_path: str | Path | None = None
    """Such a file to validate on, in place of a split cut from `path`."""
    test_path: str | Path | None = None
    """Such a file to test on."""
    groups: str | None = None
    """A regular expression that finds a group, such as a video, in each image's `file_name`. The first parenthesis, or
    else the match, names the group. No group lies in two splits."""
    normalize: bool | None = None  # type: ignore[assignment]
    """Subtract `mean` and divide by `std`. By default pixels run from 0 to 1, as torchvision's detectors take them,
    unless `preprocessing`, `mean` or `std` is given."""

    largest_crop = 16
    inapplicable: ClassVar[Mapping[str, str]] = NOT_ONE_CLASS | NOTHING_TO_DOWNLOAD
    baseline = "datamodules.models.Detector"
    predicts_without_mean = "boxes"

    def check_options(self) -> None:
        super().check_options()
        self.require("sampler", self.sampler != "balanced", "another than `balanced`, as an image has several classes")
        check_paths(self, lambda path: isinstance(path, str | Path), "a COCO JSON file", self.predict_dir is not None)
        check_groups(self)
        for name in "train_transform", "eval_transform":
            holds = not is_albumentations(getattr(self, name))
            self.require(name, holds, "one of torchvision's v2 transforms, or a function of the image and its target")

    def open_source(self, name: str) -> Source | None:
        if name == "predict" and self.predict_dir is not None:
            return photos_in(self.predict_dir, self)
        return None if name == "predict" else self._files.opened(name)

    @held
    def _files(self) -> GivenPaths[CocoFiles]:
        return self.given_paths(self._read, predicts_elsewhere=self.predict_dir is not None)

    def _read(self, given: Given, train: CocoFiles | None) -> CocoFiles:
        first, *others = find_paths(given.value, given.option, self.data_root)
        self.require(given.option, not others, f"one COCO JSON file, and it matches {len(others) + 1}")
        source = CocoFiles(self.locations.folder(first), self.data_root, self.cache_root, self.on_bad_image != "error")
        source.group(self.groups, partial(is_runs_pattern, self.fixed_values, self.groups))
        return source

    def new_column(self) -> ImageColumn:
        return BoxedColumn.taking(self, self.column_setting(), facts=self.image_facts(), annotator=self.annotator)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Channels, height and width."""
        return self.held_column.shape

    def annotator(self, split: Split, training: bool) -> BoxAnnotator:
        """Return what reads and moves the split's boxes."""
        names = self.class_names if isinstance(split.source, CocoFiles) else None
        return BoxAnnotator(split.source, names or [], with_crowds=not training)

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> PredictionTable:
        """Give each box a row, in its image's own pixels."""
        return box_columns(split, predictions, self.held_column, self.predicted_classes or [])

    def missing_split_advice(self, name: str) -> str:
        option = "predict_dir" if name == "predict" else PATH_OPTIONS[name]
        return f"{super().missing_split_advice(name)} For other images, set `{option}`."
