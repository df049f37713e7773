"""Cut sources into train, val and test splits, as the options say."""

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from datamodules.core.by_time import latest, rolling_origin
from datamodules.core.classes import Classes
from datamodules.core.copies import WAY_OUT, CopyRule
from datamodules.core.options import Options
from datamodules.core.trained import FixedValues
from datamodules.errors import DataError, OptionError, RefusalError
from datamodules.index import (
    Ints,
    Strata,
    as_array,
    capped,
    count_of,
    derive,
    fold_numbers,
    folds_with_copies,
    holdout_mask,
    holdout_with_copies,
    joined_groups,
    pick,
    renumber,
    select,
    warn_of_unseen_classes,
)
from datamodules.loader import Source, Split, checked
from datamodules.rows.copies import have_parts
from datamodules.storage.shared import Shared

SPLITS = ("train", "val", "test", "predict")
STAGES = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}
"""The splits that each of Lightning's stages reads."""
DEFAULT_VAL = 0.1


def check_own_split(split: Split, name: str, train: Sequence[Split]) -> None:
    """Refuse a split from a subclass's `cut_splits` that is malformed, or shares a sample with `train`."""
    indices = split.indices
    if not len(indices):
        raise DataError(f"`cut_splits` gave an empty {name} split. Return an empty list for no split.")
    if isinstance(indices, range):
        ascending = indices.step == 1
    else:
        ascending = isinstance(indices, np.ndarray) and (indices.dtype, indices.ndim) == (np.int64, 1)
        ascending = ascending and bool((np.diff(indices) > 0).all())
    if not (ascending and indices[0] >= 0 and indices[-1] < len(split.source)):
        raise DataError(
            f"`cut_splits` must give the {name} split distinct indices of its source, ascending, as an "
            f"int64 array, not {repr(indices)[:80]}."
        )
    for other in train:
        if other.source is split.source and (both := np.isin(as_array(indices), as_array(other.indices))).any():
            shared = split.source.describe(int(indices[int(both.argmax())]))
            raise DataError(f"`cut_splits` puts {shared} in both train and {name}.")


