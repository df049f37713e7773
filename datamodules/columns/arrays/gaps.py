"""`on_gap: impute`: insert the steps that a series lacks, and fill them and its absent measurements from its past."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from datamodules import limits
from datamodules.columns.arrays.calendar import Calendar
from datamodules.columns.arrays.classes import ROW_IDS
from datamodules.columns.arrays.clock import stored_time
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import Array, Arrays, in_memory, row_bytes
from datamodules.columns.arrays.read.cubes import CubeStore
from datamodules.columns.arrays.read.lazy import finite
from datamodules.columns.arrays.read.runs import CubeRuns
from datamodules.columns.arrays.read.store import SampleStore, Survey
from datamodules.columns.arrays.time_step import GAP_FROM, ROWS
from datamodules.columns.arrays.timeline import Timeline, in_order, moments_of, spelled, ticks_of
from datamodules.errors import DataError, RefusalError
from datamodules.index import Ints
from datamodules.index.vectors import ranges

_SCANNED_AT_ONCE = 1 << 22
_GAP_OVER_DATA, _SHORT_GAP = 5, 100
_OR_SPLIT = "If the times are right, set `on_gap` to split, or give a longer `time_step`."


class FilledSteps(NamedTuple):
    """The steps of all series, with no gap."""

    rows: Ints | None
    """The stored row that each has its values from, or None if they stay as they are."""
    timeline: Timeline
    own: Arrays
    """The arrays that an inserted step does not copy, with a row for each step: its time and its id."""


class Imputer:
    """Fills the arrays of one store. `keys` says which of them holds each input and label."""

    def __init__(self, store: SampleStore, plan: Plan, survey: Survey, keys: Mapping[str, str]) -> None:
        self._store, self._plan, self._survey, self._keys = store, plan, survey, keys
        self._labels = plan.labels or list(plan.known.label_shapes if plan.known else ())
        self._keeps_nan = plan.keeps_nan or isinstance(store, CubeStore | CubeRuns)  # A cube's may be land.

    def steps(
        self, arrays: Arrays, weights: Arrays, rows: Ints | None, timeline: Timeline, series: Mapping[str, np.ndarray]
    ) -> FilledSteps:
        """Fill the empty cells of the stored arrays in their dict, and return the steps to take from them.

        `rows`, `timeline` and `series` are as `arrange` has them.
        """
        count, lengths = len(next(iter(arrays.values()))), timeline.series_lengths
        rows = np.arange(count) if rows is None else rows
        firsts = np.repeat(np.cumsum(lengths) - lengths, lengths)
        empty, unfilled = self._fill_cells(arrays, rows, firsts)
        self._check_weights(weights, rows, empty)
        used = self._begun(rows, firsts, empty, unfilled)
        rows, is_first = rows[used], np.diff(firsts[used], prepend=-1) > 0
        runs = timeline.bounds.searchsorted(used, "right") - 1
        starts, gaps = np.flatnonzero(is_first), np.flatnonzero((np.diff(runs) > 0) & ~is_first[1:])

        times = self._positions(count, series)[rows] if timeline.times is None else timeline.times[used]
        stated = ROWS if timeline.times is None else self._plan.time_step
        step = timeline.step and _mean_step(np.diff(ticks_of(times, str))[~is_first[1:]], timeline.step)
        calendar = Calendar(times, np.diff(starts, append=len(rows)), stated, step, timeline.zone)
        counts = np.ones(len(rows), np.int64)
        counts[gaps] = self._checked(calendar.steps_to_next(gaps), gaps, rows, times, timeline.length)
        sources, after = np.repeat(np.arange(len(rows)), counts), ranges(np.zeros_like(counts), counts)
        filled = after > 0
        inserted = calendar.later(sources[filled], after[filled])
        fits = np.array_equal(inserted.astype(times.dtype), inserted)
        whole = times[sources].astype(times.dtype if fits else inserted.dtype)
        whole[filled] = inserted

        bounds = np.append((np.cumsum(counts) - counts)[starts], len(sources))
        timeline = replace(
            timeline,
            bounds=bounds,
            series_lengths=np.diff(bounds),
            moments=_moments(ticks_of(whole, str), bounds),
            times=None if timeline.times is None else whole,
            series={name: ids[runs[starts]] for name, ids in timeline.series.items()},
            about_gaps="",
            filled=filled,
            empty={name: marks[used[sources]] for name, marks in empty.items()},
        )
        own = self._own_values(arrays, rows[sources], timeline, times[sources]) if inserted.size else {}
        return FilledSteps(None if np.array_equal(rows[sources], np.arange(count)) else rows[sources], timeline, own)

    def _fill_cells(self, arrays: Arrays, rows: Ints, firsts: Ints) -> tuple[dict[str, np.ndarray], ...]:
        """Return, in the order of `rows`, the cells that were empty, and the rows of each input that stay so."""
        plan, survey, empty, unfilled = self._plan, self._survey, {}, dict[str, np.ndarray]()
        for name, key in () if self._keeps_nan else self._keys.items():
            array, has_train_fill = self._scanned(arrays[key], name), survey.needs_fills and name not in self._labels
            # Any other empty cell may mean none, such as no holiday, and is left to `missing`.
            is_measured = name not in (*plan.future_inputs, *survey.spellings, *survey.flags)
            if is_measured and isinstance(array, np.ndarray) and (marks := np.isnan(array)[rows]).any():
                empty[name], (values, remain) = marks, _carried(array[rows], marks, firsts)
                if not has_train_fill:
                    values[remain] = 0
                    unfilled |= {name: np.asarray(remain.reshape(len(rows), -1).any(1))} if name in plan.inputs else {}
                array = np.zeros_like(array)
                array[rows] = values
            if not plan.all_floats:
                array = finite(array, f"{name!r} in {self._store.origin}", bool)
            survey.shelf.put(arrays, key, array)
        survey.shelf.flush()
        return empty, unfilled

    def _scanned(self, array: Array, name: str) -> Array:
        """Load an array from its file if it has NaN. One that is too large for that is checked as it is read."""
        if isinstance(array, np.ndarray) or array.dtype.kind not in "fc":
            return array
        size = max(_SCANNED_AT_ONCE // row_bytes(array), 1)
        if len(array) * row_bytes(array) <= limits.LOADED_ARRAY.most:
            for start in range(0, len(array), size):
                if np.isnan(array.take(np.arange(start, min(start + size, len(array))), 0)).any():
                    return in_memory(array, repr(name))
        return array

    def _check_weights(self, weights: Arrays, rows: Ints, empty: Mapping[str, np.ndarray]) -> None:
        """Only a label that is absent may lack its weight."""
        for name, weight in weights.items():
            weight = self._scanned(weight, name)
            if not isinstance(weight, np.ndarray) or np.isfinite(weight).all():
                continue
            lacking = ~np.isfinite(weight[rows]).reshape(len(rows), -1)
            if name in empty:
                absent = empty[name].reshape(len(rows), -1)
                lacking &= ~(absent if absent.shape == lacking.shape else absent.all(1, keepdims=True))
            if lacking.any():
                place = self._store.place(int(rows[lacking.any(1).argmax()]))
                raise DataError(f"{place} has a value of {name!r}, but none for its `weights`. Fill that in.")

    def _begun(
        self, rows: Ints, firsts: Ints, empty: Mapping[str, np.ndarray], unfilled: Mapping[str, np.ndarray]
    ) -> Ints:
        """Return the places of the rows from where each series has had a value of every input."""
        store, used, has_label = self._store, np.ones(len(rows), bool), np.ones(len(rows), bool)
        if self._labels and empty.keys() >= set(self._labels):
            has_label = ~np.all([empty[name].reshape(len(rows), -1).all(1) for name in self._labels], 0)
        for name, marks in unfilled.items():
            way_out = "Fill it in"
            if not self._plan.all_floats:
                way_out += ", or to keep NaN as it is, set `missing` to keep"
            elif name not in self._labels:
                way_out += ", or to take the train split's median there, set `missing` to impute"
            if (never := marks & (np.diff(firsts, append=len(rows)) > 0)).any():
                raise DataError(
                    f"{store.place(int(rows[firsts[never.argmax()]]))} lacks a value of {name!r}, and so do the other "
                    f"rows of its series, so there is no past to fill it from. {way_out}."
                )
            if (lost := marks & used & has_label).any():
                warnings.warn(
                    f"{lost.sum():,} rows of {store.origin} are left out, since they come before their series' first "
                    f"value of {name!r}. The first is {store.place(int(rows[lost.argmax()]))}. {way_out}.",
                    stacklevel=2,
                )
            used &= ~marks
        return np.flatnonzero(used)

    def _positions(self, count: int, series: Mapping[str, np.ndarray]) -> Ints:
        """Without times, each series counts its rows, and also those that are dropped."""
        positions, (order, ticks, _) = np.empty(count, np.int64), in_order(count, None, series, None, str)
        positions[order] = ticks
        return positions

    def _checked(self, sizes: np.ndarray, gaps: Ints, rows: Ints, times: np.ndarray, length: int) -> np.ndarray:
        """Return the steps from each gap's start to its end, unless they are more than a right time would make."""
        if not gaps.size:
            return sizes
        sizes, pair = np.maximum(sizes, 1), gaps[sizes.argmax()] + np.arange(2)
        ends = zip(spelled(times[pair], self._plan.zone), map(self._store.place, rows[pair].tolist()), strict=True)
        gap = "from " + " to ".join(f"{time} ({place})" for time, place in ends)
        if sizes.max() > max(_GAP_OVER_DATA * length, _SHORT_GAP):
            raise RefusalError(
                f"`on_gap: impute` would fill {sizes.max() - 1:,.0f} steps {gap}, and all the data has only "
                f"{length:,}. Is one of the two times mistyped? {_OR_SPLIT}"
            )
        limits.FILLED_STEPS.check(
            int((sizes - 1).sum()), f"What {self._store.origin} lacks", f"The longest gap is {gap}. {_OR_SPLIT}"
        )
        return sizes

    def _own_values(self, arrays: Arrays, rows: Ints, timeline: Timeline, copied: np.ndarray) -> Arrays:
        """An input that is the time has each step's own. `copied` are the times of `rows`."""
        plan, own, times = self._plan, dict[str, Array](), timeline.times
        assert timeline.filled is not None
        if ROW_IDS in arrays:
            own[ROW_IDS] = ids = arrays[ROW_IDS].take(rows, 0)
            ids[timeline.filled] = ""
        time = (plan.dates or plan.time_by) and stored_time(self._store, plan)
        for name in plan.inputs if times is not None else ():
            if self._store.find(plan.stored(name), "inputs") != time:
                continue
            assert times is not None
            values = arrays[key := self._keys[name]].take(rows, 0)
            if self._survey.forms.get(name) == "dates":
                own[key] = values + ((times - copied) / np.timedelta64(1, "D"))[:, None]
            elif times.dtype.kind in "iuf" and key == name:
                own[key] = times.reshape(values.shape).astype(np.promote_types(values.dtype, times.dtype))
        return own


def _carried(values: np.ndarray, empty: np.ndarray, firsts: Ints) -> tuple[np.ndarray, np.ndarray]:
    """Give each empty cell the last value before it, from its series' first row on. Also mark those that have none."""
    shape = (-1, *[1] * (values.ndim - 1))
    places = np.arange(len(values), dtype=np.min_scalar_type(-len(values))).reshape(shape)
    last = np.maximum.accumulate(np.where(empty, -1, places), axis=0)
    remain = last < firsts.reshape(shape)
    return np.take_along_axis(values, np.where(remain, places, last), 0), remain


def _mean_step(intervals: np.ndarray, step: float) -> float:
    """Where steps vary, as those of a jittery clock do, the commonest would miscount a long gap."""
    near = intervals[(intervals > step / GAP_FROM) & (intervals < step * GAP_FROM)]
    return float(near.mean()) if 4 * np.count_nonzero(near != step) > len(near) else step


def _moments(ticks: np.ndarray, bounds: Ints) -> Ints:
    """Times that differ by rounding are one step."""
    intervals = np.delete(np.diff(ticks), bounds[1:-1] - 1)
    return moments_of(np.floor(ticks / (intervals.min() if intervals.size else 1) + 0.5))
