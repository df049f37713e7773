"""Survive a read of a mapped file that has just been cut short, as saving over a file does.

The system answers such a read with SIGBUS, which kills the process, and no check beforehand can rule that out. Reading
with `pread` would, but takes from 1.2 times as long for rows of 1 MiB to 20 times for rows of 128 bytes. So a handler
puts zeros in the map's place, which lets the read end, and lists the file in `LOST`. Whoever read it must then raise.
"""

import ctypes
import mmap
import platform
import signal
import sys
import time
from functools import cache

Version = tuple[str, int, int]
"""A file's absolute path, size and mtime."""

MAPS: dict[int, tuple[int, Version]] = {}
"""The size and the file of the map at each address. A fault anywhere else goes to the handler that was there before."""
LOST: set[Version] = set()
"""The files whose maps hold zeros."""

_HAS_KNOWN_LAYOUT = sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64", "ppc64le")
_SA_SIGINFO, _MAP_FIXED = 4, 0x10


class _Action(ctypes.Structure):
    """C's `struct sigaction`."""

    _fields_ = (
        ("handler", ctypes.c_void_p),
        ("mask", ctypes.c_char * 128),
        ("flags", ctypes.c_int),
        ("restorer", ctypes.c_void_p),
    )


class _Fault(ctypes.Structure):
    """The start of C's `siginfo_t`. `code` is positive unless a process sent the signal."""

    _fields_ = ("signal", ctypes.c_int), ("errno", ctypes.c_int), ("code", ctypes.c_int), ("address", ctypes.c_size_t)


_earlier = [_Action()]
_next_install = 0.0


@cache
def libc() -> ctypes.CDLL:
    """Return the C library, with the types of `mmap` and `munmap`."""
    library = ctypes.CDLL(None, use_errno=True)
    library.mmap.restype = ctypes.c_void_p
    library.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    library.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
    return library


def catch_bus_errors(at_once: bool = False) -> None:
    """Install the handler, unless that was done in the last millisecond.

    Call it before each read. A Trainer resets every signal's handler as it ends, and torch's workers set their own.
    """
    global _next_install
    if ((now := time.monotonic()) < _next_install and not at_once) or not _HAS_KNOWN_LAYOUT:
        return
    ours, earlier = _Action(_HANDLER, b"", _SA_SIGINFO), _Action()
    libc().sigaction(signal.SIGBUS, ctypes.byref(ours), ctypes.byref(earlier))
    if earlier.handler != ours.handler:
        _earlier[:] = [earlier]
    _next_install = now + 0.001


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_Fault), ctypes.c_void_p)
def _handle(number: int, fault: "ctypes._Pointer[_Fault]", _: int) -> None:
    """Python can run here: a fault in one of our maps interrupts a plain read of an array, and never an allocator."""
    for start, (size, version) in MAPS.copy().items() if fault.contents.code > 0 else ():
        if start <= fault.contents.address < start + size:
            LOST.add(version)
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            if libc().mmap(start, size, mmap.PROT_READ, flags, -1, 0) == start:
                return
    # Only once, since that handler may pass the signal back. The read is then tried again, and faults again.
    libc().sigaction(number, ctypes.byref(_earlier.pop() if _earlier else _Action()), None)
    if fault.contents.code <= 0:
        signal.raise_signal(number)


_HANDLER = ctypes.cast(_handle, ctypes.c_void_p).value
