"""The options that say what is learned from rows, and the rows of all splits as those options open them."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from datamodules.checks import Checked, Found, as_list, declared
from datamodules.core.kept_options import OPTIONS
from datamodules.core.trained import FixedValues
from datamodules.errors import DataError, OptionError, RefusalError
from datamodules.index import Floats, as_array
from datamodules.rows import PATH_OPTIONS, Given, GivenPaths, LabelsAre, PathOptions, Request, Rows, Wanted
from datamodules.rows.fields import TextLists, is_learned
from datamodules.rows.labels import group_by_pattern
from datamodules.rows.merging import merged
from datamodules.rows.tables.targets import Task
from datamodules.storage.patterns import is_paths

if TYPE_CHECKING:
    from datamodules.core.base import BaseDataModule

NEEDS_ONE_CLASS = "classes", "class_weights", "samples_per_class"
"""The options of every DataModule that tags and numbers rule out."""


@dataclass(kw_only=True, eq=False, repr=False)
class RowOptions(PathOptions):
    """The options that name the rows' groups, strata and ids."""

    group_by: str | None = None
    """A column, such as a patient's id. Rows with the same value are never parted between the splits that are cut."""

    stratify_by: str | None = None
    """A column whose classes or quantiles the splits keep in proportion, in place of the labels'."""

    id_column: str | None = None
    """A column that names the rows in predictions and messages, and is never an input."""

    predicts_beside_test_split: ClassVar[bool] = True


@dataclass(kw_only=True, eq=False, repr=False)
class LabelOptions(RowOptions):
    """The options that name the labels."""

    labels: list[str] | str | None = declared(None, missed="in training")
    """The columns to learn. By default a `ClassLabel` column, the one named `label`, or the only other one."""

    task: Task | None = Found()  # type: ignore[assignment]  # noqa: RUF009
    """By default `multiclass` for one column of text or whole numbers, `multilabel` for tags or several columns of 0
    and 1, and `regression` for other numbers."""

    label_separator: str | None = None
    """What parts the tags in a cell of `labels`, such as a space."""

    # What those options lead to. The DataModule's `labelled_rows` finds it.

    @property
    def label_names(self: Any) -> list[str] | None:
        """The names of a regression's targets, which are its columns. Other tasks have `class_names`."""
        return self.labelled_rows.label_names

    @property
    def num_outputs(self: Any) -> int | None:
        """The number of classes, or of a regression's targets."""
        return self.num_classes if (names := self.label_names) is None else len(names)

    def found_task(self: Any) -> Task | None:
        """Return what `task` reads as when it is not given."""
        return self.labelled_rows.task

    def target_statistics(self: Any) -> tuple[Floats, Floats]:
        """Return the mean and standard deviation of each target of a regression, on the train split."""
        train = self.split_to_fit_on()
        values = train.source.targets[as_array(train.indices)].astype(np.float64)
        return values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1)


def check_rows(options: Checked) -> None:
    """Refuse wrong `RowOptions`."""
    if not options.as_given("stratify"):
        options.refuse("stratify_by", "`stratify` is off")


def check_labels(options: Checked, needs_one_class: Sequence[str] = NEEDS_ONE_CLASS) -> None:
    """Refuse wrong `LabelOptions`, and for tags or numbers the options that need one class for each row."""
    given = options.as_given
    names, task = as_list(given("labels")), given("task")
    options.require("labels", given("labels") is None or 0 < len(set(names)) == len(names), "different columns")
    if task not in (None, "multilabel") or len(names) > 1:
        options.refuse("label_separator", "it parts the tags of one column, for the `task` multilabel")
    check_rows(options)
    if task in ("multilabel", "regression") or given("label_separator"):
        for name in needs_one_class:
            options.refuse(name, "it needs one class for each row")


def check_groups(options: Checked) -> None:
    """Refuse a `groups` that is no regular expression."""
    pattern = options.as_given("groups")
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise OptionError(f"`groups` is {pattern!r}, which is not a regular expression: {error}.") from None


def is_runs_pattern(fixed: FixedValues, groups: str | None) -> bool:
    """Whether this is the `groups` of a checkpoint that is being evaluated, which new data need not match."""
    return bool((fixed.known(OPTIONS, on_resume=False) or {}).get("groups") == groups)


