"""Read named arrays from NumPy, torch, MATLAB and HDF5 files, never in a way that could run code from the file."""

import math
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datamodules import limits
from datamodules.columns.arrays.read.arrays import Array, Arrays, as_samples, stacked
from datamodules.columns.arrays.read.lazy import ChunkedArray, MappedArray, finite, is_large, join_complex, unpacked
from datamodules.columns.arrays.read.signatures import is_hdf5, other_format
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.reshaping import common_length
from datamodules.columns.arrays.zones import offsets_in
from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.rows.tables.names import Kind
from datamodules.storage.files import reading
from datamodules.storage.hdf5 import check_read, open_hdf5
from datamodules.storage.snapshot import NO_FILES, Snapshot

Readers = dict[str, Callable[[], Any]]


class ArrayStore(SampleStore):
    """Named arrays. It holds a function for each name, which reads that array when it is asked for.

    `keeps_nan` is asked if an array may hold NaN.
    """

    snapshot: Snapshot

    def __init__(self, readers: Readers, origin: str, keeps_nan: Callable[[], bool], seen: Snapshot = NO_FILES) -> None:
        self._readers, self.origin, self.names, self.snapshot = readers, origin, list(readers), seen
        self._keeps_nan = keeps_nan

    def load(self, kinds: Mapping[str, Kind]) -> Arrays:
        return {name: self.checked(name, self.stored(name), kind) for name, kind in kinds.items()}

    def stored(self, name: str) -> Any:
        """Return an array as it is stored, which may be a single value."""
        what = f"{name!r} in {self.origin}"
        with self.snapshot, reading(what):
            values = self._readers[name]()
            if type(values).__module__.startswith("h5py."):  # A data set that the user opened.
                check_read(values, whole=True)
                values = unpacked(values, np.asarray(values), what)
        return values

    def checked(self, name: str, values: Any, kind: Kind) -> Array:
        """Return such values as samples, if they are of this kind."""
        array = as_samples(values, what := f"{name!r} in {self.origin}", kind)
        # Groups and times are refused with NaN in any case.
        return finite(array, what, self._keeps_nan) if kind <= Kind.EITHER else array

    def offsets(self, name: str, times: np.ndarray) -> np.ndarray | None:
        with self.snapshot, reading(f"{name!r} in {self.origin}"):
            zone = getattr(getattr(self._readers[name](), "dtype", None), "tz", None)
        return offsets_in(times, zone) if zone else None


class JoinedStore(SampleStore):
    """Several files with the same arrays, one after another."""

    def __init__(self, parts: list[ArrayStore]) -> None:
        self._parts, self.names, self.first_part = parts, parts[0].names, parts[0]
        self.snapshot = Snapshot.joined([part.snapshot for part in parts])
        self.origin = f"{parts[0].origin} (the first of {len(parts)} files)"
        self._counts: dict[SampleStore, int] = {}

    def load(self, kinds: Mapping[str, Kind]) -> Arrays:
        loaded = {}
        for part in self._parts:
            spelled = {name: part.find(name, "path") for name in kinds}
            arrays = part.load({own: kinds[name] for name, own in spelled.items()})
            if any(map(len, arrays.values())):
                self._counts[part] = common_length(list(arrays.items()), part.origin)
                loaded[part.origin] = {name: arrays[own] for name, own in spelled.items()}
        if kinds and not loaded:
            raise DataError(f"There are no samples in {self.origin}.")
        return {name: stacked({origin: arrays[name] for origin, arrays in loaded.items()}, name) for name in kinds}

    def place(self, row: int) -> str:
        for part, count in self._counts.items():
            if row < count:
                return part.place(row)
            row -= count
        return super().place(row)


def readers_of(arrays: Mapping[Any, Any]) -> Readers:
    """Return the readers of arrays that are in memory already."""
    return {str(name): partial(arrays.get, name) for name in arrays}


