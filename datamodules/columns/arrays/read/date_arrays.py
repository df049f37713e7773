"""Name the arrays of `datetime64`, from their types alone. Only NumPy's files can hold one."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from datamodules.storage.files import reading


def dates_in_memory(arrays: Mapping[Any, Any]) -> list[str]:
    """Any mapping but a dict may load an array when it is asked for, and is not searched."""
    if isinstance(arrays, np.lib.npyio.NpzFile) and arrays.zip:
        return _in_archive(arrays.zip)
    found = arrays.items() if isinstance(arrays, dict) else ()
    return [
        str(name) for name, array in found if _are_dates(getattr(array, "dtype", None), getattr(array, "shape", ()))
    ]


def dates_in_file(path: Path) -> list[str]:
    """The names are those that `open_arrays` gives."""
    with reading(str(path)):
        if path.is_dir():
            files = (file for file in sorted(path.iterdir()) if file.suffix.lower() == ".npy" and file.name[0] != ".")
            return [file.stem for file in files if file.stem in dates_in_file(file)]
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(Path(path)) as archive:
                return _in_archive(archive)
        if path.suffix.lower() != ".npy":
            return []
        with path.open("rb") as file:
            dtype, shape = _header(file)
    own = {name: dtype[name] for name in dtype.names or ()} or {path.stem: dtype}
    return [name for name in own if _are_dates(own[name], shape)]


def _in_archive(archive: zipfile.ZipFile) -> list[str]:
    found = []
    for member in archive.namelist():
        with archive.open(member) as file:
            if _are_dates(*_header(file)):
                found.append(member.removesuffix(".npy"))
    return found


def _header(file: IO[bytes]) -> tuple[np.dtype, tuple[int, ...]]:
    """A damaged array matters only if it is read."""
    npy = np.lib.format
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(file)
    except ValueError:
        return np.dtype(object), ()
    return dtype, shape


def _are_dates(dtype: Any, shape: tuple[int, ...]) -> bool:
    return getattr(dtype, "kind", None) == "M" and len(shape) > 0 and all(size == 1 for size in shape[1:])
