"""Refuse corpora that put one file in two splits, or the files of several splits in one."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from datamodules.errors import DataError, MissingDataError
from datamodules.rows.tables.record_stream import Records
from datamodules.rules import refuse
from datamodules.storage.split_names import held_out_among, named_splits
from datamodules.storage.virtual import real_name
from datamodules.text.library import Library
from datamodules.text.read.folders import named
from datamodules.text.read.token_file import pair_of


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
    if not (held_out := held_out_among(files)):
        return
    if entry.shares[0]:
        refuse(
            f"The corpus {entry} holds {named(held_out)}, which by name is for evaluation, and would be trained "
            "on. Give `corpora` only the training files, as a list or a pattern, and the others to `val_corpora` "
            "or `test_corpora`. To train on such a file, list it as a corpus of its own."
        )
    elif trains := [file for file, split in named_splits(files).items() if split == "train"]:
        refuse(
            f"The corpus {entry} holds {named(trains)}, which by name is for training, beside {held_out[0]}. List "
            "only the files to evaluate on."
        )
