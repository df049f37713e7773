"""Open one NetCDF or Zarr file through xarray, and read its variables some time steps at a time."""

import inspect
import os
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from datamodules import limits
from datamodules.columns.arrays.read.array_files import FORMATS
from datamodules.columns.arrays.read.arrays import LazyArray, row_bytes
from datamodules.columns.arrays.read.signatures import is_netcdf, other_format
from datamodules.columns.arrays.read.zarr_changes import local_arrays
from datamodules.columns.arrays.read.zarr_chunks import Chunks
from datamodules.columns.arrays.read.zarr_store import list_chunks, zarr_store
from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.index import Ints
from datamodules.storage.files import ProcessHandle, reading
from datamodules.storage.reads import Read
from datamodules.storage.scaled import NETCDF_FILL_OF_FLOATS, ScaledNumbers
from datamodules.storage.snapshot import NO_FILES, Snapshot
from datamodules.storage.virtual import is_remote, lists

_NETCDF_SUFFIXES = ".nc", ".nc3", ".nc4", ".cdf", ".netcdf"
_ZARR_FILES = "zarr.json", ".zgroup"
_READ_AT_ONCE = 1 << 25

_netcdf_locks: dict[int, threading.Lock] = {}
"""One for each process. xarray keeps few files open, and may close one that another thread is reading."""


def is_cube(path: Path) -> bool:
    """Whether this is a Zarr store or a NetCDF file: by its suffix, or if that names no format, by its content."""
    if (suffix := path.suffix.lower()) in (*_NETCDF_SUFFIXES, ".zarr"):
        return True
    if path.is_dir():
        return any((path / name).is_file() for name in _ZARR_FILES)
    return suffix not in FORMATS and is_netcdf(path)


def open_cube(path: Path) -> Any:
    """Return an `xarray.Dataset`, for its coordinates, shapes and unpacked types. Its times are still numbers."""
    if not path.is_dir() and (other := other_format(path)):
        raise DataError(f"Cannot read {path} as NetCDF or Zarr. {other}")
    stored = _open_stored(path)
    for name in stored.sizes.keys() & stored.variables.keys():
        limits.CUBE_AXIS.check(stored.sizes[name], f"The axis {name!r} of {path}")
    return _decoded(stored)


def _decoded(stored: Any) -> Any:
    return optional("xarray", "cubes").decode_cf(stored, decode_times=False, decode_timedelta=False)


def _open_stored(path: Path, keeps_chunks: bool = True) -> Any:
    xarray, options = optional("xarray", "cubes"), {}
    if path.is_dir():
        # Consolidated metadata may be stale, but without a listing nothing else says which arrays there are.
        opened, options = zarr_store(path, keeps_chunks), {"engine": "zarr", "consolidated": not lists(path)}
    else:
        optional("h5netcdf", "cubes")
        opened = Path(path)  # A remote file is copied to the cache.
    if "create_default_indexes" in inspect.signature(xarray.open_dataset).parameters:  # From 2025.7.1 on.
        options["create_default_indexes"] = False  # An index reads its coordinate whole, before it can be checked.
    stored = xarray.open_dataset(opened, decode_cf=False, cache=False, chunks=None, **options)
    if path.is_dir():  # Zarr lists its arrays in whatever order their files are read.
        stored = stored[sorted(stored.variables)]
    for name, variable in stored.variables.items():
        fill = variable.attrs.get("_FillValue")
        if variable.dtype.kind in "iu" and fill is not None and np.isnan(fill):  # No integer equals it.
            del variable.attrs["_FillValue"]
        unmarked = variable.attrs.keys().isdisjoint(("_FillValue", "missing_value"))
        if unmarked and variable.dtype.kind == "f" and path.is_file() and name not in stored.dims:
            variable.attrs["_FillValue"] = variable.dtype.type(NETCDF_FILL_OF_FLOATS)
    return stored


