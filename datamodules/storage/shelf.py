"""Keep arrays in the cache and map them, so that they need not fit in memory, and all processes share them."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import OptionError
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.digest import octets
from datamodules.storage.eviction import could_fit, spelled_size
from datamodules.storage.inventory import cache_folder
from datamodules.storage.mapped_entries import CONTENT, content_name, entry_content, entry_of, let_go, name_of
from datamodules.storage.snapshot import NO_FILES, Snapshot

log = logging.getLogger(__name__)

MAPPED_FROM = 1 << 26
"""Bytes. Less data stays in memory."""

_FOLDER = cache_folder("columns", "columns of large tables")
_VERSION = 1
_PART_BYTES = 1 << 22
_ENTRY_BYTES = 1 << 23
_WORTH_A_CALL = 1 << 16
_ALIGNMENT = 64


class Shelf:
    """Gives back read-only maps of the arrays that it is given. Without a folder, it leaves them in memory.

    An entry is named by its content, or by that of what it is made from, so none is ever out of date.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._waiting_bytes = folder, 0
        self._waiting: list[tuple[dict[Any, Any], Any, np.ndarray]] = []

    @classmethod
    def of(cls, cache_root: Path | None, size: int, what: str) -> "Shelf":
        """Return one for so many bytes, which maps them if they are many and `cache_limit` has room."""
        if cache_root is None or size < MAPPED_FROM:
            return cls()
        if could_fit(cache_root / _FOLDER, size):
            return cls(cache_root / _FOLDER)
        log.warning("%s is held in memory, since its %s are over `cache_limit`.", what, spelled_size(size))
        return cls()

    @property
    def maps(self) -> bool:
        """Whether arrays go to the cache."""
        return self._folder is not None

    def put(self, target: dict[Any, Any], name: Any, array: Any) -> None:
        """Set `target[name]` to an array. Its map takes its place, at the latest in `flush`."""
        target[name] = array
        if self.maps and isinstance(array, np.ndarray) and not array.dtype.hasobject and not entry_of(array):
            self._waiting.append((target, name, array))
            self._waiting_bytes += array.nbytes
            if self._waiting_bytes >= _ENTRY_BYTES:  # Short columns share an entry.
                self.flush()

    def flush(self) -> None:
        """Store all that was put."""
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        parts = [part for *_, array in waiting for part in (array, np.zeros(-array.nbytes % _ALIGNMENT, np.uint8))]
        if not parts or (content := self._stored(content_name(parts), lambda: parts, NO_FILES)) is None:
            return
        for target, name, array in waiting:
            target[name] = content[: array.nbytes].view(array.dtype).reshape(array.shape)
            content = content[array.nbytes + -array.nbytes % _ALIGNMENT :]

    def joined(
        self,
        parts: Callable[[], Iterable[np.ndarray]],
        shape: tuple[int, ...],
        dtype: Any,
        key: Callable[[], object],
        made_from: Snapshot = NO_FILES,
    ) -> np.ndarray:
        """Return the array whose rows come in these parts. `key` gives all that their values depend on."""
        if self.maps:
            name = key(), shape, np.dtype(dtype).str
            content = self._stored(name, lambda: (part.astype(dtype, copy=False) for part in parts()), made_from)
            if content is not None:
                return content.view(dtype).reshape(shape)
        whole, start = np.empty(shape, dtype), 0
        for part in parts():
            whole[start : (start := start + len(part))] = part
        return whole

    def by_rows(self, make: Callable[..., np.ndarray], arrays: Sequence[np.ndarray], *key: object) -> np.ndarray:
        """Return `make(*arrays)`, which may be given a few rows at a time. `key` says what it does to them.

        A single value for each row is left to `put`.
        """
        first = make(*(array[:1] for array in arrays)) if self.maps else None
        if first is None or first.size == 1:
            return make(*arrays)
        return self.joined(
            lambda: (make(*part) for part in in_parts(*arrays, each=first.nbytes)),
            (len(arrays[0]), *first.shape[1:]),
            first.dtype,
            lambda: (key, list(map(name_of, arrays))),
        )

    def _stored(self, key: object, parts: Callable[[], Iterable[np.ndarray]], files: Snapshot) -> np.ndarray | None:
        def write(folder: Path) -> None:
            with (folder / CONTENT).open("wb") as file:
                file.writelines(map(octets, parts()))

        if self._folder is None:
            return None
        try:
            return entry_content(cached_folder(self._folder / cache_key(_VERSION, key), write, made_from=files))
        except OptionError as error:
            log.warning("%s Until then, the columns are held in memory.", error)
            self._folder = None
            return None


def in_parts(*arrays: np.ndarray, each: int = 1) -> Iterator[list[np.ndarray]]:
    """Yield the same rows of each array, a few megabytes at a time. A row counts as at least `each` bytes."""
    each = max(each, sum(math.prod(array.shape[1:]) * array.itemsize for array in arrays))
    step, unreleased = max(_PART_BYTES // each, 1), 0
    for start in range(0, len(arrays[0]), step):
        yield [array[start : start + step] for array in arrays]
        unreleased += step * each
        if unreleased >= len(arrays) * _WORTH_A_CALL or start + step >= len(arrays[0]):
            unreleased = 0
            for array in arrays:
                let_go(array)
