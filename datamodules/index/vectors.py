"""Array type aliases, and helpers for indices and for runs (consecutive segments of a flat array)."""

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Keys = NDArray[np.uint64]

Indices = Ints | range
"""Ascending sample indices. A `range` stands for a whole source without taking memory."""


def pick(indices: Indices, positions: Ints) -> Ints:
    """Return `indices[positions]`."""
    return positions + indices.start if isinstance(indices, range) else indices.take(positions)


def as_array(indices: Indices) -> Ints:
    """Return the indices as an array that the caller owns."""
    return np.arange(indices.start, indices.stop, dtype=np.int64) if isinstance(indices, range) else indices.copy()


def select(values: Ints, indices: Indices) -> Ints:
    """Return `values[indices]`."""
    return values[indices.start : indices.stop] if isinstance(indices, range) else values.take(indices, 0)


def are_in(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Mark the values that an ascending array has. `np.isin` takes far longer."""
    if not ordered.size:
        return np.zeros(len(values), bool)
    return ordered.take(ordered.searchsorted(values), mode="clip") == values


def run_starts(lengths: Ints) -> Ints:
    """Return where each run starts when runs of these lengths are laid end to end."""
    return lengths.cumsum() - lengths


def ranges(starts: Ints | int, lengths: Ints) -> Ints:
    """Concatenate `arange(start, start + length)` over all pairs."""
    joined = (starts - run_starts(lengths)).repeat(lengths)
    joined += np.arange(len(joined))
    return joined
