"""Numba kernels that draw points in a box. Importing numba is slow, so this module is imported on first use.

Each fills `out`, of shape (dimensions, points, 1), with the points at `indices` of the sequence that `key` chooses.
A row of `box` is a dimension's lowest value and its width.
"""

import numpy as np

from datamodules.index import SOBOL_BITS, Floats, Ints, Keys
from datamodules.loader.compiled_keys import hashed, unit
from datamodules.loader.compiling import kernel


@kernel(nogil=False)
def uniform_points(indices: Ints, key: np.uint64, salts: Keys, box: Floats, out: np.ndarray) -> None:
    """Draw each coordinate on its own, with one salt for each dimension."""
    keys = np.empty(len(indices), np.uint64)
    for row in range(len(indices)):
        keys[row] = hashed(key, indices[row])
    for axis in range(len(box)):
        low, width, salt = box[axis, 0], box[axis, 1], salts[axis]
        for row in range(len(indices)):
            out[axis, row, 0] = low + width * unit(keys[row] ^ salt)


@kernel(nogil=False)
def sobol_points(indices: Ints, key: np.uint64, tables: Ints, box: Floats, out: np.ndarray) -> None:
    """Write Sobol's points from `sobol_tables`. The key picks a digital shift, which keeps their even spread."""
    for axis in range(len(box)):
        low, width, table = box[axis, 0], box[axis, 1], tables[axis]
        shift = np.int64(hashed(key, axis) >> np.uint64(64 - SOBOL_BITS))
        for row in range(len(indices)):
            gray = indices[row] ^ indices[row] >> 1
            cell = table[0, gray & 1023] ^ table[1, gray >> 10 & 1023] ^ table[2, gray >> 20 & 1023] ^ shift
            out[axis, row, 0] = low + width * (cell * 2.0**-SOBOL_BITS)
