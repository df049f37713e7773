"""Named arrays whose first axis counts the samples, in memory or read on demand."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from datamodules.errors import DataError
from datamodules.index.arrays import Ints
from datamodules.sources.digest import digest
from datamodules.sources.source import Source

_LOADED_AT_MOST = 1 << 31
_DIGESTED_BYTES = 1 << 22
_DIGESTED_ROWS = 256


class LazyArray(ABC):
    """An array that gives rows on request. `take` is NumPy's, along the first axis, so either kind will do."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def take(self, indices: Ints, axis: int) -> np.ndarray:
        """Return a copy of these rows."""


Array = np.ndarray | LazyArray
Arrays = dict[str, Array]


class Rows(LazyArray):
    """Chosen rows of another array."""

    def __init__(self, array: Array, rows: Ints) -> None:
        self._array, self._rows = array, rows
        self.shape, self.dtype = (len(rows), *array.shape[1:]), array.dtype

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        return self._array.take(self._rows.take(indices), 0)


class Windows(LazyArray):
    """For each of the first `count` rows of another array, the row or rows that lie `offsets` after it."""

    def __init__(self, array: Array, count: int, offsets: Ints) -> None:
        self._array, self._offsets = array, offsets
        self.shape, self.dtype = (count, *offsets.shape, *array.shape[1:]), array.dtype

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        rows = np.add.outer(indices, self._offsets).ravel()
        return self._array.take(rows, 0).reshape(len(indices), *self.shape[1:])


class _Converted(LazyArray):
    def __init__(self, array: LazyArray, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self._array, self.dtype, self.shape = array, dtype, shape

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        return np.ascontiguousarray(self._array.take(indices, 0), self.dtype).reshape(len(indices), *self.shape[1:])


@dataclass(eq=False)
class ArraySource(Source):
    """Reads `(inputs, labels, weights)`: three dicts of fresh arrays. A weight that is one number stays one."""

    inputs: Arrays
    targets: Arrays
    weights: dict[str, Array | float]
    origin: str
    class_label: str | None = None
    """The label whose values are class numbers."""

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def read(self, indices: Ints) -> tuple[dict[str, Any], ...]:
        return (
            {name: array.take(indices, 0) for name, array in self.inputs.items()},
            {name: array.take(indices, 0) for name, array in self.targets.items()},
            {name: w if isinstance(w, float) else w.take(indices, 0) for name, w in self.weights.items()},
        )

    def fingerprint(self) -> dict[str, str]:
        # Weights are left out: a restart may well rebalance the loss.
        parts = {"inputs": self.inputs, "targets": self.targets}
        return {part: digest(np.array([_digest(a) for a in arrays.values()], "S")) for part, arrays in parts.items()}

    def describe(self, index: int) -> str:
        return f"sample {index} of {self.origin}"


def converted(array: Array, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
    """Return the samples in another type and shape, laid out for `take`. It copies only if it must."""
    if isinstance(array, LazyArray):
        return _Converted(array, dtype, shape)
    return np.ascontiguousarray(array, dtype).reshape(shape)


def is_in_file(array: Array) -> bool:
    """Whether the rows come from a file, through any views."""
    return is_in_file(array._array) if isinstance(array, Rows | Windows | _Converted) else isinstance(array, LazyArray)


def row_bytes(array: Array) -> int:
    """Return the size of one sample."""
    return max(math.prod(array.shape[1:]) * array.dtype.itemsize, 1)


def in_memory(array: Array, need: str) -> np.ndarray:
    """Return the whole array, for `need`, unless it is too large for that."""
    if isinstance(array, np.ndarray):
        return array
    if (size := len(array) * row_bytes(array)) > _LOADED_AT_MOST:
        raise DataError(f"{need} needs a whole array in memory, and {size / 2**30:.1f} GiB is over the limit of 2 GiB.")
    return array.take(np.arange(len(array)), 0)


def batch_dtype(dtype: np.dtype) -> np.dtype:
    """Return the type that such values have in a batch: torch's default precision, or else their own."""
    double = torch.get_default_dtype() == torch.float64
    if dtype.kind == "f":
        return np.dtype(np.float64 if double else np.float32)
    if dtype.kind == "c":
        return np.dtype(np.complex128 if double else np.complex64)
    return dtype.newbyteorder("=")


def _digest(array: Array) -> str:
    if isinstance(array, np.ndarray):
        return digest(array)
    count = min(max(_DIGESTED_BYTES // row_bytes(array), 2), _DIGESTED_ROWS)
    return digest(array.take(np.arange(count) * (len(array) - 1) // (count - 1), 0))
