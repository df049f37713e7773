"""Turn a split's date into the count of steps or samples from it on, and notice a date that is given as a count."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from datamodules.checks import is_whole
from datamodules.columns.arrays.timeline import spelled
from datamodules.errors import OptionError
from datamodules.index import Ints
from datamodules.rows.tables.dates import read_compact_dates
from datamodules.rules import refuse


@dataclass(frozen=True)
class DateSplits:
    """Where the dates of `val_split` and `test_split` lie in the training data."""

    moments: Mapping[str, int | str] = field(default_factory=dict)
    """For each option, its split's first moment, or why it has none. That matters only once the split is cut."""
    span: np.ndarray | None = None
    """The data's first and last time, if those are dates."""

    @classmethod
    def of(cls, starts: Mapping[str, Any], times: Any, moments: Ints | None, zone: str | None) -> "DateSplits":
        """Place a `Clock`'s starts among the times of the rows."""
        if times is None or moments is None or not len(times):
            return cls(starts)
        times = np.ravel(times)
        span, found = np.array([times.min(), times.max()]), dict(starts)
        for option, start in starts.items():
            if isinstance(start, str):
                continue
            if span[0] < start <= span[1]:
                found[option] = int(moments[times >= start].min())
                continue
            shown = ", which run from {} to {}".format(*spelled(span, zone)) if zone or span.dtype.kind == "M" else ""
            fault = "nothing lies from it on" if start > span[1] else "nothing lies before it to train on"
            found[option] = f"{fault}. Give a date within the data's times{shown}"
        return cls(found, span if span.dtype.kind == "M" else None)

    def size(self, option: str, given: Any, moments: Ints | None, is_old: Callable[[], bool]) -> Any:
        """Return an option as a count or a fraction. `moments` are those of the steps or samples that it cuts."""
        if not isinstance(given, str):
            if moments is not None and is_whole(given) and (date := self._meant_date(given, len(moments))):
                refuse(
                    f"`{option}` is the number {given}, which would hold out that many of {len(moments):,}. To start "
                    f"the split at a date, write it as {date}. To hold out so much, give a fraction.",
                    is_old,
                )
            return given
        if isinstance(first := self.moments[option], str):
            raise OptionError(f"`{option}` is the date {given}, but {first}.")
        assert moments is not None
        if not (count := int(np.count_nonzero(moments >= first))):
            before = "the test split, which is the latest" if option == "val_split" else "the last row that is kept"
            raise OptionError(f"`{option}` is the date {given}, which leaves no time before {before}. Move it back.")
        return count

    def _meant_date(self, count: int, total: int) -> str | None:
        """Return the date that a count spells, if it is too large, or lies in the data and takes most of it."""
        date = read_compact_dates(np.array([count * 100 + 1 if count < 10_000 else count]))[0]
        if self.span is None or date.dtype.kind != "M" or 2 * count <= total:
            return None
        is_inside = self.span[0] < date <= self.span[1]
        return spelled(np.array([date]))[0] if is_inside or (count >= total and count > 10_000) else None
