"""Notice a time that is written as plain numbers, and that a table's rows do not follow."""

from collections.abc import Collection, Sequence
from itertools import takewhile

import numpy as np

from datamodules.rows.tables.cells import trimmed
from datamodules.rows.tables.date_columns import is_named_as_time
from datamodules.rows.tables.names import folded
from datamodules.rows.tables.reader import Table

_CALENDAR = "year", "month", "day", "hour", "minute", "second"
_UNIX_FROM = 10**8
_NEARLY_ALL = 0.9


def unfollowed_time(table: Table, series: Sequence[str], labels: Collection[str]) -> tuple[list[str], int] | None:
    """Return the columns of such a time, and a row that is earlier than the one before it in its series.

    They are `year`, `month` and so on, or Unix time under a name such as `date`. Smaller numbers under such a name may
    be durations or go round, so they count only if nearly all of them fall.
    """
    names = {folded(name): name for name in table.names if name not in labels and not table.is_repeated(name)}
    calendar = [names[part] for part in takewhile(names.__contains__, _CALENDAR)]
    clocks = [name for name in names.values() if is_named_as_time(name) and name not in calendar]
    if not (calendar or clocks):
        return None
    with table.columns(list(dict.fromkeys([*calendar, *clocks, *series]))) as columns:
        ids = [columns[name].distinct(trimmed(columns[name].key))[0] for name in series]
        numbers = {name: columns[name].plain_numbers for name in (*calendar, *clocks)}
    calendar = list(takewhile(lambda name: np.isfinite(numbers[name]).any(), calendar))
    for own in filter(None, [calendar, *([name] for name in clocks)]):
        rows = np.flatnonzero(np.isfinite([numbers[name] for name in own]).all(axis=0))
        rows = rows[np.lexsort([rows, *(codes[rows] for codes in ids)])]
        moves = np.zeros_like(rows[1:], float)
        for name in own:
            moves = np.where(moves, moves, np.diff(numbers[name][rows]))
        for codes in ids:
            moves[np.diff(codes[rows]) != 0] = 0
        if (falls := moves < 0).any():
            is_time = own is calendar or numbers[own[0]][rows].min() >= _UNIX_FROM
            if is_time or falls.sum() > _NEARLY_ALL * np.count_nonzero(moves):
                return own, int(rows[1:][falls].min())
    return None
