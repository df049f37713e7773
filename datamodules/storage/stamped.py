"""Cache a few arrays for as long as some files and folders keep their stamps."""

import json
import logging
import math
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from datamodules.storage.in_use import hold
from datamodules.storage.ownership import make_own_folder
from datamodules.storage.snapshot import Stamp, stamp_or_absent

log = logging.getLogger(__name__)

Found = Mapping[str, Any]
_NOT_CACHED = "%s is not cached: cannot write in %s (%s). Make room there, or set `cache_dir`."


def while_unchanged(entry: Path, find: Callable[[], tuple[Found, Mapping[str, Stamp]]], what: str) -> Found:
    """Return the arrays and plain values in `entry`, a file of a cache entry, or else find them and keep them there.

    `find` also returns the stamps that its inputs had before it read them. One process finds while the others wait.
    If the cache cannot be written, they are found at each call.
    """
    held = hold(entry.parent)
    if found := _load(entry):
        return found
    try:
        make_own_folder(held)
        lock = FileLock(f"{held}.lock").acquire()
    except OSError as error:
        log.warning(_NOT_CACHED, what, held.parent, error.strerror or error)
        return find()[0]
    with lock:
        if found := _load(entry):
            return found
        (found, stamps), unfinished = find(), entry.with_suffix(".unfinished")
        try:
            _save(unfinished, found, stamps)
            unfinished.replace(entry)
        except OSError as error:
            log.warning(_NOT_CACHED, what, held.parent, error.strerror or error)
            with suppress(OSError):
                unfinished.unlink()
        return found


def _save(file: Path, found: Found, stamps: Mapping[str, Stamp]) -> None:
    """Write a checksum, a line of JSON, and the arrays' bytes. NumPy's archives take a fifth of a small start."""
    arrays = {name: np.ascontiguousarray(value) for name, value in found.items() if isinstance(value, np.ndarray)}
    layout = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
    head = json.dumps([{name: found[name] for name in found.keys() - arrays.keys()}, stamps, layout]).encode() + b"\n"
    checksum = reduce(lambda so_far, part: zlib.crc32(part.data, so_far), arrays.values(), zlib.crc32(head))
    with file.open("wb") as opened:
        opened.writelines(
            [checksum.to_bytes(4, "little"), head, *(array.reshape(-1).data for array in arrays.values())]
        )


def _load(entry: Path) -> Found | None:
    with suppress(OSError, ValueError, TypeError, MemoryError), entry.open("rb") as file:
        saved, head = int.from_bytes(file.read(4), "little"), file.readline()
        (found, stamps, layout), checksum = json.loads(head), zlib.crc32(head)
        for name, (dtype, shape) in layout.items():
            found[name] = np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
            checksum = zlib.crc32(found[name], checksum)
        if checksum == saved and list(map(stamp_or_absent, stamps)) == list(map(tuple, stamps.values())):
            return found
    return None
