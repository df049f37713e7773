"""Numba kernels for the indices of a ragged gather, in place of a dozen tiny NumPy calls. Imported on first use."""

import numpy as np

from datamodules.index import Ints
from datamodules.loader.compiling import kernel


@kernel(boundscheck=True)
def totals(amounts: Ints, indices: Ints) -> Ints:
    """Return 0 and the running totals of `amounts[indices]`."""
    bounds = np.zeros(len(indices) + 1, np.int64)
    for slot in range(len(indices)):
        bounds[slot + 1] = bounds[slot] + amounts[indices[slot]]
    return bounds


@kernel()
def join_runs(starts: Ints, lengths: Ints, indices: Ints) -> tuple[Ints, Ints, Ints]:
    """Plan the concatenation of these samples' runs (their slices of a stored array).

    Return the runs' bounds in the batch and, for each item, its stored position and its sample's slot in the batch.
    """
    bounds = totals(lengths, indices)
    positions, slots = np.empty(bounds[-1], np.int64), np.empty(bounds[-1], np.int64)
    for slot in range(len(indices)):
        shift = starts[indices[slot]] - bounds[slot]
        for item in range(bounds[slot], bounds[slot + 1]):
            positions[item], slots[item] = item + shift, slot
    return bounds, positions, slots
