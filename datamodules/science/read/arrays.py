"""Arrays whose first axis counts the samples, in memory or read on demand."""

import math
from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any

import numpy as np

from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.loader import as_numpy
from datamodules.storage.packing import FILL_IN
from datamodules.tables.store import Kind

_LOADED_AT_MOST = 1 << 31


class LazyArray(ABC):
    """An array whose rows are read on demand. `take` matches NumPy's on axis 0, so callers can use either."""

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


class TimeWindows(LazyArray):
    """Sliding windows over another array: sample i, for i under `count`, is its row or rows at `i + offsets`."""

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


def converted(array: Array, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
    """Return the array in another dtype and shape, contiguous so that `take` is fast. It copies only if it must."""
    if isinstance(array, LazyArray):
        return _Converted(array, dtype, shape)
    return np.ascontiguousarray(array, dtype).reshape(shape)


def is_in_file(array: Array) -> bool:
    """Whether the rows come from a file, through any views."""
    return (
        is_in_file(array._array) if isinstance(array, Rows | TimeWindows | _Converted) else isinstance(array, LazyArray)
    )


def row_bytes(array: Array) -> int:
    """Return the size of one sample in bytes."""
    return max(math.prod(array.shape[1:]) * array.dtype.itemsize, 1)


def in_memory(array: Array, need: str) -> np.ndarray:
    """Load the whole array, unless it is too large. `need` names what requires it, for the error message."""
    if isinstance(array, np.ndarray):
        return array
    if (size := len(array) * row_bytes(array)) > _LOADED_AT_MOST:
        raise DataError(f"{need} needs a whole array in memory, and {size / 2**30:.1f} GiB is over the limit of 2 GiB.")
    return array.take(np.arange(len(array)), 0)


def batch_dtype(dtype: np.dtype, double: bool) -> np.dtype:
    """Return the dtype used in batches: single or double precision for floats and complex values, else the same one."""
    if dtype.kind == "f":
        return np.dtype(np.float64 if double else np.float32)
    if dtype.kind == "c":
        return np.dtype(np.complex128 if double else np.complex64)
    return dtype.newbyteorder("=")


def as_samples(value: Any, what: str, kind: Kind = Kind.NUMBERS) -> Array:
    """Return the value as an array of numbers, or of text if the kind allows it, with an axis of samples."""
    refuse_missing(value, what)
    text = kind is not Kind.NUMBERS
    try:
        array = value if isinstance(value, LazyArray) else as_numpy(value)
        if text and isinstance(array, np.ndarray) and (integers := _large_integers(value, array)) is not None:
            if integers.dtype.hasobject and kind is Kind.IDENTIFIERS:
                return integers
            array = array if integers.dtype.hasobject else integers
        if isinstance(array, np.ndarray) and array.dtype.kind in "OST":
            items = [item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()]
            if all(isinstance(item, str) for item in items):
                array = np.array(items, str).reshape(array.shape)
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} is not an array: {error}") from error
    if array.dtype.kind not in ("biufcU" if text else "biufc"):
        held = "text" if array.dtype.kind == "U" else f"values of type {array.dtype}"
        raise DataError(f"{what} holds {held}, where numbers are needed.")
    if not array.shape:
        raise DataError(f"{what} is a single value, where one for each sample is needed.")
    if array.dtype.kind == "U" and isinstance(value, list | tuple):  # NumPy spells a NaN among text as "nan".
        given = np.array(value, object)
        _refuse_marked(np.not_equal(given, given), what)
    return array


def refuse_missing(value: Any, what: str) -> None:
    """Refuse masked or null values, which would turn into whatever lies under the mask, or into NaN."""
    if isinstance(value, np.ma.MaskedArray):
        _refuse_marked(np.ma.getmask(value), what)
    elif isinstance(value, list | tuple):
        if any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, value))):
            _refuse_marked([np.ma.is_masked(item) for item in value], what)
    elif hasattr(value, "isna"):  # pandas. In a column of plain floats, NaN is a value, as it is in NumPy.
        dtypes = value.dtypes if value.ndim == 2 else [value.dtype]
        nullable = [not isinstance(dtype, np.dtype) or dtype.hasobject for dtype in dtypes]
        _refuse_marked(any(nullable) and np.asarray(value.isna()) & nullable, what)
    elif hasattr(value, "is_null"):  # Arrow and Polars.
        _refuse_marked(value.is_null(), what)


def _refuse_marked(marks: Any, what: str) -> None:
    if (missing := np.atleast_1d(marks)).any():
        sample = np.unravel_index(missing.argmax(), missing.shape)[0]
        raise DataError(f"{what} has a missing value at sample {sample}. {FILL_IN}")


def _large_integers(value: Any, array: np.ndarray) -> np.ndarray | None:
    """Return Python's integers exactly, if NumPy made floats or objects of them since some are over int64."""
    rounded = isinstance(value, list | tuple) and array.dtype.kind == "f" and np.abs(array).max(initial=0) >= 2**53
    if not array.ndim or not array.size or not (rounded or array.dtype.hasobject):
        return None
    given = np.array(value, object).ravel()
    if not all(isinstance(item, Integral) for item in given):
        return None
    items = list(map(int, given))
    low, high = min(items), max(items)
    dtype = np.int64 if low >= -(2**63) and high < 2**63 else np.uint64 if low >= 0 and high < 2**64 else object
    return np.array(items, dtype).reshape(array.shape)
