"""Refuse corpora that put one file in two splits, or the files of several splits in one."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from datamodules.errors import DataError, MissingDataError
from datamodules.rows.tables.record_stream import Records
from datamodules.rules import refuse
from datamodules.storage.virtual import real_name
from datamodules.text.library import Library
from datamodules.text.read.folders import named
from datamodules.text.read.token_file import pair_of

_SPLIT = re.compile(r"(?<![a-z])(train(?:ing)?|val|valid|validation|dev|eval|test)(?![a-z])")
_SHARD = re.compile(r"-of-\d+(-[0-9a-f]{8,})?|(?<![a-z])(part|shard|chunk|split|set|data|text_document)(?![a-z])")
_ENDINGS = re.compile(r"\.[a-z]+(\.(gz|zstd?))?$")


class CorpusUse(NamedTuple):
    """One corpus that an option lists."""

    option: str
    path: Path
    shares: tuple[float, ...]
    """The fractions of it that train, val and test get."""

    def __str__(self) -> str:
        return f"{self.path} in `{self.option}`"


def check_corpora_apart(entries: Sequence[CorpusUse], library: Library) -> None:
    """Check the names of each corpus's files, and compare the corpora with each other."""
    holders: dict[object, tuple[CorpusUse, object]] = {}
    for entry in entries:
        pairs, texts = files_of(entry.path, library)
        _check_names(entry, pairs + texts)
        if len(entries) == 1:
            return
        # The raw text is cut as one, so where it is cut depends on all of its files.
        names = [id(library.tables[entry.path])] if entry.path in library.tables else list(map(real_name, texts))
        cuts = dict.fromkeys(names, hash(tuple(names))) | dict.fromkeys(map(real_name, pairs))
        leaked, twice = [], []
        for name, cut in cuts.items():
            other, other_cut = holders.setdefault(name, (entry, cut))
            if other.shares != entry.shares or (other_cut != cut and max(entry.shares) < 1):
                leaked.append(name)
            elif other.path != entry.path and entry.option == "corpora":
                twice.append(name)
        if shared := leaked or twice:
            what = f"{len(shared):,} files, such as {shared[0]}" if isinstance(shared[0], str) else "one table"
            both = f"{holders[shared[0]][0]} and {entry} both hold {what}"
            if leaked:
                refuse(f"{both}, so the same text would be in two splits. Give each file to only one of them.")
            else:
                warnings.warn(f"The corpora {both}, which are read twice.", stacklevel=2)


def files_of(path: Path, library: Library) -> tuple[list[Path], list[Path]]:
    """Return a corpus's token files and its files of text."""
    with suppress(DataError, MissingDataError):  # The stage that reads this corpus reports it.
        _, prefixes, texts = library.corpus(path)
        return [pair_of(prefix)[0] for prefix in prefixes], [text for text in texts if not isinstance(text, Records)]
    return [], []


def _check_names(entry: CorpusUse, files: Sequence[Path]) -> None:
    if len(files) < 2:
        return
    splits = _named_splits(files)
    held_out = [file for file, split in splits.items() if split != "train"]
    if entry.shares[0]:
        is_mixed = len(splits) < len(files) or len(set(splits.values())) > 1
        if held_out and is_mixed:
            refuse(
                f"The corpus {entry} holds {named(held_out)}, which by name is for evaluation, and would be trained "
                "on. Give `corpora` only the training files, as a list or a pattern, and the others to `val_corpora` "
                "or `test_corpora`. To train on such a file, list it as a corpus of its own."
            )
    elif held_out and len(held_out) < len(splits):
        refuse(
            f"The corpus {entry} holds {named([file for file in splits if splits[file] == 'train'])}, which by name is "
            f"for training, beside {held_out[0]}. List only the files to evaluate on."
        )


def _named_splits(files: Sequence[Path]) -> dict[Path, str]:
    """Return the split of each file whose path names one.

    The word must be all of a name but for numbers, as in `test-01.txt`, or all that tells two names apart, as in
    `wiki.train.txt` and `wiki.test.txt`. So `night_train.txt` beside `test_pilots.txt` names none.
    """
    columns = zip(*(file.parts for file in files), strict=False)
    shared = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, columns))
    alike: dict[tuple[str, ...], dict[Path, str]] = defaultdict(dict)
    for file in files:
        path = "/".join(file.parts[shared:]).lower()
        for name in _ENDINGS.sub("", path).split("/") if _SPLIT.search(path) else ():
            for word in _SPLIT.finditer(name):
                rest = _SHARD.sub("", f"{name[: word.start()]} {name[word.end() :]}")
                alike[tuple(re.findall(r"[^\W\d_]+", rest))][file] = word[1].removesuffix("ing")
    splits: dict[Path, str] = {}
    for others, found in alike.items():
        words = set(found.values())
        if ("train" in words and len(words) > 1) or not others:
            # Without a train beside them, these two are as often a topic.
            splits |= {file: word for file, word in found.items() if "train" in words or word not in ("dev", "eval")}
    return splits
