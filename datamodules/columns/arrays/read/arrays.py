"""Arrays whose first axis counts the samples, in memory or read on demand."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from numbers import Integral
from typing import Any

import numpy as np

from datamodules import limits
from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.index.texts import as_values, is_text
from datamodules.loader import as_numpy
from datamodules.rows.tables.names import Kind
from datamodules.storage.reads import Read
from datamodules.storage.scaled import FILL_IN


class LazyArray(ABC):
    """An array whose rows are read on demand. `take` matches NumPy's on axis 0, so callers can use either."""

    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows = 1
    """How many rows are stored together, and so are best read together."""
    least_read = 0
    """The bytes that reading a row costs as much as, however small it is."""
    reads_remotely = False

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def take(self, indices: Ints, axis: int) -> np.ndarray:
        """Return a copy of these rows."""

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        """Return what `take` will ask a store for."""
        return ()

    def middles(self, indices: Ints, count: int) -> np.ndarray:
        """Return so many values from the middle of each of these ascending rows, and read no more than it must."""
        return middles_of(self.take(indices, 0), slice(None), count)

    def chunk_numbers(self) -> Ints:
        """Return a number for each row, which rows that are stored together share."""
        return np.arange(len(self)) // self.chunk_rows


Array = np.ndarray | LazyArray
Arrays = dict[str, Array]

read_ahead: ContextVar[dict[Any, Any] | None] = ContextVar("read_ahead", default=None)
"""While a batch is read, where an array leaves what it has read for others, so that their file is opened once."""


