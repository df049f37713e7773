"""Paths in a bucket, on a server or in an archive, which readers can use as they would a `Path`."""

import errno
import fnmatch
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from datamodules.errors import DataError, StoreError
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.inventory import cache_folder
from datamodules.storage.reads import Read, side_by_side
from datamodules.storage.snapshot import NO_FILES

COPIES_FOLDER = cache_folder("copies", "copies of remote files")
SMALL = 1 << 24
"""Bytes. A file up to this size is copied to the cache when it is opened, and a larger one is read by range."""
PIECE = 1 << 23
"""The most bytes that one request asks for, so that a cut connection loses little."""


class IgnoredRangeError(StoreError):
    """A server can only send whole files."""


class ForbiddenError(StoreError):
    """A status of 403, which some stores also give for a key that they lack."""


class _PerhapsDeniedError(StoreError, FileNotFoundError):
    """Code that can do without a file takes it for absent. All other code lets it through, as any error of ours."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.filename = url

    def __str__(self) -> str:
        return (
            f"Cannot read {self.filename}: access is denied (403). This store gives that answer for an absent file "
            "too. Check the name and the right to read it. With the right to list, the two can be told apart."
        )


class Status(NamedTuple):
    """What `stat` gives. A number made from the ETag stands for the time, since it too changes with the content."""

    st_size: int
    st_mtime_ns: int
    st_ctime_ns: int = 0
    st_ino: int = 0


class Store(ABC):
    """Files by key. It keeps what it learns of each, and refuses to read one that has changed since."""

    is_remote = True
    can_list = True
    is_signed = False
    """Whether its URL is signed for one file, so that no other may be asked about."""

    def __init__(self, name: str, cache_root: Path) -> None:
        self.name, self.cache_root = name, cache_root
        self.token = os.urandom(8).hex()
        """Tells it from other stores, in a worker's copy too. Two URLs may differ only in their secret parts."""
        self.copies: dict[str, Path] = {}
        """The cache entries of files that were copied for a library to open, which stay in use."""
        self.perhaps_denied: dict[str, None] = {}
        """The keys that were taken for absent on an answer of 403. That will do only for files that are optional."""

    @abstractmethod
    def status(self, key: str) -> Status | None:
        """Return a file's size and version, or None if there is no such file."""

    @abstractmethod
    def children(self, key: str) -> tuple[list[str], list[str]]:
        """Return the names of the folders and of the files in a folder."""

    @abstractmethod
    def below(self, key: str) -> Iterator[str]:
        """Yield the files at any depth in a folder, as paths from it. `status` then needs no request for them."""

    def has_changed(self, key: str) -> bool:
        """Whether a file is known to be no longer as `status` says. Only a remote store finds out, by asking again."""
        return False

    @abstractmethod
    def is_folder(self, key: str) -> bool:
        """Whether any file lies under this key."""

    def lists(self, key: str) -> bool:
        """Whether this user may list a folder. A bucket finds out by listing it."""
        return self.can_list

    def require_known(self, key: str) -> None:
        """Raise if a file that passes for absent may be there, and denied."""
        if key in self.perhaps_denied:
            raise _PerhapsDeniedError(f"{self.name}/{key}")

    def look_up(self, key: str, names: Iterable[str]) -> None:  # noqa: B027
        """Learn of many files in a folder at once, so that `status` needs no request for each."""

    @abstractmethod
    def read(self, key: str, start: int, stop: int) -> bytes:
        """Return a range of a file that `status` has found."""

    def view(self, key: str, start: int, stop: int) -> bytes | memoryview:
        """Do the same for a range that is only cut up. It need not be copied first, which holds up other threads."""
        return self.read(key, start, stop)

    def keeps_copy(self, key: str) -> bool:
        """Whether `read` goes by way of a copy in the cache, so that later epochs make no request for this file."""
        return False

    def read_to_copy(self, key: str, start: int, stop: int) -> bytes:
        """Do the same for the file's copy in the cache, which `read` may itself rely on."""
        return self.read(key, start, stop)

    def note_spelling(self, path: str) -> None:  # noqa: B027
        """Learn how a URL in a table spells a file's path, which only a web server cares about."""


