"""Turn the `sampler` and `samples_per_class` options into an order."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from datamodules.core.options import Options
from datamodules.core.window import window_order
from datamodules.errors import DataError, OptionError
from datamodules.generators import seeded
from datamodules.index import (
    ClassShareOrder,
    Floats,
    Ints,
    Keep,
    Lookup,
    Order,
    RunOrder,
    SampleWeightOrder,
    Selected,
    SequentialOrder,
    ShuffledOrder,
    StratifiedOrder,
    as_array,
    counts_of,
    derive,
    renumber,
    select,
)
from datamodules.loader import Split
from datamodules.storage.shared import Shared

if TYPE_CHECKING:
    from datamodules.core.base import BaseDataModule

_OFFERED = ("indices", "labels", "epoch", "seed")


def make_order(options: "BaseDataModule", split: Split, num_classes: int | None) -> Order:
    """Return the training order that the options ask for."""
    if options.samples_per_class:
        return _run_order(options, split, options.samples_per_class)
    if (order := window_order(options, split)) is not None:
        return order
    warn_of_unused_window(options)
    sampler = options.sampler or ("shuffle" if split.source_labels is None else "stratified")
    if callable(sampler):
        return UserOrder(sampler, split)
    if sampler == "sequential":
        return SequentialOrder(split.indices)
    if sampler == "shuffle":
        return ShuffledOrder(split.indices)
    return _order_by_class(options, split, sampler, num_classes)


def _order_by_class(options: "BaseDataModule", split: Split, sampler: str, num_classes: int | None) -> Order:
    """Return one of the orders that take memory for each sample, which the ranks share."""
    indices, strata = split.indices, split.source.strata
    labels = None if split.source_labels is None else Selected(split.source_labels, indices)

    def shared_as(*inputs: object) -> Keep:
        return Shared(options.cache_root, "order", len(split), indices, *inputs).array

    if options.sample_weights is not None:
        weights = _weights("sample_weights", options.sample_weights, len(split.source), "samples of the training data")
        if not (weights := select(weights, indices)).any():
            raise OptionError("`sample_weights` is 0 for every sample of the train split.")
        keep = shared_as("weights", split.source_labels, weights)
        return SampleWeightOrder(indices, labels or np.zeros(len(split), np.int64), weights, keep=keep)
    if sampler == "stratified" and (by := split.source_labels if strata is None else strata) is not None:
        if labels and labels.values.min() < 0 and (lowest := labels[:].min()) < 0:
            raise DataError(f"The train `labels` must count from 0 for a stratified order, but one is {lowest}.")
        own = Selected(by, indices) if by.dtype.kind in "biu" else renumber(select(by, indices))
        return StratifiedOrder(indices, own, keep=shared_as("strata", by))
    if labels is None or num_classes is None:
        raise OptionError(f"`sampler` is {sampler!r}, which needs labels, and this data has none.")
    if sampler == "balanced":
        return ClassShareOrder.balanced(indices, labels, len(split), shared_as("balanced", labels.values))
    shares = _weights("class_weights", options.class_weights, num_classes, "classes")
    if (absent := np.setdiff1d(np.flatnonzero(shares), np.flatnonzero(counts_of(labels)))).size:
        raise OptionError(
            f"`class_weights` gives a share to class {absent[0]}, which the train split lacks. Give it 0."
        )
    return ClassShareOrder(indices, labels, shares, len(split), shared_as("shares", labels.values, shares))


def warn_of_unused_window(options: Options) -> None:
    """Warn if `shuffle_window` is given for data that has no blocks."""
    if options.shuffle_window:
        warnings.warn(
            "`shuffle_window` is ignored, so all of this data is mixed. It applies to images and other files in tar "
            "shards, an archive or Parquet, and to cubes in chunks.",
            stacklevel=2,
        )


def cap_to_runs(options: "BaseDataModule", split: Split, global_batch: int) -> Split:
    """Keep the runs that fill `max_batches` steps. A stratified cap could leave every class too small for one."""
    order = replace(_run_order(options, split, options.samples_per_class or 1), global_batch=global_batch)
    if (count := (options.max_batches or 0) * global_batch) >= len(order):
        return split
    return replace(split, indices=np.sort(order.arrange(derive(options.split_seed, "cap"), 0)(np.arange(count))))


def _run_order(options: "BaseDataModule", split: Split, run: int) -> RunOrder:
    """Return the order for one device's batch. The loader fits it to the global batch, once it knows the ranks."""
    if (labels := split.labels) is None:
        raise OptionError("`samples_per_class` needs one class label for each sample, and this data has none.")
    if labels.min() < 0:
        raise DataError(f"The train `labels` must count from 0 for `samples_per_class`, but one is {labels.min()}.")
    sizes = np.bincount(labels)
    if sizes.max() < run:
        raise OptionError(
            f"`samples_per_class` is {run}, but the largest class has {sizes.max()} samples in the train split."
        )
    if (small := np.flatnonzero((sizes > 0) & (sizes < run))).size:
        names = options.class_names or range(len(sizes))
        listed = ", ".join(repr(str(names[number])) for number in small[:20]) + (", ..." if len(small) > 20 else "")
        warnings.warn(
            f"`samples_per_class` is {run}, so the classes with fewer train samples than that are never drawn: "
            f"{listed} ({len(small)} of {np.count_nonzero(sizes)} classes). Lower it to train on them.",
            stacklevel=2,
        )
    return RunOrder(split.indices, labels.astype(np.int64), options.global_batch_size or options.batch_size, run)


