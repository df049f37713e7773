"""Array type aliases, and helpers for indices and for runs (consecutive segments of a flat array)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Keys = NDArray[np.uint64]

Indices = Ints | range
"""Ascending sample indices. A `range` stands for a whole source without taking memory."""

Keep = Callable[[int, Callable[[], Ints]], Ints]
"""Returns what a function computes for a key, perhaps from a copy that other processes share."""

_COUNTED_AT_ONCE = 1 << 17


def computed(key: int, compute: Callable[[], Ints]) -> Ints:
    """The `Keep` that keeps nothing."""
    return compute()


def pick(indices: Indices, positions: Ints) -> Ints:
    """Return `indices[positions]`."""
    return positions + indices.start if isinstance(indices, range) else indices.take(positions)


def as_array(indices: Indices) -> Ints:
    """Return the indices as an array that the caller owns."""
    return np.arange(indices.start, indices.stop, dtype=np.int64) if isinstance(indices, range) else indices.copy()


def select(values: np.ndarray, indices: Indices) -> np.ndarray:
    """Return `values[indices]`."""
    if isinstance(indices, range):
        return values[indices.start : indices.stop : indices.step]
    return values.take(indices, 0)


@dataclass(frozen=True, eq=False)
class Selected:
    """Stands for `values[indices]` where that is only read in slices, and so takes no memory."""

    values: np.ndarray
    indices: Indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, part: slice) -> np.ndarray:
        return select(self.values, self.indices[part])

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.values.shape[1:]


def counts_of(labels: Ints | Selected) -> Ints:
    """Like `np.bincount`, which would copy all the labels."""
    counts = np.zeros(0, np.int64)
    for start in range(0, len(labels), _COUNTED_AT_ONCE):
        more = np.bincount(labels[start : start + _COUNTED_AT_ONCE], minlength=len(counts))
        more[: len(counts)] += counts
        counts = more
    return counts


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
