"""Refuse labels that would be taken for classes, and are amounts, sentences, tags or marks for "no label"."""

import re
from collections.abc import Sequence

import numpy as np

from datamodules.rows.tables.names import listed
from datamodules.rules import refuse

PRINTED_LIST = re.compile(r"\[.*\]")
_WHOLE = re.compile(r"0|-?[1-9]\d*")
_NO_LABEL = re.compile(r"-(1|100|9+)")
_MANY_CLASSES = 50
_FEWEST_TO_JUDGE = 20
_WORDS_OF_A_SENTENCE = 4


def check_classes(names: Sequence[str], count: int, what: str) -> None:
    """Check the sorted classes that `count` rows give, if the user has not said that they are classes."""
    few_each = len(names) >= _FEWEST_TO_JUDGE and count < 2 * len(names)
    found = f"{what} has {len(names):,} different values in {count:,} rows, such as {names[-1][:60]!r}"
    if all(map(_WHOLE.fullmatch, names)):
        first, last = int(names[0]), int(names[-1])
        # Class numbers start near 0, and a sample may lack some. Where none repeats, they count the rows.
        are_numbers = -1 <= first <= 1 and 4 * len(names) >= 3 * last
        is_many = len(names) > _MANY_CLASSES
        if (is_many and len(names) == count) or ((is_many or few_each) and not are_numbers):
            refuse(f"{found}. Set `task` to regression if they are amounts, or to multiclass if each is a class.")
        return
    are_long = np.median([len(name.split()) for name in names]) >= _WORDS_OF_A_SENTENCE
    if few_each or (are_long and 2 * len(names) >= _FEWEST_TO_JUDGE and count <= 3 * len(names)):
        refuse(
            f"{found}, which are more like texts or ids than classes. Name another column in `labels`, or set `task` "
            "to multiclass if each is a class."
        )


def check_unlabelled(names: Sequence[str], what: str, other_way: str = "") -> None:
    """Refuse -1 beside class numbers or names, as in SNLI. A scale such as -1, 0 and 1 is as long on both sides."""
    marks, others = list(filter(_NO_LABEL.fullmatch, names)), [name for name in names if not _NO_LABEL.fullmatch(name)]
    if len(marks) != 1 or len(others) < 2 or others[-1] == marks[0][1:]:
        return
    if others[0] in ("0", "1") or not any(map(_WHOLE.fullmatch, others)):
        refuse(
            f"{what} has {marks[0]} beside {listed(others[:5])}{' and others' * (len(others) > 5)}. If it marks "
            "rows with no label, remove them, or list the real classes by name in `classes`. If it is a class, list "
            f"it there too{other_way}."
        )


def check_joined_tags(names: Sequence[str], what: str) -> None:
    """Refuse classes that are made of other classes."""
    taken = f"{what} would have one class in each cell"
    if all(map(PRINTED_LIST.fullmatch, names)) and any("," in name for name in names):
        refuse(
            f"{taken}, such as {names[0]!r}. If it lists tags, save them with only a separator between them, and set "
            "`label_separator`. If not, set `task` to multiclass."
        )
        return
    known = set(names)
    for separator in "|;, ":
        parts = {name: set(map(str.strip, name.split(separator))) for name in names if separator in name}
        joined = [name for name, own in parts.items() if known & own]
        if separator == " ":  # Words also make names, such as "very good" beside "good".
            words = known.difference(parts).union(*parts.values())
            recombine = len(names) > 2 * len(words) and len(parts) < len(names)
            joined = list(parts) if recombine else [name for name in joined if known >= parts[name]]
        if 2 * len(joined) >= len(names):
            refuse(
                f"{taken}, such as {joined[0]!r}. If it lists tags, set `label_separator` to {separator!r}. If not, "
                "set `task` to multiclass."
            )
            return
