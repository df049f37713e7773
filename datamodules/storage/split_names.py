"""Tell from their names which splits some files are for."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

_SPLIT = re.compile(r"(?<![a-z])(train(?:ing)?|val|valid|validation|dev|eval|test)(?![a-z])")
_SHARD = re.compile(r"-of-\d+(-[0-9a-f]{8,})?|(?<![a-z])(part|shard|chunk|split|set|data|text_document)(?![a-z])")
_ENDINGS = re.compile(r"\.[a-z][a-z0-9]*(\.(gz|zstd?|bz2|xz))?$")


def held_out_among(files: Sequence[Path]) -> list[Path]:
    """Return the files that by name are for evaluation, unless all are for the same split."""
    splits = named_splits(files) if len(files) > 1 else {}
    is_mixed = len(splits) < len(files) or len(set(splits.values())) > 1
    return [file for file, split in splits.items() if split != "train"] if is_mixed else []


def named_splits(files: Sequence[Path]) -> dict[Path, str]:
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
