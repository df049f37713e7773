"""Cut a range of a token file's documents into samples: fixed-length windows, or runs of whole sentences."""

import threading
from abc import ABC, abstractmethod
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datamodules.errors import DataError
from datamodules.index import Ints, Layout, derive, lay_out
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.text.read.token_file import IndexedFile

VERSION = 1
"""The format version of the cached tables of sentence samples."""
_LAYING_OUT = threading.Lock()  # A layout takes seconds and much memory, so one thread builds it while others wait.


class TokenRows(NamedTuple):
    """A batch of rows of consecutive sentences, before special tokens and masking are added."""

    ids: Ints
    lengths: Ints
    """How much of each row of `ids` is text. The rest is 0."""
    breaks: NDArray[np.bool_]
    """Marks the first token of each sentence after the first."""


class Samples(ABC):
    """The samples, of up to `width` tokens, that one pass over a range of a file's documents gives."""

    def __init__(self, file: IndexedFile, documents: range, width: int) -> None:
        self.file, self.documents, self.width = file, documents, width

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def blank(self, size: int) -> Any:
        """Allocate a batch of `size` rows for `fill`."""

    @abstractmethod
    def fill(self, out: Any, run: int, runs: Ints, samples: Ints, seed: int | None) -> tuple[int, int]:
        """Fill this file's rows of the batch `out`, and return the minimum and maximum of 0 and the ids read.

        A run is one pass over one file. Row i of the batch is sample `samples[i]` of run `runs[i]`, and only the rows
        whose run is `run` are filled. Without a seed, nothing is shuffled.
        """

    def extent(self) -> range:
        """Return the range of token offsets that the documents cover in the file."""
        ends = (self.file.document_starts(range(end, end))[0] for end in (self.documents.start, self.documents.stop))
        return range(*ends)


@cache
def _kernel() -> Any:
    from datamodules.text.read.window_kernel import copy_windows

    return copy_windows


class TokenWindows(Samples):
    """Windows of `length + overlap` tokens, one every `length` tokens. Documents are reshuffled for each pass.

    A batch has the shape (planes, rows, length). Plane 0 gets each window's last `length` tokens (the next-token
    labels), and any other planes its first `length`.
    """

    def __init__(self, file: IndexedFile, documents: range, length: int, overlap: int) -> None:
        super().__init__(file, documents, length + overlap)
        self._length = length
        self._layouts: dict[tuple[int, int] | None, Layout] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_layouts": {}}

    def __len__(self) -> int:
        return max((len(self.extent()) - self.width) // self._length + 1, 0)

    def blank(self, size: int) -> Ints:
        return np.empty((1, size, self._length), np.int64)

    def fill(self, out: Ints, run: int, runs: Ints, samples: Ints, seed: int | None) -> tuple[int, int]:
        which = None if seed is None else (seed, run)
        origins, bounds = self._layouts.get(which) or self._lay_out(which)
        return _kernel()(self.file.tokens, origins, bounds, self.width, run, runs, samples, out)

    def _lay_out(self, which: tuple[int, int] | None) -> Layout:
        with _LAYING_OUT:
            if which not in self._layouts:
                # Keep the previous pass's layout too: batches on both sides of its end are made at the same time.
                self._layouts = dict(list(self._layouts.items())[-1:])
                key = None if which is None else derive(*which, "documents")
                self._layouts[which] = lay_out(self.file.document_starts(self.documents), key)
            return self._layouts[which]


class SentenceRuns(Samples):
    """Samples of consecutive whole sentences from one document.

    The table of their bounds grows with the corpus, so it is cached on disk and memory-mapped.
    """

    def __init__(self, file: IndexedFile, documents: range, width: int, pairs: bool, cache: Path) -> None:
        super().__init__(file, documents, width)
        self._pairs = pairs
        key = cache_key(VERSION, file.digest, documents, width, pairs)
        self._folder = cached_folder(cache.absolute() / f"sentences-{key}", self._build)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_table"}

    def __len__(self) -> int:
        return len(self._table)

    def blank(self, size: int) -> TokenRows:
        shape = size, self.width
        return TokenRows(np.zeros(shape, np.int64), np.zeros(size, np.int64), np.zeros(shape, bool))

    def fill(self, out: TokenRows, run: int, runs: Ints, samples: Ints, seed: int | None) -> tuple[int, int]:
        from datamodules.text.read.sentence_kernel import copy_sentences

        return copy_sentences(self.file.tokens, self.file.sequences[1], self._table, run, runs, samples, *out)

    @cached_property
    def _table(self) -> Ints:
        try:
            return np.asarray(np.load(self._folder / "table.npy", mmap_mode="r"))
        except (OSError, ValueError, EOFError) as error:
            raise DataError(f"The cache entry {self._folder} is damaged. Delete it to have it made again.") from error

    def _build(self, folder: Path) -> None:
        from datamodules.text.read.sentence_kernel import pack_sentences

        lengths, bounds = self.file.sequences[0], self.file.document_bounds(self.documents)
        arguments = lengths, bounds, self.extent().start, self.width, self._pairs
        count = pack_sentences(*arguments, np.empty((0, 3), np.int64))
        table = np.lib.format.open_memmap(folder / "table.npy", "w+", np.int64, (count, 3))
        pack_sentences(*arguments, np.asarray(table))
        table.flush()
