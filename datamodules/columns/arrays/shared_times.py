"""Refuse two given splits that have a label at the same time in the same series."""

import warnings
from typing import NamedTuple

import numpy as np

from datamodules.columns.arrays.timeline import Timeline, spelled
from datamodules.index import Ints, Keys, derive, renumber
from datamodules.index.texts import sorted_distinct
from datamodules.index.vectors import ranges
from datamodules.rules import refuse_leak

_ODD = np.uint64(0x9E3779B97F4A7C15)


class LabelTimes(NamedTuple):
    """When a split's labels lie."""

    origin: str
    rows: Ints
    """The samples or steps that have labels."""
    times: np.ndarray
    series: list[np.ndarray]
    """For each name in `series_by`, its values."""
    owners: Ints
    """For each time, the place of its series among those values."""
    may_restart: bool
    """Whether each file may count from its own start, as the runs of a simulation do."""
    hides_series: bool = False
    """Whether several rows have one date, and no option says whose they are."""
    lookback: int = 0
    zone: str | None = None

    @classmethod
    def of_windows(
        cls, origin: str, timeline: Timeline, lookback: int, horizon: int, may_restart: bool
    ) -> "LabelTimes":
        """Take the steps that are in some window's labels."""
        assert timeline.times is not None
        lengths = np.diff(timeline.bounds)
        counts = np.where(lengths >= lookback + horizon, lengths - lookback, 0)
        rows, runs = ranges(timeline.bounds[:-1] + lookback, counts), np.repeat(np.arange(len(lengths)), counts)
        series = list(timeline.series.values())
        return cls(origin, rows, timeline.times[rows], series, runs, may_restart, lookback=lookback, zone=timeline.zone)

    @property
    def kind(self) -> str:
        """Tells dates, durations and numbers apart."""
        return self.times.dtype.kind if self.times.dtype.kind in "Mm" else "f"

    def series_keys(self) -> Keys:
        """Hash each time's series. One file may hold as numbers what another holds as text."""
        keys = np.zeros(len(self.times), np.uint64)
        for ids in self.series:
            distinct, places = sorted_distinct(ids)
            own = np.array([derive(text) for text in spelled(distinct).tolist()], np.uint64)
            keys = keys * _ODD + own[places[self.owners]]
        return keys

    def example(self, marked: np.ndarray) -> str:
        """Spell the earliest of the marked times, and its series."""
        first = np.flatnonzero(marked)[[self.times[marked].argmin()]]
        series = [spelled(ids[self.owners[first]])[0] for ids in self.series]
        return ", in ".join([spelled(self.times[first], self.zone)[0], *series])


def check_times_apart(
    earlier: LabelTimes, earlier_option: str, later: LabelTimes, later_option: str, is_train: bool
) -> None:
    """Look-back rows may overlap. Times that share no label, but do not come after train's, get a warning."""
    if earlier.kind != later.kind:
        return
    if earlier.may_restart and later.may_restart and earlier.times.min() == later.times.min():
        return
    if later.times.max() < earlier.times.min():
        if is_train:
            warn_not_later(f"The times of {later_option} lie before those of {earlier_option}")
        return
    if later.times.min() > earlier.times.max():
        return
    count = len(earlier.times)
    moments = renumber(np.concatenate([earlier.times, later.times]))
    ids = renumber(np.concatenate([earlier.series_keys(), later.series_keys()]))
    keys = ids * len(ids) + moments
    shared = np.isin(keys[count:], keys[:count])
    if shared.any() and (earlier.hides_series or later.hides_series):
        if is_train:
            warn_not_later(f"{shared.sum():,} rows of {later_option} have dates that {earlier_option} has too")
        return
    if shared.any():
        early = f", but for the {later.lookback:,} steps that the later one looks back on" if later.lookback else ""
        refuse_leak(
            f"{earlier_option} and {later_option} both have labels at {shared.sum():,} times, such as "
            f"{later.example(shared)}, in {earlier.origin} and {later.origin}. Keep each time in one "
            f"of them{early}. If they are different series, name their ids in `series_by`, or set `time_by` to false."
        )
        return
    known = np.sort(keys[:count])
    after = known.searchsorted(keys[count:])
    before, after = known.take(after - 1, mode="wrap"), known.take(after, mode="clip")
    between = (before < keys[count:]) & (keys[count:] < after) & (before // len(ids) == after // len(ids))
    if between.any():
        warn_not_later(f"{between.sum():,} times of {later_option} lie between those of {earlier_option}")


def warn_not_later(fact: str) -> None:
    """Tell the user of a split that they gave, whose times do not follow another's."""
    warnings.warn(
        f"{fact}, so its score says little about later times. If that is meant, set `time_by` to false.", stacklevel=2
    )