class LabelledRows:
    """The rows of each split, with labels that are numbered as train's.

    Args:
        module: Whose options these are.
        container: Opens what an option gives, such as `table_rows`.
        fields: What the columns ask for, each under a key.
        labels_are: See `Request`.
        given: Finds a split's data, if that is not in `path`, `val_path` and `test_path`. A table's column `split`
            chooses the splits that are not found.
        groups: A regular expression that finds the group in a file's path.
        predicts_elsewhere: Whether there is other data to predict on.
    """

    def __init__(
        self,
        module: "BaseDataModule",
        container: Callable[[Given, Request, Rows | None], Rows],
        fields: Mapping[str, Wanted],
        *,
        labels_are: LabelsAre = "needed",
        given: Callable[[str], Given | None] | None = None,
        groups: str | None = None,
        predicts_elsewhere: bool = False,
    ) -> None:
        self._container, self._fixed, self._groups = container, module.fixed_values, groups
        self._group_repeats = module.group_repeats
        self._paths: GivenPaths[Rows] = module.given_paths(self._read, given, predicts_elsewhere)
        paths = (getattr(module, option, None) for option in (["path"] if given else PATH_OPTIONS.values()))
        path = next((own for own in paths if own is not None), None)
        self._lacks_ids = False
        self._request = Request(
            fields=fields,
            root=module.data_root,
            cache_root=module.cache_root,
            is_root_given=module.is_given("data_dir"),
            training_paths=list(map(module.locations.path, as_list(path))) if is_paths(path) else (),
            labels_are=labels_are,
            keeps_some_classes=module.classes is not None,
            in_blocks=bool(module.shuffle_window),
            on_other_split=self._paths.note,
            **_label_options(module),
        )

    def of(self, name: str) -> Rows | None:
        """Return the rows of "train", "val", "test" or "predict". Test data without labels is that to predict on."""
        rows = self._paths.opened("test" if name == "predict" else name)
        return rows if rows and rows.only_predicted == (name == "predict") else None

    def unlabelled(self, given: Given) -> Rows:
        """Return other rows to predict on. Only their inputs are read."""
        inputs = {key: wanted for key, wanted in self._request.fields.items() if not is_learned(wanted)}
        request = replace(self._request, fields=inputs, labels=(), task=None, group_by=None, stratify_by=None)
        return self._container(given, request, None)

    def jobs(self, jobs_of: Callable[[Given, Request], list[Callable[[], object]]]) -> list[Callable[[], object]]:
        """Return the jobs that index the files of all splits."""
        given = filter(None, map(self._paths.given, PATH_OPTIONS))
        return [job for each in given for job in jobs_of(each, self._request)]

    @property
    def task(self) -> Task | None:
        """What is learned from the labels. None if they are optional, and there are none."""
        return self._request.task or self._learned()[0]

    @property
    def label_names(self) -> list[str] | None:
        """The columns of a regression."""
        return self._learned()[1] if self.task == "regression" else None

    @property
    def tag_separator(self) -> str:
        """What parts several tags where they are written in one cell."""
        return self._request.label_separator or ";"

    def fixed(self) -> dict[str, Any]:
        """Return what a checkpoint keeps of the rows."""
        inputs = {"input_columns": train.input_columns} if (train := self._paths.if_open("train")) else {}
        return {"task": self.task, "label_names": self.label_names} | inputs

    def check_cut_test(self, test_path: object) -> None:
        """Refuse a `test_path` with labels when test is cut from train, since nothing would read it.

        `test_path` is the option as a checkpoint would hold it.
        """
        given = self._paths.given("test")
        if given is None or given.is_subfolder or self.of("test") is None:
            return
        cause = "it has labels, but `test_split` cuts the test data from `path`"
        if test_path is None or test_path != self._fixed.trained.get("unread_test_path"):
            raise OptionError(f"`test_path` cannot apply: {cause}. Set one of the two to None, or in YAML to null.")
        warnings.warn(f"As in the checkpoint's run, `test_path` is not read: {cause}.", stacklevel=2)

    def _learned(self) -> tuple[Task | None, list[str] | None]:
        """Return the task, and its classes or columns. A checkpoint's serve until train is open, so predicting opens
        no labels."""
        trained = self._fixed.trained
        if trained.get("task", on_resume=False) and not self._paths.if_open("train"):
            return trained.get("task"), trained.get("label_names")
        opened = filter(None, map(self._paths.opened, PATH_OPTIONS))
        if targets := next((rows.targets for rows in opened if rows.targets), None):
            return targets.task, targets.names
        return None if self._request.labels_are in ("optional", "absent") else "multiclass", None

    def _read(self, given: Given, train: Rows | None) -> Rows:
        known, request = partial(self._fixed.known, on_resume=False), self._request
        if train is None:
            task = None if given.split == "train" else known("task")
            request = replace(request, trained_task=task, trained_columns=known("input_columns") or ())
        rows = self._with_ids(given, request, train)
        if train is None:  # So that a checkpoint which arrives later has the rows read as one that came first.
            self._fixed.settle("input_columns", lambda: rows.input_columns, on_resume=False)
            if given.split != "train" and (targets := rows.targets):
                self._fixed.settle("task", lambda: targets.task, on_resume=False)
        has_labels = train.targets if train else request.trained_task
        has_none = request.labels_are in ("optional", "absent") and not has_labels
        lacks_learned = len(rows.fields) < len(request.fields) or (rows.targets is None and not has_none)
        rows.only_predicted = given.split == "test" and lacks_learned
        if self._groups is not None and not rows.only_predicted:
            group_by_pattern(rows, self._groups, partial(is_runs_pattern, self._fixed, self._groups))
        if any(isinstance(own, TextLists) for own in rows.fields.values()):
            return merged(
                rows, self._fixed.default("group_repeats", self._group_repeats, lambda: True), request.cache_root
            )
        rows.join_repeats()
        return rows

    def _with_ids(self, given: Given, request: Request, train: Rows | None) -> Rows:
        """A checkpoint's training data need not have the `id_column` of the rows that it predicts on."""
        try:
            rows = self._container(given, request, train)
        except (DataError, OptionError) as error:
            if not (given.split == "train" and str(error).startswith("`id_column`") and self._paths.given("test")):
                raise
            if self._fixed.known("input_columns", on_resume=False) is None:
                raise RefusalError(str(error)) from error  # A checkpoint may yet arrive.
            rows, self._lacks_ids = self._container(given, replace(request, id_column=None), train), True
        if self._lacks_ids and given.split == "test" and rows.ids is None:
            raise DataError(f"`id_column` names {request.id_column!r}, which neither `path` nor {rows.origin} has.")
        return rows


def _label_options(module: "BaseDataModule") -> dict[str, Any]:
    names = ("group_by", "stratify_by", "id_column") if isinstance(module, RowOptions) else ()
    roles = {name: module.as_given(name) for name in names}
    if not isinstance(module, LabelOptions):
        return roles
    labels = {"labels": as_list(module.labels), "label_separator": module.label_separator}
    return roles | labels | {"task": module.as_given("task")}
