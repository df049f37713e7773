"""Make hold-out splits, k-fold splits and size-capped subsets. Each depends on nothing but its arguments.

`strata` has, for each sample, the number of the class to stratify by. Where a sample can have several classes, it
is their `Tags` instead.
"""

import math
import warnings
from collections.abc import Iterable, Sequence
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from datamodules.errors import DataError, OptionError
from datamodules.index.groups import MANY_GROUPS, assign_groups, deal_groups
from datamodules.index.keys import derive
from datamodules.index.permutation import Permutation
from datamodules.index.strata import apportion, draw_from_classes, shuffle_each_class
from datamodules.index.tag_table import Strata, Tags, strata_of
from datamodules.index.tags import assign_tagged
from datamodules.index.texts import as_values, sorted_distinct
from datamodules.index.vectors import Ints


def holdout_split(
    labels: ArrayLike | int, size: int | float = 0.1, *, groups: ArrayLike | None = None, seed: int = 0
) -> tuple[Ints, Ints]:
    """Return ascending `(kept, held_out)` indices: a DataModule's train and val for `split_seed=seed`.

    Args:
        labels: A class for each sample, to stratify by, or just the number of samples.
        size: How much to hold out: a count, or a fraction, which is rounded up.
        groups: A group for each sample. Groups stay whole, so the size is then approximate.
        seed: Chooses among the possible splits.
    """
    strata, numbered_groups = _numbered(labels, groups)
    held = holdout_mask(strata, count_of(size, len(strata)), numbered_groups, derive(seed, "val"))
    if groups is not None:
        warn_of_unseen_classes(strata, held, [True], "the held-out part", _values(labels))
    return np.flatnonzero(~held), np.flatnonzero(held)


def kfold_split(
    labels: ArrayLike | int, num_folds: int = 5, *, groups: ArrayLike | None = None, seed: int = 0
) -> list[tuple[Ints, Ints]]:
    """Return ascending `(train, val)` indices for each fold. The arguments are those of `holdout_split`."""
    strata, numbered_groups = _numbered(labels, groups)
    folds = fold_numbers(strata, num_folds, numbered_groups, derive(seed, "folds"))
    warn_of_unseen_classes(strata, folds, range(num_folds), "one fold", _values(labels))
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(num_folds)]


def count_of(size: int | float, total: int) -> int:
    """Turn a count or a fraction into a count."""
    if isinstance(size, Integral) and size >= 0:
        return int(size)
    if not 0 <= size < 1:
        raise OptionError(f"A split's size must be a fraction under 1 or a whole count, not {size!r}.")
    # As floats, 0.07 * 100 is just over 7 and would round up to 8.
    return math.ceil(Fraction(str(size)) * total)


def renumber(values: ArrayLike) -> Ints:
    """Number the distinct values from 0, in sorted order."""
    array = as_values(values)
    if array.ndim != 1:
        raise DataError(f"Labels and groups need one value for each sample, but these have the shape {array.shape}.")
    if array.dtype.kind in "iu" and array.size and array.min() >= 0 and array.max() < array.size:
        array = array.astype(np.int64, copy=False)
        present = np.bincount(array) > 0
        return array if present.all() else (np.cumsum(present) - 1)[array]
    return sorted_distinct(array)[1].astype(np.int64, copy=False)


def numbered_strata(strata: Strata) -> Strata:
    """Number classes without gaps. An array with a row for each sample becomes `Tags`."""
    return Tags.of(strata) if isinstance(strata, Tags) or strata.ndim == 2 else renumber(strata)


def holdout_mask(
    strata: Strata, count: int, groups: Ints | None, key: int, *, warn: bool = True, quick: bool = False
) -> np.ndarray:
    """Return a mask of `count` samples to hold out. Every class keeps at least one sample.

    With `groups`, whole groups are held out: the count is then approximate, and a class may lose all its samples.
    So may a tag. `quick` allows `deal_groups` for classes, as it always is for tags.
    """
    total = len(strata)
    held = np.zeros(total, bool)
    if count == 0:
        return held
    if count >= total:
        raise DataError(f"Holding out {count} of {total} samples leaves none to train on.")
    strata = numbered_strata(strata)
    if groups is not None:
        return _parts_of_groups(groups, strata, [1 - count / total, count / total], key, quick) == 1
    if isinstance(strata, Tags):
        return assign_tagged(strata, [total - count, count], key) == 1
    counts = np.bincount(strata)
    if count > total - len(counts):
        raise DataError(
            f"Holding out {count} of {total} samples leaves too few for train to keep each of the {len(counts)} "
            "classes. Hold out fewer, or do not stratify."
        )
    if warn and (lone := int((counts == 1).sum())):
        warnings.warn(f"Classes with a single sample stay in train and are not evaluated: {lone} here.", stacklevel=2)
    held[draw_from_classes(strata, apportion(count, counts, key, limits=counts - 1), key)] = True
    return held


