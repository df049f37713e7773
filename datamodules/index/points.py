"""Sobol points in the unit cube. Any point can be computed without those before it."""

import numpy as np

from datamodules.index.vectors import Ints

SOBOL_BITS = 30


def sobol_tables(directions: Ints) -> Ints:
    """Return three tables for each dimension, from its row of `SOBOL_BITS` direction numbers.

    A point is the XOR of the directions that its Gray code selects; each table covers ten bits of that code.
    """
    groups, tables = directions.reshape(-1, 3, 10), np.zeros((len(directions), 3, 1), np.int64)
    for bit in range(10):
        tables = np.concatenate([tables, tables ^ groups[:, :, bit, None]], axis=2)
    return tables
