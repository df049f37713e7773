"""Put rows in order of series and time, find the gaps, and say where windows fit."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np

from datamodules.columns.arrays.time_step import GAP_FROM, ROWS, TimeStep, commonest, stated_gaps
from datamodules.columns.arrays.zones import clock_change_advice, local_times, spelled_offsets
from datamodules.errors import RefusalError
from datamodules.extras import optional
from datamodules.index import Indices, Ints, renumber
from datamodules.index.texts import as_text
from datamodules.rows.tables.names import listed
from datamodules.rules import is_old_run


@dataclass(frozen=True, eq=False)
class Timeline:
    """Rows in order. A run is consecutive steps of one series, and a window is known by its first row."""

    bounds: Ints
    """Where each run starts, and where the last one ends."""
    series_lengths: Ints
    moments: Ints | None = None
    """Each row's place among the time steps of all series. Without it, that is the row's number."""
    times: np.ndarray | None = None
    series: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each name in `series_by`, its value in each run."""
    step: float | None = None
    about_gaps: str = ""
    """Tells a user what was taken for a gap, if anything was."""
    filled: np.ndarray | None = None
    """With `on_gap: impute`, marks the steps that were inserted."""
    empty: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each input or label that had empty cells, marks of its own shape for those."""
    zone: str | None = None
    """What `spelled` needs: the zone of times that are moments in UTC, or the calendar whose days they count."""

    @property
    def length(self) -> int:
        """The number of time steps that some series has."""
        return int(self.bounds[-1] if self.moments is None else self.moments.max() + 1)

    def windows(self, lookback: int, horizon: int, stride: int, period: range) -> Indices:
        """Return the windows whose labels all lie in a period of time steps. Their inputs may lie before it."""
        starts = self.bounds[:-1]
        firsts = starts + np.maximum(self._before(period.start) - lookback, 0)
        stops = starts + self._before(period.stop) - lookback - horizon + 1
        if not horizon:  # With nothing to compare them with, the latest inputs are those that matter.
            firsts += (stops - 1 - firsts) % stride
        counts = np.maximum(-((firsts - stops) // stride), 0)
        if len(counts) == stride == 1:
            return range(int(firsts[0]), int(firsts[0] + counts[0]))
        return np.repeat(firsts - stride * (np.cumsum(counts) - counts), counts) + stride * np.arange(counts.sum())

    def lost_to_gaps(self, span: int, stride: int) -> tuple[int, int]:
        """Count the windows that gaps cost, and those that the rows would give without gaps."""
        left, whole = (
            int(np.maximum((lengths - span) // stride + 1, 0).sum())
            for lengths in (np.diff(self.bounds), self.series_lengths)
        )
        return max(whole - left, 0), whole

    def rows_in(self, period: range) -> Indices:
        """Return the rows of all series in a period of time steps."""
        if self.moments is None:
            return period
        return np.flatnonzero((self.moments >= period.start) & (self.moments < period.stop))

    def absent(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Mark the values of an input or a label that were filled in. The marks broadcast to its steps' `shape`."""
        filled = np.zeros(shape[0], bool) if self.filled is None else self.filled
        filled = filled.reshape(-1, *[1] * (len(shape) - 1))
        return filled | self.empty[name] if name in self.empty else filled

    def about_fills(self, first: int, reach: int) -> str:
        """Say which steps of a window, counted from 0, hold values that were filled in."""
        marks = [] if self.filled is None else [self.filled, *self.empty.values()]
        steps = [own[first : first + reach + 1].reshape(reach + 1, -1).any(1) for own in marks]
        places: list[Any] = np.flatnonzero(np.any(steps, 0)).tolist()
        return f", filled in at its steps {listed(places)}" if places else ""

    def series_of(self, rows: Ints) -> dict[str, np.ndarray]:
        """Spell the series that these rows belong to."""
        return {name: spelled(ids[self.bounds.searchsorted(rows, "right") - 1]) for name, ids in self.series.items()}

    def _before(self, moment: int) -> Ints:
        """Count each run's rows before a time step."""
        if self.moments is None:
            return np.array([moment])
        return np.add.reduceat(self.moments < moment, self.bounds[:-1], dtype=np.int64)


def arrange(
    count: int,
    times: np.ndarray | None,
    series: Mapping[str, np.ndarray],
    kept: np.ndarray | None,
    stated: TimeStep,
    trained: float | None,
    origin: str,
    place: Callable[[int], str],
    zone: str | None = None,
) -> tuple[Ints | None, Timeline]:
    """Return the order of the `kept` rows, or None if they stay as they are, and their timeline.

    Without `times`, each series counts its rows from 0. The step is the `stated` one, else that of the training data,
    else the commonest. `place` names a row.
    """
    if times is None and not series and kept is None and stated in (None, ROWS):
        return None, Timeline(np.array([0, count]), np.array([count]))
    order, ticks, same_series = in_order(count, times, series, kept, place)
    is_as_given = len(order) == count and bool((order[1:] > order[:-1]).all())
    ordered = times if times is None or is_as_given else times[order]
    intervals = np.diff(ticks)
    intervals[~same_series] = np.inf
    step = shortest = 1.0 if times is None or not same_series.any() else float(intervals.min())
    if times is not None and not shortest:
        first, second = order[int(intervals.argmin()) :][:2].tolist()
        raise RefusalError(
            f"The time {spelled(times[[first]], zone)[0]} is repeated, at {place(first)} and {place(second)}."
            f"{'' if zone else clock_change_advice(times[first])} Remove one "
            f"row, or if they belong to different series, name {'all their' if series else 'their'} ids in "
            "`series_by`, or if each file is one, set `each_file` to series. If these times should not order the rows, "
            "set `time_by` to false."
        )
    if stated is not None:
        gaps, told = (
            stated_gaps(stated, ordered, intervals),
            f"{stated}, by `time_step`",
        )
    elif times is None:
        gaps, told = intervals >= GAP_FROM, "a row"
    else:
        step = _step(intervals[same_series], trained, times, origin)
        gaps = intervals >= GAP_FROM * step
        told = f"{_duration(step, times)}, {'as in the training data' if trained else 'the commonest interval'}"
    about = ""
    if (inner := np.flatnonzero(gaps & same_series)).size:
        about = (
            f" A step is {told}, so there are {len(inner):,} gaps in time, the first before "
            f"{place(int(order[inner[0] + 1]))}. To pass over gaps such as weekends, set `time_step` to `rows`, or "
            "give the step there. To fill them from the past, set `on_gap` to impute."
        )
    bounds = np.array([0, *np.flatnonzero(gaps | ~same_series) + 1, len(order)], np.int64)
    del intervals
    ticks /= shortest
    ticks += 0.5
    moments = moments_of(np.floor(ticks, out=ticks))  # Times that differ by rounding are one step.
    runs = {name: values[order[bounds[:-1]]] for name, values in series.items()}
    lengths = np.diff(np.flatnonzero(~same_series), prepend=-1, append=len(order) - 1)
    timeline = Timeline(bounds, lengths, moments, ordered, runs, None if stated else step, about, zone=zone)
    return None if is_as_given else order, timeline


