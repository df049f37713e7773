"""Points of the unit cube, each a function of its position alone."""

import numpy as np

from datamodules.index.arrays import Floats, Ints
from datamodules.index.keys import hashes

SOBOL_BITS = 30
_WORD = 1 << 64


def key_behind(sample_key: int, position: int) -> int:
    """Return the `key` for which `hashes(key, position)` is `sample_key`: what all samples of an epoch share."""
    return (_unscramble(sample_key) - _unscramble(int(hashes(0, np.array([position]))[0]))) % _WORD


def _unscramble(bits: int) -> int:
    for shift, factor in (31, 0x94D049BB133111EB), (27, 0xBF58476D1CE4E5B9), (30, 1):
        bits = (bits ^ bits >> shift ^ bits >> 2 * shift) * pow(factor, -1, _WORD) % _WORD
    return bits


class Sobol:
    """Sobol's sequence, read at any positions under 2**30.

    Args:
        directions: A row of `SOBOL_BITS` direction numbers for each dimension.
    """

    def __init__(self, directions: Ints) -> None:
        # A point is the XOR of the directions that its Gray code selects; each table covers ten bits of that code.
        self._tables = []
        for low in range(0, SOBOL_BITS, 10):
            table = np.zeros((len(directions), 1), np.int64)
            for bit in range(low, low + 10):
                table = np.concatenate([table, table ^ directions[:, bit, None]], axis=1)
            self._tables.append(table)

    def take(self, positions: Ints, key: int | None) -> Floats:
        """Return a row for each dimension. The key picks a digital shift, which keeps the points' even spread."""
        gray = positions ^ positions >> 1
        low, middle, high = (table.take(gray >> 10 * n & 1023, axis=1) for n, table in enumerate(self._tables))
        points = low ^ middle ^ high
        if key is not None:
            points ^= (hashes(key, np.arange(len(points))) >> np.uint64(64 - SOBOL_BITS)).view(np.int64)[:, None]
        return points * 2.0**-SOBOL_BITS
