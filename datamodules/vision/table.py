"""Images that a table labels."""

import warnings
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, get_args

import numpy as np
import torch

from datamodules.core import Columns, Predictions, Split, default_columns, named_columns
from datamodules.errors import DataError, MissingDataError
from datamodules.index import Floats, Ints, as_array
from datamodules.loader import Recipe, Source
from datamodules.tables.cells import Column, numbered
from datamodules.tables.embedded import EmbeddedFiles
from datamodules.tables.reader import Table
from datamodules.tables.sources import ALLOWED, is_table, open_rows
from datamodules.tables.store import Kind, folded, listed
from datamodules.tables.targets import Targets, Task, are_blank, by_name, read_strata, read_targets, regression_strata
from datamodules.vision.own_photos import OwnPhotosDataModule
from datamodules.vision.read.table_rows import EmbeddedRows, FileRows, Rows, image_column, label_columns

_PATHS = {"train": "path", "val": "val_path", "test": "test_path"}


class _Opened(NamedTuple):
    rows: Rows
    targets: Targets | None
    columns: list[str]
    """Those of the labels."""
    groups: np.ndarray | None
    """The cells of `group_by`."""


class _FoundTask:
    """An option that reads as what the labels show if it is not given, so that a model can be linked to it."""

    def __get__(self, module: "ImageTableDataModule | None", owner: type) -> Task | None:
        if module is None:
            return None
        # The constructor checks and saves the options first, and must open no file.
        return vars(module)["task"] or (module._learned()[0] if "_opened" in vars(module) else None)

    def __set__(self, module: "ImageTableDataModule", value: Task | None) -> None:
        vars(module)["task"] = value


