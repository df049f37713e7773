"""Map a file into memory without keeping it open. Python's `mmap` holds a descriptor, and a process may have 1,024."""

import ctypes
import errno
import mmap
import os
import weakref
from pathlib import Path

import numpy as np

from datamodules.errors import DataError
from datamodules.storage.bus_errors import MAPS, catch_bus_errors, libc
from datamodules.storage.snapshot import stamp

COPIED_UP_TO = 1 << 14
"""Bytes. A smaller file is read, and uses up none of the 65,530 maps that Linux allows a process by default."""


def mapped(path: Path, watched: bool = False) -> np.ndarray:
    """Return a file's bytes, read-only.

    `watched` promises that the file's `Snapshot` is asked after each read. The file may then be cut short during one.
    """
    with path.open("rb") as file:
        size, mtime, _ = stamp(file.fileno())
        if size <= COPIED_UP_TO:
            return np.frombuffer(file.read(), np.uint8)
        if os.name != "posix":
            return np.asarray(np.memmap(file, np.uint8, "r"))
        address = libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == ctypes.c_void_p(-1).value:
        error = OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        is_full = error.errno == errno.ENOMEM
        advice = " Merge the token files, or raise `vm.max_map_count` or `ulimit -v`." if is_full else ""
        raise DataError(f"Cannot map {path} into memory: {error.strerror}.{advice}") from error
    if watched:
        MAPS[address] = size, (str(path.absolute()), size, mtime)
        catch_bus_errors(at_once=True)
    return np.asarray(_Map(address, size))


class _Map:
    """Owns mapped memory, which is released once no array refers to it."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, True)}
        weakref.finalize(self, _release, address, size).atexit = False  # A thread may still be reading at exit.


def _release(address: int, size: int) -> None:
    MAPS.pop(address, None)
    libc().munmap(address, size)
