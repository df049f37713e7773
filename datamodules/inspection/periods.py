"""Find which split has each step of data in time, and count its series and gaps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from datamodules.core import BaseDataModule, Split
from datamodules.index import Ints, as_array
from datamodules.loader.inspected import ShowsSeries
from datamodules.loader.series import Series


@dataclass
class Periods:
    """A source's series, and the splits that are served from it."""

    series: Series
    starts: dict[str, Ints] = field(default_factory=dict)
    """For each split, the first step of each of its samples."""

    @cached_property
    def gaps(self) -> tuple[Ints, Ints]:
        """The step before each gap and the one after it, whether it is filled or not."""
        series = self.series
        if series.filled is not None:
            edges = np.diff(series.filled.view(np.int8))
            return np.flatnonzero(edges > 0), np.flatnonzero(edges < 0) + 1
        after = np.empty(0, np.int64) if series.gaps is None else series.gaps
        return after - 1, after

    def series_at(self, steps: Ints) -> Ints:
        """Return the number of each step's series."""
        return self.series.bounds.searchsorted(steps, "right") - 1

    def has(self, label: str, steps: Ints, as_labels: bool) -> np.ndarray:
        """Mark the steps that are among the labels of a split's samples, or else among what those look back on."""
        starts, lookback = self.starts[label], self.series.lookback
        first, end = (lookback, lookback + self.series.horizon) if as_labels else (0, lookback)
        return starts.searchsorted(steps - first, "right") > starts.searchsorted(steps - end, "right")

    def figures(self) -> dict[str, Any]:
        """Count the source's series, steps and gaps."""
        series = self.series
        counts = {"series": len(series.names), "steps": int(series.bounds[-1])}
        if series.gaps is not None:
            counts |= {"gaps": len(self.gaps[0]), "series_with_gaps": len(np.unique(self.series_at(self.gaps[0])))}
        filled = {} if series.filled is None else {"filled_steps": int(series.filled.sum())}
        return {"data": series.origin} | counts | filled

    def period(self, label: str) -> dict[str, Any]:
        """Count a split's series, and say when it starts and ends."""
        series, starts = self.series, self.starts[label]
        times, first = series.times, starts + series.lookback
        ends = np.array([times[starts].min(), times[first].min(), times[first + series.horizon - 1].max()])
        spelled = dict(zip(("first_input", "first_label", "last_label"), series.spelled(ends).tolist(), strict=True))
        return {"series": len(np.unique(self.series_at(starts)))} | spelled


def find_periods(module: BaseDataModule, splits: Mapping[str, Split]) -> list[Periods]:
    """Return those of each source that has a time."""
    found: dict[int, Periods | None] = {}
    for label, split in splits.items() if isinstance(module, ShowsSeries) else ():
        if id(split.source) not in found:
            series = module.shown_series(split.source)  # type: ignore[attr-defined]
            found[id(split.source)] = Periods(series) if series else None
        if periods := found[id(split.source)]:
            periods.starts[label] = np.sort(periods.series.starts(as_array(split.indices)))
    return list(filter(None, found.values()))
