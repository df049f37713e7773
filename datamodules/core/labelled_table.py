"""The base of the DataModules that learn a table's label columns from the images or the texts in its rows."""

import warnings
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, get_args

import numpy as np
import torch

from datamodules.core.base import BaseDataModule
from datamodules.core.checks import as_list
from datamodules.core.prediction_table import Columns, Predictions, default_columns, named_columns
from datamodules.core.splitting import Split
from datamodules.core.table_rows import TableRows, check_apart, joined, warn_of_conflicts, warn_of_shared_groups
from datamodules.errors import DataError, MissingDataError, StoreError
from datamodules.index import Floats, as_array
from datamodules.loader import Recipe, Source
from datamodules.storage.locations import warn_if_unreachable
from datamodules.rows.tables.cells import Column
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.sources import ALLOWED, PATH_OPTIONS, is_table, open_rows
from datamodules.rows.tables.store import Kind, folded, listed
from datamodules.rows.tables.targets import (
    Targets,
    Task,
    are_blank,
    by_name,
    label_columns,
    numbered_like,
    read_strata,
    read_targets,
)


class Opened(NamedTuple):
    """What one of `path`, `val_path` and `test_path` gives."""

    rows: TableRows
    inputs: list[str]
    """The columns that the rows are read from."""
    targets: Targets | None
    columns: list[str]
    """Those of the labels."""
    groups: np.ndarray | None
    """The cells of `group_by`."""


class _FoundTask:
    """An option that reads as what the labels show if it is not given, so that a model can be linked to it."""

    def __get__(self, module: "LabelledTable | None", owner: type) -> Task | None:
        if module is None:
            return None
        # The constructor checks and saves the options first, and must open no file.
        return vars(module)["task"] or (module._learned()[0] if "_opened" in vars(module) else None)

    def __set__(self, module: "LabelledTable", value: Task | None) -> None:
        vars(module)["task"] = value


