"""Tell the steps in time from the gaps. Dates count in microseconds."""

import math
import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from datamodules.errors import OptionError
from datamodules.extras import optional

GAP_FROM = 1.25
"""As a multiple of a step. It allows for working months of 28 to 33 days, and for days of 23 to 25 hours."""
ROWS = "rows"

TimeStep = str | float | None
"""The option `time_step`."""


def commonest(intervals: np.ndarray) -> float:
    """Return the commonest interval. Those that differ by less than a gap vote together, as a jittery clock's must."""
    values, counts = np.unique(intervals, return_counts=True)
    totals, stops = np.append(0, counts.cumsum()), values.searchsorted(values * GAP_FROM)
    start = int((totals[stops] - totals[:-1]).argmax())
    values, counts = values[start : stops[start]], counts[start : stops[start]]
    tied = values[counts == counts.max()]
    return float(tied[(len(tied) - 1) // 2])


def stated_gaps(time_step: str | float, times: np.ndarray | None, intervals: np.ndarray) -> np.ndarray:
    """Mark the intervals that are gaps by the option `time_step`. Each follows the time at its place."""
    if time_step == ROWS:
        return np.zeros(len(intervals), bool)
    if times is None:
        raise OptionError(f"`time_step` is {time_step!r}, but the rows have no times. Name them in `time_by`.")
    if (times.dtype.kind in "Mm") != isinstance(time_step, str):
        needed = "numbers, so give a number" if isinstance(time_step, str) else "dates, so give a duration such as 1h"
        raise OptionError(f"`time_step` is {time_step!r}, but the times are {needed}, or `rows`.")
    if not isinstance(time_step, str):
        return intervals >= GAP_FROM * time_step
    offset = parse_step(time_step)
    with suppress(ValueError):  # A calendar's steps have no one length.
        return intervals >= GAP_FROM * offset.nanos / 1000
    if times.dtype.kind != "M":
        raise OptionError(f"`time_step` is {time_step!r}, but the times are durations, which have no calendar.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some offsets are added one by one.
        starts = optional("pandas", "tables").DatetimeIndex(times[:-1])
        try:
            return np.asarray(times[1:] >= starts + offset + offset.base)
        except (OverflowError, ValueError, TypeError) as error:
            raise OptionError(f"`time_step` is {time_step!r}, which leads beyond any date. Lower it.") from error


def parse_step(text: str) -> Any:
    """Return pandas' offset for a duration such as `90 min` or a frequency such as `B`, or None."""
    pandas = optional("pandas", "tables")
    for parse in str, pandas.Timedelta:
        with suppress(ValueError, TypeError, OverflowError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pandas respells its units from time to time.
            offset = pandas.tseries.frequencies.to_offset(parse(text))
            return offset if offset.n > 0 and any(map(str.isalpha, text)) else None
    return None


def is_step(time_step: TimeStep) -> bool:
    """Whether the option has a value that can be right."""
    if isinstance(time_step, str):
        return time_step == ROWS or parse_step(time_step) is not None
    return time_step is None or 0 < time_step < math.inf
