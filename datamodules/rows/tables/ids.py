"""Read `id_column`, and tell the columns that only number the rows."""

import re
from collections.abc import Iterator

import numpy as np

from datamodules.rows.tables.cells import Cells, trimmed
from datamodules.storage.shelf import Shelf
from datamodules.storage.snapshot import Snapshot

_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)*|\.\.\.1")
_ID_NAME = re.compile(r"id( .*)?|(.* )?(u?uid|id|idx)|.* (no|nr|key)|(row|record) ?(num|number)?|index|key")
_COORDINATES = "x", "y", "z", "t"
_DISTINCT_SHARE = 0.8
_SHORT = 64
"""Ids of up to so many characters can be mapped, each as wide as the longest."""
_FEWEST_NAMED, _FEWEST_FROM_ONE, _FEWEST_IN_A_RUN = 10, 50, 300
_LARGEST_START = 10**7  # A run from beyond this is more likely a clock's.


def read_ids(column: Cells, shelf: Shelf | None, files: Snapshot) -> np.ndarray:
    """Return the cells as they are spelled. A whole number that is stored as a float has no point."""
    text = trimmed(column.key)
    text = rf"regexp_replace({text}, '\.0$', '')" if column.stored_as_numbers else text
    if (
        not (shelf and shelf.maps)
        or (width := column.loaded.ask(f"SELECT max(length({text})) FROM own")[0][0]) > _SHORT
    ):
        return column.fetch(text)

    def parts() -> Iterator[np.ndarray]:
        return (piece.to_numpy(False) for piece in column.loaded.evaluated(text))

    return shelf.joined(parts, (len(column),), f"U{width or 1}", lambda: ("ids", files.version(), column.name), files)


def are_nearly_distinct(distinct: int, count: int) -> bool:
    """Whether there are almost as many values as cells."""
    return count >= _FEWEST_NAMED and distinct > _DISTINCT_SHARE * count


def is_named_as_id(name: str) -> bool:
    """Whether a column has a name such as `id` or `orderNo`."""
    return bool(_ID_NAME.fullmatch(re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower()))


def is_numeric_id(column: Cells) -> bool:
    """Whether a column is named as ids are and holds whole numbers that hardly repeat, or is a saved index."""
    if _SAVED_INDEX.fullmatch(column.name):
        return True
    if not is_named_as_id(column.name):
        return False
    values = column.plain_numbers[np.isfinite(column.plain_numbers)]
    return not (values % 1).any() and are_nearly_distinct(column.distinct_count(), len(values))


def counts_rows(column: Cells) -> bool:
    """Whether a column, unless it is named as a coordinate, has each of a long run of whole numbers once."""
    values = column.plain_numbers
    first = values.min()
    if values.max() - first != len(values) - 1 or column.name.lower() in _COORDINATES:
        return False
    is_long = len(values) >= (_FEWEST_FROM_ONE if first in (0, 1) else _FEWEST_IN_A_RUN)
    return (
        is_long and 0 <= first < _LARGEST_START and np.array_equal(np.sort(values), int(first) + np.arange(len(values)))
    )
