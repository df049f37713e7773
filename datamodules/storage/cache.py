"""Cache files derived from the data. An entry is named by a hash of its inputs, and is written once, atomically."""

import errno
import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from datamodules.errors import DataModuleError, OptionError
from datamodules.storage.eviction import make_room, note_written
from datamodules.storage.in_use import hold
from datamodules.storage.ownership import EntryRecord, make_own_folder, marked_files, record_of, write_record
from datamodules.storage.snapshot import Snapshot, content_digest, stamp

log = logging.getLogger(__name__)

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS
"""The error numbers of a disk that is full or read-only."""


def default_cache() -> Path:
    """Return the default of `cache_dir`.

    An unknown home counts as `/`, as in Docker. So data that needs no cache is read, and a write names the option.
    """
    with suppress(RuntimeError):
        if (folder := platformdirs.user_cache_path("datamodules")).parts[0] != "~":
            return folder
    return Path("/.cache/datamodules")


def cache_key(*parts: object) -> str:
    """Return a cache entry's name. Pass everything that its content depends on, including its format's version."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Name the cache folder if a write fails in the block. An error about a file elsewhere passes as it is."""
    try:
        yield
    except OSError as error:
        elsewhere = error.filename and not Path(os.fsdecode(error.filename)).is_relative_to(folder)
        above = error.filename and folder.is_relative_to(os.fsdecode(error.filename))
        if isinstance(error, DataModuleError) or (elsewhere and not above and error.errno not in NO_ROOM):
            raise
        raise OptionError(
            f"Cannot write in {folder} ({error.strerror or error}). Make room there, or set `cache_dir`."
        ) from error


def cached_folder(
    folder: Path, build: Callable[[Path], None], size: tuple[int, str] | None = None, *, made_from: Snapshot
) -> Path:
    """Return `folder`, first calling `build` to fill it if it does not exist or has been damaged.

    `made_from` has the files that `build` reads, as they were before the folder was named after them. If one has
    changed since, that is an error and nothing is kept.

    One process builds while the others wait. An entry counts only if it matches the record beside it, so a killed build
    is never mistaken for a finished one, and the next build removes what it left.

    The entry is in use for as long as the returned object is kept. `size` has the bytes that it will take, if they are
    known, and what a message calls it.
    """
    held = hold(folder)
    if _is_whole(folder):
        return held
    if size:
        make_room(folder, *size)
    with writing_in(folder.parent):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if _is_whole(folder):
                return held
            if folder.exists():
                log.warning("The cache entry %s is damaged, and is made again.", folder)
            _build(folder, build, made_from)
    note_written(folder)
    return held


def _build(folder: Path, build: Callable[[Path], None], made_from: Snapshot) -> None:
    unfinished = Path(f"{folder}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)  # Only a build can have left it: its name is a hash of our inputs.
    try:
        make_own_folder(unfinished)
        with made_from:
            build(unfinished)
        made_from.require_unchanged(strictly=True)
        files = marked_files(unfinished)
        write_record(folder, {file.name: [*stamp(file)[:2], content_digest(file)] for file in files})
        folder.mkdir(exist_ok=True)
        for file in files:
            file.replace(folder / file.name)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)


def _is_whole(folder: Path) -> bool:
    """Compare an entry with its record. Only files that were touched are read, as after copying the cache."""
    if not (record := record_of(folder)):
        return False
    try:
        now: EntryRecord = {name: [*stamp(folder / name)[:2], digest] for name, (*_, digest) in record.items()}
        if any(now[name] != was and content_digest(folder / name) != was[2] for name, was in record.items()):
            return False
    except OSError:
        return False
    if now != record:
        with suppress(OSError):
            write_record(folder, now)
    return True
