"""Go on from the times that a series has to those that it lacks: in its gaps, and past its end."""

from contextlib import suppress
from typing import Any

import numpy as np

from datamodules.columns.arrays.time_step import ROWS, TimeStep, commonest, parse_step
from datamodules.extras import optional
from datamodules.index import Ints

_DAY = 86_400e6
_MONTH = 30.436875 * _DAY
_MONTH_OF: dict[str | None, float] = {"noleap": 365 / 12 * _DAY, "all_leap": 366 / 12 * _DAY}
_MONTHS_VARY_BY = 3.5 * _DAY
_MICROSECOND = np.timedelta64(1, "us")
_EPOCH = np.datetime64(0, "D")


class Calendar:
    """The steps in time of some series. Each series keeps its own place in the month, and its time of day.

    Args:
        times: Dates, durations or numbers, in order of series and time.
        lengths: How many of them each series has.
        stated: The option `time_step`. With `rows`, days that pass over every weekend are business days.
        step: The step if none is stated, for dates in microseconds. By default it is the commonest interval.
        zone: As a `Timeline` has it.
    """

    def __init__(
        self,
        times: np.ndarray,
        lengths: Ints,
        stated: TimeStep = None,
        step: float | None = None,
        zone: str | None = None,
    ) -> None:
        self._calendar = None if times.dtype.kind == "M" else zone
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
        if times.dtype.kind != "M" and self._calendar in (None, "360_day"):  # Its months are all alike.
            return
        unit = _DAY if self._calendar else 1
        month = _MONTH_OF.get(self._calendar, _MONTH) / unit
        months = round(self.step / month)
        if months and abs(self.step - months * month) < _MONTHS_VARY_BY / unit:
            self._months = months
            # Four weeks are no month, though July and August are as long as each other.
            if (intervals % self.step).any() or self._in_months(slice(None))[1].all():
                self.step = months * month
            else:
                self._months = 0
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
            later = self._in_months(rows, counts * self._months)[0]
            return _ticks(later - _EPOCH) / _DAY if self._calendar else _finest(later, times.dtype)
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
        """Return the times so many months after these rows, and whether their series keep to a place in the month."""
        times = np.rint(self._times * 86_400.0).astype(np.int64).astype("M8[s]") if self._calendar else self._times
        days, lengths = times.astype("M8[D]"), np.diff(self._starts, append=len(times))
        months, of_day = self._months_of(days), times - days

        def by_series(how: np.ufunc, values: np.ndarray) -> np.ndarray:
            return np.repeat(how.reduceat(values, self._starts), lengths)

        own, later = days - self._firsts(months), months[rows] + counts
        latest = by_series(np.maximum, own)
        kept = [by_series(np.logical_and, usual == days)[rows] for usual in self._usual_days(months, latest)]
        found = [usual + of_day[rows] for usual in self._usual_days(later, latest[rows])]
        # A mean is stamped with the middle of its months, or near that, or with the day of it.
        opening = self._months_of(days - np.timedelta64(round((self._months - 1) * _MONTH / _DAY / 2), "D"))
        middles, ahead = self._middles(opening), self._middles(opening[rows] + counts)
        for now, then in (middles, ahead), (middles.astype("M8[D]"), ahead.astype("M8[D]")):
            kept.append((by_series(np.minimum, times - now) == by_series(np.maximum, times - now))[rows])
            found.append(then + (times - now)[rows])
        is_middle = by_series(np.logical_and, times == middles) & np.repeat(lengths > 1, lengths)
        as_last = self._usual_days(later, own[rows])[1] + of_day[rows]
        return np.select([is_middle[rows], *kept], [ahead, *found], as_last), np.logical_or.reduce(kept)

    def _usual_days(self, months: Ints, day: np.ndarray) -> list[np.ndarray]:
        """Return these months' last days, the given ones, and their last and first business days."""
        first, last = self._firsts(months), self._firsts(months + 1) - 1
        working = np.busday_offset(last, 0, "backward"), np.busday_offset(first, 0, "forward")
        return [last, np.minimum(first + day, last), *(() if self._calendar else working)]

    def _middles(self, months: Ints) -> np.ndarray:
        """Return those of the steps that open with these months."""
        first = self._firsts(months)
        return first + (self._firsts(months + self._months) - first).astype("m8[h]") // 2

    def _firsts(self, months: Ints) -> np.ndarray:
        """Return the first days of months that count from 1970. Another calendar's days count from then too."""
        if not self._calendar:
            return months.astype("M8[M]").astype("M8[D]")
        cftime, (distinct, places) = optional("cftime", "cubes"), np.unique(months, return_inverse=True)
        dates = [cftime.datetime(1970 + n // 12, n % 12 + 1, 1, calendar=self._calendar) for n in distinct.tolist()]
        return np.asarray(_EPOCH + cftime.date2num(dates, "days since 1970-01-01")[places].reshape(months.shape))

    def _months_of(self, days: np.ndarray) -> Ints:
        if not self._calendar:
            return days.astype("M8[M]").astype(np.int64)
        distinct, places = np.unique(days.astype(np.int64), return_inverse=True)
        dates = optional("cftime", "cubes").num2date(distinct, "days since 1970-01-01", self._calendar)
        return np.array([12 * (date.year - 1970) + date.month - 1 for date in dates])[places]


def _ticks(intervals: np.ndarray) -> np.ndarray:
    if intervals.dtype.kind != "m":
        return intervals.astype(np.float64)
    return intervals.astype(np.promote_types(intervals.dtype, "m8[s]")) / _MICROSECOND


def _finest(times: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the times in this unit, unless that would round them."""
    return cast if ((cast := times.astype(dtype)) == times).all() else times