def sampler_parameters(sampler: Callable[..., Any]) -> list[str]:
    """Return what to pass to a user's sampler."""
    parameters = inspect.signature(sampler).parameters.values()
    for parameter in parameters:
        named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if named and parameter.default is parameter.empty and parameter.name not in _OFFERED:
            raise OptionError(f"`sampler` takes `{parameter.name}`, but can be given only {', '.join(_OFFERED)}.")
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    return [name for name in _OFFERED if takes_all or name in {parameter.name for parameter in parameters}]


class UserOrder(Order):
    """A user's function, run with the global generators seeded alike on every rank."""

    def __init__(self, sampler: Callable[..., Any], split: Split) -> None:
        self._sampler, self._split = sampler, split
        self._length = len(self._call(seed=0, epoch=0))

    def __len__(self) -> int:
        return self._length

    def arrange(self, seed: int, epoch: int) -> Lookup:
        order = self._call(seed, epoch)
        if len(order) != self._length:
            raise OptionError(
                f"`sampler` must always return as many indices, but gave {self._length} and then {len(order)}."
            )
        return order.take

    def _call(self, seed: int, epoch: int) -> Ints:
        indices, labels = as_array(self._split.indices), self._split.labels
        offered = {
            "indices": indices.copy(),
            "labels": None if labels is None else labels.copy(),
            "epoch": epoch,
            "seed": seed,
        }
        with seeded(derive(seed, epoch, "sampler")):
            result = self._sampler(**{name: offered[name] for name in sampler_parameters(self._sampler)})
            order = np.asarray(result if hasattr(result, "__getitem__") or result is None else list(result))
        if order.ndim != 1 or order.dtype.kind not in "iu" or not order.size:
            raise OptionError(
                f"`sampler` must return a list of sample indices, not {order.dtype} of shape {order.shape}."
            )
        if (strays := order[~np.isin(order, indices)]).size:
            raise OptionError(
                f"`sampler` returned {strays[0]}, which is not in the train split. Return entries of its `indices` "
                "parameter, not positions in it."
            )
        return order.astype(np.int64)


def _weights(name: str, values: Any, count: int, of_what: str) -> Floats:
    weights = np.asarray(values, np.float64)
    if len(weights) != count:
        raise OptionError(f"`{name}` has {len(weights)} entries for the {count} {of_what}.")
    return weights
