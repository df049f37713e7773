"""Files derived from the data: keyed by content, written once, and never seen half-written."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from datamodules.errors import OptionError


def cache_key(*parts: object) -> str:
    """Name a cache entry after all that its content depends on, its format's version included."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def cached_folder(folder: Path, build: Callable[[Path], None]) -> Path:
    """Return `folder`, after having `build` fill it if it is not there yet.

    One process builds while the others wait. The work happens under another name, so a killed build
    leaves nothing that could be trusted, and the next one clears it away.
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