class Span(Read):
    """A range of one file's bytes."""

    __slots__ = ("_store",)
    name: tuple[str, str, int, int]

    def __init__(self, store: Store, key: str, start: int, stop: int) -> None:
        self._store, self.name, self.size = store, (store.token, key, start, stop), stop - start

    def fetch(self) -> bytes:
        return self._store.read(*self.name[1:]) if self.size else b""


@dataclass(frozen=True, repr=False)
class VirtualPath:
    """Has the part of `Path` that the readers use. Its text holds no secret.

    A library that asks for its `os.fspath` gets a copy in the cache. Functions of `os` would therefore fetch the whole
    file, so use the methods instead.
    """

    store: Store
    key: str = ""

    def __str__(self) -> str:
        return f"{self.store.name}/{self.key}" if self.key else self.store.name

    __repr__ = __str__

    def __fspath__(self) -> str:
        if self.key not in self.store.copies:
            self.store.copies[self.key] = self._copied()
        return str(self.store.copies[self.key] / self.name)

    def __lt__(self, other: Any) -> bool:
        return self.parts < other.parts

    def __truediv__(self, name: Any) -> "VirtualPath":
        if isinstance(name, VirtualPath) or (isinstance(name, Path) and name.is_absolute()):
            return name  # type: ignore[return-value]
        parts = self.key.split("/") if self.key else []
        for part in str(name).split("/"):
            if part == "..":
                del parts[-1:]
            elif part not in ("", "."):
                parts.append(part)
        return VirtualPath(self.store, "/".join(parts))

    @property
    def parts(self) -> tuple[str, ...]:
        return self.store.name, *filter(None, self.key.split("/"))

    @property
    def parent(self) -> "VirtualPath":
        return replace(self, key=self.key.rpartition("/")[0])

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def suffixes(self) -> list[str]:
        return PurePosixPath(self.name).suffixes

    @property
    def stem(self) -> str:
        return self.name.removesuffix(self.suffix)

    def with_name(self, name: str) -> "VirtualPath":
        return self.parent / name

    def with_suffix(self, suffix: str) -> "VirtualPath":
        return self.with_name(self.stem + suffix)

    def absolute(self) -> "VirtualPath":
        return self

    resolve = expanduser = absolute

    def is_file(self) -> bool:
        # Some tools mark a folder by an empty object of its name.
        return (found := self.store.status(self.key)) is not None and (found.st_size > 0 or not self.is_dir())

    def is_dir(self) -> bool:
        return self.store.is_folder(self.key)

    def exists(self) -> bool:
        return self.store.status(self.key) is not None or self.is_dir()

    def stat(self) -> Status:
        if (found := self.store.status(self.key)) is None:
            self.store.require_known(self.key)
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return found

    def iterdir(self) -> Iterator["VirtualPath"]:
        return (self / name for names in self.store.children(self.key) for name in names)

    def glob(self, pattern: str) -> Iterator["VirtualPath"]:
        """Yield what matches. As in the `glob` module, a wildcard passes over names that start with a full stop."""
        first, _, rest = pattern.strip("/").partition("/")
        if first == "**":
            self.store.below(self.key)  # One listing then serves every folder.
            yield from self.glob(rest or "*")
            first, rest = "*", pattern
        elif not any(mark in first for mark in "*?["):
            yield from (self / first).glob(rest) if rest else filter(VirtualPath.exists, [self / first])
            return
        folders, files = self.store.children(self.key)
        for name in folders if rest else (*folders, *files):
            if fnmatch.fnmatchcase(name, first) and (first[0] == "." or name[0] != "."):
                yield from (self / name).glob(rest) if rest else [self / name]

    def span(self, start: int = 0, stop: int | None = None) -> Span:
        """Describe a range of the file, by default all of it, to be read ahead."""
        size = self.stat().st_size
        return Span(self.store, self.key, start, size if stop is None else stop)

    def read_bytes(self) -> bytes:
        return self.read_copy() if self.store.is_remote and self.stat().st_size <= SMALL else self.span().fetch()

    def read_copy(self, start: int = 0, stop: int | None = None) -> bytes:
        """Return the file, or a range of it, by way of a copy in the cache, which may then be evicted."""
        entry = self._copied()
        with (entry / self.name).open("rb") as file:
            file.seek(start)
            return file.read(-1 if stop is None else stop - start)

    @property
    def copy_entry(self) -> Path:
        """Where in the cache that copy lies, if there is one."""
        return self.store.cache_root / COPIES_FOLDER / cache_key(str(self), self.stat())

    def read_text(self, encoding: str) -> str:
        with io.TextIOWrapper(self.open(), encoding) as file:
            return file.read()

    def open(self, mode: str = "rb", buffering: int = -1) -> Any:
        """Open the file's bytes. With a `buffering` of 0, only the ranges that are asked for are fetched."""
        assert mode == "rb"
        if buffering and (self.key in self.store.copies or (self.store.is_remote and self.stat().st_size <= SMALL)):
            entry = self._copied()
            return (entry / self.name).open("rb")
        return self.stream() if buffering else _Ranges(self, 0)

    def stream(self) -> io.BufferedReader:
        """Open the file to read it through once, with no copy."""
        return io.BufferedReader(_Ranges(self, 1 << 16))

    def _copied(self) -> Path:
        if self.is_dir():
            raise DataError(f"{self} is a folder, where a file is needed.")
        size = self.stat().st_size

        def copy(folder: Path) -> None:
            step = PIECE if self.store.is_remote else max(size, 1)

            def piece(start: int) -> bytes:
                return self.store.read_to_copy(self.key, start, min(start + step, size))

            with (folder / self.name).open("wb") as file:
                try:
                    file.writelines(side_by_side(piece, range(0, size, step), 8))
                except IgnoredRangeError:
                    if size > 1 << 30:
                        raise
                    file.seek(0)
                    file.write(self.store.read_to_copy(self.key, 0, size))

        return cached_folder(self.copy_entry, copy, (size, f"A copy of {self}"), made_from=NO_FILES)


