"""Number the series of a source, and find them among the training data's by their ids."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import repeat

import numpy as np

from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.timeline import series_numbers, spelled
from datamodules.errors import OptionError
from datamodules.index import Ints
from datamodules.rows.tables.names import listed

Ids = Mapping[str, list[str]]
"""For each name that tells series apart, its value in each series. A lone series has no names."""

_plain_number = partial(re.compile(r"^(?:\+|(-))?0*(\d+)(?:(\.\d*[1-9])0*|\.0*)?$").sub, r"\1\2\3")


@dataclass(frozen=True, eq=False)
class SeriesNumbers:
    """Says which series each row of a source is in. A window is in that of its first row."""

    ids: Ids
    numbers: Ints
    """The series of each run of rows."""
    starts: Ints
    """The first row of each run."""

    @classmethod
    def of(cls, source: ArraySource) -> "SeriesNumbers":
        """Number them from 0, in the order of their ids."""
        if not (columns := source.timeline.series if source.timeline else source.row_series):
            return cls({}, np.zeros(1, np.int64), np.zeros(1, np.int64))
        first = series_numbers(len(next(iter(columns.values()))), columns.values())
        examples = np.unique(first, return_index=True)[1]
        ids = {name: spelled(values[examples]).tolist() for name, values in columns.items()}
        return cls(ids, first, source.timeline.bounds[:-1] if source.timeline else np.arange(len(first)))

    def __len__(self) -> int:
        return int(self.numbers.max()) + 1

    def at(self, rows: Ints) -> Ints:
        """Return the series of these rows."""
        return self.numbers.take(self.starts.searchsorted(rows, "right") - 1)

    def among(self, known: Ids) -> "SeriesNumbers":
        """Number them by their places among the `known` series, with -1 for the others.

        An id that is not there as it is spelled stands for the only one of the same value, as 7.0 does for 007.
        """
        if len(known) != len(self.ids):
            raise OptionError(
                f"`standardize` was fitted on series that {listed(list(known)) or 'nothing'} told apart, which "
                f"{listed(list(self.ids)) or 'nothing'} does now. Leave `series_by` and `each_file` unset."
            )
        if not known:
            return self
        own = [self.ids[name] for name in (known if known.keys() == self.ids.keys() else self.ids)]
        places = _places(own, list(known.values()))
        if (places < 0).any():
            plain = ([list(map(_plain_number, ids)) for ids in part] for part in (own, known.values()))
            places = np.where(places < 0, _places(*plain), places)
        return SeriesNumbers({}, places[self.numbers], self.starts)


def _places(wanted: list[list[str]], known: list[list[str]]) -> Ints:
    keys = list(zip(*known, strict=True))
    places = dict(zip(keys, range(len(keys)), strict=True))
    if len(places) < len(keys):
        places |= dict.fromkeys(Counter(keys) - Counter(places.keys()), -1)
    return np.fromiter(map(places.get, zip(*wanted, strict=True), repeat(-1)), np.int64)
