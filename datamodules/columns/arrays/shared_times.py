"""Refuse two given splits that have a label at the same time in the same series."""

import warnings
from typing import NamedTuple

import numpy as np

from datamodules.columns.arrays.timeline import Timeline, spelled
from datamodules.index import renumber
from datamodules.rules import refuse_leak


class LabelTimes(NamedTuple):
    """When a split's labels lie."""

    origin: str
    times: np.ndarray
    series: list[np.ndarray]
    """For each name in `series_by`, its value at each of the times."""
    may_restart: bool
    """Whether each file may count from its own start, as the runs of a simulation do."""
    lookback: int = 0

    @classmethod
    def of_windows(
        cls, origin: str, timeline: Timeline, lookback: int, horizon: int, may_restart: bool
    ) -> "LabelTimes":
        """Take the steps that are in some window's labels."""
        assert timeline.times is not None
        lengths = np.diff(timeline.bounds)
        runs = np.repeat(np.arange(len(lengths)), lengths)
        used = (np.arange(len(runs)) - timeline.bounds[runs] >= lookback) & (lengths >= lookback + horizon)[runs]
        series = [ids[runs[used]] for ids in timeline.series.values()]
        return cls(origin, timeline.times[used], series, may_restart, lookback)


def check_times_apart(earlier: LabelTimes, earlier_option: str, later: LabelTimes, later_option: str) -> None:
    """Look-back rows may overlap. Times that take turns between the splits share no label, and get a warning."""
    if len({own.times.dtype.kind if own.times.dtype.kind in "Mm" else "f" for own in (earlier, later)}) > 1:
        return
    if earlier.may_restart and later.may_restart and earlier.times.min() == later.times.min():
        return
    if later.times.min() > earlier.times.max() or later.times.max() < earlier.times.min():
        return
    count = len(earlier.times)
    moments = renumber(np.concatenate([earlier.times, later.times]))
    ids = np.zeros(len(moments), np.int64)
    for pair in zip(earlier.series, later.series, strict=True):
        ids = renumber(ids * len(ids) + renumber(np.concatenate([_as_text(values) for values in pair])))
    keys = ids * len(ids) + moments
    if (shared := np.flatnonzero(np.isin(keys[count:], keys[:count]))).size:
        first = shared[[later.times[shared].argmin()]]
        series = "".join(f", in {spelled(values[first])[0]}" for values in later.series)
        early = f", but for the {later.lookback:,} steps that the later one looks back on" if later.lookback else ""
        refuse_leak(
            f"{earlier_option} and {later_option} both have labels at {len(shared):,} times, such as "
            f"{spelled(later.times[first])[0]}{series}, in {earlier.origin} and {later.origin}. Keep each time in one "
            f"of them{early}. If they are different series, name their ids in `series_by`, or set `time_by` to false."
        )
        return
    known = np.sort(keys[:count])
    after = known.searchsorted(keys[count:])
    before, after = known.take(after - 1, mode="wrap"), known.take(after, mode="clip")
    between = (before < keys[count:]) & (keys[count:] < after) & (before // len(ids) == after // len(ids))
    if between.any():
        warnings.warn(
            f"{between.sum():,} times of {later_option} lie between those of {earlier_option}, so its score says "
            "little about later times. If that is meant, set `time_by` to false.",
            stacklevel=2,
        )


def _as_text(ids: np.ndarray) -> np.ndarray:
    """One file may hold as numbers what another holds as text."""
    distinct, places = np.unique(ids, return_inverse=True)
    return spelled(distinct)[places]
