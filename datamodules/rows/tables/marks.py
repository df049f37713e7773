"""Find the ones in labels that are stored as a 0 or 1 for each class, without holding all of those."""

from collections.abc import Sequence

import numpy as np

from datamodules.extras import optional
from datamodules.index import Tags
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.lists import list_pieces
from datamodules.rows.tables.names import Kind

_SHORTEST_LIST = 3
"""A shorter one, such as [0, 1], may hold the numbers of classes."""
_ITEMS_AT_ONCE = 1 << 19


def marks_in_columns(columns: Sequence[Cells]) -> Tags | None:
    """Read a column for each class. Return None if any holds another number."""
    rows = []
    for column in columns:
        values = column.read(Kind.NUMBERS, False)
        if (values[ones := np.flatnonzero(values)] != 1).any():
            return None
        rows.append(ones)
        column.forget()
    numbers = np.arange(len(columns)).repeat(list(map(len, rows)))
    return Tags.of_pairs(np.concatenate(rows), numbers, (len(columns[0]), len(columns)))


def marks_in_lists(column: Cells) -> Tags | None:
    """Read a column of lists of numbers. Return None unless all are of one length, and hold only 0 and 1."""
    cells, width, seen, lengths = [], 0, 0, optional("pyarrow.compute", "tables").list_value_length
    for whole in list_pieces(column) if column.sql_type.count("[") == 1 else ():
        width = width or (0 if whole.null_count else len(whole[0]))
        if whole.null_count or width < _SHORTEST_LIST or (lengths(whole).to_numpy() != width).any():
            return None
        for start in range(0, len(items := whole.flatten()), _ITEMS_AT_ONCE):
            values = items[start : start + _ITEMS_AT_ONCE].to_numpy(False)
            if items.null_count or (values[ones := np.flatnonzero(values)] != 1).any():
                return None
            cells.append(ones + seen)
            seen += len(values)
    if not cells:
        return None
    rows, numbers = np.divmod(np.concatenate(cells), width)
    return Tags.of_pairs(rows, numbers, (len(column), width))
