"""Cut a range of a token file's documents into samples: fixed-length windows, or runs of whole sentences."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from datamodules.index import Ints, Layout, derive, lay_out, ranges, run_starts
from datamodules.text.read.remote_ids import RemoteIds
from datamodules.text.read.sentence_table import DocumentRange, SentenceTable
from datamodules.text.read.token_file import IndexedFile

_MOST_TABLES = 16
_NO_SHIFTS = np.empty(0, np.int64)
_LAYING_OUT = threading.Lock()  # A layout takes seconds and much memory, so one thread builds it while others wait.

Shuffle = tuple[int, int] | None
"""A seed and the number of a run, or None for file order."""


class SampleIds(NamedTuple):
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
    def fill(self, out: Any, run: int, runs: Ints, samples: Ints, which: Shuffle) -> tuple[int, int]:
        """Fill this file's rows of the batch `out`, and return the minimum and maximum of 0 and the ids read.

        A run is one pass over one file. Row i of the batch is sample `samples[i]` of run `runs[i]`, and only the rows
        whose run is `run` are filled. `which` chooses the order of the documents.
        """

    @abstractmethod
    def ranges(self, samples: Ints, which: Shuffle) -> tuple[Ints, Ints]:
        """Return where the pieces of these samples start and stop in the file, in the order of their joining."""

    @cached_property
    def extent(self) -> range:
        """The range of token offsets that the documents cover in the file."""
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
        self._layouts: dict[Shuffle, Layout] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_layouts": {}}

    def __len__(self) -> int:
        return max((len(self.extent) - self.width) // self._length + 1, 0)

    def blank(self, size: int) -> Ints:
        return np.empty((1, size, self._length), np.int64)

    def fill(self, out: Ints, run: int, runs: Ints, samples: Ints, which: Shuffle) -> tuple[int, int]:
        if isinstance(tokens := self.file.tokens, RemoteIds):
            rows = np.flatnonzero(runs == run)
            windows = tokens.gathered(*self.ranges(samples[rows], which)).reshape(len(rows), self.width)
            out[0, rows], out[1:, rows] = windows[:, -self._length :], windows[:, : self._length]
            return int(windows.min(initial=0)), int(windows.max(initial=0))
        origins, bounds = self._layouts.get(which) or self._lay_out(which)
        return _kernel()(tokens, origins, bounds, self.width, run, runs, samples, out)

    def ranges(self, samples: Ints, which: Shuffle) -> tuple[Ints, Ints]:
        origins, bounds = self._layouts.get(which) or self._lay_out(which)
        starts = samples * self._length
        firsts = bounds.searchsorted(starts, "right") - 1
        counts = bounds.searchsorted(starts + self.width) - firsts
        pieces, starts = ranges(firsts, counts), starts.repeat(counts)
        shifts = origins[pieces] - bounds[pieces]
        return np.maximum(starts, bounds[pieces]) + shifts, np.minimum(starts + self.width, bounds[pieces + 1]) + shifts

    def _lay_out(self, which: Shuffle) -> Layout:
        with _LAYING_OUT:
            if which not in self._layouts:
                # Keep the previous pass's layout too: batches on both sides of its end are made at the same time.
                self._layouts = dict(list(self._layouts.items())[-1:])
                key = None if which is None or self.file.is_one_text else derive(*which, "documents")
                self._layouts[which] = lay_out(self.file.document_starts(self.documents), key)
            return self._layouts[which]


class SentenceRuns(Samples):
    """Samples of consecutive whole sentences from one document, as part `number` of a table lists them."""

    def __init__(self, file: IndexedFile, documents: range, width: int, table: SentenceTable, number: int) -> None:
        super().__init__(file, documents, width)
        self._table, self._number, self._count = table, number, len(table.rows[number])

    @classmethod
    def of(cls, parts: Sequence[DocumentRange], width: int, pairs: bool, cache: Path) -> list[Samples]:
        """Return each part's samples. A few parts have a table each, which other runs can reuse; many share one."""
        found: list[Samples] = []
        for group in [parts] if len(parts) > _MOST_TABLES else [[part] for part in parts]:
            table = SentenceTable(group, width, pairs, cache)
            found += [cls(*part, width, table, number) for number, part in enumerate(group)]
        return found

    def __len__(self) -> int:
        return self._count

    def blank(self, size: int) -> SampleIds:
        shape = size, self.width
        return SampleIds(np.zeros(shape, np.int64), np.zeros(size, np.int64), np.zeros(shape, bool))

    def fill(self, out: SampleIds, run: int, runs: Ints, samples: Ints, which: Shuffle) -> tuple[int, int]:
        from datamodules.text.read.sentence_kernel import copy_sentences

        table, tokens, shifts = self._table.rows[self._number], self.file.tokens, _NO_SHIFTS
        if isinstance(tokens, RemoteIds):
            (starts, stops), shifts = self.ranges(samples[runs == run], which), np.zeros_like(runs)
            tokens, shifts[runs == run] = tokens.gathered(starts, stops), starts - run_starts(stops - starts)
        return copy_sentences(tokens, shifts, self.file.sequences[1], table, run, runs, samples, *out)

    def ranges(self, samples: Ints, which: Shuffle) -> tuple[Ints, Ints]:
        rows = self._table.rows[self._number][samples]
        return rows[:, 0], rows[:, 1]
