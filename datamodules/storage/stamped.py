"""Cache a few arrays for as long as some files and folders keep their stamps."""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from datamodules.storage.eviction import hold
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
        arrays: dict[str, Any] = {name: value for name, value in found.items() if isinstance(value, np.ndarray)}
        plain = json.dumps([{name: found[name] for name in found.keys() - arrays.keys()}, stamps])
        try:
            with unfinished.open("wb") as file:
                np.savez(file, **arrays, plain=np.frombuffer(plain.encode(), np.uint8))
            unfinished.replace(entry)
        except OSError as error:
            log.warning(_NOT_CACHED, what, held.parent, error.strerror or error)
            with suppress(OSError):
                unfinished.unlink()
        return found


def _load(entry: Path) -> Found | None:
    try:
        with entry.open("rb") as file, np.load(file) as saved:
            found, stamps = json.loads(saved["plain"].tobytes())
            if list(map(stamp_or_absent, stamps)) != list(map(tuple, stamps.values())):
                return None
            return found | {name: saved[name] for name in saved.files if name != "plain"}
    except Exception:  # A damaged zip file can raise nearly anything, and the arrays are then found again.
        return None