def open_arrays(path: Path, keeps_nan: Callable[[], bool], bare: str | None = None) -> ArrayStore:
    """List the arrays of a file, whose suffix tells its format unless it is HDF5, or of a folder of .npy files.

    An array that has no name but its file's is called `bare`, if that is given.
    """
    lister = _npy_folder if path.is_dir() else FORMATS.get(path.suffix.lower())
    if not (lister := lister or (_hdf5 if is_hdf5(path) else None)):
        raise DataError(
            f"{path} is not a file of arrays, which ends in one of {', '.join(FORMATS)}, .nc, .zarr. For CSV, "
            f"workbooks and Parquet, use TableDataModule. {other_format(path)}".rstrip()
        )
    with reading(str(path)):
        seen = Snapshot.of(*npy_files(path)) if path.is_dir() else Snapshot.of(path)
    with seen, reading(str(path)):
        readers = lister(path if path.is_dir() else Path(path))  # A remote file is copied.
    if bare and list(readers) == [path.stem] and path.suffix.lower() in (".npy", ".pt", ".pth"):
        readers = {bare: readers[path.stem]}
    return ArrayStore(readers, str(path), keeps_nan, seen)


def npy_files(folder: Path) -> list[Path]:
    """Return those that are a folder's arrays."""
    return [file for file in sorted(folder.iterdir()) if file.suffix.lower() == ".npy" and file.name[0] != "."]


def _npy_folder(folder: Path) -> Readers:
    return {file.stem: partial(_read_npy, file) for file in npy_files(folder)}


def _npy(path: Path) -> Readers:
    names = np.lib.format.open_memmap(path, "r").dtype.names or ()
    fields = {name: partial(_read_field, path, name) for name in names}
    return {**fields} or {path.stem: partial(_read_npy, path)}


def _read_field(path: Path, name: str) -> np.ndarray:
    return _mapped_npy(path).copied(name)


def _read_npy(path: Path) -> Any:
    array = _mapped_npy(Path(path))
    return array if is_large(array.shape, array.dtype) else array.copied()


def _mapped_npy(path: Path) -> MappedArray:
    head = np.lib.format.open_memmap(path, "r")  # Never read: a fault in NumPy's own map would kill the process.
    return MappedArray(path, head.shape, head.dtype, head.offset, "C" if head.flags.c_contiguous else "F")


def _npz(path: Path) -> Readers:
    def read(member: str) -> np.ndarray:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            _check_size(size := archive.getinfo(member).file_size, member, path)
            shape, _, dtype = _NPY_HEADERS[np.lib.format.read_magic(file) != (1, 0)](file)
            if math.prod(shape) * dtype.itemsize > size and not dtype.hasobject:
                raise ValueError(f"it is cut short: {size:,} bytes cannot hold the shape {shape}")
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)

    with zipfile.ZipFile(path) as archive:
        return {member.removesuffix(".npy"): partial(read, member) for member in archive.namelist()}


def _check_size(size: int, name: str, path: Path) -> None:
    limits.check_unpacked(size, path.stat().st_size, f"{name!r} in {path}")


def _pt(path: Path) -> Readers:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.check_unpacked(sum(info.file_size for info in archive.infolist()), path.stat().st_size, str(path))
    content = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(content, torch.Tensor):
        content = {path.stem: content}
    if not isinstance(content, Mapping):
        raise DataError(f"{path} must hold a tensor or a dict of tensors, not a {type(content).__name__}.")

    def read(name: Any) -> Any:
        if isinstance(values := content[name], torch.Tensor):  # A view may repeat one value without end.
            _check_size(values.numel() * values.element_size(), name, path)
        return values

    return {str(name): partial(read, name) for name in content}


def _mat(path: Path) -> Readers:
    from scipy.io import matlab
    from scipy.sparse import issparse

    def read(name: str, shape: tuple[int, ...], kind: str) -> np.ndarray:
        if kind not in (*_MATLAB_TYPES, "char", "sparse"):
            raise _not_a_matrix(path, name, kind)
        _check_size(math.prod(map(int, shape)) * np.dtype(_MATLAB_TYPES.get(kind, "f8")).itemsize, name, path)
        values = matlab.loadmat(path, variable_names=[name])[name]
        if kind == "char":
            return np.char.rstrip(values)  # MATLAB pads the rows of text to one length.
        values = values.toarray() if issparse(values) else values
        # Whole doubles are often stored as small integers.
        return _upright(values if values.dtype.kind == "c" else values.astype(_MATLAB_TYPES.get(kind, values.dtype)))

    try:
        if matlab.matfile_version(path)[0] == 2:
            return _hdf5(path, matlab=True)
        variables = matlab.whosmat(path)
    except matlab.MatReadError as error:
        raise ValueError(error) from error
    except TypeError as error:  # SciPy cannot list an object, which has no shape.
        raise DataError(
            f"{path} is damaged, or holds a MATLAB object such as a string, table or datetime. Save only matrices in "
            "it, or save it with -v7.3 and list the matrices in `inputs`."
        ) from error
    # MATLAB keeps the contents of objects and function handles in one nameless array of bytes.
    return {about[0]: partial(read, *about) for about in variables if about[0] != "__function_workspace__"}


