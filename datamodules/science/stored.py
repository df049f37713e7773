"""What arrays and tables share: choosing names, full batches and standardising."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch.utils.data import DataLoader

from datamodules.core import Split
from datamodules.errors import DataError, MissingDataError, OptionError
from datamodules.index import Order, SequentialOrder, fixed_ticket
from datamodules.loader import DataState, Recipe, begins_run, running
from datamodules.science.assembly import TIME, Plan, assemble
from datamodules.science.batch import Tensors
from datamodules.science.options import StoredOptions
from datamodules.science.precision import loss_in, probed_rows, warn_of_loss
from datamodules.science.read.arrays import Array, row_bytes
from datamodules.science.read.source import ArraySource
from datamodules.science.recipe import ScienceRecipe
from datamodules.science.standardizer import Standardizer, fit_standardizer, from_state, to_state
from datamodules.science.transforms import BuiltIn
from datamodules.tables.store import Store, folded, listed

_FITTED_AT_ONCE = 1 << 22


class StoredDataModule(StoredOptions):
    """Samples from a `Store`, which a subclass opens."""

    _all_floats: ClassVar[bool] = False
    _fitted: tuple[Split, Standardizer] | None
    _known_classes: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self._restored: Standardizer | None = None
        self._in_loaders: Standardizer | None = None
        super().__post_init__()

    def _open_store(self, path: Path | None) -> Store:
        raise NotImplementedError

    def _coordinates(self, inputs: Sequence[str]) -> Sequence[str]:
        return ()

    def open_source(self, name: str) -> ArraySource | None:
        if name == "train":
            store = self._open_store(self._located("path"))
            self._sample_plan = self._plan_samples(store)
            return self._checked(assemble(store, self._sample_plan, None))
        if name == "val" or self.test_path is None:
            return None
        train, store = self._train_source(), self._open_store(self._located("test_path"))
        plan, present = self._sample_plan, set(map(folded, store.names))
        if plan.labels and present.isdisjoint(folded(plan.aliases.get(label, label)) for label in plan.labels):
            unlabelled = replace(plan, labels=(), weights={}, stratify_by=None, group_by=None)
            return self._checked(assemble(store, unlabelled, train)) if name == "predict" else None
        if name == "predict":
            return None
        # What only cuts the training data need not be in the test file.
        by = self.stratify_by if self.classes is not None and not train.class_label else None
        return self._checked(assemble(store, replace(plan, stratify_by=by, group_by=None), train))

    def missing_split_advice(self, name: str) -> str:
        if name == "test" and self.test_path is not None and self.test_split is None:
            return f"{self.test_path} has none of the `labels`, {listed(self._sample_plan.labels)}."
        return super().missing_split_advice(name)

    @property
    def class_label(self) -> str | None:
        return self._train_source().class_label

    @property
    def standardizer(self) -> Standardizer | None:
        """The statistics of `standardize`: a loaded checkpoint's, or else the train split's."""
        if not self.standardize:
            return None
        if self._restored:
            return self._restored
        (train,) = self.splits_named("train")
        if self._fitted is None or self._fitted[0] is not train:
            self._fitted = train, fit_standardizer(self._values_to_standardize(train))
        return self._fitted[1]

    def recipe(self, split: Split, training: bool) -> Recipe:
        transforms = self.transforms or (), self.batch_transforms or ()
        precise: frozenset[str] = getattr(split.source, "precise", frozenset())
        source, labels, double = split.source, split.source_labels, self._precision.batches
        return ScienceRecipe(source, labels, *transforms, self.standardizer, self.class_label, precise, double)

    def loaders(self, name: str) -> list[DataLoader]:
        if name == "train":
            self._expect_classes(())
        self._in_loaders = self.standardizer if self.splits_named(name) else self._in_loaders
        return super().loaders(name)

    def train_order(self, split: Split) -> Order:
        return SequentialOrder(split.indices) if self.full_batch and not self.sampler else super().train_order(split)

    def global_batch(self, name: str) -> int:
        if self.full_batch and (name == "train" or not self.eval_batch_size) and (splits := self.splits_named(name)):
            return len(splits[0])
        return super().global_batch(name)

    def setup(self, stage: str | None = None) -> None:
        if begins_run(self.trainer, stage):
            self._restored = None
        super().setup(stage)
        if stage == "fit":
            self._expect_classes(())

    def state_dict(self) -> dict[str, Any]:
        state, standardizer = super().state_dict(), self.standardizer
        return state | {"standardize": to_state(standardizer)} if standardizer else state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Also take the statistics that the model was trained with, whatever data is read now."""
        saved = state_dict.get("standardize")
        if state_dict and bool(saved) != bool(self.standardize):
            warnings.warn(
                f"The checkpoint was trained {'with' if saved else 'without'} `standardize`, which is now "
                f"{self.standardize}, so the model gets values on another scale. Pass the run's options.",
                stacklevel=2,
            )
        super().load_state_dict({key: value for key, value in state_dict.items() if key != "standardize"})
        self._restored = from_state(saved) if saved else None
        if (
            self._restored
            and self._in_loaders
            and not running(self.trainer)
            and self._restored.differs(self._in_loaders)
        ):
            warnings.warn("Make the loaders again: they hold other statistics than the checkpoint's.", stacklevel=2)

    def apply_options(self) -> None:
        super().apply_options()
        self._fitted = None

    def use_classes_of(self, state_dict: dict[str, Any]) -> None:
        """Also read the data again with those classes in mind: a few samples may not look like classes alone."""
        saved = list(DataState.from_dict(state_dict).class_names) if self.stratify_by else []
        if saved and self._train_source().class_names != saved:
            self._expect_classes(saved)
            if self._train_source().class_names is None:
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

    def _train_source(self) -> ArraySource:
        (source,) = self.opened_sources("train")
        assert isinstance(source, ArraySource)
        return source

    def _located(self, option: str) -> Path | None:
        if (given := getattr(self, option)) is None:
            return None
        places = dict.fromkeys([Path(given).expanduser(), self.data_root / Path(given).expanduser()])
        if found := [place for place in places if place.exists()]:
            return found[0]
        raise MissingDataError(f"`{option}` is {given}, but there is no {' or '.join(map(str, places))}.")

    def _plan_samples(self, store: Store) -> Plan:
        aliases, weights = self.aliases or {}, self.weights or {}
        inputs = self.inputs or self._other_names(store)
        labels = inputs if self.horizon and self.labels is None else self.labels or ()
        if strays := [name for name in weights if name not in labels]:
            raise OptionError(f"`weights` names {strays[0]!r}, but the labels are {listed(labels)}.")
        shaping = self.timestamps, self.stratify_by, self.group_by, self._coordinates(inputs), self.horizon
        reading = self._all_floats, self._computes_on, self._known_classes, self._precision
        return Plan(inputs, labels, weights, aliases, *shaping, *reading)

    def _computes_on(self, name: str, array: Array) -> bool:
        return self._standardizes(name, array) or any(
            transform.computes_on(part, name) for transform in self._built_ins() for part in self._parts_with(name)
        )

    def _standardizes(self, name: str, array: Array) -> bool:
        if isinstance(self.standardize, bool):
            return self.standardize and (self._all_floats or array.dtype.kind in "fc")
        return name in self.standardize

    def _parts_with(self, name: str) -> list[str]:
        plan = self._sample_plan
        return ["labels"] * (name in plan.labels) + ["inputs"] * (name in plan.inputs or name not in plan.labels)

    def _built_ins(self) -> list[BuiltIn]:
        """Return the built-in transforms that run before the cast, which precedes a user's batch transform."""
        leading = takewhile(lambda transform: isinstance(transform, BuiltIn), self.batch_transforms or ())
        return [transform for transform in (*(self.transforms or ()), *leading) if isinstance(transform, BuiltIn)]

    def _checked(self, source: ArraySource) -> ArraySource:
        """Warn if the built-in transforms leave values that the cast to float32 still merges."""
        arrays = source.outputs | source.inputs
        names = [name for name in sorted(source.precise) if not self._standardizes(name, arrays[name])]
        names = [name for name in names if loss_in(arrays[name], np.float32)]
        if not names or self.standardize is True or not all(isinstance(t, BuiltIn) for t in self.transforms or ()):
            return source
        indices = probed_rows(len(source), sum(map(row_bytes, arrays.values())))
        recipe = ScienceRecipe(source, None, self._built_ins(), (), None, source.class_label, source.precise)
        batch = recipe.transformed(fixed_ticket(indices, 0, len(indices)))
        for name in names:
            for rows in (part[name] for part in batch[:2] if name in part and part[name].is_floating_point()):
                if len(rows.float().unique()) < len(rows.unique()):
                    loss = "different values become one number, even after the transforms"
                    warn_of_loss(f"{name!r} in {source.origin}", loss, np.float32)
                    break
        return source

    def _other_names(self, store: Store) -> list[str]:
        aliases = self.aliases or {}
        taken = [("labels", name) for name in self.labels or () if not self.horizon]
        taken += [("weights", rule) for rule in (self.weights or {}).values() if isinstance(rule, str)]
        taken += [("group_by", self.group_by)] if self.group_by else []
        used = {store.find(aliases.get(name, name), option) for option, name in taken}
        renamed = {store.find(own, "aliases"): name for name, own in aliases.items()}
        inputs = [renamed.get(own, own) for own in store.names if own not in used]
        if not inputs:
            raise DataError(f"Nothing in {store.origin} is left for the inputs. It has: {listed(store.names)}.")
        if self.timestamps is not None and TIME not in inputs and TIME.upper() in inputs:
            raise OptionError(f"`timestamps` cannot tell whether 'T' in {store.origin} is the time. Give `inputs`.")
        if twice := [name for name in renamed.values() if inputs.count(name) > 1]:
            raise OptionError(f"`aliases` gives the name {twice[0]!r}, which {store.origin} has too. Give `inputs`.")
        return inputs

    def _values_to_standardize(self, train: Split) -> Iterator[Tensors]:
        source, class_label, double = self._train_source(), self.class_label, self._precision.batches
        recipe = ScienceRecipe(
            train.source, train.source_labels, self.transforms or (), (), None, class_label, source.precise, double
        )
        size = max(_FITTED_AT_ONCE // sum(map(row_bytes, [*source.inputs.values(), *source.outputs.values()])), 1)
        for start in range(0, len(train), size):
            batch = recipe.transformed(fixed_ticket(train.indices, start, start + size))
            # A name in both has the inputs' statistics, so that a forecast can be fed back in.
            values = {name: rows for name, rows in (batch.labels | batch.inputs).items() if name != class_label}
            if isinstance(self.standardize, bool):
                yield {name: rows for name, rows in values.items() if rows.is_floating_point() or rows.is_complex()}
            else:
                self.require("standardize", values.keys() >= set(self.standardize), f"among {listed(list(values))}")
                yield {name: values[name] for name in self.standardize}
