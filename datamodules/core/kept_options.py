"""The options that a checkpoint keeps, because they shape the batches of evaluation.

One rule holds for all of them, in a DataModule and in its columns: one that is left unset takes the checkpoint's
value. A checkpoint cannot hold a user's function, so that must be given again.
"""

import copy
import os
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import torch

from datamodules.checks import Checked, as_list, is_plain
from datamodules.columns import Column
from datamodules.columns.arrays.built_in import BuiltIn
from datamodules.storage.urls import without_secrets

OPTIONS = "options"
"""Their entry in a data state. A column's options are named as in `image.mean`."""

TRANSFORMS = "transforms", "batch_transforms", "train_transform"
KEPT = frozenset(
    (
        *TRANSFORMS,
        *("inputs", "exclude", "labels", "label_separator", "weights", "aliases", "id_column", "categorical"),
        *("groups", "group_by"),  # They shape no batch, but say which samples the model knows.
        *("missing", "standardize", "standardize_over", "grid", "timestamps", "each_file"),
        *("lookback", "horizon", "time_by", "series_by", "time_step", "time_zone", "on_gap", "future_inputs"),
        *("image_column", "preprocessing", "image_size", "interpolation", "crop_pct", "normalize", "mean", "std"),
        *("bit_depth", "ignore_index"),
        *("text_field", "text_columns", "prompt_column", "response_column", "seq_length", "on_too_long", "loss_on"),
        *("chat_template", "vocab_size", "eod_token", "eod_mask_loss", "reset_position_ids", "mask_prob"),
        *("audio_column", "language", "sample_rate", "duration"),
        *("prompt_prefix", "source_language", "target_language"),
        *("max_ngram", "mean_span_length"),
    )
)
"""By name, since one idea has one name in every class."""


def kept_options(module: Checked) -> dict[str, Any]:
    """Return those that are given, as plain values."""
    given = ((key, _stored(owner, name)) for key, owner, name in _each_option(module))
    return {key: value for key, value in given if value is not None}


def taken_options(module: Checked, kept: Mapping[str, Any], named: frozenset[str]) -> dict[str, Any]:
    """Return what a DataModule's unset options become. Those that the user has `named` are unset only if None."""
    taken: dict[str, Any] = {}
    for key, owner, name in _each_option(module):
        value, own = kept.get(key), owner.as_given(name)
        is_set = own is not None and (owner.is_given(name) or key in named)
        if is_set or value is None or not _is_kept(owner, name):
            continue
        value = list(map(BuiltIn.from_state, value)) if name in TRANSFORMS else value
        if owner is module:
            taken[name] = value
        else:
            columns, column = taken.setdefault("columns", dict(_columns(module))), key.rpartition(".")[0]
            columns[column] = copy.copy(columns[column])
            setattr(columns[column], name, value)
    return taken


def unsaved_options(module: Checked, saved: Mapping[str, Any]) -> list[str]:
    """Name the given options that shape batches, but are neither kept nor among the DataModule's `saved` ones."""
    return [
        key
        for key, owner, name in _each_option(module, needed=("always", "in training"))
        if key not in saved and owner.is_given(name) and _stored(owner, name) is None
        if owner is module or _plain(owner.as_given(name)) is None
    ]


def absent_options(module: Checked, unsaved: list[str], split: str) -> list[str]:
    """Name those of a checkpoint's `unsaved` options that shape this split's batches, and are not given now."""
    needed = ("always", "in training") if split == "train" else ("always",)
    unused = {"train": ("eval_transform",), "predict": ("weights", "labels")}.get(split, ())
    each = _each_option(module, needed) if unsaved else ()
    return [key for key, owner, name in each if key in unsaved and name not in unused and not owner.is_given(name)]


def _columns(module: Checked) -> dict[str, Column]:
    columns = vars(module).get("columns")
    return {key: own for key, own in columns.items() if isinstance(own, Column)} if isinstance(columns, Mapping) else {}


def _each_option(module: Checked, needed: tuple[str, ...] = ()) -> Iterator[tuple[str, Checked, str]]:
    """Yield the key, owner and name of each option that may be kept, or else that is missed when `needed` says."""
    for prefix, owner in ("", module), *((f"{key}.", column) for key, column in _columns(module).items()):
        if needed:
            names = [name for name, facts in owner.option_facts().items() if facts.missed in needed]
        else:
            names = [option.name for option in fields(owner) if option.name in KEPT]
        yield from ((prefix + name, owner, name) for name in names)


def _is_kept(owner: Checked, name: str) -> bool:
    """An option that takes more than its annotation is data, such as a Dataset's `labels`."""
    return name in KEPT and name not in owner.inapplicable and not owner.option_facts()[name].own_check


def _stored(owner: Checked, name: str) -> Any:
    if not (owner.is_given(name) and _is_kept(owner, name)):
        return None
    if name not in TRANSFORMS:
        return without_secrets(_plain(owner.as_given(name)))
    states = [step.to_state() if isinstance(step, BuiltIn) else None for step in as_list(owner.as_given(name))]
    return states if states and None not in states else None


def _plain(value: Any) -> Any:
    """Return a value as a checkpoint holds it, or None if it cannot."""

    def simplified(part: Any) -> Any:
        if isinstance(part, np.ndarray | np.generic | torch.Tensor) and part.ndim < 2:
            return part.tolist()
        if isinstance(part, list | tuple):
            return list(map(simplified, part))
        return os.fspath(part) if isinstance(part, os.PathLike) else dict(part) if isinstance(part, Mapping) else part

    plain = simplified(value)
    return plain if is_plain(plain) else None
