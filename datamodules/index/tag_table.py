"""Which classes each sample has, where it can have several, in memory that follows the tags that are given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from datamodules.index.keys import hashes
from datamodules.index.vectors import Ints, Keys, ranges

_FEW_CLASSES = 32


@dataclass(frozen=True, eq=False)
class Tags:
    """Stands for an array of 0 and 1 of shape (samples, classes). Indexing it, or `take`, fills in those rows alone."""

    bounds: Ints
    """Sample n has the classes `numbers[bounds[n] : bounds[n + 1]]`, which ascend."""
    numbers: np.ndarray
    classes: int
    dtype: np.dtype[Any] = np.dtype(bool)  # noqa: RUF009

    ndim = 2

    @classmethod
    def of(cls, table: Any) -> "Tags":
        """Read an array, or a sparse matrix of SciPy's."""
        if isinstance(table, Tags):
            return table
        table = table if hasattr(table, "tocsr") else np.asarray(table, bool)
        samples, numbers = table.nonzero()
        return cls.of_pairs(samples, numbers, table.shape)

    @classmethod
    def of_pairs(cls, samples: np.ndarray, numbers: np.ndarray, shape: tuple[int, ...]) -> "Tags":
        """Give each of these samples the class beside it. Pairs may come in any order, and repeat."""
        count, classes = shape
        cells = samples.astype(np.int64) * classes
        cells += numbers
        if (cells[1:] <= cells[:-1]).any():
            cells.sort()
            cells = cells[np.append(True, cells[1:] != cells[:-1])]
        bounds = cells.searchsorted(np.arange(count + 1) * classes)
        cells %= max(classes, 1)
        return cls(bounds, cells.astype(np.int32), int(classes))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and of classes."""
        return len(self), self.classes

    @property
    def size(self) -> int:
        """The number of cells in the array that it stands for."""
        return len(self) * self.classes

    def lengths(self) -> Ints:
        """Count each sample's tags."""
        return np.diff(self.bounds)

    def counts(self) -> Ints:
        """Count each class's samples."""
        return np.bincount(self.numbers, minlength=self.classes)

    def samples(self) -> Ints:
        """Return the sample of each entry of `numbers`."""
        return np.arange(len(self)).repeat(self.lengths())

    def row_hashes(self, key: int) -> Keys:
        """Return a key for each sample's set of tags."""
        return np.diff(np.append(np.uint64(0), hashes(key, self.numbers).cumsum())[self.bounds])

    def spelled(self, names: Sequence[object], separator: str) -> list[str]:
        """Return the names of each sample's tags as one text."""
        each = [str(names[number]) for number in self.numbers.tolist()]
        return [separator.join(each[start:stop]) for start, stop in pairwise(self.bounds.tolist())]

    def rows(self, indices: np.ndarray) -> "Tags":
        """Return the tags of these samples, or of those that a mask marks."""
        starts = self.bounds[:-1][indices]
        lengths = self.bounds[1:][indices] - starts
        return replace(self, bounds=np.append(0, lengths.cumsum()), numbers=self.numbers[ranges(starts, lengths)])

    def renumbered(self, places: Ints, classes: int) -> "Tags":
        """Turn class c into class `places[c]` of so many."""
        return replace(Tags.of_pairs(self.samples(), places[self.numbers], (len(self), classes)), dtype=self.dtype)

    def as_targets(self) -> "np.ndarray | Tags":
        """Return them as float32. With few classes that is the array itself, from which batches come quickest."""
        targets = replace(self, dtype=np.dtype(np.float32))
        return np.asarray(targets) if self.classes <= _FEW_CLASSES else targets

    def take(self, indices: Ints, axis: int = 0) -> np.ndarray:
        """Return these samples' rows of the array."""
        return self[indices] if axis == 0 else np.asarray(self).take(indices, axis)

    def __getitem__(self, key: Any) -> np.ndarray:
        if isinstance(key, tuple):
            return np.asarray(self)[key]
        indices = np.arange(*key.indices(len(self))) if isinstance(key, slice) else np.asarray(key)
        return np.asarray(self.rows(indices)) if indices.ndim else self[indices[None]][0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        table = np.zeros(self.shape, self.dtype if dtype is None else dtype)
        table[self.samples(), self.numbers] = 1
        return table


Strata = np.ndarray | Tags
"""For each sample the number of its class, or its tags."""


def strata_of(strata: Strata, indices: np.ndarray) -> Any:
    """Return the classes or tags of these samples, or of those that a mask marks."""
    return strata.rows(indices) if isinstance(strata, Tags) else strata[indices]
