"""What all DataModules of `(inputs, labels, weights)` share."""

import math
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch.utils.data import DataLoader

from datamodules.columns.arrays.batch import Batch
from datamodules.columns.arrays.built_in import BuiltIn
from datamodules.columns.arrays.options import TransformOptions, check_transforms
from datamodules.columns.arrays.processing import are_built_in
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.scaled_batch import without_scales
from datamodules.columns.arrays.serving import check_precision
from datamodules.core import (
    BaseDataModule,
    Predictions,
    PredictionTable,
    Split,
    class_columns,
    default_columns,
    value_columns,
)
from datamodules.errors import DataError
from datamodules.index import fixed_ticket
from datamodules.rows.tables.names import listed


@dataclass(kw_only=True, eq=False, repr=False)
class ScienceDataModule(TransformOptions, BaseDataModule):
    """Yields batches of three dicts of tensors, and applies transforms to them."""

    baseline: ClassVar[str | None] = "datamodules.models.mlp.MLP"
    linked_to_model: ClassVar[tuple[str, ...]] = ("num_classes", "input_shape", "label_shapes", "class_label")
    most_useful_workers: ClassVar[int] = 0  # Handing a batch to another thread costs more than making it.

    def check_options(self) -> None:
        super().check_options()
        check_transforms(self)

    def loaders(self, name: str) -> list[DataLoader]:
        loaders = super().loaders(name)
        for split in self.splits_named(name) if loaders else ():
            check_precision(split, name, partial(self.recipe, split, False), self.trainer, self.fixed_values.is_old_run)
        return loaders

    def check_unseen(self, name: str, predicts: bool) -> None:
        saved = list((self.fixed_values.trained.get("schema") or {}).get("label_shapes", ()))
        for split in self.splits_named(name) if saved and not predicts else ():
            own = list(split.source.outputs) if isinstance(split.source, ArraySource) else []
            if own != [label for label in saved if label in own]:
                raise DataError(
                    f"The checkpoint's model predicts {listed(saved)}, but `labels` gives {listed(own)}. Leave it "
                    "unset. If a label has another name in this data, give that in `aliases`."
                )
        super().check_unseen(name, predicts)

    def shown_sample(self, split: Split, sample: Any) -> Any:
        return super().shown_sample(split, without_scales(sample))

    def runs_user_code(self) -> bool:
        transforms = [*(self.transforms or ()), *(self.batch_transforms or ())]
        return super().runs_user_code() or not are_built_in(transforms)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of a sample's only input, or else the number of values in all its inputs."""
        shapes = list(self.input_shapes.values())
        return shapes[0] if len(shapes) == 1 else (sum(map(math.prod, shapes)),)

    @property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each of a sample's inputs."""
        return {name: tuple(rows.shape[1:]) for name, rows in self._first_samples().inputs.items()}

    @property
    def label_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each of a sample's labels."""
        return {name: tuple(rows.shape[1:]) for name, rows in self._first_samples().labels.items()}

    @property
    def class_label(self) -> str | None:
        """The name of the label that holds class numbers, if one does."""
        return None

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> PredictionTable:
        """Name the columns after the labels, if a prediction is as long as all of those together."""
        classes = self.predicted_classes if self.class_label else None
        sizes = {name: math.prod(shape) for name, shape in self.label_shapes.items()}
        self._warn_of_transformed([name for name in sizes if name != self.class_label])
        if classes:
            sizes[str(self.class_label)] = len(classes)
        if not isinstance(predictions, torch.Tensor) or predictions[0].numel() != sum(sizes.values()):
            return default_columns(predictions, classes)
        columns: PredictionTable = {}
        parts = predictions.reshape(len(predictions), -1).split(list(sizes.values()), 1)
        for name, rows in zip(sizes, parts, strict=True):
            part = class_columns(classes, rows) if classes and name == self.class_label else value_columns(name, rows)
            columns |= {f"{heading}_" if heading in columns else heading: cells for heading, cells in part.items()}
        return columns

    def _warn_of_transformed(self, labels: list[str]) -> None:
        transforms = [*(self.transforms or ()), *(self.batch_transforms or ())]
        for name in labels:
            if any(not isinstance(t, BuiltIn) or t.computes_on("labels", name) for t in transforms):
                warnings.warn(
                    f"Transforms are not undone, so if they change {name!r}, its predictions are not in the file's "
                    "units. Only `standardize` is undone.",
                    stacklevel=2,
                )

    def _first_samples(self) -> Batch:
        split = next(split for name in ("train", "predict", "val") for split in self.splits_named(name))
        return self.recipe(split, False).batch(fixed_ticket(split.indices, 0, 2))
