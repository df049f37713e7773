"""Keep the cache under `cache_limit`: know which entries are in use, and remove those that were used longest ago."""

import heapq
import logging
import os
import re
import threading
import weakref
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from datamodules.errors import OptionError
from datamodules.storage.ownership import is_lock, is_own_folder, record_of, remove_own_folder

if os.name == "posix":
    import fcntl

log = logging.getLogger(__name__)

HOLDINGS: dict[str, str] = {}
"""What each of the cache's folders holds, as `cache_folder` was told."""
_ENTRY = re.compile(r"((?:[a-z]+-)?[0-9a-f]{24}|[0-9a-f]{64})(\.(lock|record(\.\d+)?|unfinished))?")
_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgtp])(i?))?b?", re.IGNORECASE)
_MARKS = ".in-use"


def cache_folder(name: str, holds: str) -> str:
    """Declare a folder of the cache, and return its name. No other is looked into, since it may be a user's."""
    HOLDINGS[name] = holds
    return name


def parse_size(given: Any) -> int | None:
    """Return the bytes that a number or a text such as `50GB` or `2 GiB` stands for, or None if it is neither."""
    if not (found := _SIZE.fullmatch(str(given).strip())):
        return None
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgtp".index((found[2] or " ").lower()))


def spelled_size(size: float) -> str:
    """Spell a number of bytes for a message."""
    power = min(len(str(int(size))) - 1, 14) // 3
    return f"{size / 1000**power:.{int(power > 0)}f} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


class _Marks:
    """Marks entries as in use by a shared lock on one byte of a file beside them, which ends with the process.

    Closing any handle to a file drops all of a process's locks on it, so there is only one.
    """

    def __init__(self) -> None:
        self.lock, self.counts = threading.RLock(), Counter[Path]()
        self._handles: dict[Path, tuple[int | None, int]] = {}

    def add(self, entry: Path, exclusive: bool = False) -> bool:
        """Mark an entry. An exclusive mark is refused if there is another."""
        with self.lock:
            if exclusive and self.counts[entry]:
                return False
            self.counts[entry] += 1
            if self.counts[entry] > 1 or os.name != "posix":
                return True
            handle, users = self._handles.get(entry.parent, (None, 0))
            try:
                if handle is None:
                    handle = os.open(entry.parent / _MARKS, os.O_RDWR | os.O_CREAT, 0o666)
                fcntl.lockf(handle, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH, 1, _byte_of(entry))
                refused = False
            except OSError:  # A cache that is read-only, or has no locks, can be read. Nothing is removed from it.
                refused = exclusive
            self._handles[entry.parent] = handle, users + 1
            if refused:
                self.remove(entry, os.getpid())
            return not refused

    def remove(self, entry: Path, process: int) -> None:
        """Take a mark away, unless this is a fork of the process that set it."""
        if process != os.getpid():
            return
        with self.lock:
            self.counts[entry] -= 1
            if self.counts[entry] or self.counts.pop(entry) or os.name != "posix":
                return
            handle, users = self._handles.pop(entry.parent)
            if users > 1:
                self._handles[entry.parent] = handle, users - 1
            if handle is not None:
                with suppress(OSError):
                    fcntl.lockf(handle, fcntl.LOCK_UN, 1, _byte_of(entry)) if users > 1 else os.close(handle)

    def forget(self) -> None:
        """Start anew after a fork, which passes on no locks."""
        for handle, _ in self._handles.values():
            if handle is not None:
                os.close(handle)
        self.__init__()  # type: ignore[misc]


def _byte_of(entry: Path) -> int:
    return zlib.crc32(entry.name.encode())


_marks = _Marks()
if os.name == "posix":
    os.register_at_fork(after_in_child=_marks.forget)


class _Held(type(Path())):  # type: ignore[misc]
    """A path that, unlike a plain one, can be watched for its end."""


def hold(entry: Path) -> Path:
    """Return an entry's path. It is in use, and safe from removal, for as long as that very object is kept."""
    held, whole = _Held(entry), Path(os.path.realpath(entry.parent), entry.name)
    with suppress(OSError):
        whole.parent.mkdir(parents=True, exist_ok=True)
    _marks.add(whole)
    weakref.finalize(held, _marks.remove, whole, os.getpid()).atexit = False
    with suppress(OSError):
        os.utime(entry)
    return held


def keep_with(owner: object, held: Path) -> None:
    """Keep an entry in use for as long as `owner` lives."""
    weakref.finalize(owner, id, held).atexit = False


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
        with _marks.lock:
            free = _marks.add(self.path, exclusive=True)
            try:
                yield free
            finally:
                if free:
                    _marks.remove(self.path, os.getpid())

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
                self._entries[key] = Entry(path, key[0], parts, sum(map(_size_of, parts)), used)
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


def _size_of(path: Path) -> int:
    if not path.is_dir():
        return path.lstat().st_size
    return sum(os.lstat(os.path.join(folder, name)).st_size for folder, _, names in os.walk(path) for name in names)


@dataclass(eq=False)
class Limit:
    """The most bytes that a cache may hold, if any. It applies to this process's writes for as long as it is kept."""

    root: Path
    size: int | None
    number: int = field(default_factory=count().__next__)
    _added: int = 0
    _has_warned: bool = False

    def __post_init__(self) -> None:
        self._inventory = Inventory(self.root)
        _limits.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Limit, (self.root, self.size)

    def enforce(self, room: int = 0) -> None:
        """Remove entries until the rest, and `room` more bytes, fit."""
        if self.size is None:
            return
        with _marks.lock:
            self._added, total = 0, room + sum(entry.size for entry in self._inventory.entries())
            excess = self._inventory.remove_oldest(total - self.size)
        if excess > 0 and not self._has_warned:
            self._has_warned = True
            sizes = spelled_size(self.size + excess), spelled_size(self.size)
            log.warning("The cache %s needs %s for what is in use, over its `cache_limit` of %s.", self.root, *sizes)

    def note(self, added: int, room: int = 0) -> None:
        """Count what was written. Listing a large cache is slow, so that waits for a two-hundredth of the limit."""
        self._added += added
        if self.size is not None and 200 * (self._added + room) > self.size:
            self.enforce(room)


_limits: weakref.WeakSet[Limit] = weakref.WeakSet()


def require_room(entry: Path, size: int, what: str, advice: str = "Raise it.") -> None:
    """Refuse what could never fit in the cache that `entry` lies in."""
    if not could_fit(entry, size) and (limit := _limit_of(entry)):
        sizes = spelled_size(size), spelled_size(limit.size or 0)
        raise OptionError(f"{what} takes {sizes[0]} in the cache, and `cache_limit` is {sizes[1]}. {advice}")


def could_fit(entry: Path, size: int) -> bool:
    """Whether so many bytes are within the limit of the cache that `entry` lies in."""
    return (limit := _limit_of(entry)) is None or limit.size is None or size <= limit.size


def make_room(entry: Path, size: int, what: str) -> None:
    """Make room for an entry whose size is known."""
    require_room(entry, size, what)
    if limit := _limit_of(entry):
        limit.note(0, size)


def note_written(entry: Path) -> None:
    """Keep to the limit after an entry was written."""
    if (limit := _limit_of(entry)) and limit.size is not None:
        with suppress(OSError):
            limit.note(_size_of(entry))


def _limit_of(entry: Path) -> Limit | None:
    """Of several DataModules' limits, the latest holds. An earlier module may only be waiting to be collected."""
    applying = (limit for limit in list(_limits) if entry.is_relative_to(limit.root))
    return max(applying, key=lambda limit: limit.number, default=None)
