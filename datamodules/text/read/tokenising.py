"""Tokenise a corpus's raw text into the cache: each shard by itself, and then all of them as one token file."""

import hashlib
import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from datamodules.columns.tokens.entries import VERSION, content_key, opened_entry, remembered
from datamodules.columns.tokens.loop import encode_in_bundles
from datamodules.columns.tokens.tokenizers import Tokenizer
from datamodules.errors import DataError
from datamodules.loader.inspected import SHORT_DOCUMENT
from datamodules.rows.tables.record_stream import Records
from datamodules.storage.cache import cache_key
from datamodules.storage.files import reading
from datamodules.storage.in_use import hold
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.text_files import format_of
from datamodules.text.read.corpora import Corpus
from datamodules.text.read.raw_text import Shard, read_documents, split_sentences
from datamodules.text.read.token_file import IndexedFile
from datamodules.text.read.token_writer import Block, join_pairs, write_pair

_SMALL_VOCABULARY = 65_500
_MANY_FILES, _SMALL_FILE, _FILES_A_GROUP = 1000, 1 << 20, 256


class Content(NamedTuple):
    """What some shards held when they were opened."""

    files: Snapshot
    key: str
    file_keys: str
    """A word for each shard: a digest of its bytes, or "-" if it is no file or too small to tell by them."""