class Splitter:
    """Cuts each split when it is first asked for, and opens only the sources that it needs.

    `classes` applies first, then test is cut, then val. So test does not move with `val_split` or `fold`.
    """

    def __init__(
        self,
        options: Options,
        open_source: Callable[[str], Source | list[Source] | None],
        declared_classes: Sequence[str] | None,
        streams: Set[str],
    ) -> None:
        self._streams = streams
        self.copies: CopyRule
        self._options, self._open_source = options, open_source
        self.classes = Classes(options.classes, declared_classes, self.sources)
        self._official: dict[str, list[Source]] = {}
        self._wholes: dict[str, list[Split]] = {}
        self.served: dict[tuple[str, int | None], list[Split]] = {}
        """The finished splits, by name and cap."""

    def look_for_copies(self, fixed: FixedValues, cache_root: Path) -> None:
        """Get ready to keep identical samples in one split. Call it before any is asked for."""
        options, self._cache_root = self._options, cache_root
        sizes = {"val": options.num_folds or options.val_split, "test": options.test_split}
        given = [name for name, size in sizes.items() if size is None and name not in self._streams]
        self.copies = CopyRule(options.group_repeats, fixed, self.sources, self.whole, given, cache_root)

    def splits(self, name: str) -> list[Split]:
        """Return the splits of this name: none, one, or several for evaluation."""
        options = self._options
        if name in self._streams:
            raise DataError(f"The {name} data is a stream, which has no indices.")
        if name == "train":
            return self.copies.kept([self._train_and_val[0]], "train") if self.sources("train") else []
        if name == "predict":
            return self.whole("predict")
        size = options.val_split if name == "val" else options.test_split
        if name == "val" and self._cuts_val():
            return self.copies.kept(self._train_and_val[1], "train")
        if name == "test" and size:
            return self.copies.kept(self._rest_and_test[1], "train")
        return self.copies.kept(self.whole(name), name) if size is None else []

    def cap(self, split: Split, name: str, count: int | None) -> Split:
        """Keep at most `count` samples of a split."""
        if count is None or count >= len(split):
            return split
        key = derive(self._options.split_seed, "cap", "test" if name == "predict" else name)
        strata = self._stratified_by(split)
        return replace(split, indices=pick(split.indices, capped(len(split), strata, count, key)))

    def sources(self, name: str) -> list[Source]:
        """Return the data set's own sources of this name, opening them once."""
        if name not in self._official:
            opened = self._open_source(name)
            sources = [] if opened is None else opened if isinstance(opened, list) else [opened]
            self._official[name] = [checked(source, name) for source in sources]
        return self._official[name]

    @property
    def has_cut_train(self) -> bool:
        """Whether the training data has been opened to cut a split from it."""
        return "train" in self._wholes

    def follow_classes(self, saved: list[str] | None) -> None:
        """Number the classes as a checkpoint does. What is cut from train stays as it is."""
        self.classes.follow(saved)
        self.served.clear()
        if not self._wholes.get("train"):
            self._wholes.clear()

    def numbered_as_saved(self, split: Split) -> Split:
        """Return the split with a checkpoint's numbers for its classes, if those are followed."""
        labels = self.classes.as_saved(split.source_labels)
        return split if labels is split.source_labels else replace(split, source_labels=labels)

    def whole(self, name: str) -> list[Split]:
        """Return a split for each source of this name, with all its samples of the `classes` that are kept."""
        if name not in self._wholes:
            self._wholes[name] = [self._keep_classes(source, name) for source in self.sources(name)]
        return self._wholes[name]

    def _keep_classes(self, source: Source, name: str) -> Split:
        if len(source) == 0:
            raise DataError(f"The {name} data has no samples.")
        labels = self.classes.labels_of(source, name)
        whole = Split(source, range(len(source)) if source.usable_indices is None else source.usable_indices, labels)
        return (
            whole
            if labels is None or self._options.classes is None
            else whole.where(select(labels, whole.indices) >= 0)
        )

    def _cuts_val(self) -> bool:
        options = self._options
        if options.num_folds or options.val_split is not None:
            return bool(options.num_folds or options.val_split)
        return "val" not in self._streams and not self.sources("val") and bool(self.sources("train"))

    @cached_property
    def _rest_and_test(self) -> tuple[Split, list[Split]]:
        if not self.whole("train"):
            raise OptionError("There is no `train` data to cut a split from.")
        (whole,) = self.whole("train")
        return self._hold_out(whole, "test", self._options.test_split or 0)

    @cached_property
    def _train_and_val(self) -> tuple[Split, list[Split]]:
        options, rest = self._options, self._rest_and_test[0]
        if options.num_folds and rest.source.moments is not None:
            return self._parted(*rolling_origin(rest, options.num_folds, options.fold), "val")
        if options.num_folds:
            return self._shared_cut(rest, self._fold, options.num_folds, options.fold)
        return self._hold_out(rest, "val", (options.val_split or DEFAULT_VAL) if self._cuts_val() else 0)

    def _hold_out(self, split: Split, name: str, given: int | float | str) -> tuple[Split, list[Split]]:
        if not given:
            return split, []
        size = self._options.size_of_split(f"{name}_split", given, split)
        # Both fractions are of all the training data, so 0.1 and 0.1 give 80, 10 and 10 per cent.
        count = count_of(size, len(self.whole("train")[0]))
        if split.source.moments is not None:
            return self._parted(split, latest(split, count, f"{name}_split"), name)
        if split.source.overlap is not None:
            return _hold_out_latest(split, name, count, split.source.overlap)
        return self._shared_cut(split, self._drawn, name, size, count, name == "test" or not self._options.test_split)

    def _shared_cut(self, split: Split, held: Callable[..., np.ndarray], *how: object) -> tuple[Split, list[Split]]:
        """Part a split by the mask `held(split, *how)`, once for all ranks. `inputs` has all else that it reads."""
        options, source = self._options, split.source
        inputs = (
            *(split.indices, split.source_labels, source.strata, source.tags, source.groups, source.quick_groups),
            *(*(self.copies.found_in(split) or ()), options.stratify, options.split_seed, self.classes.kept),
            self.copies.recordings_in(split),
        )

        def parts() -> list[Ints]:
            mask = held(split, *how)
            return [pick(split.indices, np.flatnonzero(own)) for own in (~mask, mask)]

        kept, out = Shared(self._cache_root, "split", len(split), *inputs).arrays(how, parts)
        return replace(split, indices=kept), [replace(split, indices=out)]

    def _fold(self, split: Split, num_folds: int, fold: int) -> np.ndarray:
        key = derive(self._options.split_seed, "folds")
        strata, (groups, sets) = self._strata(split), self._kept_together(split, num_folds)
        with _blaming_copies(split, sets):
            if groups is None and sets is not None:
                folds = folds_with_copies(strata, num_folds, sets, key)
            else:
                folds = fold_numbers(strata, num_folds, groups, key, quick=split.source.quick_groups)
        warn_of_unseen_classes(_classes(split), folds, range(num_folds), "one fold", self.classes.kept)
        return folds == fold

    def _drawn(self, split: Split, name: str, size: int | float, count: int, is_first_cut: bool) -> np.ndarray:
        key, source = derive(self._options.split_seed, name), split.source
        strata, (groups, sets) = self._strata(split), self._kept_together(split, 2)
        with _blaming_copies(split, sets):
            try:
                if groups is None and sets is not None:
                    held = holdout_with_copies(strata, count, sets, key)
                else:
                    held = holdout_mask(strata, count, groups, key, warn=is_first_cut, quick=source.quick_groups)
                if sets is not None and 2 * held.sum() < count:
                    raise DataError(f"Whole groups give only {held.sum():,} of the {count:,} samples to hold out.")
            except DataError as error:
                raise OptionError(f"`{name}_split` is {size}. {error}") from None
        if any(part is not None for part in (groups, source.strata, source.tags)) or not self._options.stratify:
            warn_of_unseen_classes(_classes(split), held, [True], name, self.classes.kept)
        return held

    def _parted(self, split: Split, held: np.ndarray, name: str) -> tuple[Split, list[Split]]:
        warn_of_unseen_classes(_classes(split), held, [True], name, self.classes.kept)
        return split.where(~held), [split.where(held)]

    def _kept_together(self, split: Split, parts: int) -> tuple[Ints | None, Ints | None]:
        """Return the groups, which are joined where they share a copy, and the sets of copies if those matter.

        A recording is a group if there are enough of them to cut so many parts.
        """
        groups, sets = _groups(split), self.copies.sets_in(split)
        if (recordings := self.copies.recordings_in(split)) is not None:
            recordings = recordings if groups is None else joined_groups(groups, recordings)
            if recordings.max() + 1 >= parts:
                return recordings, None
        if groups is None or sets is None:
            return groups, sets
        joined = joined_groups(groups, sets)
        return (groups, None) if joined.max() == renumber(groups).max() else (joined, sets)

    def _stratified_by(self, split: Split) -> Strata | None:
        if not self._options.stratify:
            return None
        return _classes(split) if split.source.strata is None else split.strata

    def _strata(self, split: Split) -> Strata:
        strata = self._stratified_by(split)
        return np.zeros(len(split), np.int64) if strata is None else strata


@contextmanager
def _blaming_copies(split: Split, sets: Ints | None) -> Iterator[None]:
    try:
        yield
    except (DataError, OptionError) as error:
        if sets is None:
            raise
        what = "Parts that overlap count as identical, and" if have_parts([split.source]) else "Identical samples"
        raise RefusalError(f"{error} {what} stay together, and {(sets >= 0).sum():,} have a copy. {WAY_OUT}") from None


def _hold_out_latest(split: Split, name: str, count: int, overlap: int) -> tuple[Split, list[Split]]:
    kept = len(split) - count - overlap
    if kept < 1:
        raise OptionError(
            f"`{name}_split` holds out {count} of {len(split)} windows, and {overlap} more share steps with those, "
            "which leaves none to train on."
        )
    return replace(split, indices=split.indices[:kept]), [replace(split, indices=split.indices[-count:])]


def _classes(split: Split) -> Strata | None:
    """Return the split's labels, or else its tags."""
    return split.tags if split.source_labels is None else split.labels


def _groups(split: Split) -> Ints | None:
    return None if split.source.groups is None else select(split.source.groups, split.indices)
