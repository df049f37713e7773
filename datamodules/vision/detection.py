"""Images with boxes around their objects."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from datamodules.core import Columns, Predictions, Split
from datamodules.generators.own import is_albumentations
from datamodules.loader import Source
from datamodules.storage.patterns import find_paths
from datamodules.vision.annotated import AnnotatedDataModule
from datamodules.columns.image.augment.objects import BoxAnnotator
from datamodules.vision.predicted import box_columns
from datamodules.columns.image.annotated_files import some
from datamodules.columns.image.coco import CocoFiles

_OPTIONS = {"train": "path", "val": "val_path", "test": "test_path"}


@dataclass(kw_only=True, eq=False, repr=False)
class DetectionDataModule(AnnotatedDataModule):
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

    baseline = "datamodules.models.Detector"

    def check_options(self) -> None:
        super().check_options()
        for name in _OPTIONS.values():
            self.require(name, isinstance(getattr(self, name), str | Path | None), "a path")
        given = self.path or self.val_path or self.test_path or self.predict_dir
        self.require("path", bool(given), "a COCO JSON file")
        for name in "train_transform", "eval_transform":
            holds = not is_albumentations(getattr(self, name))
            self.require(name, holds, "one of torchvision's v2 transforms, or a function of the image and its target")

    def open_labelled(self, name: str) -> Source | None:
        if name == "predict" or (file := getattr(self, _OPTIONS[name])) is None:
            return None
        first, *others = find_paths(self.locations.of(file), _OPTIONS[name], self.data_root)
        self.require(_OPTIONS[name], not others, f"one COCO JSON file, and it matches {len(others) + 1}")
        source = CocoFiles(self.folder_at(first), self.data_root, self.cache_root, self.on_bad_image != "error")
        for train in self.opened_sources("train") if name != "train" else ():
            own = set(map(source.describe, range(len(source))))
            if shared := sorted(own.intersection(map(train.describe, range(len(train))))):
                warnings.warn(f"{len(shared):,} images are in both train and {name}: {some(shared)}.", stacklevel=2)
        return source

    def annotator(self, split: Split, training: bool) -> BoxAnnotator:
        names = self.class_names if isinstance(split.source, CocoFiles) else None
        return BoxAnnotator(split.source, names or [], with_crowds=not training)

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> Columns:
        """Give each box a row, in its image's own pixels."""
        return box_columns(split, predictions, self._size_predicted_at(), self.predicted_classes or [])

    def missing_split_advice(self, name: str) -> str:
        option = "predict_dir" if name == "predict" else _OPTIONS[name]
        return f"{super().missing_split_advice(name)} For other images, set `{option}`."
