"""Open the training data, and read other data as that was read."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from datamodules.columns.arrays.assembly import OpenedArrays
from datamodules.columns.arrays.choosing import chosen_inputs, expected_names, with_inputs, with_trained_inputs
from datamodules.columns.arrays.each_file import require_each_file, with_file_key
from datamodules.columns.arrays.forecasting import NoWindowError
from datamodules.columns.arrays.future import Data, future_windows
from datamodules.columns.arrays.future_rows import assemble_past
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.schema import Schema
from datamodules.columns.arrays.time_axis import TimeAxis
from datamodules.columns.arrays.trained_times import PERIODS
from datamodules.columns.arrays.unlabelled import unlabelled_samples
from datamodules.columns.column import Fixing
from datamodules.errors import DataError, OptionError, RefusalError
from datamodules.rows.tables.names import folded, listed
from datamodules.rows.tables.partitions import FILE
from datamodules.rows.tables.targets import Task
from datamodules.rules import as_refusals, is_old_run, refuse


class ArrayReader:
    """Turns stores into sources. The `Schema` of the training data, or a checkpoint's, says how to read the others.

    Args:
        plan: What the options ask for.
        fixed: Gives a checkpoint's schema, task and classes.
        owner: What messages say that the options were given to.
    """

    def __init__(self, plan: Plan, fixed: Fixing, owner: str) -> None:
        self.plan, self.fixed, self._owner = plan, fixed, owner
        self.train: ArraySource | None = None
        """The training data, once it is open."""
        self._labelled_share: float | None = None
        self._hides_series = self._has_tags = self._lacks_ids = False

    def saved_schema(self) -> Schema | None:
        """Return the checkpoint's schema. A resumed run has none, so that its fingerprint notices other options."""
        state = self.fixed.known("schema", on_resume=False)
        return None if state is None else Schema.from_state(state)

    def has_saved_schema(self) -> bool:
        """Whether a checkpoint can stand in for the training data."""
        return self.saved_schema() is not None

    @property
    def schema(self) -> Schema:
        """That of the training data, or else the checkpoint's."""
        if (schema := self.train.schema if self.train else self.saved_schema()) is None:
            raise OptionError(f"{self._owner} needs `path`, or a checkpoint that says how to read other data.")
        return schema

    @property
    def task(self) -> Task | None:
        """The option `task`, or else the one that the checkpoint's run had. Lists of classes make it multilabel."""
        return self.plan.task or self.fixed.known("task", on_resume=False) or ("multilabel" if self._has_tags else None)

    @property
    def tag_labels(self) -> frozenset[str]:
        """The labels that hold tags."""
        return frozenset(self.schema.label_shapes if self.task == "multilabel" else ())

    def expected_names(self, is_train: bool) -> list[str]:
        """Return the names that a store should have."""
        return expected_names(self.plan, self.plan.inputs if is_train else self.schema.inputs)

    def name_parts(self) -> int:
        """Return how many parts of its path name a training file that is a series, or 0 if files are no series."""
        if self.plan.each_file != "series":
            return 0
        schema = self.train.schema if self.train else self.saved_schema()
        return schema.name_parts if schema else 1

    def open_train(self, store: SampleStore, may_lack_ids: bool = False) -> OpenedArrays:
        """Choose the inputs, find what each holds, and read the samples. Only new rows may have ids."""
        saved, ids = self.saved_schema(), self.plan.id_column
        self._lacks_ids = bool(may_lack_ids and ids and not store.has(self.plan.stored(ids)))
        if self._lacks_ids and ids and not (saved or self.plan.horizon):
            with as_refusals(lambda: True):  # A checkpoint may yet arrive.
                store.find(self.plan.stored(ids), "id_column")
        labels = [store.find(own, "labels") for own in map(self.plan.stored, self.plan.labels) if store.has(own)]
        self._has_tags = not (saved or self.plan.horizon) and any(map(store.lists_classes, labels))
        classes = self._saved_classes(saved)
        plan = replace(self._trained_plan(), known=saved, known_classes=frozenset(classes))
        plan = self._train_plan(replace(plan, id_column=None) if self._lacks_ids else plan, store)
        require_each_file(plan, store, is_train=True)
        opened = assemble_past(store, plan, None)
        train = self.train = opened.source
        assert train
        self._hides_series = bool(opened.label_times and opened.label_times.hides_series)
        # A checkpoint that arrives later with other values has the data opened again.
        self.fixed.settle("schema", train.schema.to_state, on_resume=False)
        if plan.stratify_by and not saved and not plan.keeps_some_classes:
            self.fixed.settle("class_names", lambda: train.schema.class_names or [], on_resume=False)
        if classes and train.class_names is None:
            refuse(
                f"The checkpoint was trained on the classes {listed(classes)}, but {plan.stratify_by!r} in "
                f"{store.origin} holds other values, which are no classes. Give data that has those classes."
            )
        return opened

    def open_other(self, store: SampleStore) -> OpenedArrays:
        """Read data to evaluate on."""
        return assemble_past(store, self._other_plan(store), self.schema)

    def open_test(self, store: SampleStore) -> OpenedArrays:
        """Read the test data, or say why it can only be predicted on."""
        if not self._share_of_labels(store):
            labels = listed(list(self.schema.label_shapes))
            return OpenedArrays(None, why_untested=f"{store.origin} has none of the `labels`, {labels}.")
        try:
            return self.open_other(store)
        except NoWindowError as error:
            return OpenedArrays(None, why_untested=str(error))

    def open_unlabelled(self, store: SampleStore, always: bool = False) -> ArraySource | None:
        """Read the test data without its labels, to predict on. Return None if the test split has all its samples."""
        plan = self._other_plan(store, is_compared=False)
        if self._lacks_ids and plan.id_column:
            store.find(plan.stored(plan.id_column), "id_column")
        if not always and self._share_of_labels(store) == 1:
            try:
                if plan.has_timeline:
                    assemble_past(store, replace(plan, serves_predict=True), self.schema)
                return None
            except NoWindowError:
                pass
        return unlabelled_samples(store, plan)

    def open_future(
        self, store: SampleStore, open_path: Callable[[], SampleStore] | None, is_path: bool
    ) -> ArraySource:
        """Return a window past the end of each series. If the store has no labels, they look back into `path`."""
        past = ahead = Data.of(store, self._other_plan(store, is_compared=False))
        if not ahead.has_past and open_path:
            past = Data.of(earlier := open_path(), self._other_plan(earlier, is_compared=False))
        if (ids := self.plan.id_column) and (self._lacks_ids or past is not ahead):
            (past.store if past.store.has(self.plan.stored(ids)) else store).find(self.plan.stored(ids), "id_column")
        return future_windows(past, ahead, is_path or past is not ahead)

    def _trained_plan(self) -> Plan:
        """Return the plan with the task and the inputs of the checkpoint, if there is one."""
        plan, saved = replace(self.plan, task=self.task, derived=self.fixed.derived), self.saved_schema()
        plan = replace(plan, reads_compact_dates=self._reads_compact_dates)
        return with_trained_inputs(replace(plan, known=saved), saved.inputs) if saved else plan

    def _reads_compact_dates(self) -> bool:
        if self.train:
            return self.train.date_splits.span is not None
        had_numbers = self.fixed.derived("numbers as times", lambda run: (run.get(PERIODS) or {}).get("kind") == "f")
        return not (had_numbers or is_old_run())

    def _saved_classes(self, saved: Schema | None) -> list[str]:
        """Return the classes that a checkpoint has from `stratify_by`. A few samples may not look like classes."""
        if (by := self.plan.stratify_by) is None or self.task is not None:
            return []
        if saved is None:
            return self.fixed.known("class_names", on_resume=False) or []
        is_their_source = folded(self.plan.stored(saved.class_label or by)) == folded(self.plan.stored(by))
        return (saved.class_names or []) if is_their_source else []

    def _train_plan(self, plan: Plan, store: SampleStore) -> Plan:
        """Choose the time, and then the inputs. A table's dates that were found stay one, and an array cannot be."""
        axis, saved, plan = TimeAxis(store, plan), plan.known, with_file_key(plan, store)
        for option, names in ("group_by", [plan.group_by]), ("series_by", plan.series_by):
            if FILE in names and not store.has(plan.stored(FILE)):
                raise DataError(
                    f"`{option}` names 'file', but {store.origin} has no such {store.noun}. To keep each file in one "
                    "split, set `each_file` to series, which gives the files' names under that name."
                )
        own = cache(lambda: {store.find(plan.stored(name), "inputs") for name in chosen_inputs(plan, store)})
        name = self._time_name(store, partial(axis.choose, plan, own))
        if self.plan.series_by and not (name or plan.horizon):
            raise OptionError(
                f"`series_by` tells series in time apart, but {store.origin} has no `time_by`. Name that, or to keep "
                "each series in one split, use `group_by`."
            )
        is_named = isinstance(plan.time_option, str)
        was_no_input = bool(saved and name and folded(name) not in map(folded, map(plan.stored, saved.inputs)))
        if name and store.has(name) and (was_no_input or name in store.date_names):
            plan = replace(plan, time_by=name)
        elif name and not store.has(plan.stored(name)):
            plan = replace(plan, time_by=None)
        plan = with_inputs(replace(plan, time_name=name or None), store, chosen_inputs(plan, store))
        return axis.planned(plan, name, is_named) if name else plan

    def _time_name(self, store: SampleStore, find: Callable[[], str | bool]) -> Any:
        """Return `time_by`, or False. Dates are looked for only if they would change something."""
        plan = self.plan
        if plan.time_option is None and plan.lookback and store.time_name:
            return store.time_name
        is_needed = plan.horizon or plan.series_by or ((plan.is_cut or plan.is_compared) and not plan.grid)
        return plan.default("time_by", plan.time_option, find) if is_needed or plan.time_option else False

    def _with_times(self, plan: Plan, store: SampleStore) -> Plan:
        """Read other data by the training data's time. Without windows, that serves only to compare them."""
        series_by = plan.series_by if plan.processing.by_series else ()
        timeless = plan if plan.horizon else replace(plan, time_by=None, series_by=series_by)
        if not (plan.horizon or plan.is_compared) or not (name := self._time_name(store, bool)):
            if plan.horizon and plan.time_option is None:
                TimeAxis(store, plan).require_one_run(plan)
            return timeless
        axis, is_named = TimeAxis(store, plan), isinstance(plan.time_option, str)
        name = name if is_named else store.time_axis or store.time_name or name
        if plan.horizon and not (is_named or store.has(name) or axis.has(name)):
            raise RefusalError(
                f"{store.origin} lacks the dates of {name!r}, which order the training data. Add them, or to take all "
                "rows as they come, set `time_by` to false."
            )
        has_series = all(map(store.has, map(plan.stored, plan.series_by)))
        has_times = (is_named and store.has(plan.stored(name))) or axis.has(name)
        return axis.planned(plan, name, is_named) if plan.horizon or (has_times and has_series) else timeless

    def _other_plan(self, store: SampleStore, is_compared: bool = True) -> Plan:
        """Data to evaluate on need not have what only cuts the training data."""
        schema = self.schema
        hides_series = self._hides_series or bool((self.fixed.known(PERIODS, False) or {}).get("hides_series"))
        plan = with_file_key(replace(self._trained_plan(), known=schema, hides_series=hides_series), store)
        plan = with_inputs(plan, store, schema.inputs)
        by = plan.stratify_by if plan.keeps_some_classes and not schema.class_label else None
        plan = replace(plan, labels=list(schema.label_shapes), forecasts_inputs=False, stratify_by=by, group_by=None)
        plan = self._with_times(plan if is_compared else replace(plan, is_compared=False, compared_groups=None), store)
        require_each_file(plan, store, is_train=False)
        return plan

    def _share_of_labels(self, store: SampleStore) -> float:
        """Return the share of the test data's label cells that hold a value. It is counted once."""
        if self._labelled_share is None:
            schema = self.schema
            stored = {label: self.plan.stored(label) for label in schema.label_shapes}
            if stored and not any(map(store.has, stored.values())):
                return 0
            found = {label: store.find(own, "labels") for label, own in stored.items() if label not in schema.inputs}
            texts = [own for label, own in found.items() if label in schema.texts]
            classes = {own: schema.classes[label] for label, own in found.items() if label in schema.classes}
            names = list(dict.fromkeys(found.values()))
            self._labelled_share = store.filled_share(names, texts, classes) if found else 1
        return self._labelled_share
