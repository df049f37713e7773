"""Cache files derived from the data. An entry is named by a hash of its inputs, and is written once, atomically."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from datamodules.errors import OptionError


def cache_key(*parts: object) -> str:
    """Return a cache entry's name. Pass everything that its content depends on, including its format's version."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def cached_folder(folder: Path, build: Callable[[Path], None]) -> Path:
    """Return `folder`, first calling `build` to fill it if it does not exist.

    One process builds while the others wait. The folder has a temporary name until it is complete, so a killed build is
    never mistaken for a finished one, and the next build removes what it left.
    """
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_name(f"{folder.name}.lock")).acquire()
    except OSError as error:
        raise OptionError(f"Cannot write in {folder.parent} ({error.strerror}). Set `cache_dir`.") from error
    with lock:
        if not folder.is_dir():
            unfinished = folder.with_name(f"{folder.name}.unfinished")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            try:
                build(unfinished)
                unfinished.rename(folder)
            finally:
                shutil.rmtree(unfinished, ignore_errors=True)
    return folder
