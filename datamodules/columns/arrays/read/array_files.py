"""Read named arrays from NumPy, torch, MATLAB and HDF5 files, never in a way that could run code from the file."""

import math
import struct
import zipfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from datamodules import limits
from datamodules.columns.arrays.read.arrays import Array, Arrays, LazyArray, as_samples, stacked
from datamodules.columns.arrays.read.lazy import ChunkedArray, MappedArray, finite, is_large, join_complex, unpacked
from datamodules.columns.arrays.read.signatures import is_hdf5, other_format
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.reshaping import common_length
from datamodules.columns.arrays.zones import offsets_in
from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.rows.tables.names import Kind
from datamodules.rules import is_old_run
from datamodules.storage.files import reading
from datamodules.storage.hdf5 import check_read, open_hdf5
from datamodules.storage.snapshot import NO_FILES, Snapshot, stamp_or_absent

Readers = dict[str, Callable[[], Any]]


class Opening(NamedTuple):
    """How a file is read."""

    among: float = 1
    """How many times as large it is together with the files that are joined to it."""
    held: ExitStack | None = None
    """Keeps it open for all its arrays. Without that, each opens it anew."""

    def opener(self, open_file: Callable[[], Any]) -> Callable[[], AbstractContextManager[Any]]:
        """Return what gives the open file for a block."""
        return open_file if self.held is None else partial(nullcontext, self.held.enter_context(open_file()))

    def check_loaded(self, size: int, what: str) -> None:
        """Refuse to load so many bytes from each file, before the other files are read."""
        if self.among > 1 and (total := size * self.among) > (limit := limits.LOADED_ARRAY).most and not is_old_run():
            limit.passed(
                f"{what}, which cannot be read in part and comes to about {total / limits.GIB:.1f} GiB in all files,",
                "Save the arrays with `np.save` or `np.savez`, or as HDF5, so that they stay in their files.",
            )


ALONE = Opening()


def openings(paths: list[Path]) -> list[Opening]:
    """Return one for each of the files that are joined.

    Each stands for all: by its share of their bytes if it is larger than most, and else by their count.
    """
    if len(paths) == 1:
        return [ALONE]
    each = (npy_files(path) if path.is_dir() else [path] for path in paths)
    total = sum(sizes := [max(sum(stamp_or_absent(file)[0] for file in files), 1) for files in each])
    return [Opening(min(total / size, len(paths))) for size in sizes]


class ArrayStore(SampleStore):
    """Named arrays. It holds a function for each name, which reads that array when it is asked for.

    `keeps_nan` is asked if an array may hold NaN.
    """

    snapshot: Snapshot
    opening = ALONE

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
        if not isinstance(values, LazyArray):
            self.opening.check_loaded(getattr(values, "nbytes", 0), what)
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

    def __init__(self, parts: list[ArrayStore], paths: list[Path]) -> None:
        self._parts, self.names, self.joined_files = parts, parts[0].names, paths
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


def open_arrays(path: Path, keeps_nan: Callable[[], bool], bare: str | None = None, how: Opening = ALONE) -> ArrayStore:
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
        readers = lister(path if path.is_dir() else Path(path), how)  # A remote file is copied.
    if bare and list(readers) == [path.stem] and path.suffix.lower() in (".npy", ".pt", ".pth"):
        readers = {bare: readers[path.stem]}
    store = ArrayStore(readers, str(path), keeps_nan, seen)
    store.opening = how
    return store


def npy_files(folder: Path) -> list[Path]:
    """Return those that are a folder's arrays."""
    return [file for file in sorted(folder.iterdir()) if file.suffix.lower() == ".npy" and file.name[0] != "."]


def _npy_folder(folder: Path, how: Opening) -> Readers:
    return {file.stem: partial(_read_npy, file, how.among) for file in npy_files(folder)}


def _npy(path: Path, how: Opening) -> Readers:
    names = np.lib.format.open_memmap(path, "r").dtype.names or ()
    fields = {name: partial(_read_field, path, name) for name in names}
    return {**fields} or {path.stem: partial(_read_npy, path, how.among)}


def _read_field(path: Path, name: str) -> np.ndarray:
    return _mapped_npy(path).copied(name)


def _read_npy(path: Path, among: float) -> Any:
    array = _mapped_npy(Path(path), among)
    return array if is_large(array.shape, array.dtype, among) else array.copied()


def _mapped_npy(path: Path, among: float = 1) -> MappedArray:
    head = np.lib.format.open_memmap(path, "r")  # Never read: a fault in NumPy's own map would kill the process.
    return MappedArray(path, head.shape, head.dtype, head.offset, "C" if head.flags.c_contiguous else "F", among)


