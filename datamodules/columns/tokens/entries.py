"""Keep what is derived from text in the cache."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.in_use import keep_with
from datamodules.storage.inventory import cache_folder
from datamodules.storage.snapshot import ALWAYS_READ, Snapshot, content_digest
from datamodules.storage.virtual import is_remote

TEXT_FOLDER = cache_folder("text", "tokens and their indexes")
VERSION = 2
"""The version of the cache's text entries. It changes with the rules that find documents and sentences."""

_Content = TypeVar("_Content")


def opened_entry(
    folder: Path, build: Callable[[Path], None], read: Callable[[Path], _Content], made_from: Snapshot
) -> _Content:
    """Return what `read` makes of an entry, which is in use for as long as that is kept."""
    held = cached_folder(folder, build, made_from=made_from)
    keep_with(content := read(folder), held)
    return content


def remembered(fact: str, files: Snapshot, cache: Path, find: Callable[[], str], always: bool = False) -> str:
    """Return what `find` learns by reading the files. Unless they are small, it is cached until one changes."""
    if files.size <= ALWAYS_READ and not always:
        with files:
            return find()

    def build(folder: Path) -> None:
        (folder / fact).write_text(find())

    entry = cached_folder(cache / f"{fact}-{cache_key(VERSION, files.key())}", build, made_from=files)
    return (entry / fact).read_text()


def content_key(path: Path, cache: Path) -> str:
    """Return what changes with a file's content: its hash, or in a store, where that would fetch it, its ETag."""
    seen = Snapshot.of(path)
    return seen.key() if is_remote(path) else remembered("digest", seen, cache, partial(content_digest, path))
