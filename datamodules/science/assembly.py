"""Build a source from a store, as the options say."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch

from datamodules.errors import DataError, OptionError
from datamodules.generators import seeded
from datamodules.index import renumber
from datamodules.loader import as_numpy
from datamodules.science.classes import one_each
from datamodules.science.layout import Grid, chosen, common_length, fitted_weights, rows_at
from datamodules.science.precision import (
    Precision,
    are_rounded,
    has_more_digits,
    is_blurred,
    loss_in,
    warn_of_loss,
    warn_of_rounded_ids,
)
from datamodules.science.read.arrays import (
    Array,
    Arrays,
    TimeWindows,
    as_samples,
    batch_dtype,
    converted,
    in_memory,
    refuse_missing,
)
from datamodules.science.read.source import ArraySource
from datamodules.tables.classes import are_classes, number_classes, quantiles
from datamodules.tables.store import Kind, Store

TIME = "t"
# The keys of a column that is read a second time, since its role as an input or a label made floats of it.
_GROUP_IDS, _CLASS_IDS = "`group_by`", "`stratify_by`"


@dataclass(frozen=True)
class Plan:
    """The options that shape samples, with the names of inputs and labels settled."""

    inputs: Sequence[str]
    labels: Sequence[str]
    weights: Mapping[str, Any]
    aliases: Mapping[str, str]
    timestamps: Sequence[float] | None
    stratify_by: str | None
    group_by: str | None
    grid: Sequence[str]
    horizon: int | None
    all_floats: bool
    """Whether whole numbers are quantities like any other, as in a table."""
    computes_on: Callable[[str, Array], bool]
    """Whether `standardize` or a built-in transform does arithmetic on this array before it is cast."""
    known_classes: frozenset[str]
    """The classes of the checkpoint that is being evaluated."""
    precision: Precision


def assemble(store: Store, plan: Plan, train: ArraySource | None) -> ArraySource:
    """Return the store's samples. Test data takes its classes from `train`."""
    arrays, weights, spelled = _load(store, plan)
    inputs = list(plan.inputs)
    if plan.grid:
        grid = Grid({name: arrays[name] for name in plan.grid}, store.origin)
        arrays = {name: grid.points(name, array) for name, array in arrays.items()}
        weights = {name: grid.points(f"weights of {name}", array) for name, array in weights.items()}
    count = common_length([*arrays.items(), *((f"weights of {n}", w) for n, w in weights.items())], store.origin)
    if plan.timestamps is not None:
        timed = TIME in arrays
        if timed:
            rows = rows_at(one_each(arrays[TIME], f"`t` in {store.origin}"), plan.timestamps, store.origin)
        else:
            rows = np.tile(np.arange(count), len(plan.timestamps))
        arrays, weights = ({name: chosen(a, rows) for name, a in part.items()} for part in (arrays, weights))
        if not timed:
            arrays[TIME] = np.repeat(np.asarray(plan.timestamps, np.float64), count)[:, None]
            inputs.insert(0, TIME)

    source = ArraySource({}, {}, {}, store.origin, plan.precision)
    _classify(source, arrays, spelled, plan, train)
    ready = {}
    for name in dict.fromkeys([*inputs, *(name for name in plan.labels if name != source.class_label)]):
        ready[name] = _ready(name, arrays[name], source, plan, train)
    source.inputs = {name: ready[name] for name in inputs}
    for name in plan.labels:
        if name == source.class_label and source.labels is not None:
            source.outputs[name] = source.labels.reshape(arrays[name].shape)
        else:
            source.outputs[name] = ready[name]
    if plan.horizon:
        weights = _cut_windows(source, weights, plan.horizon)
    for name, rule in plan.weights.items():
        weight: Any = _called(rule, source) if callable(rule) else weights.get(name, rule)
        if np.shape(weight):
            source.weights[name] = fitted_weights(weight, name, source.outputs[name].shape, plan.precision.batches)
        else:
            source.weights[name] = float(weight)
    source.pack()
    return source


def _load(store: Store, plan: Plan) -> tuple[Arrays, Arrays, dict[str, str]]:
    """Return the arrays by the user's names, the weights that are arrays, and the store's spelling of each name."""
    named = {label: rule for label, rule in plan.weights.items() if isinstance(rule, str)}
    asked = {"inputs": plan.inputs, "labels": plan.labels, "grid": plan.grid, "weights": named.values()}
    asked |= {option: [name] for option in ("stratify_by", "group_by") if (name := getattr(plan, option))}
    spelled = {n: store.find(plan.aliases.get(n, n), option) for option, names in asked.items() for n in names}
    either = Kind.NUMBERS if plan.horizon else Kind.EITHER
    allowed = {"labels": either, "stratify_by": either, "group_by": Kind.IDENTIFIERS}
    kinds: dict[str, Kind] = {}
    for option, names in asked.items():
        for own in map(spelled.__getitem__, names):
            kinds[own] = min(allowed.get(option, Kind.NUMBERS), kinds.get(own, Kind.IDENTIFIERS))
    loaded = store.load(kinds)
    weights = {label: loaded[spelled[name]] for label, name in named.items()}
    for label, rule in plan.weights.items():
        if not callable(rule) and not isinstance(rule, str | Real):
            weights[label] = as_samples(rule, f"`weights` for {label!r}")
    arrays = {name: loaded[own] for name, own in spelled.items()}
    for key, by, kind in (_GROUP_IDS, plan.group_by, Kind.IDENTIFIERS), (_CLASS_IDS, plan.stratify_by, Kind.EITHER):
        if not by or plan.grid or kinds[spelled[by]] >= kind or arrays[by].dtype.kind == "U":
            continue
        if (key == _GROUP_IDS and plan.all_floats) or are_rounded(arrays[by]):
            arrays[key] = store.load({spelled[by]: kind})[spelled[by]]
    return arrays, weights, spelled


