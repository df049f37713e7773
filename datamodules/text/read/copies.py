"""Leave out of evaluation the long documents and lines that another split has. Only raw text is compared."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from datamodules.columns.tokens.entries import opened_entry
from datamodules.index import Indices, Ints, Keys, are_in, as_array, select
from datamodules.loader.inspected import SHORT_DOCUMENT
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.digest import content_key
from datamodules.storage.files import reading, save_array
from datamodules.storage.in_use import keep_with
from datamodules.storage.snapshot import Snapshot
from datamodules.text.read.raw_parts import Part
from datamodules.text.read.sentence_table import DocumentRange
from datamodules.text.read.token_file import IndexedFile
from datamodules.text.read.token_writer import Block, write_pair
from datamodules.text.read.twins import Twins, find_twins

_VERSION = 2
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


class Unseen(NamedTuple):
    """What is left of a part."""

    left: DocumentRange
    copies: int
    total: int
    """Both count a line as a document, where it stands for one."""
    twins: str = ""
    """Names a file that it shares with an earlier split, if there is one."""
    leaks: bool = False
    """Whether text of that file is left."""


class SeenDocuments:
    """The documents of the earlier splits. They are read only if a result is not in the cache."""

    def __init__(self, parts: Sequence[Part], cache: Path) -> None:
        self._parts, self._cache = parts, cache
        self._key = cache_key(_VERSION, *((_entry_of(text.file), documents) for text, documents in parts))

    def without(self, part: Part) -> Unseen:
        """Return a part, less the documents that were seen."""
        text, documents = part
        folder = self._cache / f"unseen-{cache_key(self._key, _entry_of(text.file), documents)}"
        files = Snapshot.joined([own.file.snapshot for own, _ in (*self._parts, part)])
        held = cached_folder(folder, partial(self._build, part), made_from=files)
        with reading(folder):
            copies, total, twins = json.loads((folder / "found.json").read_text())
        left = text.file, documents
        if copies:
            keep_with(file := RemainingFile(folder), held)
            left = file, range(len(file))
        if not (twins := twins and Twins(*twins)):
            return Unseen(left, copies, total)
        return Unseen(left, copies, total, twins.describe(part, self._parts), twins.leaks)

    @cached_property
    def _digests(self) -> Keys:
        return np.sort(np.concatenate([_digests_of(text.file, own, self._cache) for text, own in self._parts]))

    @cached_property
    def _piece_digests(self) -> Keys:
        pieces = (piece for text, own in self._parts for pieces in text.pieces(own) for piece in pieces)
        bar = tqdm(pieces, "Looking for copies", unit=" lines", delay=1)
        return np.sort(np.fromiter(filter(None, map(_text_digest, bar)), np.uint64))

    def _build(self, part: Part, folder: Path) -> None:
        texts = [own.text for own in (*self._parts, part)]
        is_seen = _are_among(_digests_of(part.text.file, part.documents, self._cache), self._digests)
        with Snapshot.joined([text.content.files for text in texts]):
            write = self._write_by_line if any(any(text.by_line) for text in texts) else _write_by_document
            found = *write(part, is_seen, folder), find_twins(part, self._parts)
        (folder / "found.json").write_text(json.dumps(found))

    def _write_by_line(self, part: Part, is_seen: np.ndarray, folder: Path) -> tuple[int, int]:
        """Do what `_write_by_document` does, and compare the pieces too. A tokenizer may drop line ends, so by text."""
        text, documents = part
        kept = []
        for pieces, is_whole_seen in zip(text.pieces(documents), is_seen, strict=True):
            marks = _are_among(np.array(list(map(_text_digest, pieces)), np.uint64), self._piece_digests)
            each = zip(pieces, marks, strict=True)
            kept.append([not is_whole_seen and not (mark and text.is_long(piece)) for piece, mark in each])
        if copies := sum(own.count(False) for own in kept):
            save_array(folder / "numbers.npy", as_array(documents)[list(map(any, kept))])
            left = ("\n".join(compress(*pair)) for pair in zip(text.pieces(documents), kept, strict=True))
            text.tokenising.write(filter(None, left), folder / "tokens")
        return copies, sum(map(len, kept))


def _write_by_document(part: Part, is_seen: np.ndarray, folder: Path) -> tuple[int, int]:
    """Write what remains, if any is left out. Return how many documents are, and of how many."""
    if is_seen.any():
        save_array(folder / "numbers.npy", numbers := as_array(part.documents)[~is_seen])
        write_pair(folder / "tokens", _blocks(part.text.file, numbers), part.text.file.tokens.dtype)
    return int(is_seen.sum()), len(is_seen)


def _are_among(digests: Keys, ordered: Keys) -> np.ndarray:
    return (digests != 0) & are_in(digests, ordered)


def _text_digest(text: str) -> int:
    """Return 0 if it has too few bytes to be long, even with an end token."""
    if len(data := text.encode()) + 1 < SHORT_DOCUMENT:
        return 0
    return int.from_bytes(hashlib.sha256(data.strip()).digest()[:8], "little")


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
            digests[number] = content_key(tokens[starts[number] : starts[number + 1]].data)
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
