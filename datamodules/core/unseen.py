"""Refuse to evaluate a checkpoint on samples that it may have trained on.

A checkpoint holds digests, and no list of samples. If a split is cut otherwise than in the run, the run's train split
is cut again from its options, and is known by its digest.
"""

import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.core.fingerprint import digest_indices
from datamodules.core.kept_options import OPTIONS
from datamodules.core.trained import Trained
from datamodules.core.upgrade import DEFAULT
from datamodules.errors import DataError, DataModuleError
from datamodules.index import as_array
from datamodules.loader import DataState, Fingerprint, Source, Split

if TYPE_CHECKING:
    from datamodules.core.base import BaseDataModule

HELD_OUT = "test_indices"
"""The entry of a data state with a digest of the test split, if that was cut from the training data."""
ONLY_WEIGHTS = "To use the model all the same, load only its weights, with `load_from_checkpoint`."
CUT_ALIKE = f"Cut it as the run did, which for `random_split` takes a `generator` with the run's seed. {ONLY_WEIGHTS}"

_KEEP_THE_ROWS = "seq_length", "on_too_long", "loss_on", "chat_template", "packing", "lookback", "horizon"
"""These change the digests of the data, but not which row has which number."""
_GIVEN_SPLITS = "val_path", "test_path", "val", "test"
_OF_CONTENT = re.compile(r"[^.]*|.*\.(tensors\[\d+]|data)")
"""The names of the digests that are surely of samples. Any other attribute of a Dataset may hold only labels."""


def held_out(module: "BaseDataModule") -> dict[str, str]:
    """Return that entry."""
    with suppress(DataModuleError), module.opening():  # A test split that cannot be cut must not stop training.
        for split in module.cut_splits("test") if module.test_split else ():
            if any(split.source is train for train in module.opened_sources("train")):
                return {HELD_OUT: digest_indices(split.indices)}
    return {}


def require_unseen(
    module: "BaseDataModule", name: str, predicts: bool, cut: Callable[[str], list[Split]] | None = None
) -> None:
    """Raise if the "val" or "test" split may hold such samples. `cut` stands in for the DataModule's `cut_splits`."""
    trained = module.fixed_values.trained
    with module.opening():
        splits = (cut or module.cut_splits)(name)
    trains = module.opened_sources("train") if module.checkpoint_keeper.may_cut_train else []
    for split in splits:
        if any(split.source is train for train in trains):
            _check_cut(module, name, split, trained)
        elif not predicts and module.group_repeats is not False and _is_training_data(split.source, trained):
            raise DataError(
                f"The {name} data is what the checkpoint was trained on, from {split.source.describe(0)} on. Give "
                f"other data, or give this as the training data, with the run's options, to cut the run's {name} split."
            )


def require_same_train(module: "BaseDataModule", name: str) -> None:
    """Raise unless the training data is the checkpoint's. The user has cut the split `name` from the same whole."""
    state = DataState.from_dict(module.fixed_values.trained.values)
    if edits := [part for part in _edits(state, module.fingerprint()) if part != "labels"]:
        raise DataError(
            f"`train` differs from the checkpoint's (in {', '.join(edits)}), and `{name}` is cut from the same "
            f"Dataset, so it may hold samples that the model was trained on. {CUT_ALIKE}"
        )


def _check_cut(module: "BaseDataModule", name: str, split: Split, trained: Trained) -> None:
    state, now = DataState.from_dict(trained.values), module.fingerprint()
    edits, reading = _edits(state, now), _reading_options(module, trained)
    if not edits and (_has_its_train(state, now) or digest_indices(split.indices) == trained.get(HELD_OUT)):
        return
    causes = state.other_options(now) + _other_grouping(module, state, now, trained)
    run = _rerun(module, state, trained, reading) if reading or not edits else None
    if run is None and edits:
        raise DataError(
            f"The data differs from the checkpoint's (in {', '.join(edits)}), and the {name} split is cut from it "
            "anew, so it may hold samples that the model was trained on. "
            + (f"Also, {'; '.join(causes)}. " if causes else "")
            + f"Use the run's data and options, or give new data as a {name} split of its own. {ONLY_WEIGHTS}"
        )
    if run is not None and not (count := _trained_on(module, split, run)):
        return
    what = f"{count:,} of the {len(split):,} {name} samples" if run else f"the {name} split may hold samples that"
    cause = "; ".join(causes) or "its run had a val split of its own, or cut its splits by another rule"
    raise DataError(
        f"The checkpoint was trained on another split of this data ({cause}), and {what} were trained on. Give the "
        f"run's options or its config.yaml, or new data as a {name} split of its own."
    )


