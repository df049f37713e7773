"""Arrays that are mapped from an entry of the cache. They keep it in use, and go to other processes as its path."""

import ctypes
import hashlib
import mmap
import weakref
from collections.abc import Iterable
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.storage.bus_errors import libc
from datamodules.storage.digest import octets
from datamodules.storage.in_use import hold
from datamodules.storage.mapping import COPIED_UP_TO, mapped

CONTENT = "values"
"""The file in such an entry."""


def let_go(array: Any) -> None:
    """Say that a mapped array has been read. Its pages stay in the system's cache, but no longer count as ours."""
    entry = entry_of(array)
    if entry and entry.size > COPIED_UP_TO and hasattr(mmap, "MADV_DONTNEED") and array.flags.c_contiguous:
        before = array.ctypes.data % mmap.PAGESIZE
        start, size = ctypes.c_void_p(array.ctypes.data - before), ctypes.c_size_t(array.nbytes + before)
        libc().madvise(start, size, mmap.MADV_DONTNEED)


def name_of(array: np.ndarray) -> object:
    """Return what stands for an array's values in a key. Those of a mapped one need not be read."""
    if entry := entry_of(array):
        return entry.folder.name, *entry.place_of(array)
    return content_name([array]), array.shape, array.dtype.str


def content_name(arrays: Iterable[np.ndarray]) -> str:
    """Hash the bytes of some arrays."""
    summary = hashlib.sha256()
    for array in arrays:
        summary.update(octets(array))
    return summary.hexdigest()


class _Entry:
    """The base of all arrays in one entry, which is in use for as long as any of them is."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._content = folder, mapped(folder / CONTENT)
        self.size, self.__array_interface__ = len(self._content), self._content.__array_interface__

    def place_of(self, array: np.ndarray) -> tuple[Any, ...]:
        return array.shape, array.dtype.str, array.ctypes.data - self._content.ctypes.data, array.strides


_open: weakref.WeakValueDictionary[str, _Entry] = weakref.WeakValueDictionary()


def entry_content(folder: Path) -> np.ndarray:
    """Map the bytes of an entry that `cached_folder` returned."""
    ForkingPickler.register(np.ndarray, _for_another_process)
    entry = _open[str(folder)] = _Entry(folder)
    return np.asarray(entry)


def entry_of(array: Any) -> _Entry | None:
    """Return the entry that an array lies in, if any."""
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, _Entry) else None


def _for_another_process(array: np.ndarray) -> Any:
    """A spawned worker or rank is sent where a mapped array lies, and not a copy of it."""
    entry = entry_of(array)
    return (_mapped_again, (str(entry.folder), *entry.place_of(array))) if entry else array.__reduce__()


def _mapped_again(folder: str, shape: tuple[int, ...], dtype: str, offset: int, strides: tuple[int, ...]) -> np.ndarray:
    entry = _open.get(folder)
    return np.ndarray(shape, dtype, np.asarray(entry) if entry else entry_content(hold(Path(folder))), offset, strides)
