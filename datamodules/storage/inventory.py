"""Find what this package has written in a cache, and remove entries that no process is using."""

import heapq
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from datamodules.storage.in_use import marks
from datamodules.storage.ownership import is_lock, is_own_folder, record_of, remove_own_folder

HOLDINGS: dict[str, str] = {}
"""What each of the cache's folders holds, as `cache_folder` was told."""
_ENTRY = re.compile(r"((?:[a-z]+-)?[0-9a-f]{24}|[0-9a-f]{64})(\.(lock|record(\.\d+)?|unfinished))?")


def cache_folder(name: str, holds: str) -> str:
    """Declare a folder of the cache, and return its name. No other is looked into, since it may be a user's."""
    HOLDINGS[name] = holds
    return name


@dataclass
class Entry:
    """One thing in the cache. Its `parts` are the files and marked folders that we are known to have written."""

    path: Path
    kind: str
    parts: list[Path] = field(default_factory=list)
    size: int = 0
    used: float = 0

    @contextmanager
    def claimed(self) -> Iterator[bool]:
        """Yield whether no process uses it. If none does, none can start to within the block."""
        with marks.lock:
            free = marks.add(self.path, exclusive=True)
            try:
                yield free
            finally:
                if free:
                    marks.remove(self.path, os.getpid())

    def is_in_use(self) -> bool:
        """Whether any process keeps it."""
        with self.claimed() as free:
            return not free

    def remove(self) -> bool:
        """Remove it unless it is in use, and return whether it is gone."""
        with self.claimed() as free:
            if not free:
                return False
            try:
                for part in self.parts:
                    if part.is_dir():
                        remove_own_folder(part)
                    else:
                        part.unlink(missing_ok=True)
            except OSError:
                return False
            with suppress(OSError):  # It stays if a user has put something in it.
                self.path.rmdir()
            return True


def entries(root: Path) -> list[Entry]:
    """Return what this package has written in a cache, with what was used longest ago first."""
    return sorted(Inventory(root).entries(), key=lambda entry: entry.used)


class Inventory:
    """Keeps track of a cache. Examining an entry is slow, so a finished one is left alone until its names change."""

    def __init__(self, root: Path, kinds: Iterable[str] = HOLDINGS) -> None:
        self._root, self._kinds = root, kinds
        self._names: dict[str, set[str]] = {}
        self._alike: dict[tuple[str, str], set[str]] = {}
        """By kind and entry, the names that may be its parts."""
        self._entries: dict[tuple[str, str], Entry] = {}
        self._growing: set[tuple[str, str]] = set()

    def entries(self) -> list[Entry]:
        """Return the entries that there are now. One may have been used later than it says."""
        stale = set(self._growing)
        for kind in self._kinds:
            names = set(_names_in(os.path.join(self._root, kind)))
            for name in names ^ self._names.get(kind, set()):
                if match := _ENTRY.fullmatch(name):
                    self._alike.setdefault((kind, match[1]), set()).symmetric_difference_update([name])
                    stale.add((kind, match[1]))
            self._names[kind] = names
        for key in stale:
            self._examined(key)
        return list(self._entries.values())

    def remove_oldest(self, excess: int) -> int:
        """Remove what was used longest ago, until so many bytes are freed. Return how many still are not."""
        queue = [(entry.used, key) for key, entry in self._entries.items()] if excess > 0 else []
        heapq.heapify(queue)
        while queue and excess > 0:
            used, key = heapq.heappop(queue)
            if self._entries[key].is_in_use():
                continue
            size, entry = self._entries[key].size, self._examined(key)
            if entry is None:
                excess -= size
            elif entry.used > used:
                heapq.heappush(queue, (entry.used, key))
            elif entry.remove():
                excess -= size
                self._growing.add(key)  # Another process may make it again, under the same names.
        return excess

    def _examined(self, key: tuple[str, str]) -> Entry | None:
        self._entries.pop(key, None)
        self._growing.discard(key)
        if not (names := self._alike.get(key)):
            self._alike.pop(key, None)
            return None
        path = Path(os.path.realpath(self._root / key[0]), key[1])
        alike = [path.with_name(name) for name in names]
        try:
            if parts := _own_parts(path, alike):
                used = max(other.lstat().st_mtime for other in alike)
                self._entries[key] = Entry(path, key[0], parts, sum(map(size_of, parts)), used)
            if any(map(is_own_folder, alike)):
                self._growing.add(key)
        except OSError:  # Another process may be removing it.
            self._growing.add(key)
        return self._entries.get(key)


def _names_in(folder: str) -> list[str]:
    """List a folder. `cache_dir` may also hold a user's files, and folders that we may not read."""
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _own_parts(entry: Path, alike: list[Path]) -> list[Path]:
    """Return what a record or a mark shows to be ours. A user's own files may be named by hashes or ids too.

    The record comes last, so that whatever a kill leaves of the entry is still known.
    """
    record, folders = record_of(entry), list(filter(is_own_folder, alike))
    if not record and not folders:
        return []
    files = [] if entry.is_symlink() else [entry / name for name in record if (entry / name).is_file()]
    locks = [path for path in alike if path.suffix == ".lock" and is_lock(path)]
    records = sorted((path for path in alike if ".record" in path.suffixes and path.is_file()), reverse=True)
    return [*locks, *files, *folders, *(records if record else ())]


def size_of(path: Path) -> int:
    """Return the bytes of a file, or of all in a folder."""
    if not path.is_dir():
        return path.lstat().st_size
    return sum(os.lstat(os.path.join(folder, name)).st_size for folder, _, names in os.walk(path) for name in names)
