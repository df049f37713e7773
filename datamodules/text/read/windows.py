"""Cut concatenated documents into fixed-length windows of tokens."""

import threading
from functools import cache
from typing import Any

import numpy as np

from datamodules.index import Ints, Layout, derive, lay_out
from datamodules.text.read.samples import Samples
from datamodules.text.read.token_file import IndexedFile

_LAYING_OUT = threading.Lock()  # A layout takes seconds and much memory, so one thread builds it while others wait.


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
