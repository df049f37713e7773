"""What follows from `each_file`: files name series or samples, and whole files may be held out."""

import re
from dataclasses import replace

import numpy as np

from datamodules.columns.arrays.forecasting import TimeCut
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import Array
from datamodules.columns.arrays.read.several_files import WAYS
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.shared_times import LabelTimes
from datamodules.errors import DataError, OptionError
from datamodules.index import Ints, as_array, count_of, derive, fold_numbers, holdout_mask, joined_groups, renumber
from datamodules.rules import refuse

_SHARD = re.compile(r"(?i)(?<![a-z])(shard|chunk)(?![a-z])")
"""In a file's name, it says that the rows go on in the next. A `part` may as well be a machine's, with its mesh."""


def with_file_key(plan: Plan, store: SampleStore) -> Plan:
    """Return the plan with the files' names as the first key of its series, or as the ids of its samples."""
    if store.file_key is None:
        return plan
    if plan.each_file == "sample":
        return replace(plan, id_column=plan.id_column or store.file_key)
    return replace(plan, series_by=list(dict.fromkeys([store.file_key, *plan.series_by])))


def require_each_file(plan: Plan, store: SampleStore, is_train: bool) -> None:
    """Refuse to put the rows of several files together, unless something says that they are parts of one whole."""
    if plan.each_file or plan.time_by or plan.series_by or not store.joined_files:
        return
    if plan.horizon:
        refuse(
            f"No time joins {store.origin} to the next, so a window could run from one into another. Set `each_file` "
            "to series if each is a run of its own, or to part if each goes on where the one before it ends."
        )
    elif is_train and not all(_SHARD.search(path.stem) for path in store.joined_files):
        refuse(f"Nothing says what {store.origin} is. {WAYS}")


def share_a_clock(times: Array | None, store: SampleStore, plan: Plan) -> bool:
    """Whether the files' times are dates, or are named. Other numbers count from the start of each run."""
    if times is None or plan.time_option is False:
        return False
    return isinstance(plan.time_option, str) or store.has_dates or times.dtype.kind == "M"


def keep_files_whole(
    source: ArraySource, files: np.ndarray, has_clock: bool, times: LabelTimes | None, plan: Plan
) -> LabelTimes | None:
    """Make each file a group, unless time cuts the files. `files` names each row's.

    Return the times by which the source is compared with another split's.
    """
    if source.groups is None and (has_clock or (files == files[0]).all()):
        return times and times._replace(may_restart=times.kind != "M")
    if plan.split_dates and plan.group_by:
        raise OptionError("`group_by` holds out whole files, so a split cannot start at a date. Give it a size.")
    numbers = renumber(files)
    groups = numbers if source.groups is None else source.groups
    if timeline := source.timeline:
        if (odd := np.setdiff1d(np.flatnonzero(np.diff(groups)) + 1, timeline.bounds)).size:
            raise DataError(
                f"`group_by` names {plan.group_by!r}, which changes within a series of {files[odd[0]]}, so windows "
                "would lie in two groups. Name something that has one value for each file."
            )
        source.step_groups = numbers * len(numbers) + renumber(groups)
    source.groups, source.quick_groups, source.moments, source.cut_by = groups, True, None, None
    return None


def windows_of_groups(source: ArraySource, cut: TimeCut, seed: int, sets: Ints | None) -> dict[str, Ints]:
    """Return the windows of each split that is cut. The options count the groups that have a window.

    `sets` numbers the windows that have copies, which join their groups.
    """
    assert source.groups is not None
    assert source.usable_indices is not None
    windows = as_array(source.usable_indices)
    groups = renumber(source.groups[windows]) if sets is None else joined_groups(source.groups[windows], sets)
    left = np.arange(total := int(groups.max()) + 1)
    parts = {}
    for name, size in ("test", cut.test_split), ("val", cut.num_folds or cut.val_size):
        if not size:
            continue
        alike, are_folds = np.zeros(len(left), np.int64), name == "val" and cut.num_folds
        count = count_of(size, total)
        if count >= len(left) + bool(are_folds):
            raise OptionError(
                f"Whole files of {source.origin} are held out, so {cut.option_of(name)} counts files, or their groups "
                f"of `group_by`. It asks for {count:,}, and there are {len(left):,} to cut from. Ask for fewer; or, to "
                "hold out the latest steps of every file, name their `time_by`."
                + ("" if sets is None else " Files with the same bytes count as one, unless `group_repeats` is false.")
            )
        if are_folds:
            held = fold_numbers(alike, count, None, derive(seed, "folds")) == cut.fold
        else:
            held = holdout_mask(alike, count, None, derive(seed, name))
        parts[name], left = left[held], left[~held]
    return {name: windows[np.isin(groups, own)] for name, own in (parts | {"train": left}).items()}
