"""Map a file into memory without keeping it open. Python's `mmap` holds a descriptor, and a process may have 1,024."""

import ctypes
import errno
import mmap
import os
import weakref
from functools import cache
from pathlib import Path

import numpy as np

from datamodules.errors import DataError

COPIED_UP_TO = 1 << 14
"""Bytes. A smaller file is read, and uses up none of the 65,530 maps that Linux allows a process by default."""


def mapped(path: Path) -> np.ndarray:
    """Return a file's bytes, read-only."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= COPIED_UP_TO:
            return np.frombuffer(file.read(), np.uint8)
        if os.name != "posix":
            return np.asarray(np.memmap(file, np.uint8, "r"))
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == ctypes.c_void_p(-1).value:
        error = OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        advice = " Merge the token files, or raise `vm.max_map_count` or `ulimit -v`." * (error.errno == errno.ENOMEM)
        raise DataError(f"Cannot map {path} into memory: {error.strerror}.{advice}") from error
    return np.asarray(_Map(address, size))


class _Map:
    """Owns mapped memory, which is released once no array refers to it."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, True)}
        weakref.finalize(self, _libc().munmap, address, size).atexit = False  # A thread may still be reading at exit.


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
    return libc
