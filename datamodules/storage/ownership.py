"""Tell what this package wrote from what a user did. A name proves nothing, so it leaves a record or a mark."""

import json
import os
import re
import shutil
from pathlib import Path

from datamodules.errors import OptionError

_MARK = ".written-by-datamodules"
_LARGEST_RECORD = 1 << 16

EntryRecord = dict[str, list[int | str]]
"""The size, mtime and SHA-256 of each file of a cache entry, by its name."""


def record_of(entry: Path) -> EntryRecord:
    """Return the record that lies beside a cache entry. It is empty if there is none, or if that file is not one."""
    try:
        if not os.path.isfile(path := f"{entry}.record"):
            return {}
        with open(path, "rb") as file:
            record = json.loads(file.read(_LARGEST_RECORD))
        for name, (size, mtime, digest) in record.items():
            is_plain = name == os.path.basename(name)
            if not (is_plain and type(size) is type(mtime) is int and re.fullmatch("[0-9a-f]{64}", digest)):
                return {}
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return {}
    return record


def write_record(entry: Path, record: EntryRecord) -> None:
    """Put a record beside a cache entry."""
    unfinished = Path(f"{entry}.record.{os.getpid()}")
    unfinished.write_text(json.dumps(record))
    unfinished.replace(f"{entry}.record")


def is_own_folder(folder: Path) -> bool:
    """Whether `make_own_folder` made it."""
    return not os.path.islink(folder) and os.path.isfile(folder / _MARK)


def make_own_folder(folder: Path) -> None:
    """Make a folder, unless it was made before, and mark it as one that may be removed with all that it holds."""
    if os.path.islink(folder) or os.path.isfile(folder):
        raise in_the_way(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if not is_own_folder(folder):
        if os.listdir(folder) and not is_own_folder(folder):  # Another process may have marked it just now.
            raise in_the_way(folder)
        (folder / _MARK).touch()


def marked_files(folder: Path) -> list[Path]:
    """Return what has been put in such a folder."""
    return [file for file in folder.iterdir() if file.name != _MARK]


def remove_own_folder(folder: Path) -> None:
    """Remove a folder if `make_own_folder` made it. The mark goes last, so that a kill leaves it known."""
    if is_own_folder(folder):
        for part in marked_files(folder):
            if part.is_dir() and not part.is_symlink():
                shutil.rmtree(part)
            else:
                part.unlink()
        (folder / _MARK).unlink()
        folder.rmdir()


def is_lock(path: Path) -> bool:
    """Whether this is an empty file, as a lock is."""
    return not os.path.islink(path) and os.path.isfile(path) and not os.path.getsize(path)


def in_the_way(path: Path) -> OptionError:
    """Return the error for something of a user's that lies where we would write."""
    what = "a link that leads nowhere" if not os.path.exists(path) else "a folder" if path.is_dir() else "a file"
    return OptionError(f"{path.absolute()} is {what}, and is in the way of what must be written there. Move it away.")
