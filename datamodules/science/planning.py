"""Turn the options into a plan: which names are read, and which of them are computed on."""

from collections.abc import Sequence
from itertools import takewhile
from typing import ClassVar

from datamodules.columns.arrays.assembly import TIME
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import Array
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.schema import Schema
from datamodules.core import as_list
from datamodules.errors import DataError, OptionError
from datamodules.rows.tables.store import folded, listed
from datamodules.science.options import StoredOptions
from datamodules.science.transforms import BuiltIn


class PlanningDataModule(StoredOptions):
    """A subclass gives the options that only it has."""

    _all_floats: ClassVar[bool] = False
    _known_classes: frozenset[str] = frozenset()
    _sample_plan: Plan

    def _coordinates(self, inputs: Sequence[str]) -> Sequence[str]:
        return ()

    def _excluded(self) -> Sequence[str]:
        return ()

    def _categorical(self) -> Sequence[str]:
        return ()

    def _expected(self, inputs: Sequence[str]) -> list[str]:
        aliases, others = self.aliases or {}, filter(None, (self.stratify_by, self.group_by, self.time_by))
        names = [*inputs, *as_list(self.labels), *others, *self._series_names]
        return [*(aliases.get(name, name) for name in names), *aliases.values()]

    def _plan_samples(self, store: SampleStore, inputs: Sequence[str], known: Schema | None) -> Plan:
        aliases, forecasts_inputs = self.aliases or {}, bool(self.horizon) and self.labels is None
        labels = inputs if forecasts_inputs else as_list(self.labels)
        declared = {folded(aliases.get(name, name)) for name in (*self._categorical(), *self._series_names)}
        return Plan(
            inputs=inputs,
            labels=labels,
            forecasts_inputs=forecasts_inputs,
            weights=self.weights or {},
            aliases=aliases,
            categorical=[name for name in (*inputs, *labels) if folded(aliases.get(name, name)) in declared],
            timestamps=self.timestamps,
            stratify_by=self.stratify_by,
            group_by=self.group_by,
            grid=self._coordinates(inputs),
            horizon=self.horizon,
            lookback=self.lookback,
            stride=self.stride,
            time_by=self.time_by or (store.time_name if self.lookback else None),
            series_by=self._series_names,
            all_floats=self._all_floats,
            computes_on=self._computes_on,
            known_classes=self._known_classes,
            known=known,
            precision=self._precision,
        )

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

    def _chosen_inputs(self, store: SampleStore) -> list[str]:
        aliases = self.aliases or {}

        def found(option: str, names: Sequence[str | None]) -> set[str]:
            return {store.find(aliases.get(name, name), option) for name in names if name}

        excluded = found("exclude", self._excluded())
        inputs = as_list(self.inputs) or self._other_names(store, excluded)
        if not (inputs := [name for name in inputs if excluded.isdisjoint(found("inputs", [name]))]):
            raise DataError(f"Nothing in {store.origin} is left for the inputs. It has: {listed(store.names)}.")
        if (
            strays := found("categorical", self._categorical())
            - found("labels", [*inputs, *as_list(self.labels)])
            - excluded
        ):
            raise OptionError(f"`categorical` names {min(strays)!r}, which is neither an input nor a label.")
        return inputs

    def _other_names(self, store: SampleStore, excluded: set[str]) -> list[str]:
        aliases = self.aliases or {}
        taken = [("labels", name) for name in as_list(self.labels) if not self.horizon]
        taken += [("weights", rule) for rule in (self.weights or {}).values() if isinstance(rule, str)]
        taken += [(by, name) for by in ("group_by", "time_by") if (name := getattr(self, by))]
        taken += [("series_by", name) for name in self._series_names]
        used = excluded | {store.find(aliases.get(name, name), option) for option, name in taken}
        renamed = {store.find(own, "aliases"): name for name, own in aliases.items()}
        inputs = [renamed.get(own, own) for own in store.default_names if own not in used]
        if self.timestamps is not None and TIME not in inputs and TIME.upper() in inputs:
            raise OptionError(f"`timestamps` cannot tell whether 'T' in {store.origin} is the time. Give `inputs`.")
        if twice := [name for name in renamed.values() if inputs.count(name) > 1]:
            raise OptionError(f"`aliases` gives the name {twice[0]!r}, which {store.origin} has too. Give `inputs`.")
        return inputs
