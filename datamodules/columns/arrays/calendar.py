"""Go on from the times that a series has to those that it lacks: in its gaps, and past its end."""

from contextlib import suppress
from typing import Any

import numpy as np

from datamodules.columns.arrays.time_step import ROWS, TimeStep, commonest, parse_step
from datamodules.extras import optional
from datamodules.index import Ints

_DAY = 86_400e6
_MONTH = 30.436875 * _DAY
_MONTHS_VARY_BY = 3.5 * _DAY
_MICROSECOND = np.timedelta64(1, "us")


class Calendar:
    """The steps in time of some series. Each series keeps its own day of the month and time of day.

    Args:
        times: Dates, durations or numbers, in order of series and time.
        lengths: How many of them each series has.
        stated: The option `time_step`. With `rows`, days that pass over every weekend are business days.
        step: The step if none is stated, for dates in microseconds. By default it is the commonest interval.
    """

    def __init__(self, times: np.ndarray, lengths: Ints, stated: TimeStep = None, step: float | None = None) -> None:
        if times.dtype.kind == "M":  # Months and years, as units, have no length.
            times = times.astype(np.promote_types(times.dtype, "M8[D]"), copy=False)
        self._times, self._starts = times, np.cumsum(lengths) - lengths
        self._months, self._offset, self._are_rows = 0, None, stated == ROWS
        if isinstance(stated, str) and stated != ROWS:
            self._follow(parse_step(stated))
            return
        intervals = np.delete(_ticks(np.diff(times)), self._starts[1:] - 1)
        step = step if isinstance(stated, str | None) else stated
        self.step = step or (commonest(intervals) if intervals.size else _DAY if times.dtype.kind in "Mm" else 1.0)
        """The length of a step, or the mean length of a calendar's."""
        if times.dtype.kind != "M":
            return
        months = round(self.step / _MONTH)
        is_near = months and abs(self.step - months * _MONTH) < _MONTHS_VARY_BY
        # Four weeks are no month, though July and August are as long as each other.
        if is_near and ((intervals % self.step).any() or self._in_months(slice(None))[1].all()):
            self._months, self.step = months, months * _MONTH
        skips_weekends = stated == ROWS and self.step == _DAY and (intervals == 3 * _DAY).any()
        if skips_weekends and np.is_busday(times.astype("M8[D]")).all():
            self._follow(parse_step("B"))

    def later(self, rows: Ints, counts: Ints) -> np.ndarray:
        """Return the times so many steps after those of these rows. The two arguments are broadcast."""
        rows, counts = np.broadcast_arrays(rows, counts)
        times = self._times[rows]
        if not times.size:
            return times
        if self._offset is not None:
            grid, places = self._on_grid(times, int(counts.max()))
            return _finest(grid[places + counts * self._offset.n] + self._time_of_day(times), times.dtype)
        if self._months:
            days = self._in_months(rows, counts * self._months)[0]
            return _finest(days + (times - times.astype("M8[D]")), times.dtype)
        if times.dtype.kind in "Mm":
            return _finest(times + np.rint(counts * self.step).astype("m8[us]"), times.dtype)
        steps = self._own_steps(rows) if self._are_rows else np.asarray(self.step)
        if times.dtype.kind in "iu" and not (steps % 1).any():
            return times.astype(np.int64) + counts * steps.astype(np.int64)
        # The step is a difference of floats, whose last digits say nothing.
        digits = np.finfo(times.dtype if times.dtype.kind == "f" else float).precision - 1
        later, least = times + counts * steps, steps.min()
        digits -= int(np.log10(max(np.abs(later).max(), least)))
        return (later.round(digits) if least > 10.0 ** (2 - digits) else later).astype(np.result_type(times, 1.0))

    def steps_to_next(self, rows: Ints) -> np.ndarray:
        """Return the nearest whole number of steps from each of these rows to the next, as floats."""
        pairs = self._times[np.stack([rows, rows + 1])]
        if self._offset is not None and pairs.size:
            return np.rint(np.diff(self._on_grid(pairs, 0)[1], axis=0)[0] / self._offset.n)
        return np.rint(_ticks(pairs[1] - pairs[0]) / self.step)

    def _own_steps(self, rows: Ints) -> np.ndarray:
        """Return the commonest interval of each row's series, since runs may each have their own."""
        each = (_ticks(np.diff(times)) for times in np.split(self._times, self._starts[1:]))
        steps = np.array([commonest(intervals) if intervals.size else self.step for intervals in each])
        return steps[self._starts.searchsorted(rows, "right") - 1]

    def _follow(self, offset: Any) -> None:
        """Take the step from one of pandas' offsets."""
        with suppress(ValueError):  # A calendar's steps have no one length.
            self.step = offset.nanos / 1000
            return
        lengths = _ticks(np.diff(optional("pandas", "tables").date_range("2000", periods=41, freq=offset.base).values))
        self.step = float(lengths.mean()) * offset.n
        if lengths.min() == lengths.max():
            return
        self._offset = offset
        if lengths.min() > _MONTH - _MONTHS_VARY_BY:
            grid, places = self._on_grid(self._times, 0)
            if (grid[places] != self._times.astype("M8[D]")).any():  # Such as `MS` for the 15th of each month.
                self._months, self._offset = round(self.step / _MONTH), None

    def _on_grid(self, times: np.ndarray, more: int) -> tuple[np.ndarray, Ints]:
        """Return the offset's dates around these times and for so many more steps, and the last one up to each."""
        pandas, offset = optional("pandas", "tables"), self._offset
        assert offset is not None
        times = (times - self._time_of_day(times)).astype("M8[us]")
        first, last = pandas.Timestamp(times.min()) - offset.base, pandas.Timestamp(times.max()) + (more + 1) * offset
        grid = pandas.date_range(first, last, freq=offset.base, unit="us").values
        return grid, grid.searchsorted(times, "right") - 1

    def _time_of_day(self, times: np.ndarray) -> np.ndarray:
        """Return what the offset leaves as it is. Business hours leave nothing."""
        is_daily = self._offset is not None and self.step >= _DAY * self._offset.n
        return times - (times.astype("M8[D]") if is_daily else times)

    def _in_months(self, rows: Ints | slice, counts: Ints | int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the days so many months after these rows, and whether their series keep to a day of the month."""
        days = self._times.astype("M8[D]")
        months, lengths = days.astype("M8[M]"), np.diff(self._starts, append=len(days))
        own = days - months.astype("M8[D]")
        latest = np.repeat(np.maximum.reduceat(own, self._starts), lengths)
        kept = np.logical_and.reduceat(np.equal(_usual_days(months, latest), days), self._starts, axis=1)
        kept, later = np.repeat(kept, lengths, axis=1)[:, rows], months[rows] + counts
        as_last = _usual_days(later, own[rows])[1]
        return np.select(list(kept), _usual_days(later, latest[rows]), as_last), np.logical_or.reduce(kept)


def _usual_days(months: np.ndarray, day: np.ndarray) -> list[np.ndarray]:
    """Return these months' last days, the given ones, and their last and first business days."""
    first, last = months.astype("M8[D]"), (months + 1).astype("M8[D]") - 1
    working = np.busday_offset(last, 0, "backward"), np.busday_offset(first, 0, "forward")
    return [last, np.minimum(first + day, last), *working]


def _ticks(intervals: np.ndarray) -> np.ndarray:
    if intervals.dtype.kind != "m":
        return intervals.astype(np.float64)
    return intervals.astype(np.promote_types(intervals.dtype, "m8[s]")) / _MICROSECOND


def _finest(times: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the times in this unit, unless that would round them."""
    return cast if ((cast := times.astype(dtype)) == times).all() else times