class _Ranges(io.RawIOBase):
    """A file that is read by range. While it is read in order, each request asks for more than the last."""

    def __init__(self, path: VirtualPath, least: int) -> None:
        self._path, self._size, self._least = path, path.stat().st_size, least
        self._place = self._start = 0
        self._block = memoryview(b"")

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = (0, self._place, self._size)[whence] + offset
        return self._place

    def readinto(self, out: Any) -> int:
        if not len(out) or self._place >= self._size:
            return 0
        if not 0 <= (skipped := self._place - self._start) < len(self._block):
            follows = self._least and 0 <= skipped <= 2 * len(self._block) + 16 * self._least
            count = max(len(out), self._least, min(4 * len(self._block), PIECE) if follows else 0)
            self._block = memoryview(self._path.span(self._place, min(self._place + count, self._size)).fetch())
            self._start, skipped = self._place, 0
        taken = self._block[skipped : skipped + len(out)]
        out[: len(taken)] = taken
        self._place += len(taken)
        if not self._least:  # A library takes a short read for the file's end.
            self._block = memoryview(b"")
        return len(taken)


def joined(folder: Any, name: Any) -> Any:
    """Like `folder / name`, where a `Path` on the left would fetch a virtual path on the right."""
    return name if isinstance(name, VirtualPath) else folder / name


def inside(folder: Path, name: str) -> Any:
    """Like `folder / name`, but a file on a disk is given as text, which is far quicker to make."""
    return folder / name if isinstance(folder, VirtualPath) else os.path.join(folder, name)


def whole_file(path: Any) -> bytes:
    """Read what `inside` gave, with no copy in the cache."""
    if isinstance(path, VirtualPath):
        return path.span().result()
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def look_up(folder: Path, names: Iterable[str]) -> None:
    """Get ready to ask about many files of a folder."""
    if isinstance(folder, VirtualPath):
        folder.store.look_up(folder.key, names)


def is_file(path: Any) -> bool:
    """Like `os.path.isfile`, which unlike `Path.is_file` does not raise in a folder that this user may not enter."""
    return path.is_file() if isinstance(path, VirtualPath) else os.path.isfile(path)


def real_name(path: Any) -> str:
    """Return a text that is the same for all paths to one file."""
    return str(path) if isinstance(path, VirtualPath) else os.path.realpath(path)


def is_remote(path: Any) -> bool:
    """Whether reading this path takes requests."""
    return isinstance(path, VirtualPath) and path.store.is_remote


def lists(path: Any) -> bool:
    """Whether this user may list this very folder, which may take a request."""
    return not isinstance(path, VirtualPath) or path.store.lists(path.key)


def can_list(path: Any) -> bool:
    """Whether the files of a folder here can be listed, which a web server's cannot."""
    return not isinstance(path, VirtualPath) or path.store.can_list
