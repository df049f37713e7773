"""Tell whether two tables share rows."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from datamodules.columns.arrays.read.arrays import Array
from datamodules.errors import DataError
from datamodules.index import derive
from datamodules.rows import Contents, Identities
from datamodules.rows.tables.cells import trimmed
from datamodules.rows.tables.names import folded
from datamodules.rows.tables.reader import Table

_ODD = np.uint64(0x9E3779B97F4A7C15)


class WholeRows:
    """A digest of each row. The columns that are not in the batches are read only if the others match.

    Args:
        table: The table.
        arrays: The values of the columns that are in the batches, by their names there.
        spellings: For each array of categories, what its codes from 1 stand for.
        used: The table's names for those columns.
        kept: Marks the rows that are not dropped, if some are.
    """

    def __init__(
        self,
        table: Table,
        arrays: Mapping[str, Array],
        spellings: Mapping[str, Sequence[str]],
        used: Iterable[str],
        kept: np.ndarray | None,
    ) -> None:
        digests = np.zeros(len(next(iter(arrays.values()))), np.uint64)
        for name, array in arrays.items():
            values = np.asarray(array).reshape(len(digests), -1)
            if name in spellings:  # Each file has codes of its own.
                bits = np.array([0, *map(derive, spellings[name])], np.uint64)[values]
            else:
                bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # Adding 0 turns -0 into 0.
            for column in bits.T:
                _mix_in(digests, column)
        unused = [name for name in set(table.names).difference(used) if not table.holds_files(name)]
        self._table, self._digests, self._kept = table, digests, slice(None) if kept is None else kept
        self._unused = sorted(unused, key=folded)

    def contents(self, groups: np.ndarray | None) -> Contents:
        """Return what the table is compared by."""
        identities = Identities("the cells of a row", self._identities, rough=self._rough)
        return Contents(self._table.origin, self._place, [identities], groups)

    def _place(self, number: int) -> str:
        return self._table.place(int(np.arange(len(self._digests))[self._kept][number]))

    def _rough(self) -> np.ndarray:
        return self._digests[self._kept]

    def _identities(self) -> list[int]:
        """Return none if under half of the rows are distinct, since repeats are then the table's distribution."""
        digests = self._digests.copy()
        if self._unused:
            # A column that cannot be read may be excluded for that reason. The rows are then compared without it.
            with suppress(DataError), self._table.columns(self._unused) as columns:
                for column in columns.values():
                    text = rf"regexp_replace({trimmed(column.key)}, '\.0$', '')"
                    _mix_in(digests, column.fetch(f"hash({text})"))
        digests = digests[self._kept]
        return digests.tolist() if 2 * len(np.unique(digests)) >= len(digests) else []


def _mix_in(digests: np.ndarray, column: np.ndarray) -> None:
    digests ^= column
    digests ^= digests >> np.uint64(32)
    digests *= _ODD
    digests ^= digests >> np.uint64(29)
