"""Find the files of a corpus, and tokenise its raw text into the cache."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from datamodules.errors import DataError
from datamodules.storage.cache import cache_key, content_digest
from datamodules.storage.files import reading
from datamodules.text.read.entries import VERSION, opened_entry, remembered, stamps
from datamodules.text.read.folders import PAIR_ENDINGS, READABLE, corpus_files
from datamodules.text.read.raw_text import ENDINGS, is_raw_text, read_documents, split_sentences
from datamodules.text.read.token_file import IndexedFile, pair_of, write_pair
from datamodules.text.read.tokenizers import Tokenizer

_CHARACTERS_AT_ONCE = 1 << 19
_SMALL_VOCABULARY = 65_500


class Corpus(NamedTuple):
    """The Megatron prefixes and the raw text files at one path."""

    path: Path
    prefixes: list[Path]
    texts: list[Path]


def corpus_exists(path: Path) -> bool:
    """Whether the path is a file, a folder, or the prefix of a Megatron file."""
    return path.exists() or any(map(Path.is_file, pair_of(path)))


def find_corpus(path: Path) -> Corpus:
    """List the Megatron pairs and the text files at a prefix, in a file, or anywhere in a folder."""
    if any(map(Path.is_file, pair_of(path))):
        if path.is_dir():
            warnings.warn(f"Reading {path}.bin and {path}.idx, and not the folder {path}.", stacklevel=2)
        return Corpus(path, [path], [])
    files = corpus_files(path) if path.is_dir() else [path]
    prefixes = [file.with_suffix("") for file in files if file.suffix in PAIR_ENDINGS]
    corpus = Corpus(path, list(dict.fromkeys(prefixes)), list(filter(is_raw_text, files)))
    if not corpus.prefixes and not corpus.texts:
        raise DataError(f"The corpus {path} must be, or hold, files that end in {READABLE}.")
    return corpus


@dataclass(frozen=True)
class Tokenising:
    """How raw text becomes a token file."""

    tokenizer: Tokenizer
    by_sentence: bool
    eod_token: int | None
    """Ends each document, if given."""

    def cached(self, corpus: Corpus, cache: Path) -> IndexedFile:
        """Return the corpus's text as one token file, made only if this text was never tokenised this way."""
        content = remembered("content", corpus.texts, cache, lambda: _content_digest(corpus.texts))
        key = cache_key(VERSION, content, self.tokenizer.digest, self.by_sentence, self.eod_token)
        dtype = "uint16" if max(self.tokenizer.size, self.eod_token or 0) < _SMALL_VOCABULARY else "int32"

        def build(folder: Path) -> None:
            before = stamps(corpus.texts)
            write_pair(folder / "tokens", self._documents(corpus), np.dtype(dtype))
            if stamps(corpus.texts) != before:
                raise DataError(f"The corpus {corpus.path} changed while it was tokenised. Try again.")

        return opened_entry(cache / f"tokens-{key}", build, lambda folder: IndexedFile(folder / "tokens"))

    def _documents(self, corpus: Corpus) -> Iterator[Any]:
        total, found, lost = sum(path.stat().st_size for path in corpus.texts), False, 0
        with tqdm(desc=f"Tokenising {corpus.path.name}", total=total, unit="B", unit_scale=True) as bar:
            for texts in _bundles(text for path in corpus.texts for text in read_documents(path, bar.update)):
                documents = [split_sentences(text) if self.by_sentence else [text] for text in texts]
                encoded = iter(self.tokenizer.encode([piece for pieces in documents for piece in pieces]))
                for pieces in documents:
                    if sequences := [ids for ids in islice(encoded, len(pieces)) if len(ids)]:
                        if self.eod_token is not None:
                            sequences[-1] = np.append(sequences[-1], self.eod_token)
                        found = True
                        yield sequences
                    else:
                        lost += 1
            bar.update(total - bar.n)
        if not found:
            raise DataError(f"The corpus {corpus.path} holds no text.")
        if lost:
            warnings.warn(
                f"The `tokenizer` gives no token for {lost:,} documents of {corpus.path}, so they are left out. Use "
                "one that knows their characters.",
                stacklevel=2,
            )


def _bundles(texts: Iterable[str]) -> Iterator[list[str]]:
    bundle, size = [], 0
    for text in texts:
        bundle.append(text)
        size += len(text)
        if size >= _CHARACTERS_AT_ONCE:
            yield bundle
            bundle, size = [], 0
    yield bundle


def largest_id(file: IndexedFile, cache: Path) -> int:
    """Read all of a file's ids, once."""
    file.require_unchanged()
    return int(remembered("largest", pair_of(file.prefix), cache, lambda: str(file.tokens.max(initial=0))))


def _content_digest(paths: list[Path]) -> str:
    parts = []
    for path in paths:
        with reading(path):
            parts.append((next(filter(path.name.lower().endswith, ENDINGS)), content_digest(path)))
    return cache_key(*parts)