def _ready(name: str, array: Array, source: ArraySource, plan: Plan, train: ArraySource | None) -> Array:
    """Cast an array for batches, unless arithmetic on it needs more digits: then note it in `source.precise`."""
    dtype = np.dtype(float) if plan.all_floats else array.dtype
    computed, what = plan.computes_on(name, array), f"{name!r} in {source.origin}"
    single, precise = not plan.precision.batches, False
    if has_more_digits(array.dtype) and (computed or dtype.kind == "f"):
        loss = loss_in(array, np.float32) if single else None
        if computed and single:
            precise = bool(loss) or (is_blurred(array) if train is None else name in train.precise)
        if loss and not precise:
            warn_of_loss(what, loss, np.float32)
        elif loss := loss_in(array, np.float64):
            warn_of_loss(what, loss, np.float64)
    if plan.all_floats:
        array = converted(array, dtype, array.shape)
    if precise:
        source.precise |= {name}
        if dtype.kind in "fc":
            return converted(array, np.dtype(float if dtype.kind == "f" else complex), array.shape)
    with np.errstate(over="ignore"):  # It has been warned of by name.
        return converted(array, batch_dtype(dtype, plan.precision.batches), array.shape)


def _classify(
    source: ArraySource, arrays: Arrays, spelled: Mapping[str, str], plan: Plan, train: ArraySource | None
) -> None:
    def values_of(name: str) -> np.ndarray:
        key = _CLASS_IDS if name == plan.stratify_by and _CLASS_IDS in arrays else name
        return one_each(arrays[key], f"{name!r} in {source.origin}")

    def check_exact(name: str, ids: Array) -> None:
        if not plan.all_floats:  # A table's reader sees how they are spelled, and so can tell for itself.
            what = f"{name!r} in {source.origin}"
            warn_of_rounded_ids(in_memory(ids, what), what)

    texts = [name for name in plan.labels if arrays[name].dtype.kind == "U"]
    if len(texts) > 1:
        raise OptionError(f"`labels` can have one name whose values are text, but {texts} in {source.origin} all do.")
    if train is not None:
        if texts and texts[0] != train.class_label:
            raise DataError(f"{texts[0]!r} holds text in {source.origin}, but numbers in {train.origin}.")
        classes, source.class_label = train.class_label, train.class_label
        if train.labels is not None and not classes:
            classes = plan.stratify_by
    else:
        classes = source.class_label = next(iter(texts), None)
        if by := plan.stratify_by:
            discrete = are_classes(values := values_of(by), plan.known_classes)
            if discrete:
                check_exact(by, values)
            if discrete and not classes:
                classes = by
                source.class_label = next((name for name in plan.labels if spelled[name] == spelled[by]), None)
            else:
                source.strata = renumber(values) if discrete else quantiles(values)
        if plan.group_by:
            source.groups = _groups(values_of(plan.group_by), arrays.get(_GROUP_IDS))
            check_exact(plan.group_by, arrays.get(_GROUP_IDS, arrays[plan.group_by]))
    if classes in arrays and classes is not None:
        known = None if train is None else train.class_names
        source.labels, source.class_names = number_classes(values_of(classes), known, f"{classes!r} in {source.origin}")


def _groups(values: np.ndarray, read_as_ids: Array | None) -> np.ndarray:
    """Number the groups in the order of the values, unless reading them as ids tells more of them apart."""
    groups = renumber(values)
    finer = groups if read_as_ids is None else renumber(one_each(read_as_ids, _GROUP_IDS))
    return finer if finer.max() > groups.max() else groups


def _cut_windows(source: ArraySource, weights: Arrays, horizon: int) -> Arrays:
    count, ahead = len(source) - horizon, np.arange(1, horizon + 1)
    if count < 1:
        raise OptionError(f"`horizon` must be under the {len(source)} steps of {source.origin}, not {horizon}.")
    source.inputs = {name: TimeWindows(array, count, np.array(0)) for name, array in source.inputs.items()}
    source.outputs = {name: TimeWindows(array, count, ahead) for name, array in source.outputs.items()}
    source.overlap = horizon
    return {name: TimeWindows(array, count, ahead) for name, array in weights.items()}


def _called(rule: Callable[..., Any], source: ArraySource) -> np.ndarray:
    inputs = {name: torch.tensor(in_memory(array, "A function in `weights`")) for name, array in source.inputs.items()}
    with seeded(0):  # Every rank must find the same weights.
        result = rule(inputs)
    refuse_missing(result, "What a function in `weights` returned")
    weights = as_numpy(result)
    if weights.dtype.kind in "fc" and not np.isfinite(weights).all():
        raise DataError("A function in `weights` returned NaN or infinite values.")
    if weights.dtype.kind not in "biuf":
        raise OptionError(f"A function in `weights` must return real numbers, not {repr(weights)[:80]}.")
    return weights