def _hdf5(path: Path, matlab: bool = False) -> Readers:
    h5py = optional("h5py", "science")
    names: list[str] = []
    with open_hdf5(path) as file:
        file.visit(names.append)
        items = {name: file.get(name) for name in names if not (matlab and name.startswith("#"))}
        # These MATLAB variables are groups, whose members are not arrays of the user's.
        wholes = [n for n, item in items.items() if matlab and _matlab_class(item) in (_SPARSE, "function_handle")]
        parts = tuple(f"{name}/" for name in wholes)
        arrays = {n for n, item in items.items() if isinstance(item, h5py.Dataset) and not _is_dimension(item)}
    names = [name for name in items if (name in arrays or name in wholes) and not name.startswith(parts)]
    return {name: partial(_read_hdf5, path, name, matlab) for name in names}


def _is_dimension(dataset: Any) -> bool:
    """Whether netCDF wrote this only to give an axis its length."""
    return "NAME" in dataset.attrs and "not a netCDF variable" in str(dataset.attrs["NAME"])


def _matlab_class(stored: Any) -> str:
    if "MATLAB_sparse" in stored.attrs:
        return _SPARSE
    return np.asarray(stored.attrs.get("MATLAB_class", "")).astype(str).item()


def _not_a_matrix(path: Path, name: str, kind: str) -> DataError:
    return DataError(
        f"{name!r} in {path} is a MATLAB {kind}, which cannot be read as an array. Save it as a full matrix of "
        "numbers or characters, or list the other variables in `inputs`."
    )


def _read_hdf5(path: Path, name: str, matlab: bool) -> Any:
    with open_hdf5(path) as file:
        stored = file[name]
        if not matlab:
            return unpacked(stored, _stored_values(path, name, stored, None), f"{name!r} in {path}")
        if (kind := _matlab_class(stored)) not in (*_MATLAB_TYPES, "char", ""):
            raise _not_a_matrix(path, name, kind)
        if stored.attrs.get("MATLAB_empty"):  # What is stored is its shape.
            raise DataError(f"{name!r} in {path} is an empty array. List the other variables in `inputs`.")
        if kind == "char":
            check_read(stored, whole=True)
            return ["".join(map(chr, row)).rstrip() for row in stored[()].T]
        return _stored_values(path, name, stored, kind)


def _stored_values(path: Path, name: str, stored: Any, matlab_class: str | None) -> Array:
    matlab, logical = matlab_class is not None, matlab_class == "logical"
    shape = stored.shape[::-1] if matlab else stored.shape
    check_read(stored, whole := not is_large(shape, stored.dtype) or logical or (matlab and shape[0] == 1))
    if whole:
        values = join_complex(np.asarray(stored[()]))
        return _upright(values.T.astype(bool) if logical else values.T) if matlab else values
    if (offset := stored.id.get_offset()) is not None:
        return MappedArray(path, shape, stored.dtype, offset, "F" if matlab else "C")
    return ChunkedArray(path, shape, stored.dtype, name, matlab)


def _upright(values: np.ndarray) -> np.ndarray:
    """Turn a 1 x N matrix into N x 1. MATLAB stores a vector as either, and both hold one value per sample."""
    return values.T if values.ndim == 2 and len(values) == 1 else values


_NPY_HEADERS = np.lib.format.read_array_header_1_0, np.lib.format.read_array_header_2_0
_SPARSE = "sparse matrix"
_MATLAB_TYPES = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
FORMATS: dict[str, Callable[[Path], Readers]] = {
    ".npz": _npz,
    ".npy": _npy,
    ".mat": _mat,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".hdf": _hdf5,
    ".pt": _pt,
    ".pth": _pt,
}
