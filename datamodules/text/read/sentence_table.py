"""The table of where each sample of whole sentences lies. It grows with the corpus, so it is cached and mapped."""

import io
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.index import Ints
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.files import reading, save_array
from datamodules.storage.in_use import keep_with
from datamodules.storage.mapping import mapped
from datamodules.storage.snapshot import Snapshot
from datamodules.text.read.token_file import IndexedFile

VERSION = 2
"""The format version of the cached tables."""

_DOCUMENTS_AT_ONCE = 1 << 16

DocumentRange = tuple[IndexedFile, range]
"""A token file, and some of its documents."""


class SentenceTable:
    """One cache entry, with the rows of `pack_sentences` for each part in turn."""

    def __init__(self, parts: Sequence[DocumentRange], width: int, pairs: bool, cache: Path) -> None:
        self._parts, self._width, self._pairs = parts, width, pairs
        names = (name for file, documents in parts for name in (file.digest, documents))
        self._folder = cache.absolute() / f"sentences-{cache_key(VERSION, *names, width, pairs)}"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "rows"}

    @cached_property
    def rows(self) -> list[Ints]:
        """Each part's rows. A spawned worker checks the entry again, since the kernel that reads it checks nothing."""
        seen = Snapshot.joined([file.snapshot for file, _ in self._parts])
        keep_with(self, cached_folder(self._folder, self._build, made_from=seen))
        return self._read(self._folder)

    def _read(self, folder: Path) -> list[Ints]:
        with reading(folder):
            data = mapped(folder / "table.npy")
            header = io.BytesIO(data[:1024].tobytes())
            np.lib.format.read_magic(header)
            shape = np.lib.format.read_array_header_1_0(header)[0]
            table = data[header.tell() :].view(np.int64).reshape(shape)
            return np.split(table, np.load(folder / "ends.npy")[:-1])

    def _build(self, folder: Path) -> None:
        count, ends = 0, []
        # Not through a memory map, where a full disk kills the process instead of raising an error.
        with (folder / "table.npy").open("wb") as table:
            table.write(_header(0))
            for part in self._parts:
                for rows in self._packed(*part):
                    table.write(rows.tobytes())
                    count += len(rows)
                ends.append(count)
            table.seek(0)
            table.write(_header(count))
        save_array(folder / "ends.npy", np.array(ends))

    def _packed(self, file: IndexedFile, documents: range) -> Iterator[Ints]:
        from datamodules.text.read.sentence_kernel import pack_sentences

        for first in documents[::_DOCUMENTS_AT_ONCE]:
            bounds = file.document_bounds(range(first, min(first + _DOCUMENTS_AT_ONCE, documents.stop)))
            start = int(file.document_starts(range(first, first))[0])
            arguments = file.sequences[0], bounds, start, self._width, self._pairs
            rows = np.empty((pack_sentences(*arguments, np.empty((0, 3), np.int64)), 3), np.int64)
            pack_sentences(*arguments, rows)
            yield rows


def _header(count: int) -> bytes:
    """Return the start of a `.npy` file. It is padded to the same length for any count."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": np.dtype(np.int64).str, "fortran_order": False, "shape": (count, 3)}
    )
    return header.getvalue()
