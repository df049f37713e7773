"""Serve files that are each a series, one after another, with the name of each step's file."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.array_files import ArrayStore
from datamodules.columns.arrays.read.arrays import Array, Arrays, LazyArray, in_memory, stacked
from datamodules.columns.arrays.read.cubes import CubeStore
from datamodules.columns.arrays.read.store import Cast, SampleStore, Survey
from datamodules.columns.arrays.read.whole_cube import check_layout
from datamodules.columns.arrays.reshaping import chosen
from datamodules.columns.arrays.run_times import named_as_times
from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.loader import as_numpy
from datamodules.rows.tables.names import Kind
from datamodules.rows.tables.partitions import file_key
from datamodules.storage.snapshot import Snapshot

_UNCHANGING = "(the same at every step)"
"""The layout of an array that has no axis of steps."""


class _Runs(SampleStore):
    """The stores of some files, by the files' names."""

    def __init__(self, parts: Mapping[str, Any]) -> None:
        self._file_names = sorted(parts)  # As series are ordered, so that no row has to move.
        self._parts = [parts[name] for name in self._file_names]
        self.origin = self._parts[0].origin + f" (the first of {len(parts)} files)" * (len(parts) > 1)
        self.runs = {name: part.files() for name, part in parts.items()}
        stored = list(dict.fromkeys(name for part in self._parts for name in part.names))
        self.file_key, self.noun = file_key(stored), self._parts[0].noun
        self.names, self._steps = [*stored, self.file_key], list[int]()

    @property
    def default_names(self) -> list[str]:
        return list(dict.fromkeys(name for part in self._parts for name in part.default_names))

    def load(self, kinds: Mapping[str, Kind]) -> Arrays:
        arrays = self._stored({name: kind for name, kind in kinds.items() if name != self.file_key})
        if self.file_key and self.file_key in kinds:
            arrays[self.file_key] = np.array(self._file_names, object)[self._owners()]
        return arrays

    def files(self) -> list[Path]:
        return [path for part in self._parts for path in part.files()]

    def place(self, row: int) -> str:
        for part, count in zip(self._parts, self._steps, strict=False):
            if row < count:
                return f"{part.origin}, step {row}"
            row -= count
        return super().place(row)

    def _stored(self, kinds: Mapping[str, Kind]) -> Arrays:
        """Load what the files hold, and count their steps."""
        raise NotImplementedError

    def _find_in(self, part: SampleStore, name: str) -> str:
        if not part.has(name) and (owner := next((own for own in self._parts if own.has(name)), None)):
            raise DataError(
                f"{owner.origin} has the {self.noun} {name!r}, and {part.origin} has none. Save it in every file, or "
                "list the others in `inputs`."
            )
        return part.find(name, "path")

    def _owners(self) -> Ints:
        return np.repeat(np.arange(len(self._parts)), self._steps)

    def _joined(self, name: str, arrays: Sequence[Array]) -> Array:
        return stacked({part.origin: array for part, array in zip(self._parts, arrays, strict=True)}, name)