class CubeFile:
    """A file that each process opens for itself. It pickles as a path.

    With `keeps_chunks`, those of a remote Zarr store are copied to the cache as they are read.
    """

    def __init__(self, path: Path, keeps_chunks: bool) -> None:
        self.path, self.is_zarr, self._keeps_chunks = path.absolute(), path.is_dir(), keeps_chunks
        self.snapshot, self._handle = NO_FILES if self.is_zarr else Snapshot.of(path), ProcessHandle()
        self.dtypes: dict[str, np.dtype] = {}
        """The type of each variable once it is unpacked, as xarray chooses it. Set it before reading."""
        self._arrays = local_arrays(self.path) if self.is_zarr and isinstance(path, Path) else {}

    def remote_reads(self, name: str, dim: str, rows: Ints) -> Sequence[Read]:
        """Return what `read` will ask a store for, if it is known."""
        with reading(f"{name!r} in {self.path}"):
            chunks = self._chunks_of(name)
            return chunks.reads(rows, self._opened()[0][name].dims.index(dim)) if chunks else ()

    def _opened(self) -> tuple[Any, dict[str, Chunks | None]]:
        return self._handle.get(lambda: (_open_stored(self.path, self._keeps_chunks).variables, {}))

    def _chunks_of(self, name: str) -> Chunks | None:
        if name not in (known := self._opened()[1]):
            known[name] = Chunks.of(self.path, name, self._keeps_chunks) if self.is_zarr else None
        return known[name]

    def read(self, name: str, dims: tuple[str, ...], rows: Ints | None = None) -> np.ndarray:
        """Return a variable with its axes in this order: all of it, or some ascending rows of the first."""
        lock = nullcontext() if self.is_zarr else _netcdf_locks.setdefault(os.getpid(), threading.Lock())
        array = self._arrays.get(name)
        with array.snapshot if array else self.snapshot, reading(f"{name!r} in {self.path}"), lock:
            variable = self._opened()[0][name]
            try:
                stored = self._stored(name, dims, rows)
            finally:  # A chunk that is being written may not unpack.
                if array:
                    array.require_unchanged(rows, 0 if rows is None else variable.dims.index(dims[0]))
            if stored.dtype.kind in "iuf":
                values = ScaledNumbers(variable.attrs, stored.dtype).with_nan(stored, self.dtypes[name])
            else:  # Such as text, which may be stored as single characters.
                part = optional("xarray", "cubes").Dataset({"part": (variable.dims, stored, variable.attrs)})
                values = _decoded(part)["part"].values
            return values.transpose([variable.dims.index(dim) for dim in dims])

    def _stored(self, name: str, dims: tuple[str, ...], rows: Ints | None) -> np.ndarray:
        variable = self._opened()[0][name]
        if rows is None:
            return variable.values
        if chunks := self._chunks_of(name):
            return chunks.take(rows, variable.dims.index(dims[0]))
        consecutive = rows[-1] - rows[0] + 1 == len(rows)
        return variable.isel({dims[0]: slice(int(rows[0]), int(rows[-1]) + 1) if consecutive else rows}).values


class CubeArray(LazyArray):
    """A variable with time as its first axis. Each chunk that holds some of the steps that are taken is read once."""

    def __init__(self, file: CubeFile, name: str, variable: Any, dims: tuple[str, ...], remember: bool) -> None:
        self._file, self._name, self._dims = file, name, dims
        self.shape, self.dtype = tuple(variable.sizes[dim] for dim in dims), variable.dtype.newbyteorder("=")
        chunks = variable.encoding.get("chunks") or variable.encoding.get("chunksizes")
        self.chunk_rows = int(chunks[variable.dims.index(dims[0])]) if chunks else 1
        self._memory = np.empty(self.shape if remember else 0, self.dtype)
        self._remembered = np.zeros(len(self) * remember, bool)
        self.reads_remotely = file.is_zarr and is_remote(file.path)
        if self.reads_remotely:
            list_chunks(file.path / name)  # Now, or each worker would.

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        rows = indices[~self._remembered[indices]] if self._remembered.size else indices
        return self._file.remote_reads(self._name, self._dims[0], rows) if self.reads_remotely else ()

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        rows = np.unique(indices)
        if not self._remembered.size:
            values = self._read(rows)
            return values if np.array_equal(rows, indices) else values.take(rows.searchsorted(indices), 0)
        if (chunks := np.unique(rows[~self._remembered[rows]] // self.chunk_rows)).size:
            rows = np.add.outer(chunks * self.chunk_rows, np.arange(self.chunk_rows)).ravel()
            rows = rows[rows < len(self)]
            self._memory[rows] = self._read(rows)
            self._remembered[rows] = True
        return self._memory.take(indices, 0)

    def _read(self, rows: Ints) -> np.ndarray:
        """Read ascending rows, in pieces that end where a chunk does and bound the memory that unpacking takes."""
        values, chunks = np.empty((len(rows), *self.shape[1:]), self.dtype), rows // self.chunk_rows
        places = np.cumsum(np.diff(chunks, prepend=chunks[:1]) > 0)
        at_once = max(_READ_AT_ONCE // (row_bytes(self) * self.chunk_rows), 1)
        for piece in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(places // at_once)) + 1):
            values[piece[0] : piece[-1] + 1] = self._file.read(self._name, self._dims, rows[piece])
        return values


class OneStep(LazyArray):
    """A variable of a file that holds one time, and has no axis for it."""

    def __init__(self, file: CubeFile, name: str, variable: Any, dims: tuple[str, ...]) -> None:
        self._file, self._name, self._dims = file, name, dims
        self.shape, self.dtype = (1, *(variable.sizes[dim] for dim in dims)), variable.dtype.newbyteorder("=")

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        return self._file.read(self._name, self._dims)[None].take(indices, 0)