@dataclass(kw_only=True, eq=False, repr=False)
class LabelledTable(BaseDataModule):
    """Reads the labels, groups and strata. A subclass finds and reads the columns of inputs."""

    path: Any = None
    """The training table: a CSV, TSV, JSON or Parquet file, a pattern or list of them, a pandas or Polars frame, an
    Arrow table, or a `datasets.Dataset`."""
    val_path: Any = None
    """A table to validate on, in place of a part of `path`."""
    test_path: Any = None
    """A table to test on. If it has no labels, it is only predicted on."""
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

    may_have_blocks: ClassVar[bool] = True
    needs_one_class: ClassVar[tuple[str, ...]] = ("classes", "class_weights", "samples_per_class")
    """The options that tags and numbers rule out."""
    prose_columns: ClassVar[tuple[str, ...]] = ()
    """If the inputs are running text, the names that their columns usually have."""

    def given_inputs(self) -> list[str]:
        """Name the columns of inputs, if the user has."""
        raise NotImplementedError

    def input_columns(self, table: Table, labels: list[str]) -> list[str]:
        """Find the table's columns of inputs. `labels` are those known to be something else."""
        raise NotImplementedError

    def read_inputs(self, column: Column) -> list[str]:
        """Return the cells of one of those."""
        raise NotImplementedError

    def rows_of(self, table: Table, inputs: list[str], cells: list[list[str]], split: str) -> TableRows:
        """Return the inputs as a source. `cells` has what `read_inputs` gave for each column, unless it holds files."""
        raise NotImplementedError

    def predicts_elsewhere(self) -> bool:
        """Whether there is data to predict on besides the tables."""
        return False

    def check_options(self) -> None:
        super().check_options()
        for name in PATH_OPTIONS.values():
            self.require(name, getattr(self, name) is None or is_table(getattr(self, name)), ALLOWED)
        has_table = any(getattr(self, name) is not None for name in PATH_OPTIONS.values())
        self.require("path", has_table or self.predicts_elsewhere(), ALLOWED)
        for name in "group_by", "stratify_by", "label_separator":
            self.require(name, isinstance(value := getattr(self, name), str | None) and value != "", "some text")
        names, task = self.given_labels(), self.as_given("task")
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
            for name in self.needs_one_class:
                self.refuse(name, "it needs one class for each row")

    def apply_options(self) -> None:
        self._opened: dict[str, Opened | None] = {}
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

    def open_table(self, name: str) -> Source | None:
        """Do what `open_source` does. A test table without labels is the data to predict on."""
        if (opened := self.opened_rows("test" if name == "predict" else name)) is None:
            return None
        return opened.rows if (opened.targets is None) == (name == "predict") else None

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
        inputs = {"input_columns": train.inputs} if (train := self._opened.get("train")) else {}
        return state and state | {"task": self.task, "label_names": self.label_names} | inputs

    def use_classes_of(self, state_dict: dict[str, Any]) -> None:
        super().use_classes_of(state_dict)
        self._saved = {
            name: state_dict[name] for name in ("task", "label_names", "input_columns") if name in state_dict
        }
        saved = self._saved.get("label_names")
        for opened in filter(None, self._opened.values()):
            self._check_order(opened.targets, saved)

    def _check_order(self, targets: Targets | None, saved: list[str] | None) -> None:
        if targets and saved and targets.task == "regression" and targets.names != saved:
            warnings.warn(
                f"The checkpoint's model predicts {listed(saved)}, but `labels` gives {listed(targets.names)}.",
                stacklevel=2,
            )

    def given_labels(self) -> list[str]:
        """Name the columns of labels, if the user has."""
        return as_list(self.labels)

    def _learned(self) -> tuple[Task | None, list[str] | None]:
        """Return the task and its names. A checkpoint's serve until a table is opened, so predicting opens none."""
        if self._saved and not self._opened.get("train"):
            return self._saved["task"], self._saved["label_names"]
        targets = next(
            (opened.targets for opened in map(self.opened_rows, PATH_OPTIONS) if opened and opened.targets), None
        )
        return (targets.task, targets.names) if targets else ("multiclass", None)

    def opened_rows(self, name: str) -> Opened | None:
        """Return what the option of "train", "val" or "test" gives. It is read only once."""
        if name not in self._opened:
            try:
                self._opened[name] = None if getattr(self, PATH_OPTIONS[name]) is None else self._read(name)
            except (MissingDataError, StoreError) as error:
                # A checkpoint can be used on other data where the training data is not at hand.
                elsewhere = self.predicts_elsewhere() or (name == "train" and self.test_path is not None)
                if not (self._saved and elsewhere):
                    raise
                warn_if_unreachable(error)
                return None
        return self._opened[name]

    def _read(self, name: str) -> Opened:
        with self.one_version.opening():
            opened = self.read_rows(name, None if name == "train" else self.opened_rows("train"))
        self._check_order(opened.targets, self._saved.get("label_names"))
        return opened

    def read_rows(self, name: str, train: Opened | None) -> Opened:
        """Read a split's table, with the columns and the classes of the training table."""
        wanted = train.columns if train else self.given_labels()
        extras = {"group_by": self.group_by, "stratify_by": self.stratify_by}
        learned = train.inputs if train else self._saved.get("input_columns", [])
        expected = [*wanted, *(self.given_inputs() or [*learned, *self.prose_columns]), *filter(None, extras.values())]
        given = self.locations.of(getattr(self, PATH_OPTIONS[name]))
        table = open_rows(given, PATH_OPTIONS[name], expected, bool(self.prose_columns), root=self.data_root)
        present = set(map(folded, table.names))
        if learned and not self.given_inputs() and present.issuperset(map(folded, learned)):
            inputs = [table.find(column, "path") for column in learned]
        else:
            inputs = self.input_columns(table, wanted)
        found = {
            option: table.find(column, option)
            for option, column in extras.items()
            if column and (name == "train" or folded(column) in present)
        }
        if name == "test" and wanted and present.isdisjoint(map(folded, wanted)):
            labels = []
        else:
            labels = [table.find(label, "labels") for label in wanted] or label_columns(
                table, [*inputs, *found.values()]
            )
        if not labels and name != "test":
            raise DataError(f"{table.origin} has no column of labels. To predict on it, give it as `test_path`.")
        spelled = [column for column in inputs if not table.holds_files(column)]
        if not (names := list(dict.fromkeys([*spelled, *labels, *found.values()]))):
            return Opened(self.rows_of(table, inputs, [], name), inputs, None, [], None)
        with table.columns(names) as columns:
            targets = self.targets_of(table, [columns[label] for label in labels], name, train)
            groups = columns[found["group_by"]].read(Kind.IDENTIFIERS, False) if "group_by" in found else None
            strata = read_strata(columns[found["stratify_by"]]) if "stratify_by" in found else None
            cells = [self.read_inputs(columns[column]) for column in spelled]
        rows = self.rows_of(table, inputs, cells, name)
        rows.groups, rows.strata = joined(rows.inputs, groups), strata
        opened = Opened(rows, inputs, targets, labels, groups)
        if targets:
            rows.label(targets)
            warn_of_conflicts(rows, targets, table)
            for option, earlier in self.kept_apart_from(name).items():
                check_apart((earlier.rows, rows), option, table)
                warn_of_shared_groups((earlier.groups, groups), option, table.origin)
        return opened

    def kept_apart_from(self, name: str) -> dict[str, Opened]:
        """Return, by option, the earlier splits' data, with which this split should share nothing."""
        others = ("train", "val")[: list(PATH_OPTIONS).index(name)]
        found = {PATH_OPTIONS[other]: self.opened_rows(other) for other in others}
        return {
            option: data for option, data in found.items() if data and not (option == "val_path" and self.num_folds)
        }

    def wanted_task(self, name: str, train: Opened | None) -> Task | None:
        """Return the task that a split's labels must be read for, or None if they are to show it."""
        if train and train.targets:
            return train.targets.task
        return self.as_given("task") or (self._saved.get("task") if name != "train" else None)

    def targets_of(self, table: Table, columns: list[Column], name: str, train: Opened | None) -> Targets | None:
        """Read a split's labels, numbered as the training table's are. A test table may have none."""
        declared = table.class_names(columns[0].name) if len(columns) == 1 else None
        if name == "test" and all(are_blank(column, declared) for column in columns):
            return None
        known = train.targets if train else None
        own = read_targets(columns, self.wanted_task(name, train), self.label_separator, declared)
        if own.task == "multilabel" and not own.names and not known:
            raise DataError(f"{table.origin} has no tag in the column {columns[0].name!r}.")
        if known is None:
            return own
        if len(columns) > 1 or own.names == [columns[0].name]:  # Columns were matched by name, in any letter case.
            return Targets(own.task, known.names, own.values)
        if own.task == "multiclass" and self.classes is not None:
            return own
        return numbered_like(own, known, table.place, " To only predict, remove the labels." * (name == "test"))
