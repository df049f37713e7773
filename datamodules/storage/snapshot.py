"""Notice that a file has changed since it was opened. Every reader and every cache does so with a `Snapshot`."""

import copy
import hashlib
import os
import time
from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from datamodules.errors import StoreError
from datamodules.storage.bus_errors import LOST

ALWAYS_READ = 1 << 25
"""Bytes. Reading so few again is quick, and needs no trust in time stamps."""

ABSENT = -1, -1, -1
"""The stamp of a file that is missing or out of reach."""

_ON_DISK = str, Path, int
_63_BITS = 2**63 - 1

Stamp = tuple[int, int, int]

on_snapshot: ContextVar[Callable[["Snapshot"], None] | None] = ContextVar("on_snapshot", default=None)
"""Is told of each new snapshot, before its files are read."""


def stamp(path: str | Path | int) -> Stamp:
    """Return a file's size and both its times. Unpacking or copying can set the mtime back, but never the ctime."""
    status = os.stat(path) if isinstance(path, _ON_DISK) else path.stat()
    return status.st_size, status.st_mtime_ns & _63_BITS, status.st_ctime_ns


def stamp_or_absent(path: str | Path) -> Stamp:
    """Like `stamp`, but leave it to whoever reads the file to say that it is missing."""
    try:
        return stamp(path)
    except OSError:
        return ABSENT


def wait_out_tick(*times: int) -> None:
    """Wait until a write would give a file a newer time than these. Within one tick of a disk's clock, it would not."""
    tick = 0.02 if any(nanoseconds % 10**9 for nanoseconds in times) else 2.0
    for nanoseconds in times:
        if -0.02 < (age := time.time() - nanoseconds / 1e9) < tick:
            time.sleep(tick - age)


def content_digest(path: str | Path, algorithm: str = "sha256") -> str:
    """Hash a whole file."""
    summary = hashlib.new(algorithm, usedforsecurity=False)
    with (Path(path) if isinstance(path, str) else path).open("rb") as file:
        while block := file.read(1 << 20):
            summary.update(block)
    return summary.hexdigest()


def changed(path: object) -> StoreError:
    """Return the error for a file that is no longer what it was."""
    return StoreError(
        f"{path} has changed since it was opened. Leave it as it is during a run, and make a new DataModule to read it."
    )


class Snapshot:
    """The stamps of some files, taken before anything is read of them. The paths must be absolute.

    Read the files inside `with snapshot:`. That raises if one has changed before the block or during it, and the change
    is then named in place of any error that it has caused. An object in a store is known by its ETag.
    """

    _part = ""

    def __init__(self, paths: Sequence[Any], stamps: Iterable[int] | None = None, tells: bool = True) -> None:
        self.paths, self._stamps = paths, array("q", stamps or ())  # Flat, since there may be millions.
        if stamps is None:
            for path in paths:
                self._stamps.extend(stamp_or_absent(path))
            wait_out_tick(max(self._stamps[1::3], default=0), max(self._stamps[2::3], default=0))
            if tells and (tell := on_snapshot.get()):
                tell(self)

    @classmethod
    def of(cls, *paths: Path) -> "Snapshot":
        """Take one of these paths, which may be relative."""
        return cls([path.absolute() for path in paths])

    @classmethod
    def joined(cls, parts: Sequence["Snapshot"]) -> "Snapshot":
        """Return one for the files of several, with the stamps that those took."""
        return cls([path for part in parts for path in part.paths], [n for part in parts for n in part._stamps])

    def only(self, number: int) -> "Snapshot":
        """Return the part for one of the files."""
        return Snapshot([self.paths[number]], self.stamp_of(number))

    def for_part(self, part: str) -> "Snapshot":
        """Return the same with keys of its own, for caches of a part of what the files hold."""
        own = copy.copy(self)
        own._part += part
        return own

    def stamp_of(self, number: int) -> tuple[int, ...]:
        """Return the stamp that one of the files had."""
        return tuple(self._stamps[3 * number : 3 * number + 3])

    @property
    def size(self) -> int:
        """The bytes of all the files."""
        return sum(max(size, 0) for size in self._stamps[::3])

    def key(self) -> str:
        """Return a digest of the paths and the stamps, for the name of a cache entry."""
        summary = hashlib.sha256(self._stamps)
        for path in self.paths:
            summary.update(os.fsencode(str(path)) + b"\0")
        summary.update(self._part.encode())
        return summary.hexdigest()

    def version(self) -> str:
        """Like `key`, but of the content too if the files are small."""
        summary = hashlib.sha256(self.key().encode())
        for path in self.paths if self.size + len(self.paths) <= ALWAYS_READ else ():
            if isinstance(path, str | Path):
                with suppress(OSError):
                    summary.update(content_digest(path).encode())
        return summary.hexdigest()

    def require_unchanged(self, strictly: bool = False) -> None:
        """Raise if a file has another size or mtime, or is gone.

        The ctime counts only `strictly`. A new owner or a backup's link moves it too, and must not end a long run.
        """
        stamps, at = self._stamps, 0
        for path in self.paths:
            size, mtime, ctime = stamp_or_absent(path)
            if size != stamps[at] or mtime != stamps[at + 1] or (strictly and ctime != stamps[at + 2]):
                raise changed(path)
            at += 3
        if LOST:
            self.require_maps_whole()

    def require_maps_whole(self) -> None:
        """Raise if a read of a file's map has failed, and got zeros."""
        for number, path in enumerate(self.paths):
            if (str(path), *self.stamp_of(number)[:2]) in LOST:
                raise StoreError(
                    f"{path} has changed since it was opened, or its disk has failed: a part could not be read. Leave "
                    "it as it is during a run, and make a new DataModule to read it."
                )

    def __enter__(self) -> None:
        self.require_unchanged()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None or issubclass(kind, Exception):
            self.require_unchanged()


NO_FILES = Snapshot([])
"""For what is made from memory, or from a store, which checks each of its answers."""