def _edits(state: DataState, now: Fingerprint) -> list[str]:
    """Name the digests of the samples that differ. The others only decide how those are cut or packed."""
    return [name for name in state.changes(now, "data") if name not in ("groups", "strata", "packing")]


def _has_its_train(state: DataState, now: Fingerprint) -> bool:
    return now["split"].get("indices") == state.fingerprint["split"].get("indices")


def _other_grouping(module: "BaseDataModule", state: DataState, now: Fingerprint, trained: Trained) -> list[str]:
    changed, defaults = state.changes(now, "data"), module.fixed_values.defaults()
    causes = {"groups": "`group_by` or `groups` gives other groups", "strata": "`stratify_by` differs"}
    found = [cause for name, cause in causes.items() if name in changed]
    for name in "time_by", "group_repeats":
        if (was := trained.get(DEFAULT + name)) not in (None, own := defaults.get(DEFAULT + name, was)):
            found.append(f"`{name}` was {was} and is now {own}")
    return found


def _reading_options(module: "BaseDataModule", trained: Trained) -> dict[str, Any]:
    """Return the run's values for those of `_KEEP_THE_ROWS` that have others now."""
    known, kept = module.__dataclass_fields__, trained.get(OPTIONS) or {}
    was = {name: kept.get(name, known[name].default) for name in _KEEP_THE_ROWS if name in known}
    return {name: value for name, value in was.items() if value != module.as_given(name)}


def _rerun(
    module: "BaseDataModule", state: DataState, trained: Trained, reading: Mapping[str, Any]
) -> "BaseDataModule | None":
    """Return a copy of the DataModule that has the run's train split. A state does not say which splits were given."""
    known, saved = module.__dataclass_fields__, state.fingerprint
    options = {name: value for name, value in saved["split_options"].items() if name in known} | dict(reading)
    if module.group_repeats is not None:
        options["group_repeats"] = None  # So that it is the checkpoint's.
    if options.get("max_batches"):
        run = saved["order"].get("samples_per_class")
        options |= {"global_batch_size": state.progress.global_batch, "samples_per_class": run}
    alone = options | {name: None for name in _GIVEN_SPLITS if name in known}
    tries = [options, alone] if any(map(module.is_given, alone.keys() - options.keys())) else [options]
    for changes in [*tries, alone | {"val_split": 0}] if options.get("val_split") is None else tries:
        # A subclass with a constructor of its own may not take the options.
        with suppress(DataModuleError, TypeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            copy = module.with_options(**changes)
            copy.trainer = module.trainer
            copy.checkpoint_keeper.follow(trained)
            found = copy.fingerprint()
            if not _edits(state, found) and _has_its_train(state, found):
                return copy
    return None


def _trained_on(module: "BaseDataModule", split: Split, run: "BaseDataModule") -> int:
    """Count the split's samples that the run's train split has, or that share a group or a label's step with it."""
    (train,), indices = run.splits_named("train"), as_array(split.indices)
    (first, end), (run_first, run_end), seen = _label_steps(module), _label_steps(run), as_array(train.indices)
    shared = (seen + run_first).searchsorted(indices + end) > (seen + run_end).searchsorted(indices + first, "right")
    if (groups := train.source.groups) is not None and len(groups) == len(split.source):
        shared |= np.isin(groups[indices], groups[seen])
    return int(shared.sum())


def _label_steps(module: "BaseDataModule") -> tuple[int, int]:
    """Return where a sample's labels begin and end, in rows after its own. Only a forecast has several."""
    horizon = getattr(module, "horizon", None)
    first = (getattr(module, "lookback", None) or 1) if horizon else 0
    return first, first + (horizon or 1)


def _is_training_data(source: Source, trained: Trained) -> bool:
    saved = trained.get("fingerprint")["data"]
    if saved.get("length") != len(source):
        return False
    own = source.fingerprint()
    # A Dataset's digests are named after its split, so only the values are compared.
    telling = [name for name in own if _OF_CONTENT.fullmatch(name) and ("file " not in name or _sizes_tell(source))]
    return bool(telling) and all(value in saved.values() for value in own.values())


def _sizes_tell(source: Source) -> bool:
    """Files are digested by name and size. That tells two sets apart only if the sizes vary."""
    files = getattr(source, "files", None)
    return files is not None and len({len(files.content(index)) for index in range(min(len(source), 8))}) > 4
