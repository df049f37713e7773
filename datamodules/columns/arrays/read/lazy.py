"""Arrays that stay in their files. They pickle as a path, and each process opens the file for itself."""

import math
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from datamodules.columns.arrays.read.arrays import Array, LazyArray, middles_of
from datamodules.errors import RefusalError
from datamodules.index import Ints
from datamodules.rules import is_old_run
from datamodules.storage.bus_errors import catch_bus_errors
from datamodules.storage.files import ProcessHandle, reading
from datamodules.storage.hdf5 import open_hdf5
from datamodules.storage.mapping import mapped
from datamodules.storage.scaled import FILL_IN, CheckedNumbers
from datamodules.storage.snapshot import Snapshot

LAZY_FROM = 1 << 26
"""Smaller arrays are read whole."""
_JOINED_OVER_ONE = 4
"""So are parts in several files up to so many times that in all, since a batch is slower to read from many files."""
_KEPT_OPEN = 64
"""More files than this are opened for each read, since a process may have only so many open files and maps."""


def is_large(shape: tuple[int, ...], dtype: np.dtype, among: float = 1) -> bool:
    """Whether such an array should stay in its file. With its parts in other files it is `among` times as large."""
    size = math.prod(shape) * dtype.itemsize
    if dtype.kind not in "biufcV" or not shape:
        return False
    # An old run loaded small parts, and its fingerprint is of all their values.
    return size >= LAZY_FROM or (size * among >= _JOINED_OVER_ONE * LAZY_FROM and not is_old_run())


def join_complex(values: np.ndarray) -> np.ndarray:
    """Turn MATLAB's pairs of `real` and `imag` into complex numbers."""
    return values["real"] + 1j * values["imag"] if values.dtype.names == ("real", "imag") else values


class _InFile(LazyArray):
    def __init__(self, path: Path, shape: tuple[int, ...], stored: np.dtype, among: float) -> None:
        self._path, self.shape, self._stored = path.absolute(), shape, stored
        self.dtype = join_complex(np.empty(0, stored)).dtype
        self._seen, self._handle = Snapshot.of(path), ProcessHandle() if among <= _KEPT_OPEN else None

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        with self._seen, reading(self._path):
            return join_complex(self._read(self._opened(), indices))

    def _opened(self) -> Any:
        return self._handle.get(self._open) if self._handle else self._open()

    @abstractmethod
    def _open(self) -> Any: ...

    @abstractmethod
    def _read(self, opened: Any, indices: Ints) -> np.ndarray: ...


class MappedArray(_InFile):
    """Values that lie in one run of a file, as in .npy, and in .npz without compression and HDF5 without chunks."""

    def __init__(
        self,
        path: Path,
        shape: tuple[int, ...],
        stored: np.dtype,
        offset: int,
        order: Literal["C", "F"],
        among: float = 1,
    ) -> None:
        super().__init__(path, shape, stored, among)
        self._offset, self._order = offset, order

    def _open(self) -> np.ndarray:
        content = mapped(self._path, watched=True)
        return np.ndarray(self.shape, self._stored, content.data, self._offset, order=self._order)

    def middles(self, indices: Ints, count: int) -> np.ndarray:
        with self._seen, reading(self._path):
            catch_bus_errors()
            return join_complex(np.array(middles_of(self._opened(), indices, count)))

    def copied(self, field: str | None = None) -> np.ndarray:
        """Read all the values as they are stored, or one field of each record."""
        with self._seen:
            return np.array(self._open() if field is None else self._open()[field])

    def _read(self, opened: np.ndarray, indices: Ints) -> np.ndarray:
        catch_bus_errors()
        # `take` would first copy all of an array that is transposed or unaligned.
        return opened.take(indices, 0) if opened.flags.c_contiguous and opened.flags.aligned else opened[indices]


class ChunkedArray(_InFile):
    """An HDF5 data set that only the library can read. MATLAB stores its axes in reverse."""

    def __init__(
        self, path: Path, shape: tuple[int, ...], stored: np.dtype, name: str, reverse: bool, among: float
    ) -> None:
        super().__init__(path, shape, stored, among)
        self._name, self._reverse = name, reverse

    def _open(self) -> Any:
        return open_hdf5(self._path)[self._name]

    def _read(self, opened: Any, indices: Ints) -> np.ndarray:
        rows, places = np.unique(indices, return_inverse=True)  # HDF5 wants them ascending and distinct.
        wanted = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows
        return (opened[..., wanted].T if self._reverse else opened[wanted])[places]


class _Unpacked(LazyArray):
    def __init__(self, array: LazyArray, numbers: CheckedNumbers) -> None:
        self._array, self._numbers, self.shape, self.dtype = array, numbers, array.shape, numbers.dtype

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        return self._numbers.rows(self._array.take(indices, 0), indices)


def unpacked(dataset: Any, array: Array, what: str) -> Array:
    """Apply an h5py data set's scale and marks of missing values to the array that was read from it."""
    if dataset.dtype.kind not in "iuf" or not dataset.shape or (numbers := CheckedNumbers(dataset, what)).is_plain:
        return array
    return _Unpacked(array, numbers) if isinstance(array, LazyArray) else numbers.rows(array)


class _Finite(LazyArray):
    def __init__(self, array: LazyArray, what: str) -> None:
        self._array, self._what, self.shape, self.dtype = array, what, array.shape, array.dtype

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        if (row := _first_not_finite(rows := self._array.take(indices, 0))) is not None:
            raise not_finite(self._what, rows[row], int(indices[row]))
        return rows

    def middles(self, indices: Ints, count: int) -> np.ndarray:
        return self._array.middles(indices, count)


def finite(array: Array, what: str, keeps: Callable[[], bool]) -> Array:
    """Refuse NaN and infinity, unless `keeps` says otherwise. An array in a file is checked as its rows are read."""
    if array.dtype.kind not in "fc":
        return array
    if isinstance(array, LazyArray):
        return array if keeps() else _Finite(array, what)
    if (row := _first_not_finite(array)) is not None and not keeps():
        raise not_finite(what, array[row], row)
    return array


def _first_not_finite(rows: np.ndarray) -> int | None:
    if np.isfinite(np.einsum(rows, list(range(rows.ndim)), [])):  # The quickest pass there is, and it makes no copy.
        return None
    marks = np.isfinite(rows)
    return None if marks.all() else int(np.unravel_index(marks.argmin(), marks.shape)[0])


def not_finite(what: str, sample: np.ndarray, index: int | None = None) -> RefusalError:
    """Return the error for a sample with NaN or infinity. Without its `index`, `what` says where it lies."""
    where = "" if index is None else f" at sample {index}"
    return RefusalError(
        f"{what} has {'NaN' if np.isnan(sample).any() else 'an infinite value'}{where}, which would make "
        f"the loss NaN. {FILL_IN} If the model or a transform deals with it, set `missing` to keep."
    )
