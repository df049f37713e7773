"""Folders for work in progress. What a killed process left of one is removed by the next that works in its place."""

import os
import platform
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from datamodules.storage.ownership import is_own_folder, make_own_folder, remove_own_folder

SCRATCH_PREFIX = ".datamodules.unfinished."
_OWN_PREFIX = f"{SCRATCH_PREFIX}{zlib.crc32(platform.node().encode()):08x}."
_DAY = 24 * 3600
_NO_LOCK = OSError, NotImplementedError


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield an empty folder that lasts for the block. By default, it lies in the system's temporary folder."""
    _tidy_once(parent := parent or Path(tempfile.gettempdir()))
    with tempfile.TemporaryDirectory(prefix=_OWN_PREFIX, dir=parent) as name, ExitStack() as stack:
        make_own_folder(folder := Path(name))
        with suppress(*_NO_LOCK):
            stack.enter_context(FileLock(folder / "lock", timeout=0))
        (work := folder / "work").mkdir()  # Only now can it be taken for abandoned.
        stack.callback(shutil.rmtree, work, ignore_errors=True)  # Before the mark, by which the rest is known.
        yield work


def remove_abandoned(parent: Path | None = None) -> int:
    """Remove the scratch folders whose process has ended, and return how many bytes they held."""
    freed, parent = 0, parent or Path(tempfile.gettempdir())
    with suppress(OSError):
        for folder in [parent / name for name in os.listdir(parent) if name.startswith(SCRATCH_PREFIX)]:
            with suppress(*_NO_LOCK):  # It is in use, or another process is removing it.
                freed += _remove_if_abandoned(folder)
    return freed


_tidy_once = lru_cache(1024)(remove_abandoned)


def _remove_if_abandoned(folder: Path) -> int:
    if not is_own_folder(folder) or (os.name == "posix" and folder.stat().st_uid != os.getuid()):
        return 0
    found = [path.lstat() for path in (folder / "work", *(folder / "work").rglob("*"))]
    # On a shared disk, another machine's lock may not show here.
    if not folder.name.startswith(_OWN_PREFIX) and time.time() - max(own.st_mtime for own in found) < _DAY:
        return 0
    with FileLock(folder / "lock", timeout=0):
        pass
    remove_own_folder(folder)
    return sum(own.st_size for own in found[1:])
