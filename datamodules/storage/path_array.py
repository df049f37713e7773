"""Store many relative paths in two flat arrays. Forked workers share arrays, but would each copy a Python list."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datamodules.storage.virtual import inside


@dataclass(frozen=True, eq=False)
class Paths:
    """Paths with `/` between their parts, stored end to end with a zero byte after each."""

    text: NDArray[np.uint8]
    bounds: NDArray[np.int64]
    version: str = ""
    """If they were listed on a disk, a digest that changes when they or their folders do."""

    @classmethod
    def of(cls, paths: Iterable[str]) -> "Paths":
        """Pack paths from an iterable, without building a list of them."""
        packed, rest = bytearray(), iter(paths)
        while block := list(islice(rest, 4096)):
            packed += os.fsencode("\0".join(block)) + b"\0"
        text = np.frombuffer(packed, np.uint8)
        return cls(text, np.append(0, np.flatnonzero(text == 0) + 1))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self.text[self.bounds[index] : self.bounds[index + 1] - 1].tobytes())

    def __iter__(self) -> Iterator[str]:
        for first in range(0, len(self), 4096):
            block = self.text[self.bounds[first] : self.bounds[min(first + 4096, len(self))] - 1]
            yield from os.fsdecode(block.tobytes()).split("\0")

    def any_ends_in(self, suffixes: tuple[str, ...]) -> bool:
        """Whether a path has one of these lower-case suffixes, in any case. Its last three bytes rule most out."""
        if not suffixes or len(self.text) < 4:
            return False
        words = np.ndarray(len(self.text) - 3, "<u4", self.text, strides=1)
        tails = [int.from_bytes(suffix[-3:].encode(), "little") | 0x202020 for suffix in suffixes]
        likely = np.isin(words[np.maximum(self.bounds[1:] - 4, 0)] | 0x202020, tails)
        return any(self[index].lower().endswith(suffixes) for index in np.flatnonzero(likely).tolist())


@dataclass(frozen=True, eq=False)
class FilesIn(Sequence[Any]):
    """Some of the paths, joined to their folder only when they are asked for."""

    folder: Path
    paths: Paths
    numbers: Sequence[int] | NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        return inside(self.folder, self.paths[int(self.numbers[index])])
