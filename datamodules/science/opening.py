"""Open arrays or tables as sources, and read other data as the training data was read."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from datamodules.columns.arrays.assembly import assemble
from datamodules.columns.arrays.forecasting import NoWindowError, periods, warn_of_early_labels, windows_in
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.precision import loss_in, probed_rows, warn_of_loss
from datamodules.columns.arrays.read.arrays import row_bytes
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.recipe import ScienceRecipe
from datamodules.columns.arrays.schema import Schema
from datamodules.core import Split, as_list
from datamodules.errors import MissingDataError, OptionError, StoreError
from datamodules.index import fixed_ticket
from datamodules.loader import DataState, running
from datamodules.rows.tables.store import folded, listed
from datamodules.science.options import StoredOptions
from datamodules.science.planning import PlanningDataModule
from datamodules.science.transforms import BuiltIn
from datamodules.storage.locations import warn_if_unreachable
from datamodules.storage.patterns import find_paths, is_paths
from datamodules.storage.urls import without_secrets


class OpeningDataModule(PlanningDataModule):
    """Samples from a `SampleStore`, which a subclass opens."""

    may_have_blocks: ClassVar[bool] = True
    _saved_schema: Schema | None = None
    """That of the checkpoint that is being evaluated."""

    def _open_store(self, option: str, expected: Sequence[str]) -> SampleStore:
        """Open what `path`, `val_path` or `test_path` gives. `expected` are names that it should have."""
        raise NotImplementedError

    def _training_data(self) -> Any:
        return self.path

    def apply_options(self) -> None:
        super().apply_options()
        self._train_schema: Schema | None = None
        self._from_test_path: dict[str, ArraySource | None] = {}

    def open_source(self, name: str) -> ArraySource | None:
        if name == "train":
            return self._open_train()
        if name == "val":
            spared = self._saved_schema and self.test_path is not None and _is_absent(self, self.val_path)
            return None if self.val_path is None or spared else self._open_other(*self._other("val_path"))
        if self.test_path is None:
            return None
        if name not in self._from_test_path:
            self._from_test_path = self._open_test(name) | self._from_test_path
        return self._from_test_path[name]

    def cut_splits(self, name: str) -> list[Split]:
        """With `lookback`, cut all series at the same moments."""
        if name == "val" and not self.opened_sources("train"):
            return self.whole_splits(name)
        if not self.lookback or name == "predict" or not self.opened_sources("train"):
            return super().cut_splits(name)
        if (period := self._periods().get(name)) is None:
            return self.whole_splits(name) if getattr(self, f"{name}_split") is None else []
        val = "`num_folds`" if self.num_folds else "`val_split`"
        option = {"train": f"{val} or `test_split`", "val": val, "test": "`test_split`"}[name]
        windows = windows_in(self._train_source(), self._sample_plan, name, period, option)
        return [replace(self.whole_splits("train")[0], indices=windows)]

    def has_split(self, name: str) -> bool:
        """A Trainer loads its checkpoint only after `setup`, and that may stand in for the training data."""
        trainer = running(self.trainer)
        if trainer and trainer.state.fn != "fit" and not self._saved_schema and self._lacks_training_data():
            return getattr(self, "val_path" if name == "val" else "test_path") is not None
        return super().has_split(name)

    def missing_split_advice(self, name: str) -> str:
        if name == "test" and self.test_path is not None and self.test_split is None:
            return f"{self._why_untested} It can only be predicted on."
        if self._lacks_training_data():
            return f"Give `{'val' if name == 'val' else 'test'}_path`, or the training data to cut it from."
        advice = super().missing_split_advice(name)
        return f"{advice} Or give other data as `{'val' if name == 'val' else 'test'}_path`."

    @property
    def class_label(self) -> str | None:
        return self._schema().class_label

    @property
    def class_names(self) -> list[str] | None:
        return super().class_names if self._schema().class_names else None

    def use_classes_of(self, state_dict: dict[str, Any]) -> None:
        """Also read the data again with those classes in mind: a few samples may not look like classes alone."""
        saved = list(DataState.from_dict(state_dict).class_names) if self.stratify_by else []
        if saved and self._schema().class_names != saved:
            self._expect_classes(saved)
            if self._schema().class_names is None:
                warnings.warn(
                    f"The checkpoint was trained on the classes {listed(saved)}, but {self.stratify_by!r} now holds "
                    "other values, so it is served as plain numbers.",
                    stacklevel=2,
                )
        elif not saved:
            self._expect_classes(())
        super().use_classes_of(state_dict)

    def _expect_classes(self, names: Sequence[str]) -> None:
        if frozenset(names) != self._known_classes:
            self._known_classes = frozenset(names)
            self.apply_options()

    def _use_schema(self, schema: Schema | None) -> None:
        """Read the data as a checkpoint's was read from now on, or with None as it shows itself."""
        changed = schema != self._saved_schema and (schema is None or schema != self._train_schema)
        self._saved_schema = schema
        if changed:
            self.apply_options()

    def _schema(self) -> Schema:
        """Return that of the training data, or else the checkpoint's."""
        self.opened_sources("train")
        schema = self._train_schema or self._saved_schema
        assert schema
        return schema

    def _train_source(self) -> ArraySource:
        if not (sources := self.opened_sources("train")):
            raise MissingDataError(f"This needs the training data, and `path` is {without_secrets(self.path)}.")
        assert isinstance(sources[0], ArraySource)
        return sources[0]

    def _periods(self) -> dict[str, range]:
        timeline = self._train_source().timeline
        assert timeline
        return periods(self, timeline.length, self.val_path is not None)

    def _lacks_training_data(self) -> bool:
        """Whether there is only data to evaluate on."""
        has_other = self.val_path is not None or self.test_path is not None
        return has_other and self._train_schema is None and _is_absent(self, self._training_data())

    def _open_train(self) -> ArraySource | None:
        if self._saved_schema and self._lacks_training_data():
            return None
        if self._training_data() is None:
            raise OptionError(f"{type(self).__name__} needs `path`, or a checkpoint that says how to read other data.")
        store = self._open_store("path", self._expected(as_list(self.inputs)))
        inputs, saved = self._chosen_inputs(store), self._saved_schema
        if saved and not self.inputs and sorted(map(folded, inputs)) == sorted(map(folded, saved.inputs)):
            inputs = saved.inputs  # The model knows them in this order.
        self._sample_plan = self._plan_samples(store, inputs, saved)
        source = self._checked(assemble(store, self._sample_plan, None))
        self._train_schema = source.schema
        if self.lookback and not self._sample_plan.time_by and (dates := source.schema.named("dates")):
            warnings.warn(
                f"The rows of {store.origin} are taken as they come, with no check for gaps. To order them by "
                f"{dates[0]!r}, name that in `time_by`.",
                stacklevel=2,
            )
        return source

    def _other(self, option: str) -> tuple[SampleStore, Plan]:
        """Open data to evaluate on. It need not have what only cuts the training data."""
        schema = self._schema()
        store = self._open_store(option, self._expected(schema.inputs))
        by = self.stratify_by if self.classes is not None and not schema.class_label else None
        plan = replace(self._plan_samples(store, schema.inputs, schema), stratify_by=by, group_by=None)
        self._sample_plan = self._sample_plan if self._train_schema else plan
        return store, replace(plan, labels=list(schema.label_shapes), forecasts_inputs=False)

    def _open_other(self, store: SampleStore, plan: Plan) -> ArraySource:
        source = self._checked(assemble(store, plan, self._schema()))
        if self.lookback and self._train_schema:
            used = range(max(period.stop for name, period in self._periods().items() if name != "test"))
            warn_of_early_labels(source, self._train_source(), used, self.lookback)
        return source

    def _open_test(self, name: str) -> dict[str, ArraySource | None]:
        """Open `test_path` to test on, or without its labels to predict on. The test data serves both, if it can."""
        store, plan = self._other("test_path")
        own = {label: plan.aliases.get(label, label) for label in plan.labels}
        filled = 1.0
        if own and set(map(folded, store.names)).isdisjoint(map(folded, own.values())):
            filled = 0
        elif found := {label: store.find(own[label], "labels") for label in own if label not in plan.inputs}:
            texts = [spelling for label, spelling in found.items() if label in self._schema().texts]
            filled = store.filled_share(list(dict.fromkeys(found.values())), texts)
        self._why_untested = f"{store.origin} has none of the `labels`, {listed(plan.labels)}."
        if filled == 1 or (filled and name == "test"):
            try:
                source = self._open_other(store, replace(plan, serves_predict=name == "predict"))
                serves_both = filled == 1 and (name == "predict" or not self.lookback)
                return {"test": source, "predict": None} if serves_both else {"test": source}
            except NoWindowError as error:
                self._why_untested = str(error)
        if name == "test":
            return {"test": None}
        return {"predict": self._open_other(store, replace(plan, labels=(), weights={}, stratify_by=None))}

    def _checked(self, source: ArraySource) -> ArraySource:
        """Warn if the built-in transforms leave values that the cast to float32 still merges."""
        arrays = source.outputs | source.inputs
        names = [name for name in sorted(source.precise) if not self._standardizes(name, arrays[name])]
        names = [name for name in names if loss_in(arrays[name], np.float32)]
        if not names or self.standardize is True or not all(isinstance(t, BuiltIn) for t in self.transforms or ()):
            return source
        indices = probed_rows(len(source), sum(map(row_bytes, arrays.values())))
        recipe = ScienceRecipe(
            source,
            None,
            self._built_ins(),
            (),
            None,
            source.class_label,
            source.precise,
            False,
            frozenset(source.spellings),
        )
        batch = recipe.transformed(fixed_ticket(indices, 0, len(indices)))
        for name in names:
            for rows in (part[name] for part in batch[:2] if name in part and part[name].is_floating_point()):
                if len(rows.float().unique()) < len(rows.unique()):
                    loss = "different values become one number, even after the transforms"
                    warn_of_loss(f"{name!r} in {source.origin}", loss, np.float32)
                    break
        return source


def _is_absent(module: StoredOptions, given: Any) -> bool:
    try:
        return given is None or (
            is_paths(given) and not find_paths(module.locations.of(given), "path", module.data_root)
        )
    except (MissingDataError, StoreError) as error:
        warn_if_unreachable(error)
        return True
