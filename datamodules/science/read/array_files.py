"""Read named arrays from NumPy, torch, MATLAB and HDF5 files, never in a way that could run code from the file."""

import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.science.read.arrays import Arrays, as_samples
from datamodules.science.read.lazy import ChunkedArray, MappedArray, is_large, join_complex
from datamodules.storage.files import reading
from datamodules.tables.store import Kind, Store

Readers = dict[str, Callable[[], Any]]


class ArrayStore(Store):
    """Named arrays. It holds a function for each name, which reads that array when it is asked for."""

    def __init__(self, readers: Readers, origin: str) -> None:
        self._readers, self.origin, self.names = readers, origin, list(readers)

    def load(self, kinds: Mapping[str, Kind]) -> Arrays:
        arrays = {}
        for name, kind in kinds.items():
            what = f"{name!r} in {self.origin}"
            with reading(what):
                values = self._readers[name]()
            arrays[name] = as_samples(values, what, text=kind is not Kind.NUMBERS)
        return arrays


def readers_of(arrays: Mapping[Any, Any]) -> Readers:
    """Return the readers of arrays that are in memory already."""
    return {str(name): partial(arrays.get, name) for name in arrays}


def open_arrays(path: Path) -> ArrayStore:
    """List the arrays of a file, whose suffix tells its format, or of a folder of .npy files."""
    lister = _npy_folder if path.is_dir() else _FORMATS.get(path.suffix.lower())
    if lister is None:
        raise DataError(
            f"{path} is not a file of arrays, which ends in one of {', '.join(_FORMATS)}. For CSV, TSV and Parquet, "
            "use TableDataModule."
        )
    with reading(str(path)):
        return ArrayStore(lister(path), str(path))


def _npy_folder(folder: Path) -> Readers:
    files = [file for file in sorted(folder.iterdir()) if file.suffix.lower() == ".npy" and file.name[0] != "."]
    return {file.stem: partial(_read_npy, file) for file in files}


def _npy(path: Path) -> Readers:
    mapped = np.lib.format.open_memmap(path, "r")
    fields = {name: partial(np.array, mapped[name]) for name in mapped.dtype.names or ()}
    return {**fields} or {path.stem: partial(_read_npy, path)}


def _read_npy(path: Path) -> Any:
    mapped = np.lib.format.open_memmap(path, "r")
    if not is_large(mapped.shape, mapped.dtype):
        return np.array(mapped)
    return MappedArray(path, mapped.shape, mapped.dtype, mapped.offset, "C" if mapped.flags.c_contiguous else "F")


def _npz(path: Path) -> Readers:
    def read(member: str) -> np.ndarray:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    with zipfile.ZipFile(path) as archive:
        return {member.removesuffix(".npy"): partial(read, member) for member in archive.namelist()}


def _pt(path: Path) -> Readers:
    content = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(content, torch.Tensor):
        content = {path.stem: content}
    if not isinstance(content, Mapping):
        raise DataError(f"{path} must hold a tensor or a dict of tensors, not a {type(content).__name__}.")
    return readers_of(content)


def _mat(path: Path) -> Readers:
    from scipy.io import matlab

    def read(name: str, kind: str) -> np.ndarray:
        values = matlab.loadmat(path, variable_names=[name])[name]
        if kind == "char":
            return np.char.rstrip(values)  # MATLAB pads the rows of text to one length.
        values = values.toarray() if kind == "sparse" else values
        # Whole doubles are often stored as small integers.
        return _upright(values if values.dtype.kind == "c" else values.astype(_MATLAB_TYPES.get(kind, values.dtype)))

    try:
        if matlab.matfile_version(path)[0] == 2:
            return _hdf5(path, matlab=True)
        return {name: partial(read, name, kind) for name, _, kind in matlab.whosmat(path)}
    except matlab.MatReadError as error:
        raise ValueError(error) from error


def _hdf5(path: Path, matlab: bool = False) -> Readers:
    h5py = optional("h5py", "science")
    names: list[str] = []
    with h5py.File(path, "r") as file:
        file.visit(names.append)
        names = [n for n in names if isinstance(file.get(n), h5py.Dataset) and not (matlab and n.startswith("#"))]
    return {name: partial(_read_hdf5, path, name, matlab) for name in names}


def _read_hdf5(path: Path, name: str, matlab: bool) -> Any:
    with optional("h5py", "science").File(path, "r") as file:
        stored = file[name]
        kind = np.asarray(stored.attrs.get("MATLAB_class", "")).astype(str).item() if matlab else ""
        shape = stored.shape[::-1] if matlab else stored.shape
        if kind == "char":
            return ["".join(map(chr, row)).rstrip() for row in stored[()].T]
        if not is_large(shape, stored.dtype) or (matlab and (kind == "logical" or shape[0] == 1)):
            values = join_complex(np.asarray(stored[()]))
            return _upright(values.T.astype(bool) if kind == "logical" else values.T) if matlab else values
        if (offset := stored.id.get_offset()) is not None:
            return MappedArray(path, shape, stored.dtype, offset, "F" if matlab else "C")
        return ChunkedArray(path, shape, stored.dtype, name, matlab)


def _upright(values: np.ndarray) -> np.ndarray:
    """Turn a 1 x N matrix into N x 1. MATLAB stores a vector as either, and both hold one value per sample."""
    return values.T if values.ndim == 2 and len(values) == 1 else values


_MATLAB_TYPES = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_FORMATS: dict[str, Callable[[Path], Readers]] = {
    ".npz": _npz,
    ".npy": _npy,
    ".mat": _mat,
    ".h5": _hdf5,
    ".hdf5": _hdf5,
    ".hdf": _hdf5,
    ".pt": _pt,
    ".pth": _pt,
}
