"""A pseudo-random permutation, chosen by a key, in which any position can be looked up without the others."""

import math

import numpy as np

from datamodules.index.keys import derive, hashes
from datamodules.index.vectors import Ints

_LISTED_UP_TO = 4096  # A Feistel network mixes poorly on so few values.
_ROUNDS = 6
_BLOCK = 16384  # Positions worked on at once, so that the rounds stay in the CPU's cache.


class Permutation:
    """A bijection on `range(size)` in O(sqrt(size)) memory.

    It is a Feistel network on the cells of the smallest square that holds `size`. The few cells
    past `size` go through the network again until they land inside.
    """

    def __init__(self, size: int, key: int) -> None:
        self.size = size
        if size <= _LISTED_UP_TO:
            self._listed = np.argsort(hashes(key, np.arange(size)))
            return
        self._side = math.isqrt(size - 1) + 1
        cells = np.arange(self._side)
        self._shifts = [hashes(derive(key, turn), cells) % np.uint64(self._side) for turn in range(_ROUNDS)]

    def take(self, positions: Ints) -> Ints:
        """Return the values at these positions."""
        if self.size <= _LISTED_UP_TO:
            return self._listed.take(positions)
        values = np.empty(len(positions), np.int64)
        for start in range(0, len(positions), _BLOCK):
            block = self._encipher(positions[start : start + _BLOCK])
            while (outside := np.flatnonzero(block >= self.size)).size:
                block[outside] = self._encipher(block[outside])
            values[start : start + _BLOCK] = block
        return values

    def positions(self) -> Ints:
        """Return the position of every value: the whole inverse, at twice the speed of `take`."""
        if self.size <= _LISTED_UP_TO:
            return np.argsort(self._listed)
        side = self._side
        # The rounds run backwards. Their tables are repeated, so that only the last two sums need a remainder.
        laps = _ROUNDS // 2 + 1
        first, *tables = (np.tile(side - shifts.view(np.int64), laps) for shifts in reversed(self._shifts))
        columns, rows = np.tile(np.arange(side), laps), np.tile(np.arange(side) * side, laps)
        found, height = np.empty((side, side), np.int64), max(_BLOCK // side, 1)
        for top in range(0, side, height):
            column = columns[top : min(top + height, side), None]
            row = columns[:side] + first.take(column)
            for table in tables:
                moved = table.take(row)
                moved += column
                row, column = moved, row
            np.add(rows.take(row), columns.take(column), out=found[top : top + height])
        cells = found.ravel()
        outside = np.flatnonzero(cells[: self.size] >= self.size)
        while outside.size:
            cells[outside] = cells[cells[outside]]
            outside = outside[cells[outside] >= self.size]
        return cells[: self.size]

    def _encipher(self, cells: Ints) -> Ints:
        row = cells // self._side
        column = cells - row * self._side
        for shifts in self._shifts:
            moved = shifts.take(column)
            moved += row.view(np.uint64)
            # Unsigned subtraction wraps, so the minimum is the sum modulo the side, without a division.
            np.minimum(moved, moved - np.uint64(self._side), out=moved)
            row, column = column, moved.view(np.int64)
        return row * self._side + column


def shuffled(size: int, key: int) -> Ints:
    """Return the whole permutation."""
    return Permutation(size, key).take(np.arange(size))
