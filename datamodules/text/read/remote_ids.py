"""Read a large `.bin` file in a store by range. A small one is copied to the cache, and mapped as a local one is."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.index import Ints
from datamodules.storage import virtual
from datamodules.storage.mapping import mapped
from datamodules.storage.reads import Read, side_by_side


def stored_bytes(path: Path) -> Any:
    """Return a file's bytes as an array, or as `RemoteIds` that stand in for one."""
    if virtual.is_remote(path) and path.stat().st_size > virtual.SMALL:
        return RemoteIds(path, np.dtype(np.uint8))
    return mapped(Path(path), watched=isinstance(path, Path))


class RemoteIds:
    """The part of an array's interface by which ids are read: its length, and slices without a step."""

    def __init__(self, path: Any, dtype: np.dtype) -> None:
        self._path, self.dtype, self.itemsize, self.nbytes = path, dtype, dtype.itemsize, path.stat().st_size
        self._last: tuple[int, int, np.ndarray] = -1, 0, np.empty(0, dtype)
        """Where the last slice ended, and the start and the ids of the last request."""

    def __len__(self) -> int:
        return self.nbytes // self.itemsize

    def view(self, dtype: np.dtype) -> "RemoteIds":
        """Return the same bytes as ids of this type."""
        return RemoteIds(self._path, dtype)

    def __getitem__(self, part: slice) -> np.ndarray:
        """Slices that follow each other, as a pass over the documents takes them, share ever larger requests."""
        (start, stop, _), (reached, first, ids) = part.indices(len(self)), self._last
        if not first <= start <= stop <= first + len(ids):
            ahead = min(4 * len(ids), virtual.PIECE // self.itemsize) if start == reached else 0
            first, ids = start, self._ids(self._span(start, min(max(stop, start + ahead), len(self))).fetch())
        self._last = stop, first, ids
        return ids[start - first : stop - first]

    def blocks(self, starts: Sequence[int], length: int) -> Iterator[np.ndarray]:
        """Yield so many ids from each of these places on, with several requests under way."""
        spans = [self._span(start, min(start + length, len(self))) for start in starts]
        most = min(max(8 * virtual.PIECE // (length * self.itemsize), 2), 64)
        return map(self._ids, side_by_side(Read.result, spans, most))

    def reads(self, starts: Ints, stops: Ints) -> list[Read]:
        """Describe these ranges of ids."""
        return list(map(self._span, starts.tolist(), stops.tolist()))

    def gathered(self, starts: Ints, stops: Ints) -> np.ndarray:
        """Return their ids, end to end."""
        return self._ids(b"".join(read.result() for read in self.reads(starts, stops)))

    def _span(self, start: int, stop: int) -> Read:
        return self._path.span(start * self.itemsize, stop * self.itemsize)

    def _ids(self, content: bytes) -> np.ndarray:
        return np.frombuffer(content, self.dtype)


def blocks_of(ids: Any, length: int, step: int | None = None) -> Iterator[np.ndarray]:
    """Yield `length` ids at every `step`, from an array or from `RemoteIds`. By default, that is all of them."""
    starts = range(0, len(ids), step or length)
    return ids.blocks(starts, length) if isinstance(ids, RemoteIds) else (ids[at : at + length] for at in starts)