class ArrayRuns(_Runs):
    """An array whose first axis does not count the steps in every file is a parameter, which each step repeats."""

    snapshot: Snapshot

    def __init__(self, parts: Mapping[str, ArrayStore], plan: Plan) -> None:
        super().__init__(parts)
        self.snapshot = Snapshot.joined([part.snapshot for part in self._parts])
        self._plan, self._values, self._unchanging = plan, dict[str, list[Any]](), set[str]()
        self._is_surveyed = False

    @contextmanager
    def surveyed(self, plan: Plan, spelled: Mapping[str, str], cast: Cast) -> Iterator[Survey]:
        layouts = plan.known.layouts if plan.known else {}
        self._unchanging |= {own for name, own in spelled.items() if layouts.get(name) == _UNCHANGING}
        if not self._is_surveyed:  # Later plans may read only some arrays, or none.
            self._steps, self._is_surveyed = [], True
        self._plan = plan
        self._count_steps()
        if not plan.known:
            self._unchanging |= self._grids([own for own in spelled.values() if own != self.file_key])
        unchanging = [name for name, own in spelled.items() if own != self.file_key and not self._has_steps(own)]
        try:
            yield Survey(unchanging=set(unchanging), layouts=dict.fromkeys(unchanging, _UNCHANGING))
        finally:
            self._values = {}

    def _stored(self, kinds: Mapping[str, Kind]) -> Arrays:
        self._count_steps()
        return {name: self._array(name, kind) for name, kind in kinds.items()}

    def _read(self, name: str) -> list[Any]:
        if name not in self._values:
            self._values[name] = [part.stored(self._find_in(part, name)) for part in self._parts]
        return self._values[name]

    def _lengths(self, name: str) -> list[int]:
        return [next(iter(np.shape(values)), 1) for values in self._read(name)]

    def _count_steps(self) -> None:
        """They are those of the time, or else of the largest array that is forecast, or else of the largest."""
        if self._steps:
            return
        plan, sizes = self._plan, {}
        asked = [plan.time_by], plan.labels if plan.horizon else (), [*(plan.inputs or self.names), *plan.labels]
        for names in asked:
            for own in (self.find(n, "inputs") for n in map(plan.stored, filter(None, names)) if self.has(n)):
                with suppress(DataError):  # It is raised again if the array is used.
                    sizes[own] = own not in self._unchanging, math.prod(np.shape(self._read(own)[0]))
            if sizes:
                break
        self._lead = max(sizes, key=sizes.__getitem__, default=self.names[0])
        self._steps = self._lengths(self._lead)

    def _has_steps(self, name: str) -> bool:
        return name not in self._unchanging and self._lengths(name) == self._steps

    def _grids(self, names: list[str]) -> set[str]:
        """Return the coordinates of an axis that happens to be as long as the steps.

        They rise or fall, and are the same in all files, or evenly spaced in a lone one. No option says otherwise.
        """
        plan, steps, found = self._plan, self._steps[0], set()
        if not (len(set(self._steps)) == 1 < steps - 1 and any(steps in np.shape(self._read(n)[0])[1:] for n in names)):
            return set()
        asked = [plan.time_by, *plan.series_by, *plan.future_inputs, *(() if plan.forecasts_inputs else plan.labels)]
        timed = {self.find(own, "inputs") for own in map(plan.stored, filter(None, asked)) if self.has(own)}
        for name in set(names) - timed - set(named_as_times(names)):
            first, *others = each = self._read(name)
            if np.shape(first) not in ((steps,), (steps, 1)) or isinstance(first, LazyArray):
                continue
            if (values := np.ravel(as_numpy(first))).dtype.kind in "iuf":
                moves = np.diff(values.astype(float))
                is_shared = (
                    all(np.array_equal(own, first) for own in each) if others else np.allclose(moves, moves[0], 1e-3, 0)
                )
                found |= {name} if is_shared and ((moves > 0).all() or (moves < 0).all()) else set()
        return found

    def _array(self, name: str, kind: Kind) -> Array:
        each, lengths = list(zip(self._parts, self._read(name), strict=True)), self._lengths(name)
        if self._has_steps(name):
            return self._joined(name, [part.checked(name, _with_axis(v), kind) for part, v in each])
        if len(set(lengths)) > 1:
            raise self._uneven(name, "")
        arrays = [part.checked(name, _with_axis(v), kind) for part, v in each]
        arrays = [in_memory(array, f"{name!r}, which has no steps,") for array in arrays]
        values = self._joined(name, arrays if lengths[0] == 1 else [array[None] for array in arrays])
        assert isinstance(values, np.ndarray)
        plan = self._plan
        is_named = plan.known or not plan.inputs_are_found or name in map(plan.stored, plan.future_inputs)
        if lengths[0] > 1 and not is_named and kind is Kind.NUMBERS and (values != values[0]).any():
            # It may be a series of its own, and then holds the future.
            raise self._uneven(name, " If it is a parameter, which every step repeats, list it in `inputs`.")
        return chosen(values, self._owners())

    def _uneven(self, name: str, way_out: str) -> DataError:
        each = zip(self._parts, self._lengths(name), self._steps, strict=True)
        part, length, steps = next(own for own in each if own[1] != own[2])
        return DataError(
            f"{name!r} in {part.origin} has {length:,} rows, but {self._lead!r} has {steps:,} steps. Give it a row for "
            f"each step, or leave it out of `inputs`.{way_out}"
        )


class CubeRuns(_Runs):
    """Each cube has a time of its own, and repeats the variables that lack one.

    Unless it `names_files`, a cube is all the files of one series that `series_by` names.
    """

    def __init__(self, parts: Mapping[str, CubeStore], names_files: bool = True) -> None:
        super().__init__(parts)
        if not names_files:
            self.names, self.file_key, self.runs = self.names[:-1], None, {}
            self.origin = f"{min(parts)} (the first of the files of {len(parts)} series)"
        first = self._parts[0]
        self.time_name, self.time_axis, self.has_dates = first.time_name, first.time_axis, first.has_dates
        self.calendar = first.calendar
        if other := next((part for part in self._parts if part.calendar != first.calendar), None):
            raise DataError(f"{first.origin} and {other.origin} have different calendars. Convert one of them.")

    @property
    def default_names(self) -> list[str]:
        """A run's scalars are its parameters."""
        scalars = (name for part in self._parts for name in part.scalars if self.file_key)
        return list(dict.fromkeys([*super().default_names, *scalars]))

    @contextmanager
    def surveyed(self, plan: Plan, spelled: Mapping[str, str], cast: Cast) -> Iterator[Survey]:
        stored, surveys = {name: own for name, own in spelled.items() if own != self.file_key}, []
        plan = replace(plan, each_file="series")
        for part in self._parts:
            with part.surveyed(plan, {name: self._find_in(part, own) for name, own in stored.items()}, cast) as survey:
                surveys.append(survey)
            for name, layout in survey.layouts.items():
                check_layout(name, layout, part.origin, surveys[0].layouts[name], self._parts[0].origin)
        yield Survey(unchanging=set.intersection(*(own.unchanging for own in surveys)), layouts=surveys[0].layouts)

    def _stored(self, kinds: Mapping[str, Kind]) -> Arrays:
        if not kinds:
            return {}
        loaded = [part.load({self._find_in(part, name): kind for name, kind in kinds.items()}) for part in self._parts]
        self._steps = [len(next(iter(arrays.values()))) for arrays in loaded]
        each = zip(*(arrays.values() for arrays in loaded), strict=True)
        return {name: self._joined(name, arrays) for name, arrays in zip(kinds, each, strict=True)}


def _with_axis(values: Any) -> Any:
    return values if np.shape(values) else np.reshape(values, 1)
