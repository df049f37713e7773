"""What the DataModules of arrays and of tables share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from datamodules.columns.arrays.assembly import OpenedArrays
from datamodules.columns.arrays.choosing import expected_names
from datamodules.columns.arrays.each_file import windows_of_groups
from datamodules.columns.arrays.fitting import ArrayFitting
from datamodules.columns.arrays.forecast_table import forecast_table
from datamodules.columns.arrays.forecasting import TimeCut, windows_in
from datamodules.columns.arrays.future import FutureSource
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.processing import Processing, are_built_in
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.reader import ArrayReader
from datamodules.columns.arrays.recipe import ArrayRecipe
from datamodules.columns.arrays.schema import Schema
from datamodules.columns.arrays.shared_times import LabelTimes, check_times_apart
from datamodules.columns.arrays.shown_series import shown_series
from datamodules.columns.arrays.standardizer import Standardizer
from datamodules.columns.arrays.trained_times import PERIODS, check_untrained, digest_of, trained_periods
from datamodules.core import Predictions, PredictionTable, Split, as_list, held, value_columns
from datamodules.core.prediction_table import task_columns
from datamodules.core.split_dates import split_dates
from datamodules.core.trained import Trained
from datamodules.errors import MissingDataError, StoreError
from datamodules.index import Indices, Ints, Order, SequentialOrder, as_array, count_of, select
from datamodules.loader import Fingerprint, Source
from datamodules.loader.series import Series
from datamodules.rows import PATH_OPTIONS, Given, GivenPaths, given_path
from datamodules.rows.split_column import may_choose
from datamodules.rows.tables.targets import Task
from datamodules.rules import leaks_kept_in
from datamodules.science.base import ScienceDataModule
from datamodules.science.options import SampleOptions, check_samples


@dataclass(kw_only=True, eq=False, repr=False)
class StoredDataModule(SampleOptions, ScienceDataModule):
    """Joins the three paths, an `ArrayReader` and an `ArrayFitting`. A subclass opens its kind of store."""

    baseline_with: ClassVar[Mapping[str, str]] = {"lookback": "datamodules.models.Forecaster"}
    linked_to_model: ClassVar[tuple[str, ...]] = (
        *ScienceDataModule.linked_to_model,
        *("input_shapes", "category_counts", "task", "rules_version"),
    )
    may_have_blocks: ClassVar[bool] = True
    may_have_dates: ClassVar[bool] = True
    may_forecast: ClassVar[bool] = True

    def check_options(self) -> None:
        super().check_options()
        check_samples(self)

    # What a subclass defines or extends

    def _open_store(self, given: Given, expected: Sequence[str]) -> SampleStore:
        """Open one split's data. `expected` are names that it should have."""
        raise NotImplementedError

    def _given(self, split: str) -> Given | None:
        return given_path(self, self.locations, split)

    def _plan(self) -> Plan:
        is_compared = self._has_own("val") or self._has_own("test")
        cuts_val = not self._has_own("val") if self.val_split is None else self.val_split
        return Plan(
            processing=Processing.of(self),
            precision=self.float_precision,
            inputs=as_list(self.inputs),
            labels=as_list(self.labels),
            forecasts_inputs=bool(self.horizon) and self.labels is None,
            task=self.as_given("task"),
            weights=self.weights or {},
            aliases=self.aliases or {},
            timestamps=self.timestamps,
            stratify_by=self.stratify_by,
            group_by=self.group_by,
            horizon=self.horizon,
            lookback=self.lookback,
            stride=self.stride,
            time_option=self.time_by,
            time_by=self.time_by if isinstance(self.time_by, str) else None,
            time_step=self.time_step,
            on_gap=self.on_gap,
            time_zone=self.time_zone,
            split_dates=split_dates(self),
            future_inputs=as_list(self.future_inputs),
            each_file=self.each_file,
            group_repeats=self.group_repeats,
            default=self.fixed_values.default,
            is_cut=bool(self.num_folds or self.test_split or cuts_val),
            has_folds=bool(self.num_folds),
            drops_rows=getattr(self, "missing", None) == "drop",
            imputes_cells=getattr(self, "missing", None) == "impute",
            series_by=as_list(self.series_by),
            id_column=self.id_column,
            keeps_some_classes=self.classes is not None,
            keeps_places=self.shows_step,
            is_compared=is_compared,
            compared_groups=self.group_by if is_compared else None,
        )

    def _may_choose_splits(self, given: Given) -> bool:
        """Whether a column `split` would choose them."""
        plan = self._reader.plan
        named = [name for names in plan.roles().values() for name in names]
        return may_choose(given, [*map(plan.stored, named), plan.id_column, *plan.categorical])

    def _has_own(self, split: str) -> bool:
        """Whether a split has its own data: in its option, or by the column `split` of a table that is open."""
        return getattr(self, f"{split}_path") is not None or split in self._in_table

    def _note_split(self, given: Given) -> None:
        if given.split not in self._in_table:
            self._in_table.add(given.split)
            self._paths.note(given)
            self._reader.plan = self._plan()

    # The parts

    @held
    def _in_table(self) -> set[str]:
        return set()

    @held
    def _reader(self) -> ArrayReader:
        return ArrayReader(self._plan(), self.fixed_values, self.owner_name())

    @held
    def _paths(self) -> GivenPaths[OpenedArrays]:
        return replace(self.given_paths(self._read, self._given), has_checkpoint=self._reader.has_saved_schema)

    @held
    def _fitting(self) -> ArrayFitting:
        cuts_by_time = type(self).cut_splits is StoredDataModule.cut_splits
        return ArrayFitting(self._reader, partial(getattr, self, "_time_cut") if cuts_by_time else None)

    @property
    def _time_cut(self) -> TimeCut:
        train = self._reader.train
        assert train
        assert train.timeline
        steps, size = np.arange(train.timeline.length), self._counted
        test = size("test_split", self.test_split, steps)
        val = size("val_split", self.val_split, steps[: max(len(steps) - count_of(test or 0, len(steps)), 0)])
        return TimeCut(val, test, self.num_folds, self.fold, self._has_own("val"))

    def size_of_split(self, option: str, size: Any, rest: Split) -> int | float:
        moments = rest.source.moments
        return self._counted(option, size, None if moments is None else select(moments, rest.indices))

    def _counted(self, option: str, size: Any, moments: Ints | None) -> Any:
        train = self._reader.train
        return train.date_splits.size(option, size, moments, self.fixed_values.is_old_so_far) if train else size

    @property
    def _schema(self) -> Schema:
        if not (self.predict_on == "future" and self._reader.has_saved_schema()):  # `path` may be only a look-back.
            self.opened_sources("train")
        return self._reader.schema

    # Sources and splits

    def open_source(self, name: str) -> ArraySource | None:
        if name != "predict":
            if (opened := self._paths.opened(name)) and opened.label_times:
                with leaks_kept_in(self._paths.test_leaks if name == "test" else None):
                    self._check_times(name, opened.label_times)
            return opened.source if opened else None
        if self.predict_on == "future":
            return self._open_future()
        self._paths.opened("train")
        if (given := self._paths.found("test")) is None:
            return None
        store = self._open_store(given, self._reader.expected_names(is_train=False))
        return self._reader.open_unlabelled(store) or (self.open_source("test") if self.test_split else None)

    def _open_future(self) -> ArraySource:
        """A column `split` parts nothing here: each series is forecast from its very end."""
        self.require("predict_on", bool(self.horizon), "test or val, since there is no `horizon` to forecast")
        names = expected_names(self._reader.plan, self._schema.inputs)
        given = [own._replace(split="predict") for own in map(self._given, ("test", "train")) if own]
        self.require("path", bool(given), "given for `predict_on` future, unless `test_path` is")
        earlier = partial(self._open_store, given[1], names) if len(given) > 1 else None
        return self._reader.open_future(self._open_store(given[0], names), earlier, given[0].option != "test_path")

    def _read(self, given: Given, train: OpenedArrays | None) -> OpenedArrays:
        store = self._open_store(given, self._reader.expected_names(is_train=given.split == "train"))
        if given.split == "train":
            return self._reader.open_train(store, may_lack_ids=self.test_path is not None)
        return self._reader.open_test(store) if given.split == "test" else self._reader.open_other(store)

    def _check_times(self, name: str, times: LabelTimes) -> None:
        for other in {"val": ["train"], "test": ["train", "val"]}.get(name, []):
            if (earlier := self._paths.if_open(other)) and earlier.label_times:
                if other == "train" and self.fixed_values.derived("training period", self._lacks_times_of):
                    continue
                shown = [given.shown for given in map(self._paths.found, (other, name)) if given]
                check_times_apart(earlier.label_times, shown[0], times, shown[1], other == "train")

    def _lacks_times_of(self, trained: Trained) -> bool:
        """Whether a checkpoint knows its period, and the training data is absent or has other times by now."""
        saved, train = trained.get(PERIODS, on_resume=False), self._paths.if_open("train")
        return bool(saved) and not (train and train.label_times and digest_of(train.label_times) == saved["digest"])

    def _check_cut_test(self) -> None:
        """Refuse a `test_path` with labels beside `test_split`, since nothing would score it."""
        with suppress(MissingDataError):  # Only predicting needs it.
            test = self._paths.opened("test") if self.test_split and self.test_path is not None else None
            if test and test.source and test.source.outputs:
                self.refuse("test_path", "it has labels, but `test_split` cuts the test data from `path`")

    def cut_splits(self, name: str) -> list[Split]:
        """Cut the windows of all series at the same moments."""
        if name == "predict" and self.predict_on == "future":
            return self.whole_splits(name)
        train = self._reader.train if self.opened_sources("train") else None
        self._check_cut_test()
        copies = self.copy_rule
        if name == "val" and train is None:
            return copies.kept(self.whole_splits(name), name)
        if train is None or train.timeline is None or name == "predict":
            return super().cut_splits(name)
        if name not in self._time_cut.periods(train.timeline.length):
            size = self.val_split if name == "val" else self.test_split
            return copies.kept(self.whole_splits(name), name) if size is None else []
        (whole,) = self.whole_splits("train")
        if train.step_groups is not None:
            windows: Indices = windows_of_groups(train, self._time_cut, self.split_seed, copies.sets_in(whole))[name]
        else:
            windows = windows_in(train, self._reader.plan, self._time_cut, name)
        return copies.kept([replace(whole, indices=windows)], "train")

    def missing_split_advice(self, name: str) -> str:
        option = "`val_path`" if name == "val" else "`test_path`"
        if name == "test" and (test := self._paths.if_open("test")) and test.why_untested:
            return f"{test.why_untested} It can only be predicted on."
        if self._lacks_training_data():
            return f"Give {option}, or the training data to cut it from."
        return f"{super().missing_split_advice(name)} Or give other data as {option}."

    def _lacks_training_data(self) -> bool:
        """Whether there is only data to evaluate on."""
        try:
            return self._paths.opened("train") is None
        except (MissingDataError, StoreError):
            return self.val_path is not None or self.test_path is not None

    # Batches

    def recipe(self, split: Split, training: bool) -> ArrayRecipe:
        return self._fitting.recipe(split, training)

    def shown_series(self, source: Source) -> Series | None:
        """Return the steps of a split's source for `inspect`, or None if it has no time."""
        opened = (own for own in map(self._paths.if_open, PATH_OPTIONS) if own and own.source is source)
        return next((shown_series(own, self._reader.plan) for own in opened), None)

    def runs_user_code(self) -> bool:
        return super().runs_user_code() or not are_built_in(as_list(self.train_transform))

    def train_order(self, split: Split) -> Order:
        return SequentialOrder(split.indices) if self.full_batch and not self.sampler else super().train_order(split)

    def global_batch(self, name: str) -> int:
        if self.full_batch and (name == "train" or not self.eval_batch_size) and (splits := self.splits_named(name)):
            return len(splits[0])
        return super().global_batch(name)

    # Checkpoints

    def fingerprint(self) -> Fingerprint:
        whole = super().fingerprint()
        if self.time_zone:
            whole = whole | {"data": whole["data"] | {"`time_zone`": self.time_zone}}
        if not self.lookback:
            return whole
        return whole | {"split_options": whole["split_options"] | {"stride": int(self.stride)}}

    def fixed_in_training(self, has_begun: bool) -> dict[str, Any]:
        if has_begun or self.standardize or self._reader.plan.all_floats:
            self.opened_sources("train")
        periods = has_begun and (self.fixed_values.trained.get(PERIODS) or self._periods)
        return self._fitting.fixed(has_begun) | ({PERIODS: periods} if periods else {})

    @held
    def _periods(self) -> dict[str, Any]:
        if not ((train := self._paths.if_open("train")) and train.label_times):
            return {}
        split = self.split_to_fit_on()
        is_own = split.source is train.source  # A subclass may serve another.
        return trained_periods(train.label_times, as_array(split.indices), self.horizon or 0) if is_own else {}

    def check_unseen(self, name: str, predicts: bool) -> None:
        super().check_unseen(name, predicts)
        opened, trained = self._paths.if_open(name), self.fixed_values.trained
        if predicts or not (opened and opened.label_times and self._lacks_times_of(trained)):
            return
        if any(split.source is opened.source for split in self.splits_named(name)):
            check_untrained(trained.get(PERIODS), opened.label_times, f"`{name}_path`")

    def check_trained(self, trained: Trained) -> None:
        self._fitting.check_trained(trained.values)

    # What a model is told

    @property
    def standardizer(self) -> Standardizer | None:
        """The statistics of `standardize`: a loaded checkpoint's, or else the train split's."""
        return self._fitting.standardizer

    @property
    def category_counts(self) -> dict[str, int]:
        """For each input of categories, how many numbers it can have, 0 included: the rows of its embedding."""
        return self._fitting.category_counts() if self._schema.named("categories") else {}

    @property
    def class_label(self) -> str | None:
        return self._schema.class_label

    @property
    def class_names(self) -> list[str] | None:
        return super().class_names if self._schema.class_names else None

    @property
    def label_shapes(self) -> dict[str, tuple[int, ...]]:
        if self.opened_sources("train"):
            return super().label_shapes
        return {name: tuple(shape) for name, shape in self._schema.label_shapes.items()}

    def found_task(self) -> Task | None:
        """Return what `task` reads as when it is not given."""
        if self._reader.task is None and self._schema.class_label:  # Opening the data may show the task.
            return "multiclass"
        if task := self._reader.task:
            return task
        return "regression" if self._schema.label_shapes else None

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> PredictionTable:
        """A forecast's columns start with its series, and the time `after` which it begins."""
        if self._reader.task == "multilabel":
            return task_columns(predictions, self._schema.class_names or [], ";")
        if isinstance(split.source, FutureSource):
            shapes = self.label_shapes if self.transforms or self.batch_transforms else self._schema.label_shapes
            self._warn_of_transformed(list(shapes))
            return forecast_table(split.source, as_array(split.indices), predictions, shapes)
        columns = super().prediction_columns(split, predictions, output)
        known = split.source.window_columns(as_array(split.indices)) if isinstance(split.source, ArraySource) else {}
        known = {heading: cells for name in known for heading, cells in value_columns(name, known[name]).items()}
        return {f"{heading}_" if heading in columns else heading: cells for heading, cells in known.items()} | columns
