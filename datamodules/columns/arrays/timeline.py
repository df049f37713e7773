"""Put rows in order of series and time, find the gaps, and say where windows fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np

from datamodules.errors import DataError
from datamodules.index import Indices, Ints, renumber

_GAP_FROM = 1.25
"""As a multiple of a step. It allows for working months of 28 to 33 days, and for days of 23 to 25 hours."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """Rows in order. A run is consecutive steps of one series, and a window is known by its first row."""

    bounds: Ints
    """Where each run starts, and where the last one ends."""
    moments: Ints | None = None
    """Each row's place among the time steps of all series. Without it, that is the row's number."""
    times: np.ndarray | None = None
    series: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For each name in `series_by`, its value in each run."""
    step: float | None = None
    about_gaps: str = ""
    """Tells a user what was taken for a gap, if anything was."""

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

    def rows_in(self, period: range) -> Indices:
        """Return the rows of all series in a period of time steps."""
        if self.moments is None:
            return period
        return np.flatnonzero((self.moments >= period.start) & (self.moments < period.stop))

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
    step: float | None,
    place: Callable[[int], str],
) -> tuple[Ints | None, Timeline]:
    """Return the order of the `kept` rows, or None if they stay as they are, and their timeline.

    Without `times`, each series counts its rows from 0. `step` is that of the training data; `place` names a row.
    """
    if times is None and not series and kept is None:
        return None, Timeline(np.array([0, count]))
    ids = np.zeros(count, np.int64)
    for values in series.values():
        ids = renumber(ids * count + renumber(values))
    ticks = _positions(ids) if times is None else _ticks(times, place)
    order = np.lexsort((ticks, ids))
    order = order if kept is None else order[kept[order]]
    ticks, same_series = ticks[order], np.diff(ids[order]) == 0
    intervals = np.where(same_series, np.diff(ticks), np.inf)
    shortest = float(intervals.min(initial=np.inf))
    known, step = step, 1.0 if times is None else step or (shortest if same_series.any() else 1.0)
    about = ""
    if times is not None and same_series.any():
        first, second = order[int(intervals.argmin()) :][:2].tolist()
        if not shortest:
            whose = "all their" if series else "their"
            raise DataError(
                f"The time {spelled(times[[first]])[0]} is repeated, at {place(first)} and {place(second)}. Remove one "
                f"row, or if they belong to different series, name {whose} ids in `series_by`."
            )
        if shortest * _GAP_FROM <= step:
            raise DataError(
                f"{place(second)} comes {_duration(shortest, times)} after the step before it, but the training data's "
                f"steps are {_duration(step, times)} apart."
            )
        if gaps := int((intervals[same_series] >= _GAP_FROM * step).sum()):
            shown_by = "the training data" if known else f"the two nearest times ({place(second)})"
            about = (
                f" A step is {_duration(step, times)}, by {shown_by}, so there are {gaps:,} gaps in time. If the times "
                "are uneven, round them. To pass over gaps such as weekends, number the steps and give that as "
                "`time_by`."
            )
    bounds = np.array([0, *np.flatnonzero(intervals >= _GAP_FROM * step) + 1, len(order)], np.int64)
    moments = renumber(np.floor(ticks / step + 0.5))  # Times that differ by rounding are one step.
    runs = {name: values[order[bounds[:-1]]] for name, values in series.items()}
    timeline = Timeline(bounds, moments, None if times is None else times[order], runs, step, about)
    return None if len(order) == count and (np.diff(order) > 0).all() else order, timeline


def spelled(values: np.ndarray) -> np.ndarray:
    """Return times or ids as text, without digits that say nothing."""
    if values.dtype.kind == "M":
        unit = next((unit for unit in ("D", "s") if (values == values.astype(f"M8[{unit}]")).all()), None)
        return values.astype(f"M8[{unit}]" if unit else values.dtype).astype(str)
    whole = values.dtype.kind == "f" and ((values == np.round(values)) & (np.abs(values) < 2**63)).all()
    return (values.astype(np.int64) if whole else values).astype(str)


def _positions(ids: Ints) -> np.ndarray:
    order, positions = np.argsort(ids, kind="stable"), np.empty(len(ids))
    positions[order] = np.arange(len(ids)) - ids[order].searchsorted(ids[order])
    return positions


def _ticks(times: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
    """Count from the first time, which keeps the digits of long ones. Dates count in microseconds."""
    if times.dtype.kind not in "Mm":
        times = times.astype(np.int64 if times.dtype.kind in "iu" else np.float64)
        return (times - times.min()).astype(np.float64)
    if (absent := np.isnat(times)).any():
        raise DataError(f"`time_by` has no time for {place(int(absent.argmax()))}.")
    times = times.astype(np.promote_types(times.dtype, f"{times.dtype.kind}8[s]"))
    return (times - times.min()) / np.timedelta64(1, "us")


def _duration(ticks: float, times: np.ndarray) -> str:
    return str(timedelta(microseconds=ticks)).removesuffix(", 0:00:00") if times.dtype.kind in "Mm" else f"{ticks:g}"