def in_order(
    count: int,
    times: np.ndarray | None,
    series: Mapping[str, np.ndarray],
    kept: np.ndarray | None,
    place: Callable[[int], str],
) -> tuple[Ints, np.ndarray, np.ndarray]:
    """Return the kept rows by series and time, their ticks, and whether each is in the series of the next."""
    ids = series_numbers(count, series.values())
    ticks = _positions(ids) if times is None else ticks_of(times, place)
    order = np.lexsort((ticks, ids))
    order = order if kept is None else order[kept[order]]
    ids = ids[order]
    return order, ticks[order], ids[1:] == ids[:-1]


def series_numbers(count: int, series: Iterable[np.ndarray]) -> Ints:
    """Number the series of so many rows from 0, in the order of their ids in these columns."""
    ids = np.zeros(count, np.int64)
    for values in series:
        ids = renumber(ids * count + renumber(values))
    return ids


def moments_of(ticks: np.ndarray) -> Ints:
    """Number the distinct times from 0. It takes less memory than `renumber`."""
    distinct = np.sort(ticks)
    distinct = distinct[np.append(True, distinct[1:] != distinct[:-1])]
    return distinct.searchsorted(ticks)


def _step(intervals: np.ndarray, trained: float | None, times: np.ndarray, origin: str) -> float:
    if not intervals.size:
        return trained or 1.0
    step, shortest = commonest(intervals), float(intervals.min())
    if trained and step * GAP_FROM <= trained:
        raise RefusalError(
            f"Most times of {origin} are {_duration(step, times)} apart, but the training data's steps are "
            f"{_duration(trained, times)} apart. Resample it, or to take its rows as they come, set `time_step`."
        )
    matters = ((intervals >= GAP_FROM * shortest) != (intervals >= GAP_FROM * step)).any()
    return trained or (shortest if matters and is_old_run() else step)


def spelled(values: np.ndarray, zone: str | None = None) -> np.ndarray:
    """Return times or ids as text, without digits that say nothing.

    In a zone, dates are local, with their offsets. For numbers, it names the calendar whose days since 1970 they are.
    """
    if zone and values.size and values.dtype.kind != "M":
        distinct, places = np.unique(np.rint(values * 86_400.0).astype(np.int64), return_inverse=True)
        dates = optional("cftime", "cubes").num2date(distinct, "seconds since 1970-01-01", zone)
        texts = [date.isoformat() for date in dates]
        return np.array(texts if (distinct % 86_400).any() else [text.partition("T")[0] for text in texts])[places]
    if zone and values.size:
        local = local_times(values, zone)
        seconds = local.astype("M8[s]")
        return np.char.add(
            (seconds if (seconds == local).all() else local).astype(str), spelled_offsets(local - values)
        )
    if values.dtype.kind == "M":
        unit = next((unit for unit in ("D", "s") if (values == values.astype(f"M8[{unit}]")).all()), None)
        return values.astype(f"M8[{unit}]" if unit else values.dtype).astype(str)
    whole = values.dtype.kind == "f" and ((values == np.round(values)) & (np.abs(values) < 2**63)).all()
    return as_text(values.astype(np.int64) if whole else values)


def _positions(ids: Ints) -> np.ndarray:
    order, positions = np.argsort(ids, kind="stable"), np.empty(len(ids))
    positions[order] = np.arange(len(ids)) - ids[order].searchsorted(ids[order])
    return positions


def ticks_of(times: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
    """Count from the first time, which keeps the digits of long ones. Dates count in microseconds."""
    if times.dtype.kind not in "Mm":
        times = times.astype(np.int64 if times.dtype.kind in "iu" else np.float64)
        return (times - times.min()).astype(np.float64)
    if (absent := np.isnat(times)).any():
        raise RefusalError(f"`time_by` has no time for {place(int(absent.argmax()))}.")
    times = times.astype(np.promote_types(times.dtype, f"{times.dtype.kind}8[s]"), copy=False)
    return (times - times.min()) / np.timedelta64(1, "us")


def _duration(ticks: float, times: np.ndarray) -> str:
    return str(timedelta(microseconds=ticks)).removesuffix(", 0:00:00") if times.dtype.kind in "Mm" else f"{ticks:g}"
