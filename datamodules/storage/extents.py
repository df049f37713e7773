"""Read any range of one file, whether that lies on a disk, in a store, in a shard or in an archive."""

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from datamodules.storage.reads import Read

_FIRST_STEP, _LONGEST_STEP = 1 << 13, 1 << 23
_KEPT = 4


class Extent(NamedTuple):
    """A file whose ranges can be read without the rest. Making one takes no request."""

    size: int
    read: Callable[[int, int], bytes]
    """Returns the bytes from a start to a stop, which is at most `size`."""
    request: Callable[[int, int], Read] | None = None
    """Returns what that will ask a store for, if it is known."""
    is_packed: bool = False
    """Whether it lies in a shard or an archive."""
    path: str = ""
    changed_at: int = 0
    """With `path`, these are for a file of its own on a disk."""
    held: Any = None
    """Its bytes, if they are in memory."""

    @classmethod
    def of(cls, content: Any) -> "Extent":
        """Return one for bytes in memory."""
        view = memoryview(content)
        return cls(len(view), lambda start, stop: bytes(view[start:stop]), held=content)

    @classmethod
    def on_disk(cls, path: str) -> "Extent":
        """Return one for a local file."""
        status = os.stat(path)
        return cls(status.st_size, partial(_from_disk, path), path=path, changed_at=status.st_mtime_ns % (1 << 63))


def _from_disk(path: str, start: int, stop: int) -> bytes:
    with open(path, "rb", buffering=0) as file:
        if start:
            file.seek(start)
        return file.read(stop - start)


class Seekable:
    """An extent as a file for a C library. It keeps the last pieces, and takes longer ones while read in order."""

    def __init__(self, extent: Extent) -> None:
        self.extent = extent
        self._pieces = deque[tuple[int, bytes]](maxlen=_KEPT)
        self._place, self._step, self._expected = 0, _FIRST_STEP, 0
        self._failure: BaseException | None = None

    def range(self, start: int, stop: int) -> bytes:
        """Return these bytes, or those of them that the file has."""
        if start >= (stop := min(stop, self.extent.size)):
            return b""
        known = b""
        for first, piece in self._pieces:
            if first <= start <= first + len(piece) and len(found := piece[start - first : stop - first]) >= len(known):
                if len(known := found) == stop - start:
                    return known
                self._step = min(2 * self._step, _LONGEST_STEP)
        step, self._expected = max(self._step, self._expected), 0
        piece = known + self.extent.read(start + len(known), min(max(stop, start + step), self.extent.size))
        self._pieces.appendleft((start, piece))
        return piece[: stop - start]

    def expect(self, size: int) -> None:
        """Learn that about so many bytes will be read next."""
        self._step, self._expected = _FIRST_STEP, min(size, _LONGEST_STEP)

    def read(self, count: int) -> bytes:
        """An error cannot pass through the library, so the file ends here, and `raise_failure` has the error."""
        try:
            content = b"" if self._failure else self.range(self._place, self._place + count)
        except BaseException as error:
            self._failure, content = error, b""
        self._place += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._place = max((0, self._place, self.extent.size)[whence] + offset, 0)
        return self._place

    def tell(self) -> int:
        return self._place

    def raise_failure(self) -> None:
        """Raise what a `read` has met, if anything."""
        if self._failure:
            raise self._failure
