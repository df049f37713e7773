"""Find the files of a corpus."""

import warnings
from pathlib import Path
from typing import NamedTuple

from datamodules.errors import DataError
from datamodules.storage.patterns import matches
from datamodules.text.read.entries import remembered
from datamodules.text.read.folders import PAIR_ENDINGS, READABLE, corpus_files
from datamodules.text.read.raw_text import Shard, is_raw_text
from datamodules.text.read.token_file import IndexedFile, pair_of


class Corpus(NamedTuple):
    """The prefixes of the token files, and the raw text, at one path."""

    path: Path
    prefixes: list[Path]
    texts: list[Shard]


def corpus_exists(path: Path) -> bool:
    """Whether the path is a file, a folder, the prefix of a token file, or a pattern that matches something."""
    return path.exists() or any(map(Path.is_file, pair_of(path))) or bool(matches(path))


def find_corpus(path: Path, field: str) -> Corpus:
    """List the token files and the text files at a prefix, in a file, in a folder, or that a pattern matches."""
    if any(map(Path.is_file, pair_of(path))):
        if path.is_dir():
            warnings.warn(f"Reading {path}.bin and {path}.idx, and not the folder {path}.", stacklevel=2)
        return Corpus(path, [path], [])
    files = [path] if path.exists() and not path.is_dir() else corpus_files(path, matches(path), field)
    prefixes = [file.with_suffix("") for file in files if file.suffix in PAIR_ENDINGS]
    corpus = Corpus(path, list(dict.fromkeys(prefixes)), [*filter(is_raw_text, files)])
    if not corpus.prefixes and not corpus.texts:
        raise DataError(f"The corpus {path} must be, or hold, files that end in {READABLE}.")
    return corpus


def largest_id(file: IndexedFile, cache: Path) -> int:
    """Read all of a file's ids, once."""
    file.require_unchanged()
    return int(remembered("largest", file.paths, cache, lambda: str(file.tokens.max(initial=0))))