def middles_of(array: Array, indices: Ints | slice, count: int) -> np.ndarray:
    """Do what `LazyArray.middles` does, for any array."""
    if isinstance(array, LazyArray):
        assert not isinstance(indices, slice)
        return array.middles(indices, count)
    size = math.prod(array.shape[1:])
    places = np.arange(first := max(size - count, 0) // 2, min(first + count, size))
    if array.ndim <= 2:
        return array.reshape(len(array), size)[indices, places[0] : places[-1] + 1]
    return array[
        (
            (np.arange(len(array)) if isinstance(indices, slice) else indices)[:, None],
            *np.unravel_index(places, array.shape[1:]),
        )
    ]


class ChosenRows(LazyArray):
    """Chosen rows of another array."""

    def __init__(self, array: Array, rows: Ints) -> None:
        self._array, self._rows = array, rows
        self.shape, self.dtype, self.chunk_rows = (len(rows), *array.shape[1:]), array.dtype, chunk_rows(array)
        self.reads_remotely = reads_remotely(array)

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        return remote_reads(self._array, self._rows.take(indices))

    def chunk_numbers(self) -> Ints:
        return _chunk_numbers(self._array)[self._rows]

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        return self._array.take(self._rows.take(indices), 0)


class TimeWindows(LazyArray):
    """Sliding windows over an array of steps: sample i, for i under `count`, is its row or rows at `i + offsets`.

    The offsets are one number, or consecutive ones.
    """

    def __init__(self, steps: Array, count: int, offsets: Ints) -> None:
        self.steps, self.offsets = steps, offsets
        self.shape, self.dtype = (count, *offsets.shape, *steps.shape[1:]), steps.dtype
        self.reads_remotely = reads_remotely(steps)

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        return remote_reads(self.steps, np.unique(np.add.outer(indices, self.offsets)))

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        steps = self.steps
        if isinstance(steps, np.ndarray) and self.offsets.ndim and steps.flags.c_contiguous and steps.size:
            # Each window is one item of this view, and so is copied in one piece.
            step = steps.nbytes // len(steps)
            view = np.ndarray(
                self.shape[0], f"V{self.offsets.size * step}", steps, int(self.offsets[0]) * step, (step,)
            )
            return view[indices].view(self.dtype).reshape(len(indices), *self.shape[1:])
        return take_together([self], indices)[0]


def take_together(windows: Sequence[TimeWindows], indices: Ints) -> list[np.ndarray]:
    """Take from several windows over the same steps, and read each step that they need only once."""
    wanted = [np.add.outer(indices, each.offsets) for each in windows]
    rows = np.unique(np.concatenate([each.ravel() for each in wanted]))
    steps = windows[0].steps.take(rows, 0)
    return [steps.take(rows.searchsorted(each), 0) for each in wanted]


def steps_of(array: Array) -> Array:
    """Return what windows are cut from, or any other array as it is."""
    return array.steps if isinstance(array, TimeWindows) else array


def with_steps(array: Array, steps: Array) -> Array:
    """Return the same windows over new time steps. For any other array, return `steps`."""
    return TimeWindows(steps, len(array), array.offsets) if isinstance(array, TimeWindows) else steps


class _Stacked(LazyArray):
    def __init__(self, parts: Sequence[Array]) -> None:
        self._parts, self._bounds = parts, np.cumsum([0, *map(len, parts)])
        self.shape, self.dtype = (int(self._bounds[-1]), *parts[0].shape[1:]), np.result_type(*(p.dtype for p in parts))
        self.chunk_rows, self.reads_remotely = max(map(chunk_rows, parts)), any(map(reads_remotely, parts))

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        owners = self._bounds.searchsorted(indices, "right") - 1
        own = ((self._parts[n], indices[owners == n] - self._bounds[n]) for n in np.unique(owners).tolist())
        return [read for part, rows in own for read in remote_reads(part, rows)]

    def chunk_numbers(self) -> Ints:
        return np.concatenate([_chunk_numbers(part) + at for part, at in zip(self._parts, self._bounds, strict=False)])

    def middles(self, indices: Ints, count: int) -> np.ndarray:
        each = zip(self._parts, np.split(indices, indices.searchsorted(self._bounds[1:-1])), self._bounds, strict=False)
        return np.concatenate(
            [middles_of(part, own - at, count) for part, own, at in each if own.size], dtype=self.dtype
        )

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        rows, owners = (
            np.empty((len(indices), *self.shape[1:]), self.dtype),
            self._bounds.searchsorted(indices, "right"),
        )
        for owner in np.unique(owners).tolist():
            rows[owners == owner] = self._parts[owner - 1].take(indices[owners == owner] - self._bounds[owner - 1], 0)
        return rows


def stacked(parts: Mapping[str, Array], name: str) -> Array:
    """Put the arrays of several files one after another, without reading those that stay in their files."""
    (origin, first), *others = parts.items()
    for other, part in others:
        if part.shape[1:] != first.shape[1:] or (part.dtype.kind in "biufc") != (first.dtype.kind in "biufc"):
            raise DataError(
                f"A sample of {name!r} is {first.dtype} of shape {first.shape[1:]} in {origin}, but {part.dtype} of "
                f"shape {part.shape[1:]} in {other}."
            )
    loaded = [part for part in parts.values() if isinstance(part, np.ndarray)]
    return first if not others else np.concatenate(loaded) if len(loaded) == len(parts) else _Stacked([*parts.values()])


def spread(values: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Put the values in the rows that a mask marks. Each other row repeats one of them."""
    return values if marked.all() else values[np.maximum(np.cumsum(marked) - 1, 0)]


class _Converted(LazyArray):
    def __init__(self, array: LazyArray, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        self._array, self.dtype, self.shape, self.chunk_rows = array, dtype, shape, array.chunk_rows
        self.reads_remotely = array.reads_remotely

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        return self._array.remote_reads(indices)

    def chunk_numbers(self) -> Ints:
        return self._array.chunk_numbers()

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        return np.ascontiguousarray(self._array.take(indices, 0), self.dtype).reshape(len(indices), *self.shape[1:])

    def middles(self, indices: Ints, count: int) -> np.ndarray:
        return self._array.middles(indices, count).astype(self.dtype)


def converted(array: Array, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
    """Return the array in another dtype and shape, contiguous so that `take` is fast. It copies only if it must."""
    if isinstance(array, LazyArray):
        return _Converted(array, dtype, shape)
    return np.ascontiguousarray(array, dtype).reshape(shape)


def is_in_file(array: Array) -> bool:
    """Whether the rows come from a file, through any views."""
    array = steps_of(array)
    return is_in_file(array._array) if isinstance(array, ChosenRows | _Converted) else isinstance(array, LazyArray)


def chunk_rows(array: Array) -> int:
    """Return how many rows are best read together."""
    return array.chunk_rows if isinstance(array, LazyArray) else 1


def reads_remotely(array: Any) -> bool:
    """Whether taking rows asks a store for them."""
    return isinstance(array, LazyArray) and array.reads_remotely


def remote_reads(array: Array, indices: Ints) -> Sequence[Read]:
    """Return what taking these rows asks for."""
    return array.remote_reads(indices) if isinstance(array, LazyArray) and array.reads_remotely else ()


def chunk_starts(array: Array) -> Ints:
    """Return the first row of each chunk."""
    return np.flatnonzero(np.diff(_chunk_numbers(array), prepend=-1))


def _chunk_numbers(array: Array) -> Ints:
    return array.chunk_numbers() if isinstance(array, LazyArray) else np.arange(len(array))


def row_bytes(array: Array) -> int:
    """Return the size of one sample in bytes."""
    return max(math.prod(array.shape[1:]) * array.dtype.itemsize, 1)


def in_memory(array: Array, need: str) -> np.ndarray:
    """Load the whole array, unless it is too large. `need` names what requires it, for the error message."""
    if isinstance(array, np.ndarray):
        return array
    if (size := len(array) * row_bytes(array)) > (limit := limits.LOADED_ARRAY).most:
        raise DataError(
            f"{need} needs a whole array in memory, and {size / 2**30:.1f} GiB is over the limit of {limit}."
        )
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
    text = kind in (Kind.EITHER, Kind.IDENTIFIERS)
    try:
        if kind is Kind.TIMES and getattr(getattr(value, "dtype", None), "tz", None):  # pandas, with a time zone.
            value = value.to_numpy("datetime64[us]")
        array = (
            value
            if isinstance(value, LazyArray)
            else (as_values if isinstance(value, list | tuple) else as_numpy)(value)
        )
        if text and isinstance(array, np.ndarray) and (integers := _large_integers(value, array)) is not None:
            if integers.dtype.hasobject and kind is Kind.IDENTIFIERS:
                return integers
            array = array if integers.dtype.hasobject else integers
        if isinstance(array, np.ndarray) and array.dtype.kind in "OST":
            items = [item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()]
            if all(isinstance(item, str) for item in items):
                array = np.array(items, object).reshape(array.shape)
        if kind is Kind.TIMES and is_text(array) and all(str(item).isdecimal() for item in np.asarray(array).flat):
            array = np.asarray(array).astype(np.float64)  # Such as 2024013123.
    except (TypeError, ValueError) as error:
        raise DataError(f"{what} is not an array: {error}") from error
    if array.dtype.kind not in ("iufMm" if kind is Kind.TIMES else "biufc") and not (text and is_text(array)):
        held = "text" if is_text(array) else f"values of type {array.dtype}"
        needed = "numbers or datetime64" if kind is Kind.TIMES else "numbers"
        raise DataError(f"{what} holds {held}, where {needed} are needed.")
    if not array.shape:
        raise DataError(
            f"{what} is a single value, where one for each sample is needed. To leave it out, name the other arrays "
            "in `inputs`. If it describes a whole file, set `each_file` to series or sample."
        )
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
