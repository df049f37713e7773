"""Cut splits that keep each set of identical samples whole, and still have their exact sizes where other samples allow.

`sets` has, for each sample, the number of its set, or -1 if it has no copy. The sets are dealt to the parts first, and
the single samples then fill each part up.
"""

import numpy as np

from datamodules.errors import DataError
from datamodules.index.groups import deal_groups
from datamodules.index.splits import holdout_mask, numbered_strata, renumber
from datamodules.index.strata import apportion, shuffle_each_class
from datamodules.index.tag_table import Strata, Tags, strata_of
from datamodules.index.tags import assign_tagged, dealt
from datamodules.index.vectors import Ints


def by_first_place(values: np.ndarray) -> Ints:
    """Number the distinct values from 0, in the order in which they first appear."""
    _, firsts, numbers = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[numbers]


def joined_groups(groups: Ints, sets: Ints) -> Ints:
    """Number the samples that must stay together, since they share a group or a set."""
    from scipy.sparse import coo_array, csgraph

    groups, members = renumber(groups), np.flatnonzero(sets >= 0)
    count = int(groups.max()) + 1
    ends = np.array([groups[members], sets[members] + count], np.int32)  # With int64, SciPy 1.11.1 joins everything.
    links = coo_array((np.ones(len(members), bool), tuple(ends)), (count + sets.max() + 1,) * 2)
    return by_first_place(csgraph.connected_components(links, directed=False)[1][groups])


def holdout_with_copies(strata: Strata, count: int, sets: Ints, key: int) -> np.ndarray:
    """Do what `holdout_mask` does. Every class keeps at least one sample."""
    total, is_single = len(sets), sets < 0
    if count >= total:
        raise DataError(f"Holding out {count} of {total} samples leaves none to train on.")
    strata, members = numbered_strata(strata), np.flatnonzero(~is_single)
    own, singles = renumber(sets[members]), strata_of(strata, is_single)
    sizes = np.bincount(own)
    has_single = np.bincount(singles, minlength=strata[members].max() + 1) > 0 if strata.ndim == 1 else np.ones(1, bool)
    room = len(singles) - int(has_single.sum())
    needs_set = room <= 0
    is_held = _dealt_sets(own, strata_of(strata, members), [1 - count / total, count / total], key, needs_set) == 1
    # Where single samples can take their place, the held sets do not exceed the count.
    if not needs_set:
        queue = np.flatnonzero(is_held)[np.argsort(sizes[is_held], kind="stable")]
        is_held[queue[sizes[queue].cumsum() > count]] = False
    held = np.zeros(total, bool)
    held[members] = is_held[own]
    if not isinstance(strata, Tags):
        is_lost = ~has_single & (np.bincount(strata[members[~held[members]]], minlength=len(has_single)) == 0)
        lost = members[is_lost[strata[members]]]
        held[members[np.isin(sets[members], sets[lost[np.unique(strata[lost], return_index=True)[1]]])]] = False
    held[is_single] = holdout_mask(singles, max(min(count - int(held[members].sum()), room), 0), None, key, warn=False)
    if not held.any():
        raise DataError(f"The {len(sizes) + len(singles)} different samples are too few for train to keep each class.")
    return held


def folds_with_copies(strata: Strata, num_folds: int, sets: Ints, key: int) -> Ints:
    """Do what `fold_numbers` does."""
    members, singles = np.flatnonzero(sets >= 0), np.flatnonzero(sets < 0)
    strata, own = numbered_strata(strata), renumber(sets[members])
    if (distinct := int(own.max()) + 1 + len(singles)) < num_folds:
        raise DataError(f"{num_folds} folds need at least as many different samples, but there are only {distinct}.")
    folds = np.empty(len(sets), np.int64)
    folds[members] = _dealt_sets(own, strata_of(strata, members), [1 / num_folds] * num_folds, key, True)[own]
    if singles.size:
        taken = np.bincount(folds[members], minlength=num_folds)
        quotas = (taken == 0).astype(np.int64)
        lacking = np.maximum(len(sets) / num_folds - taken - quotas, 1e-9)
        quotas += apportion(len(singles) - int(quotas.sum()), lacking, key)
        if isinstance(strata, Tags):
            folds[singles] = assign_tagged(strata.rows(singles), quotas, key)
        else:
            folds[singles[shuffle_each_class(renumber(strata[singles]), key)]] = dealt(quotas, key)
    return folds


def _dealt_sets(sets: Ints, strata: Strata, shares: list[float], key: int, fills: bool) -> Ints:
    """Return each set's part. If it `fills`, no part is empty while another has two."""
    parts = np.empty(int(sets.max()) + 1, np.int64)
    parts[sets] = deal_groups(sets, numbered_strata(strata), shares, key, fills)
    return parts