def fold_numbers(strata: Strata, num_folds: int, groups: Ints | None, key: int, *, quick: bool = False) -> Ints:
    """Give each sample a fold. Without groups, fold sizes differ by at most one, overall and within each class."""
    if not 2 <= num_folds <= len(strata):
        raise OptionError(f"`num_folds` must be from 2 to the {len(strata)} samples, not {num_folds}.")
    strata = numbered_strata(strata)
    if groups is not None:
        return _parts_of_groups(groups, strata, [1 / num_folds] * num_folds, key, quick)
    if isinstance(strata, Tags):
        return assign_tagged(strata, np.bincount(np.arange(len(strata)) % num_folds), key)
    folds = np.empty(len(strata), np.int64)
    folds[shuffle_each_class(strata, key)] = np.arange(len(strata)) % num_folds
    return folds


def warn_of_unseen_classes(
    labels: Strata | None, parts: np.ndarray, held_out: Iterable[int], what: str, names: Sequence[Any] | None
) -> None:
    """Warn of the classes that lie wholly in one of the `held_out` parts, since train then lacks them."""
    if labels is None or names is None or (not isinstance(labels, Tags) and labels.min(initial=0) < 0):
        return
    totals = _counts(labels, 0)
    alone = sum(_counts(strata_of(labels, parts == part), len(totals)) == totals for part in held_out) * (totals > 0)
    if unseen := [str(names[number]) for number in np.flatnonzero(alone[: len(names)]).tolist()]:
        warnings.warn(
            f"All samples of a class are in {what}, so the model is evaluated on it without having trained on it. "
            f"That holds for {len(unseen)} of the classes: {', '.join(unseen[:20])}.",
            stacklevel=2,
        )


def capped(total: int, strata: Strata | None, count: int, key: int) -> Ints:
    """Choose `count` ascending positions out of `total` at random, keeping the class proportions of `strata`."""
    if strata is None:
        return np.sort(Permutation(total, key).take(np.arange(count)))
    if isinstance(strata, Tags) or strata.ndim == 2:
        return np.flatnonzero(assign_tagged(Tags.of(strata), [total - count, count], key))
    return np.sort(draw_from_classes(strata, apportion(count, np.bincount(strata), key), key))


def _counts(labels: Strata, classes: int) -> Ints:
    return labels.counts() if isinstance(labels, Tags) else np.bincount(labels, minlength=classes)


def _parts_of_groups(groups: Ints, strata: Strata, shares: list[float], key: int, quick: bool) -> Ints:
    groups = renumber(groups)
    if (found := int(groups.max()) + 1) < len(shares):
        raise DataError(f"{len(shares)} parts need at least as many groups, but there are only {found}.")
    deals = found >= MANY_GROUPS and (quick or isinstance(strata, Tags))
    return (deal_groups if deals else assign_groups)(groups, strata, shares, key)


def _values(labels: ArrayLike | int) -> list[Any] | None:
    """Return the distinct labels, unless they are measurements, which only steer the split."""
    return (
        None if np.ndim(labels) == 0 or np.asarray(labels).dtype.kind == "f" else np.unique(np.asarray(labels)).tolist()
    )


def _numbered(labels: ArrayLike | int, groups: ArrayLike | None) -> tuple[Ints, Ints | None]:
    strata = np.zeros(int(labels), np.int64) if isinstance(labels, Integral) else renumber(labels)
    if groups is None:
        return strata, None
    numbered = renumber(groups)
    if len(numbered) != len(strata):
        raise DataError(f"`groups` has {len(numbered)} entries for {len(strata)} samples.")
    return strata, numbered