@dataclass(frozen=True)
class Tokenising:
    """How raw text becomes a token file."""

    tokenizer: Tokenizer
    by_sentence: bool
    eod_token: int | None
    """Ends each document, if given."""
    field: str
    cache: Path

    def cached(self, corpus: Corpus) -> tuple[IndexedFile, Content]:
        """Return the corpus's text as one token file. Only shards that were never tokenised this way are read."""
        groups, content = _grouped(corpus.texts), self._content(corpus.texts)
        if len(groups) == 1:
            file = self._entry(content, lambda prefix: self._tokenise_all(corpus, groups, prefix))
        else:
            file = self._entry(content, partial(self._join, corpus, groups))
        if not len(file):
            raise DataError(f"The corpus {corpus.path} holds no text.")
        return file, content

    def jobs(self, corpus: Corpus) -> list[Callable[[], object]]:
        """Return the parts of `cached` that can be done in any order, and by different processes."""
        if len(groups := _grouped(corpus.texts)) == 1:
            return [partial(self.cached, corpus)]
        return [partial(self._tokenise_all, corpus._replace(texts=group), [group], None) for group in groups]

    def _join(self, corpus: Corpus, groups: list[list[Shard]], prefix: Path) -> None:
        entries = self._tokenise_all(corpus, groups, None)
        join_pairs(prefix, [entry / "tokens" for entry in entries])

    def _content(self, shards: list[Shard]) -> Content:
        def find() -> str:
            each = list(map(self._content_of, shards))
            tells = (not isinstance(shard, Records) and _size(shard) >= SHORT_DOCUMENT for shard in shards)
            keys = (own[:16] if is_told else "-" for is_told, (_, own) in zip(tells, each, strict=True))
            return " ".join([cache_key(*each), *keys])

        files = Snapshot.of(*(shard for shard in shards if not isinstance(shard, Records)))
        return Content(files, *remembered("contents", files, self.cache, find).split(" ", 1))

    def _entry(self, content: Content, write: Callable[[Path], object]) -> IndexedFile:
        key = cache_key(VERSION, content.key, self.tokenizer.digest, self.by_sentence, self.eod_token, self.field)

        def build(folder: Path) -> None:
            write(folder / "tokens")

        return opened_entry(
            self.cache / f"tokens-{key}", build, lambda folder: IndexedFile(folder / "tokens"), content.files
        )

    def _content_of(self, shard: Shard) -> tuple[str, str]:
        if not isinstance(shard, Records):
            kind, suffix = format_of(shard), shard.suffix.lower()
            with reading(shard):
                return kind if kind == suffix else kind + suffix, content_key(shard, self.cache)
        summary = hashlib.sha256()
        for text in map(str.encode, read_documents(shard, self.field, float)):
            summary.update(len(text).to_bytes(8, "little") + text)
        return "table", summary.hexdigest()

    def _tokenise_all(self, corpus: Corpus, groups: list[list[Shard]], prefix: Path | None) -> list[Path]:
        """Write the only group at `prefix`, or give each group an entry of its own, and return those entries."""
        parts, lost, total = [], [0], sum(map(_size, corpus.texts))
        units: dict[str, Any] = {"unit": "%" if isinstance(corpus.texts[0], Records) else "B", "unit_scale": True}
        with tqdm(desc=f"Tokenising {corpus.path.name}", total=total, **units) as bar:
            for group in groups:
                end, write = bar.n + sum(map(_size, group)), partial(self._tokenise, group, bar, lost)
                if prefix is None:
                    file = self._entry(self._content(group), write)
                    parts.append(hold(file.prefix.parent))
                else:
                    write(prefix)
                bar.update(end - bar.n)
        if lost[0]:
            warnings.warn(
                f"The `tokenizer` gives no token for {lost[0]:,} documents of {corpus.path}, so they are left out. Use "
                "one that knows their characters.",
                stacklevel=2,
            )
        return parts

    def _tokenise(self, shards: list[Shard], bar: tqdm, lost: list[int], prefix: Path) -> None:
        def texts() -> Iterator[str]:
            start = bar.n
            for shard, size in zip(shards, map(_size, shards), strict=True):
                reached = partial(lambda end, size, share: bar.update(int(end + size * share) - bar.n), start, size)
                yield from read_documents(shard, self.field, reached)
                start += size

        lost[0] += self.write(texts(), prefix)

    def write(self, texts: Iterable[str], prefix: Path) -> int:
        """Write these documents as a token file, and return how many have no token."""
        lost = 0

        def blocks() -> Iterator[Block]:
            nonlocal lost
            for block, empty in encode_in_bundles(texts, len, self.encoded):
                lost += empty
                yield block

        small = max(self.tokenizer.size, self.eod_token or 0) < _SMALL_VOCABULARY
        write_pair(prefix, blocks(), np.dtype("uint16" if small else "int32"))
        return lost

    def encoded(self, texts: list[str]) -> tuple[Block, int]:
        """Return the documents' ids, and how many documents have none."""
        documents = [split_sentences(text) if self.by_sentence else [text] for text in texts]
        encoded = self.tokenizer.encode([piece for pieces in documents for piece in pieces])
        ids, lengths = np.concatenate(encoded, dtype=np.uint32), np.array(list(map(len, encoded)))
        owners = np.repeat(np.arange(len(documents)), list(map(len, documents)))
        lengths, sizes = lengths[lengths > 0], np.unique(owners[lengths > 0], return_counts=True)[1]
        if self.eod_token is not None:
            lasts = np.cumsum(sizes) - 1
            ids = np.insert(ids, np.cumsum(lengths)[lasts], self.eod_token)
            lengths[lasts] += 1
        return Block(ids, lengths.tolist(), sizes.tolist()), len(texts) - len(sizes)


def _size(shard: Shard) -> int:
    return 100 if isinstance(shard, Records) else shard.stat().st_size


def _grouped(shards: Sequence[Shard]) -> list[list[Shard]]:
    """Group the shards that share a cache entry. Each is alone, unless there are very many small files.

    Their names decide where a group ends, so a new file changes only one.
    """
    groups: list[list[Shard]] = [[]]
    for shard in shards:
        groups[-1].append(shard)
        alone = len(shards) <= _MANY_FILES or isinstance(shard, Records) or _size(shard) >= _SMALL_FILE
        if alone or zlib.crc32(os.fsencode(getattr(shard, "name", ""))) % _FILES_A_GROUP == 0:
            groups.append([])
    return list(filter(None, groups))
