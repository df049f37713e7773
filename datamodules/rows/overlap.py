"""Compare the data that was given for two splits."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from datamodules.errors import DataError


class Identities(NamedTuple):
    """What tells one split's samples from another's."""

    noun: str
    """What messages call one, such as "an image"."""
    values: Callable[[], Sequence[Hashable]]
    """Returns one for each row. It is called only if there is another split."""
    quoted: Callable[[int], str] | None = None
    """Shows a row's in a message."""
    are_paths: bool = False
    """Whether they name files. One file in two splits is an error. Equal content is a warning, since published data
    sets have some."""
    rough: Callable[[], np.ndarray] | None = None
    """Returns digests that are quicker to get, and equal wherever `values` are. If none is shared, that settles it."""


class Contents(NamedTuple):
    """All that a split's data is compared by."""

    origin: str
    place: Callable[[int], str]
    """Names a row in a message."""
    identities: Sequence[Identities] = ()
    groups: np.ndarray | None = None
    """The names of its groups."""
    shards: Sequence[str] = ()
    unit: str = "rows"


def check_apart(earlier: Contents, earlier_option: str, later: Contents, later_option: str) -> None:
    """Report what two splits share. The options are spelled as a message shows them."""
    if shards := set(earlier.shards).intersection(later.shards):
        raise DataError(f"{earlier_option} and {later_option} share {len(shards):,} shards, such as {min(shards)}.")
    for known, own in zip(earlier.identities, later.identities, strict=False):
        if known.rough and own.rough and not _share_any(known.rough(), own.rough()):
            continue
        seen = set(known.values())
        if shared := [row for row, identity in enumerate(own.values()) if identity in seen]:
            shown = f": {own.quoted(shared[0])}" if own.quoted else ""
            message = (
                f"{len(shared)} {later.unit} have {own.noun} that {earlier_option} has too, such as "
                f"{later.place(shared[0])}{shown}. Remove them from {earlier_option} or {later_option}."
            )
            if own.are_paths:
                raise DataError(message)
            warnings.warn(message, stacklevel=2)
    if earlier.groups is None or later.groups is None:
        return
    if both := set(earlier.groups.tolist()) & set(later.groups.tolist()):
        first = repr(min(both)).removesuffix(".0")
        warnings.warn(
            f"{len(both)} groups, such as {first}, lie in both {earlier_option} and {later_option}.", stacklevel=2
        )


def _share_any(first: np.ndarray, second: np.ndarray) -> bool:
    """`np.isin` takes far longer on digests."""
    first, second = np.sort(first), np.sort(second)
    return bool((first.take(first.searchsorted(second), mode="clip") == second).any())
