"""A ragged gather's index work in single calls; NumPy would take a dozen on tiny arrays. Imported on first use."""

import numba
import numpy as np

from datamodules.index.arrays import Ints


@numba.njit(nogil=True, cache=True, boundscheck=True)
def totals(amounts: Ints, indices: Ints) -> Ints:
    """Return 0 and the running totals of `amounts[indices]`."""
    bounds = np.zeros(len(indices) + 1, np.int64)
    for slot in range(len(indices)):
        bounds[slot + 1] = bounds[slot] + amounts[indices[slot]]
    return bounds


@numba.njit(nogil=True, cache=True)
def join_runs(starts: Ints, lengths: Ints, indices: Ints) -> tuple[Ints, Ints, Ints]:
    """Lay these samples' runs end to end. Return their bounds, and each item's stored position and slot."""
    bounds = totals(lengths, indices)
    positions, slots = np.empty(bounds[-1], np.int64), np.empty(bounds[-1], np.int64)
    for slot in range(len(indices)):
        shift = starts[indices[slot]] - bounds[slot]
        for item in range(bounds[slot], bounds[slot + 1]):
            positions[item], slots[item] = item + shift, slot
    return bounds, positions, slots
