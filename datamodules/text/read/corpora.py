"""Find the files of a corpus."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from datamodules.columns.tokens.entries import remembered
from datamodules.errors import DataError
from datamodules.rules import refuse
from datamodules.storage.patterns import is_pattern, matches
from datamodules.storage.virtual import ForbiddenError, can_list, is_remote
from datamodules.text.read.folders import PAIR_ENDINGS, READABLE, corpus_files, holds_text
from datamodules.text.read.raw_text import Shard, is_raw_text
from datamodules.text.read.remote_ids import RemoteIds, blocks_of
from datamodules.text.read.token_file import IndexedFile, pair_of


class Corpus(NamedTuple):
    """The prefixes of the token files, and the raw text, at one path."""

    path: Path
    prefixes: list[Path]
    texts: list[Shard]


def corpus_exists(path: Path) -> bool:
    """Whether the path is a file, a folder, the prefix of a token file, or a pattern that matches something."""
    if not can_list(path) and is_pattern(path):
        return bool(matches(path))
    with suppress(ForbiddenError):  # A store may deny an absent name. If nothing else is found, `matches` says so.
        if _is_prefix(path) or path.exists():
            return True
    return bool(matches(path))


def _is_prefix(path: Path) -> bool:
    with suppress(ForbiddenError):
        if is_remote(path) and path.is_file():  # A signed URL lets no other name be asked about.
            return False
    return any(file.is_file() for file in pair_of(path))


def find_corpus(path: Path, field: str) -> Corpus:
    """List the token files and the text files at a prefix, in a file, in a folder, or that a pattern matches."""
    if _is_prefix(path):
        if path.is_dir() and holds_text(path, field):  # Megatron keeps its own cache in such a folder.
            refuse(f"The corpus {path} names both a token file and a folder of text. Give {path}.bin or {path}/*.")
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

    def find() -> str:
        return str(max((block.max(initial=0) for block in blocks_of(file.tokens, 1 << 22)), default=0))

    return int(remembered("largest", file.snapshot, cache, find, always=isinstance(file.tokens, RemoteIds)))
