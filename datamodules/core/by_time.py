"""Cut samples that have a time, so that evaluation comes after training. Equal times stay together."""

import numpy as np

from datamodules.errors import RefusalError
from datamodules.index import Ints, renumber, select
from datamodules.loader import Split

_WAY_OUT = "Or, to split at random, set `time_by` to false."


def latest(split: Split, count: int, option: str) -> np.ndarray:
    """Mark the latest `count` samples, and all that share a time with them."""
    moments = _moments(split)
    first = np.partition(moments, -count)[-count] if count < len(moments) else 0
    if not first:
        raise RefusalError(
            f"`{option}` holds out the latest {count:,} of {len(moments):,} samples, and all that share their times, "
            f"which leaves none to train on. Hold out fewer. {_WAY_OUT}"
        )
    return _with_whole_groups(split, moments >= first)


def rolling_origin(split: Split, num_folds: int, fold: int) -> tuple[Split, np.ndarray]:
    """Return the samples up to the end of a fold's period, and a mask of those in it."""
    moments = _moments(split)
    steps = int(moments.max()) + 1
    if not (size := steps // (num_folds + 1)):
        raise RefusalError(f"`num_folds` must be under the {steps} times that the data has. {_WAY_OUT}")
    start = steps - (num_folds - fold) * size
    used = split.where(so_far := moments < start + size)
    return used, _with_whole_groups(used, moments[so_far] >= start)


def _moments(split: Split) -> Ints:
    assert split.source.moments is not None
    return renumber(select(split.source.moments, split.indices))


def _with_whole_groups(split: Split, held: np.ndarray) -> np.ndarray:
    if split.source.groups is not None:
        groups = select(split.source.groups, split.indices)
        if (parted := held & np.isin(groups, groups[~held])).any():
            raise RefusalError(
                f"Holding out the latest times parts {len(np.unique(groups[parted])):,} groups of `group_by`, such as "
                f"that of {split.source.describe(int(split.indices[int(parted.argmax())]))}. To evaluate on later "
                "times of the same groups, name them in `series_by` instead. To evaluate on other groups, set "
                "`time_by` to false."
            )
    return held
