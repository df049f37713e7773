"""Assign whole groups (such as patients) to parts (splits or folds), keeping class proportions where possible."""

from collections.abc import Sequence

import numpy as np

from datamodules.index.keys import hashes, to_unit
from datamodules.index.strata import apportion, shuffle_each_class
from datamodules.index.tag_table import Strata, Tags
from datamodules.index.tags import assign_tagged, dealt, with_untagged
from datamodules.index.vectors import Ints

MANY_GROUPS = 20_000
"""From here on `assign_groups` takes seconds, and `deal_groups` does nearly as well."""
_SWEEPS = 3


def assign_groups(groups: Ints, labels: Strata, shares: Sequence[float], key: int) -> Ints:
    """Return each sample's part. Groups and labels are numbered from 0 without gaps; no part is left empty.

    Large groups go first, each to the part where it adds least to the sum over parts and classes of
    (the class's fraction in the part)² / (the part's share). That sum is smallest when every class
    follows the shares. Later sweeps reconsider each group with all others in place. The arithmetic
    is plain Python, so that no BLAS can change a split.
    """
    sizes = np.bincount(groups)
    members = groups
    if isinstance(labels, Tags):
        tags = with_untagged(labels)
        members, labels = groups[tags.samples()], tags.numbers
    contents = _contents(sizes, members, labels)
    # Random jitter on the sizes makes the split depend on the key even if all groups differ in size.
    queue = np.argsort(-sizes * (1 + to_unit(hashes(key, np.arange(len(sizes))))), kind="stable").tolist()
    fills = [[0.0] * (int(labels.max()) + 2) for _ in shares]
    homes = [-1] * len(sizes)

    def move(group: int, sign: int) -> None:
        fill = fills[homes[group]]
        for column, amount in contents[group]:
            fill[column] += sign * amount

    def cost(group: int, part: int) -> float:
        added, fill = 0.0, fills[part]
        for column, amount in contents[group]:
            added += amount * (2 * fill[column] + amount)
        return added / shares[part]

    for sweep in range(_SWEEPS):
        for group in queue:
            if sweep:
                move(group, -1)
            homes[group] = min((cost(group, part), part) for part in range(len(shares)))[1]
            move(group, 1)
    return _fill_empty_parts(np.array(homes), sizes, len(shares))[groups]


def deal_groups(groups: Ints, labels: Strata, shares: Sequence[float], key: int, fills: bool = True) -> Ints:
    """Do the same for many groups, quickly: stratify the groups themselves, by their classes and rough size.

    Unless it `fills`, a part whose share is under one group may stay empty.
    """
    sizes = np.bincount(groups)
    quotas, magnitudes = apportion(len(sizes), np.array(shares), key), np.frexp(sizes)[1].astype(np.int64)
    if isinstance(labels, Tags):
        untagged = np.flatnonzero(np.bincount(tagged := groups[labels.samples()], minlength=len(sizes)) == 0)
        owners = np.concatenate([tagged, untagged, np.arange(len(sizes))])
        numbers = np.concatenate([labels.numbers, np.full(len(untagged), labels.classes), labels.classes + magnitudes])
        homes = assign_tagged(Tags.of_pairs(owners, numbers, (len(sizes), numbers.max() + 1)), quotas, key)
    else:
        by_rarity = np.argsort(np.argsort(np.bincount(labels), kind="stable"))[labels]
        rarest, homes = np.full(len(sizes), by_rarity.max()), np.empty(len(sizes), np.int64)
        np.minimum.at(rarest, groups, by_rarity)
        homes[shuffle_each_class(rarest * 64 + magnitudes, key)] = dealt(quotas, key)
    return (_fill_empty_parts(homes, sizes, len(shares)) if fills else homes)[groups]


def _contents(sizes: Ints, groups: Ints, labels: Ints) -> list[list[tuple[int, float]]]:
    """For each group, list (class, the fraction of that class in the group). Its size counts as one extra class."""
    totals = np.bincount(labels)
    classes = len(totals)
    # Without the size, classes that each lie in a few groups would all stay out of a small part.
    contents = [[(classes, size)] for size in (sizes * (classes / 2) / sizes.sum()).tolist()]
    pairs, counts = np.unique(groups * classes + labels, return_counts=True)
    owners, columns = np.divmod(pairs, classes)
    for owner, column, amount in zip(
        owners.tolist(), columns.tolist(), (counts / totals[columns]).tolist(), strict=True
    ):
        contents[owner].append((column, amount))
    return contents


def _fill_empty_parts(homes: Ints, sizes: Ints, parts: int) -> Ints:
    for empty in np.flatnonzero(np.bincount(homes, minlength=parts) == 0):
        if (spare := np.flatnonzero(np.bincount(homes, minlength=parts)[homes] > 1)).size:
            homes[spare[sizes[spare].argmin()]] = empty
    return homes
