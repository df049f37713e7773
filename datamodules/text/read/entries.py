"""Keep what is derived from text in the cache."""

import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from datamodules.errors import DataError, MissingDataError
from datamodules.storage.cache import ALWAYS_READ, cache_key, cached_folder, stamp

VERSION = 1
"""The version of the cache's text entries. It changes with the rules that find documents and sentences."""

_Content = TypeVar("_Content")


def opened_entry(folder: Path, build: Callable[[Path], None], read: Callable[[Path], _Content]) -> _Content:
    """Return what `read` makes of an entry. It is built again if `read` finds damage that `cached_folder` did not."""
    cached_folder(folder, build)
    try:
        return read(folder)
    except (DataError, MissingDataError) as error:
        if isinstance(error.__cause__, OSError) and not isinstance(error.__cause__, FileNotFoundError):
            raise  # Such as a lack of memory, which is not the entry's fault.
    shutil.rmtree(folder, ignore_errors=True)
    return read(cached_folder(folder, build))


def remembered(fact: str, paths: Iterable[Path], cache: Path, find: Callable[[], str]) -> str:
    """Return what `find` learns by reading the files. For large files it is cached until one of them changes."""
    found = stamps(paths)
    if sum(size for _, size, *_ in found) <= ALWAYS_READ:
        return find()

    def build(folder: Path) -> None:
        (folder / fact).write_text(find())

    return (cached_folder(cache / f"{fact}-{cache_key(VERSION, found)}", build) / fact).read_text()


def stamps(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """Return each file's whole path, size and times."""
    try:
        return [(os.path.abspath(path), *stamp(path)) for path in paths]
    except OSError as error:
        raise MissingDataError(f"Cannot read {error.filename}: {error.strerror}.") from error
