"""Mark the entries of the cache that a process is using, so that no other removes them."""

import os
import threading
import weakref
import zlib
from collections import Counter
from contextlib import suppress
from pathlib import Path

if os.name == "posix":
    import fcntl


_MARKS = ".in-use"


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


marks = _Marks()
if os.name == "posix":
    os.register_at_fork(after_in_child=marks.forget)


class _Held(type(Path())):  # type: ignore[misc]
    """A path that, unlike a plain one, can be watched for its end."""


def hold(entry: Path) -> Path:
    """Return an entry's path. It is in use, and safe from removal, for as long as that very object is kept."""
    held, whole = _Held(entry), Path(os.path.realpath(entry.parent), entry.name)
    with suppress(OSError):
        whole.parent.mkdir(parents=True, exist_ok=True)
    marks.add(whole)
    weakref.finalize(held, marks.remove, whole, os.getpid()).atexit = False
    with suppress(OSError):
        os.utime(entry)
    return held


def keep_with(owner: object, held: Path) -> None:
    """Keep an entry in use for as long as `owner` lives."""
    weakref.finalize(owner, id, held).atexit = False
