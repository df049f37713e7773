"""Leave out of evaluation the long documents that another split has. Only tokenised raw text is compared."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from datamodules.columns.tokens.entries import opened_entry
from datamodules.index import Indices, Ints, Keys, as_array, select
from datamodules.loader.inspected import SHORT_DOCUMENT
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.eviction import keep_with
from datamodules.storage.files import reading, save_array
from datamodules.storage.snapshot import Snapshot
from datamodules.text.read.sentence_table import DocumentRange
from datamodules.text.read.token_file import IndexedFile
from datamodules.text.read.token_writer import Block, write_pair

_VERSION = 1
"""Of the cache's entries."""
_DOCUMENTS_AT_ONCE = 4096


class RemainingFile(IndexedFile):
    """The documents that are left of a range. They are written again, so that windows run on across the gaps."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "tokens")
        with reading(folder):
            self._numbers = np.load(folder / "numbers.npy")

    def numbers_in_corpus(self, documents: range) -> Indices:
        return select(self._numbers, documents)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_numbers": self._numbers}


class SeenDocuments:
    """The documents of the earlier splits. Their digests are read only if a result is not in the cache."""

    def __init__(self, parts: Sequence[DocumentRange], cache: Path) -> None:
        self._parts, self._cache = parts, cache
        self._key = cache_key(_VERSION, *((_entry_of(file), documents) for file, documents in parts))

    def without(self, file: IndexedFile, documents: range) -> DocumentRange:
        """Return a range of documents, less those that were seen."""
        folder = self._cache / f"unseen-{cache_key(self._key, _entry_of(file), documents)}"
        files = Snapshot.joined([own.snapshot for own, _ in (*self._parts, (file, documents))])
        held = cached_folder(folder, partial(self._build, file, documents), made_from=files)
        if (held / "whole").exists():
            return file, documents
        keep_with(left := RemainingFile(folder), held)
        return left, range(len(left))

    @cached_property
    def _digests(self) -> Keys:
        return np.sort(np.concatenate([_digests_of(*part, self._cache) for part in self._parts]))

    def _build(self, file: IndexedFile, documents: range, folder: Path) -> None:
        own = _digests_of(file, documents, self._cache)
        is_seen = (own != 0) & (self._digests.take(self._digests.searchsorted(own), mode="clip") == own)
        if not is_seen.any():
            (folder / "whole").touch()
            return
        save_array(folder / "numbers.npy", numbers := as_array(documents)[~is_seen])
        write_pair(folder / "tokens", _blocks(file, numbers), file.tokens.dtype)


def _entry_of(file: IndexedFile) -> str:
    """The name of the file's cache entry, which depends on all of its text. Its `digest` may only sample it."""
    return file.prefix.parent.name


def _digests_of(file: IndexedFile, documents: range, cache: Path) -> Keys:
    """Return a digest of each document's ids, or 0 if it is short. The cache has those of the whole file."""

    def build(folder: Path) -> None:
        starts, tokens = file.document_starts(range(len(file))), file.tokens
        digests = np.zeros(len(file), np.uint64)
        long = np.flatnonzero(np.diff(starts) >= SHORT_DOCUMENT)
        for number in tqdm(long, "Looking for copies", unit=" documents", delay=1):
            digest = hashlib.sha256(tokens[starts[number] : starts[number + 1]].data).digest()
            digests[number] = int.from_bytes(digest[:8], "little")
        save_array(folder / "digests.npy", digests)

    def read(folder: Path) -> Keys:
        with reading(folder):
            return np.load(folder / "digests.npy", mmap_mode="r")[documents.start : documents.stop]

    return opened_entry(cache / f"documents-{cache_key(_VERSION, _entry_of(file))}", build, read, file.snapshot)


def _blocks(file: IndexedFile, numbers: Ints) -> Iterator[Block]:
    """Yield these documents with their sentences, a run of consecutive ones at a time."""
    is_first = (np.diff(numbers, prepend=-2) > 1) | (numbers % _DOCUMENTS_AT_ONCE == 0)
    for run in np.split(numbers, np.flatnonzero(is_first))[1:]:
        documents = range(run[0], run[-1] + 1)
        starts, bounds = file.document_starts(documents), file.document_bounds(documents)
        lengths = file.sequences[0][bounds[0] : bounds[-1]]
        yield Block(file.tokens[starts[0] : starts[-1]], lengths.tolist(), np.diff(bounds).tolist())
