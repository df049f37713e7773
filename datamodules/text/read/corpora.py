"""Find the files of a corpus, and tokenise its raw text into the cache."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from datamodules.errors import DataError, MissingDataError
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.files import reading
from datamodules.text.read.raw_text import ENDINGS, is_raw_text, read_documents, split_sentences
from datamodules.text.read.token_file import IndexedFile, pair_of, write_token_file
from datamodules.text.read.tokenizers import Tokenizer

VERSION = 1
"""The version of the cache's text entries. It changes with the rules that find documents and sentences."""

_CHARACTERS_AT_ONCE = 1 << 19
_ALWAYS_READ = 1 << 25  # Bytes. Reading so few again is quick, and needs no trust in time stamps.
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
        return Corpus(path, [path], [])
    files = sorted(_visible_files(path), key=lambda file: file.parts) if path.is_dir() else [path]
    prefixes = [file.with_suffix("") for file in files if file.suffix in (".bin", ".idx")]
    corpus = Corpus(path, list(dict.fromkeys(prefixes)), list(filter(is_raw_text, files)))
    if not corpus.prefixes and not corpus.texts:
        raise DataError(f"The corpus {path} must be, or hold, files that end in {', '.join(ENDINGS)} or .bin and .idx.")
    return corpus


def _visible_files(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from error

    seen = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # A link can lead back into the folder.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in files if not name.startswith("."))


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
            before = _stamps(corpus.texts)
            write_token_file(folder / "tokens", self._documents(corpus), dtype)
            if _stamps(corpus.texts) != before:
                raise DataError(f"The corpus {corpus.path} changed while it was tokenised. Try again.")

        folder = cached_folder(cache / f"tokens-{key}", build)
        try:
            return IndexedFile(folder / "tokens")
        except (DataError, MissingDataError) as error:
            raise DataError(f"{error} Delete {folder} to have {corpus.path} tokenised again.") from error

    def _documents(self, corpus: Corpus) -> Iterator[Any]:
        total, found = sum(path.stat().st_size for path in corpus.texts), False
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
            bar.update(total - bar.n)
        if not found:
            raise DataError(f"The corpus {corpus.path} holds no text.")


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
    return int(remembered("largest", pair_of(file.prefix), cache, lambda: str(file.tokens.max(initial=0))))


def remembered(fact: str, paths: Iterable[Path], cache: Path, find: Callable[[], str]) -> str:
    """Return what `find` learns by reading the files. For large files it is cached until one of them changes."""
    stamps = _stamps(paths)
    if sum(stamp[1] for stamp in stamps) <= _ALWAYS_READ:
        return find()

    def build(folder: Path) -> None:
        (folder / fact).write_text(find())

    return (cached_folder(cache / f"{fact}-{cache_key(VERSION, stamps)}", build) / fact).read_text()


def _stamps(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    try:
        stats = [(path, path.stat()) for path in paths]
    except OSError as error:
        raise MissingDataError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return [(os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]


def _content_digest(paths: list[Path]) -> str:
    parts = []
    for path in paths:
        summary = hashlib.sha256()
        with reading(path), path.open("rb") as file:
            while block := file.read(1 << 20):
                summary.update(block)
        parts.append((next(filter(path.name.lower().endswith, ENDINGS)), summary.hexdigest()))
    return cache_key(*parts)