@dataclass(kw_only=True, eq=False, repr=False)
class ImageTableDataModule(OwnPhotosDataModule):
    """Images with a class, several tags or numbers to predict, from a CSV or Parquet file, data frame or `Dataset`."""

    path: Any = None
    """The training table: a CSV, TSV or Parquet file, a pattern or list of them, a pandas or Polars frame, an Arrow
    table, or a `datasets.Dataset`."""
    val_path: Any = None
    """A table to validate on, in place of a part of `path`."""
    test_path: Any = None
    """A table to test on. If it has no labels, it is only predicted on."""
    image_column: str | None = None
    """The column that holds the images, or their file names from `data_dir` on, with or without the suffix. By
    default, the only one that holds images or has a name such as `image` or `id`."""
    labels: list[str] | str | None = None
    """The columns to learn. By default a `ClassLabel` column, the one named `label`, or the only other one."""
    task: Task | None = _FoundTask()  # type: ignore[assignment]
    """By default `multiclass` for one column of text or whole numbers, `multilabel` for tags or several columns of 0
    and 1, and `regression` for other numbers."""
    label_separator: str | None = None
    """What parts the tags in a cell of `labels`, such as a space."""
    group_by: str | None = None
    """A column, such as a patient's id. Rows with the same value are never parted between the splits that are cut."""
    stratify_by: str | None = None
    """A column whose classes or quantiles the splits keep in proportion, in place of the labels'."""

    linked_to_model: ClassVar[tuple[str, ...]] = (*OwnPhotosDataModule.linked_to_model, "task", "num_outputs")

    def check_options(self) -> None:
        super().check_options()
        for name in _PATHS.values():
            self.require(name, getattr(self, name) is None or is_table(getattr(self, name)), ALLOWED)
        others = self.val_path, self.test_path, self.predict_dir
        self.require("path", any(given is not None for given in (self.path, *others)), ALLOWED)
        for name in "image_column", "group_by", "stratify_by", "label_separator":
            self.require(name, isinstance(value := getattr(self, name), str | None) and value != "", "some text")
        names, task = self._given_labels(), self.as_given("task")
        sound = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        self.require(
            "labels", self.labels is None or (sound and 0 < len(set(names)) == len(names)), "different columns"
        )
        self.require("task", task in (None, *get_args(Task)), "multiclass, multilabel or regression")
        if task not in (None, "multilabel") or len(names) > 1:
            self.refuse("label_separator", "it parts the tags of one column, for the `task` multilabel")
        if not self.stratify:
            self.refuse("stratify_by", "`stratify` is off")
        if task in ("multilabel", "regression") or self.label_separator:
            for name in (
                "classes",
                "class_weights",
                "samples_per_class",
                "mixup_alpha",
                "cutmix_alpha",
                "label_smoothing",
            ):
                self.refuse(name, "it needs one class for each image")

    def apply_options(self) -> None:
        self._opened: dict[str, _Opened | None] = {}
        self._saved: dict[str, Any] = vars(self).get("_saved", {})
        super().apply_options()

    @property
    def label_names(self) -> list[str] | None:
        """The names of a regression's targets, which are its columns. Other tasks have `class_names`."""
        return self._learned()[1] if self.task == "regression" else None

    @property
    def num_outputs(self) -> int | None:
        """The number of classes, or of a regression's targets."""
        return self.num_classes if (names := self.label_names) is None else len(names)

    def target_statistics(self) -> tuple[Floats, Floats]:
        """Return the mean and standard deviation of each target of a regression, on the train split."""
        (train,) = self.splits_named("train")
        values = train.source.targets[as_array(train.indices)].astype(np.float64)
        return values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)

    def open_labelled(self, name: str) -> Source | None:
        if (opened := self._open("test" if name == "predict" else name)) is None:
            return None
        return opened.rows if (opened.targets is None) == (name == "predict") else None

    def missing_split_advice(self, name: str) -> str:
        other = "`predict_dir` or `test_path`" if name == "predict" else f"`{name}_path` to a table with labels"
        return f"{super().missing_split_advice(name)} For other images, set {other}."

    def recipe(self, split: Split, training: bool) -> Recipe:
        recipe, source = super().recipe(split, training), split.source
        if source.tags is not None and source.class_names and self.class_names:
            recipe.targets = by_name(source.targets, source.class_names, self.class_names)
        return recipe

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> Columns:
        """Name a regression's columns as the table does. For tags, `class` lists those with a probability over 0.5."""
        if self.task == "multiclass":
            return default_columns(predictions, self.predicted_classes)
        names = self.label_names or self.predicted_classes or []
        if not isinstance(predictions, torch.Tensor) or predictions[0].numel() != len(names):
            return default_columns(predictions, None)
        values = predictions.reshape(len(predictions), -1)
        if self.task == "regression":
            return named_columns(names, values)
        tags = [(self.label_separator or ";").join(compress(names, row)) for row in (values > 0.5).tolist()]
        return {"class": tags, **named_columns(names, values)}

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return state and state | {"task": self.task, "label_names": self.label_names}

    def use_classes_of(self, state_dict: dict[str, Any]) -> None:
        super().use_classes_of(state_dict)
        self._saved = {name: state_dict[name] for name in ("task", "label_names") if name in state_dict}
        saved = self._saved.get("label_names")
        for opened in filter(None, self._opened.values()):
            self._check_order(opened.targets, saved)

    def _check_order(self, targets: Targets | None, saved: list[str] | None) -> None:
        if targets and saved and targets.task == "regression" and targets.names != saved:
            warnings.warn(
                f"The checkpoint's model predicts {listed(saved)}, but `labels` gives {listed(targets.names)}.",
                stacklevel=2,
            )

    def _given_labels(self) -> list[str]:
        return [self.labels] if isinstance(self.labels, str) else self.labels or []

    def _learned(self) -> tuple[Task | None, list[str] | None]:
        """Return the task and its names. A checkpoint's serve until a table is opened, so predicting opens none."""
        if self._saved and not self._opened.get("train"):
            return self._saved["task"], self._saved["label_names"]
        targets = next((opened.targets for opened in map(self._open, _PATHS) if opened and opened.targets), None)
        return (targets.task, targets.names) if targets else ("multiclass", None)

    def _open(self, name: str) -> _Opened | None:
        if name not in self._opened:
            try:
                self._opened[name] = None if getattr(self, _PATHS[name]) is None else self._read(name)
            except MissingDataError:
                # A checkpoint can be used on other images where the training data is not at hand.
                elsewhere = self.predict_dir is not None or (name == "train" and self.test_path is not None)
                if not (self._saved and elsewhere):
                    raise
                return None
        return self._opened[name]

    def _read(self, name: str) -> _Opened:
        train = None if name == "train" else self._open("train")
        wanted = train.columns if train else self._given_labels()
        extras = {"group_by": self.group_by, "stratify_by": self.stratify_by}
        expected = [*wanted, *filter(None, (self.image_column, *extras.values()))]
        table = open_rows(getattr(self, _PATHS[name]), _PATHS[name], expected)
        present, image = set(map(folded, table.names)), image_column(table, self.image_column)
        found = {
            option: table.find(column, option)
            for option, column in extras.items()
            if column and (name == "train" or folded(column) in present)
        }
        if name == "test" and wanted and present.isdisjoint(map(folded, wanted)):
            labels = []
        else:
            labels = [table.find(label, "labels") for label in wanted] or label_columns(table, [image, *found.values()])
        if not labels and name != "test":
            raise DataError(f"{table.origin} has no column of labels. To predict on it, give it as `test_path`.")
        embedded = table.holds_files(image)
        names = list(dict.fromkeys([image] * (not embedded) + labels + list(found.values())))
        if not names:
            return _Opened(self._embedded(table, image, name), None, [], None)
        with table.columns(names) as columns:
            targets = self._targets(table, [columns[label] for label in labels], name, train)
            groups = columns[found["group_by"]].read(Kind.IDENTIFIERS, False) if "group_by" in found else None
            strata = read_strata(columns[found["stratify_by"]]) if "stratify_by" in found else None
            if not embedded:
                columns[image].refuse_empty()
            files = None if embedded else columns[image].spelled()
        rows = self._embedded(table, image, name) if files is None else self._files(files, table, name)
        rows.groups, rows.strata = _joined(rows.images, groups), strata
        opened = _Opened(rows, targets, labels, groups)
        if targets:
            _label(rows, targets)
            _warn_of_conflicts(rows, targets, table)
            self._check_order(targets, self._saved.get("label_names"))
            for other in ("train", "val")[: list(_PATHS).index(name)]:
                if (earlier := self._open(other)) and not (other == "val" and self.num_folds):
                    _check_apart(earlier, opened, _PATHS[other], table)
        return opened

    def _files(self, names: list[str], table: Table, split: str) -> Rows:
        return FileRows(names, self.data_root, split, table, self.on_bad_image == "skip")

    def _embedded(self, table: Table, column: str, split: str) -> Rows:
        files = EmbeddedFiles(table, column, self.cache_root)
        if not len(files):
            raise DataError(f"{table.origin} has no rows.")
        if not files.digests.any():  # Hugging Face keeps only the path of an image that is a local file.
            return self._files([files.name(row) for row in range(len(files))], table, split)
        if not files.digests.all() and self.on_bad_image != "skip":
            empty = np.flatnonzero(files.digests == 0)
            raise DataError(
                f"{len(empty)} rows hold no bytes in the column {column!r}, unlike the others. Fill them in, or set "
                "`on_bad_image` to skip: " + "; ".join(table.place(row) for row in empty[:20].tolist())
            )
        return EmbeddedRows(files, table.origin)

    def _targets(self, table: Table, columns: list[Column], name: str, train: _Opened | None) -> Targets | None:
        declared = table.class_names(columns[0].name) if len(columns) == 1 else None
        if name == "test" and all(are_blank(column, declared) for column in columns):
            return None
        known = train.targets if train else None
        task = known.task if known else self.as_given("task") or (self._saved.get("task") if name != "train" else None)
        own = read_targets(columns, task, self.label_separator, declared)
        if own.task == "multilabel" and not own.names and not known:
            raise DataError(f"{table.origin} has no tag in the column {columns[0].name!r}.")
        if known is None:
            return own
        if len(columns) > 1 or own.names == [columns[0].name]:  # Columns were matched by name, in any letter case.
            return Targets(own.task, known.names, own.values)
        if own.task == "multiclass" and self.classes is not None:
            return own
        has = own.values.any(axis=0) if own.task == "multilabel" else np.bincount(own.values, minlength=len(own.names))
        used, places = np.flatnonzero(has).tolist(), {label: place for place, label in enumerate(known.names)}
        for number in (number for number in used if own.names[number] not in places):
            rows = own.values[:, number] if own.task == "multilabel" else own.values == number
            raise DataError(
                f"{table.place(int(rows.argmax()))} has the class {own.names[number]!r}, which the training table "
                f"lacks. It has: {listed(known.names)}." + " To only predict, remove the labels." * (name == "test")
            )
        if own.task == "multiclass":
            return Targets(own.task, known.names, np.array([places.get(label, -1) for label in own.names])[own.values])
        return Targets(own.task, known.names, by_name(own.values[:, used], [own.names[n] for n in used], known.names))


