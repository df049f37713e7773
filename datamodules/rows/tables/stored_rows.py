"""Tell which rows of a table are the same in every cell."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np

from datamodules.errors import DataError, OutOfMemoryError
from datamodules.index import Ints, Keys, derive, row_hashes
from datamodules.loader import Identities
from datamodules.rows.tables.cells import trimmed
from datamodules.rows.tables.loaded import KEY, Loaded, stack_up
from datamodules.rows.tables.names import folded
from datamodules.rows.tables.reader import Table
from datamodules.storage.cache import cache_key


class StoredRows(Identities):
    """Compares all columns, but for those that hold files and those in `besides`."""

    may_be_distribution = True

    def __init__(self, table: Table, besides: Collection[str] = ()) -> None:
        self._table, besides = table, set(besides)
        self.names = [name for name in table.names if name not in besides and not table.holds_files(name)]

    def digests(self, indices: Ints) -> Keys:
        digests = np.zeros(len(indices), np.uint64)
        if not (self.names and len(indices)):
            return digests
        with self._table.snapshot, _unless_unreadable(), self._table.columns(self.names, spills=True) as columns:
            (marks := np.zeros(len(columns[self.names[0]]), bool))[indices] = True
            chosen = {name: column.loaded.only(marks) for name, column in columns.items()}
            stack_up(chosen.values())
            for name, column in chosen.items():
                digests += row_hashes(derive(folded(name)), _hashed(column))
                column.forget()
        return digests

    def version(self) -> str | None:
        table = self._table
        return cache_key(table.origin, table.snapshot.key(), self.names) if table.files else None


@contextmanager
def _unless_unreadable() -> Iterator[None]:
    """A column may be excluded because it cannot be read. Rows are then compared by what the model gets."""
    try:
        yield
    except DataError as error:
        if isinstance(error, OutOfMemoryError):
            raise


def _hashed(column: Loaded) -> Keys:
    """A number is the same however a format spells it, unless it is too long for a double, as an id may be."""
    text = trimmed(KEY)
    number = f"TRY_CAST({text} AS DOUBLE)"
    is_number = rf"abs({number}) < 1e15 AND NOT regexp_matches({text}, '^0\d')"
    return column.fetch(f"CASE WHEN {is_number} THEN hash({number}) ELSE hash({text}) END", is_safe=True)