def _npz(path: Path, how: Opening) -> Readers:
    def read(member: str) -> Array:
        with opened() as archive, archive.open(member) as file:
            _check_size(size := (info := archive.getinfo(member)).file_size, member, path)
            shape, is_fortran, dtype = _NPY_HEADERS[np.lib.format.read_magic(file) != (1, 0)](file)
            if math.prod(shape) * dtype.itemsize > size - file.tell() and not dtype.hasobject:
                raise ValueError(f"it is cut short: {size:,} bytes cannot hold the shape {shape}")
            is_plain = info.compress_type == zipfile.ZIP_STORED and not dtype.hasobject
            if how.among > 1 and is_plain and is_large(shape, dtype, how.among) and not is_old_run():
                offset = _start_of(info, path) + file.tell()
                return MappedArray(path, shape, dtype, offset, "F" if is_fortran else "C", how.among)
            if size < _SMALL_MEMBER and dtype.kind in "biufc":  # Parsing the header again would take the most time.
                return np.ndarray(shape, dtype, bytearray(file.read()), order="F" if is_fortran else "C")
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)

    opened = how.opener(partial(zipfile.ZipFile, path))
    with opened() as archive:
        return {member.removesuffix(".npy"): partial(read, member) for member in archive.namelist()}


def _start_of(member: zipfile.ZipInfo, path: Path) -> int:
    """Return where its bytes begin. Its own header, which lies before them, ends in two fields of any length."""
    with path.open("rb") as file:
        file.seek(member.header_offset + 26)
        return member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))


def _check_size(size: int, name: str, path: Path) -> None:
    limits.check_unpacked(size, path.stat().st_size, f"{name!r} in {path}")


def _pt(path: Path, how: Opening) -> Readers:
    how.check_loaded(path.stat().st_size, str(path))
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


def _mat(path: Path, how: Opening) -> Readers:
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
            return _hdf5(path, how, matlab=True)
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


def _hdf5(path: Path, how: Opening, matlab: bool = False) -> Readers:
    h5py = optional("h5py", "science")
    names: list[str] = []
    opened = how.opener(partial(open_hdf5, path))
    with opened() as file:
        file.visit(names.append)
        items = {name: file.get(name) for name in names if not (matlab and name.startswith("#"))}
        # These MATLAB variables are groups, whose members are not arrays of the user's.
        wholes = [n for n, item in items.items() if matlab and _matlab_class(item) in (_SPARSE, "function_handle")]
        parts = tuple(f"{name}/" for name in wholes)
        arrays = {n for n, item in items.items() if isinstance(item, h5py.Dataset) and not _is_dimension(item)}
    names = [name for name in items if (name in arrays or name in wholes) and not name.startswith(parts)]
    return {name: partial(_read_hdf5, opened, path, name, matlab, how.among) for name in names}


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


def _read_hdf5(opened: Callable[[], Any], path: Path, name: str, matlab: bool, among: float) -> Any:
    with opened() as file:
        stored = file[name]
        if not matlab:
            return unpacked(stored, _stored_values(path, name, stored, None, among), f"{name!r} in {path}")
        if (kind := _matlab_class(stored)) not in (*_MATLAB_TYPES, "char", ""):
            raise _not_a_matrix(path, name, kind)
        if stored.attrs.get("MATLAB_empty"):  # What is stored is its shape.
            raise DataError(f"{name!r} in {path} is an empty array. List the other variables in `inputs`.")
        if kind == "char":
            check_read(stored, whole=True)
            return ["".join(map(chr, row)).rstrip() for row in stored[()].T]
        return _stored_values(path, name, stored, kind, among)


def _stored_values(path: Path, name: str, stored: Any, matlab_class: str | None, among: float) -> Array:
    matlab, logical = matlab_class is not None, matlab_class == "logical"
    shape = stored.shape[::-1] if matlab else stored.shape
    check_read(stored, whole := not is_large(shape, stored.dtype, among) or logical or (matlab and shape[0] == 1))
    if whole:
        values = join_complex(np.asarray(stored[()]))
        return _upright(values.T.astype(bool) if logical else values.T) if matlab else values
    if (offset := stored.id.get_offset()) is not None:
        return MappedArray(path, shape, stored.dtype, offset, "F" if matlab else "C", among)
    return ChunkedArray(path, shape, stored.dtype, name, matlab, among)


def _upright(values: np.ndarray) -> np.ndarray:
    """Turn a 1 x N matrix into N x 1. MATLAB stores a vector as either, and both hold one value per sample."""
    return values.T if values.ndim == 2 and len(values) == 1 else values


_NPY_HEADERS = np.lib.format.read_array_header_1_0, np.lib.format.read_array_header_2_0
_SMALL_MEMBER = 1 << 16
_SPARSE = "sparse matrix"
_MATLAB_TYPES = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
FORMATS: dict[str, Callable[[Path, Opening], Readers]] = {
    ".npz": _npz,
    ".npy": _npy,
    ".mat": _mat,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".hdf": _hdf5,
    ".pt": _pt,
    ".pth": _pt,
}