def _label(rows: Rows, targets: Targets) -> None:
    if targets.task == "multiclass":
        rows.labels, rows.class_names = targets.values, targets.names
    elif targets.task == "multilabel":
        rows.tags, rows.class_names, rows.targets = targets.values, targets.names, targets.values.astype(np.float32)
    else:
        rows.targets = targets.values
        rows.strata = regression_strata(targets.values) if rows.strata is None else rows.strata


def _warn_of_conflicts(rows: Rows, targets: Targets, table: Table) -> None:
    if rows.images.max() + 1 == len(rows):
        return
    firsts = np.unique(rows.images, return_index=True)[1][rows.images]
    if (differ := np.flatnonzero((targets.values != targets.values[firsts]).reshape(len(rows), -1).any(axis=1))).size:
        warnings.warn(
            f"{len(differ)} rows give an image other labels than an earlier row does, such as "
            f"{table.place(int(differ[0]))}. Each row is a sample of its own. To give an image several tags, put them "
            "in one cell, and set `label_separator`.",
            stacklevel=2,
        )


def _joined(images: Ints, groups: np.ndarray | None) -> Ints | None:
    """Number the sets of rows that must stay together, since they share an image or a group."""
    numbers = None if groups is None else np.unique(groups, return_inverse=True)[1]
    if (count := int(images.max()) + 1) == len(images):
        return numbers
    if numbers is None:
        return images
    from scipy.sparse import coo_array, csgraph

    ends = np.array([images, numbers + count], np.int32)  # With int64, SciPy 1.11.1 joins everything.
    links = coo_array((np.ones(len(images), bool), tuple(ends)), (count + numbers.max() + 1,) * 2)
    return numbered(csgraph.connected_components(links, directed=False)[1][images].tolist())[0]


def _check_apart(earlier: _Opened, later: _Opened, option: str, table: Table) -> None:
    seen = set(earlier.rows.identities())
    if shared := [row for row, image in enumerate(later.rows.identities()) if image in seen]:
        message = (
            f"{len(shared)} rows have an image that `{option}` has too, such as {table.place(shared[0])}: "
            f"{later.rows.describe(shared[0])}. Remove them from one of the tables."
        )
        if isinstance(later.rows, FileRows):
            raise DataError(message)
        warnings.warn(message, stacklevel=2)  # Published data sets have such copies, and are hard to edit.
    if earlier.groups is not None and later.groups is not None:
        both = sorted(set(earlier.groups.tolist()) & set(later.groups.tolist()))
        if both:
            warnings.warn(
                f"{len(both)} groups, such as {both[0]!r}, lie in both `{option}` and {table.origin}.", stacklevel=2
            )
