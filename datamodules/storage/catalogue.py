"""The files of a bucket or an archive, as two flat arrays."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

_AT_ONCE = 1 << 14


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Sorted keys, which have `/` between their parts, and a row of whole numbers for each."""

    keys: NDArray[np.bytes_]
    rows: NDArray[np.int64]

    @classmethod
    def of(cls, files: Iterable[Sequence[Any]], width: int) -> "Catalogue":
        """Gather files, each a key followed by `width` numbers. Equal keys stay in their order."""
        keys, rows, rest = [np.empty(0, "S1")], [np.empty((0, width), np.int64)], iter(files)
        while block := list(islice(rest, _AT_ONCE)):
            keys.append(np.array([os.fsencode(file[0]) for file in block], "S"))
            rows.append(np.array([file[1:] for file in block], np.int64))
        order = np.argsort(joined := np.concatenate(keys), kind="stable")
        return cls(joined[order], np.concatenate(rows)[order])

    def find(self, key: str) -> list[int] | None:
        """Return a file's numbers."""
        place = self._place(name := os.fsencode(key))
        return self.rows[place].tolist() if place < len(self.keys) and self.keys[place] == name else None

    def column(self, keys: Iterable[str], number: int) -> NDArray[np.int64]:
        """Return one of the numbers of many files, or -1 for those that are absent."""
        found, rest = [np.empty(0, np.int64)], iter(keys)
        while block := list(map(os.fsencode, islice(rest, _AT_ONCE))):
            places = self.keys.searchsorted(np.array(block, self.keys.dtype)).clip(max=len(self.keys) - 1)
            found.append(np.where(self.keys[places] == np.array(block, "S"), self.rows[places, number], -1))
        return np.concatenate(found)

    def below(self, folder: str) -> Iterator[str]:
        """Yield the keys at any depth in a folder, less the folder's own."""
        prefix, start, stop = self._extent(folder)
        for first in range(start, stop, _AT_ONCE):
            for key in self.keys[first : min(first + _AT_ONCE, stop)].tolist():
                yield os.fsdecode(key[len(prefix) :])

    def has_folder(self, folder: str) -> bool:
        """Whether any file lies in a folder."""
        _, start, stop = self._extent(folder)
        return start < stop

    def children(self, folder: str) -> tuple[list[str], list[str]]:
        """Return the names of the folders, and of the files, that lie directly in a folder."""
        (prefix, place, stop), folders, files = self._extent(folder), list[str](), list[str]()
        while place < stop:
            name, slash, _ = self.keys[place][len(prefix) :].partition(b"/")
            (folders if slash else files).append(os.fsdecode(name))
            place = self._place(prefix + name + b"0") if slash else place + 1
        return folders, files

    def _extent(self, folder: str) -> tuple[bytes, int, int]:
        if not (name := os.fsencode(folder)):
            return b"", 0, len(self.keys)
        return name + b"/", self._place(name + b"/"), self._place(name + b"0")  # "0" is the character after "/".

    def _place(self, name: bytes) -> int:
        # Given a name that is longer than all keys, NumPy would widen the whole array.
        width = self.keys.itemsize
        return int(self.keys.searchsorted(name[:width], "right" if len(name) > width else "left"))
