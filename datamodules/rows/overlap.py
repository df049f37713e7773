"""Refuse a file or a group that was given for two splits. Copies are the business of `core/copies.py`."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from datamodules.rules import refuse_leak


class Named(NamedTuple):
    """The files that a split's rows name."""

    noun: str
    """What messages call one, such as "an image"."""
    names: Callable[[], Sequence[str]]
    """Returns the `real_name` of each row's. It is called only if there is another split."""


class Contents(NamedTuple):
    """All that a split's data is compared by."""

    origin: str
    place: Callable[[int], str]
    """Names a row in a message."""
    named: Sequence[Named] = ()
    groups: np.ndarray | None = None
    """The names of its groups."""
    shards: Sequence[str] = ()
    """The `real_name` of each file that holds its rows."""
    unit: str = "rows"


def check_apart(earlier: Contents, earlier_option: str, later: Contents, later_option: str) -> None:
    """Refuse what two splits share. The options are spelled as a message shows them."""
    if shards := set(earlier.shards).intersection(later.shards):
        refuse_leak(
            f"{earlier_option} and {later_option} share {len(shards):,} files, such as {min(shards)}. Name each file "
            "in one of them only. If a pattern matches too much, narrow it or give a list."
        )
    for known, own in product(earlier.named, later.named):
        seen, names = set(known.names()), own.names()
        if shared := [row for row, name in enumerate(names) if name in seen]:
            refuse_leak(
                f"{len(shared)} {later.unit} have {own.noun} that {earlier_option} has too, such as "
                f"{later.place(shared[0])}: {names[shared[0]]}. Remove them from {earlier_option} or {later_option}."
            )
    if earlier.groups is None or later.groups is None:
        return
    theirs, ours = (set(map(_spelled, each.tolist())) for each in (earlier.groups, later.groups))
    folded = {name.casefold() for name in theirs}
    if both := {name for name in ours if name.casefold() in folded}:
        refuse_leak(
            f"{len(both)} groups, such as {min(both)!r}, lie in both {earlier_option} and {later_option}"
            + ", if letter case is ignored" * (min(both) not in theirs)
            + ". Move each group into one of them, or give all the data as training data and have the splits cut "
            "from it."
        )


def _spelled(group: object) -> str:
    """One file may hold as numbers what another, which has an id with a letter, holds as text."""
    return str(int(group) if isinstance(group, float) and group.is_integer() else group)
