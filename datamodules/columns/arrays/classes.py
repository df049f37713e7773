"""Give samples their classes, strata and groups."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.precision import warn_of_rounded_ids
from datamodules.columns.arrays.read.arrays import Array, Arrays, in_memory, spread
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.schema import Schema
from datamodules.errors import DataError, OptionError
from datamodules.index import Tags, renumber
from datamodules.index.texts import is_text, named_groups
from datamodules.loader.row_ids import RowIds
from datamodules.rows.tables.classes import are_classes, number_classes, quantiles
from datamodules.rows.tables.label_checks import check_classes, check_unlabelled
from datamodules.rows.tables.targets import Targets, numbered_like, regression_strata, with_others
from datamodules.storage.shelf import Shelf, in_parts

GROUP_IDS, CLASS_IDS = "`group_by`", "`stratify_by`"
"""The keys of a column that is read a second time, since its role as an input or a label made floats of it."""
KEPT = "`missing`"
"""The key of the mask of the rows that are not dropped."""
ROW_IDS = "`id_column`"


def one_each(array: Array, what: str) -> np.ndarray:
    """Flatten an array that must have one real number or string per sample. `what` names it in errors."""
    if any(size != 1 for size in array.shape[1:]) or array.dtype.kind == "c":
        raise DataError(f"{what} needs one real value for each sample, not {array.dtype} of shape {array.shape}.")
    values = in_memory(array, what).reshape(-1)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise DataError(f"{what} is NaN or infinite at sample {np.isfinite(values).argmin()}.")
    return values


def check_tags(array: Array, name: str, store: SampleStore) -> np.ndarray:
    """Return a label of the task multilabel as floats, mapped if they are many. Raise unless it holds only 0 and 1."""
    values, start = in_memory(array, f"The label {name!r}"), 0
    are_floats = values.dtype == np.float32
    for (part,) in in_parts(values):
        if (other := ((part != 0) & (part != 1)).reshape(len(part), -1)).any():
            row = int(other.any(axis=1).argmax())
            raise DataError(
                f"{store.place(start + row)} has {np.ravel(part[row])[other[row]][0]:g} for {name!r}, which is neither "
                "0 nor 1, as `task` multilabel needs. For other numbers, set `task` to regression."
            )
        start, are_floats = start + len(part), are_floats and not np.signbit(part).any()
    if are_floats and not values.flags.writeable:  # It is mapped already.
        return values
    shelf = Shelf.of(store.cache_root, 4 * values.size, store.origin)
    return shelf.by_rows(lambda rows: (rows == 1).astype(np.float32), [values], "tags")


def classify(
    source: ArraySource,
    arrays: Arrays,
    named: Mapping[str, list[str]],
    spelled: Mapping[str, str],
    plan: Plan,
    train: Schema | None,
    place: Callable[[int], str],
) -> None:
    """Give the source its ids, classes or tags, strata and groups. Rows that are dropped have no say in them.

    An array that is `named` holds places among those names.
    """
    kept = one_each(arrays[KEPT], KEPT) if KEPT in arrays else None
    if plan.id_column and ROW_IDS in arrays:  # A window has the id of its last input.
        ids = one_each(arrays[ROW_IDS], f"{ROW_IDS} in {source.origin}")
        source.row_ids = RowIds(plan.id_column, ids[(plan.lookback or 1) - 1 :])

    def values_of(name: str) -> np.ndarray:
        key = CLASS_IDS if name == plan.stratify_by and CLASS_IDS in arrays else name
        values = one_each(arrays[key], f"{name!r} in {source.origin}")
        return values if kept is None else values[kept]

    def check_exact(name: str, ids: Array) -> None:
        if not plan.all_floats:  # A table's reader sees how they are spelled, and so can tell for itself.
            what = f"{name!r} in {source.origin}"
            warn_of_rounded_ids(in_memory(ids, what), what)

    declared = {*plan.categorical, *(name for name in named if not plan.wants_numbers(name))}
    texts = [name for name in plan.labels if arrays[name].dtype.kind in "UO" or name in declared]
    if len(texts) > 1:
        way_out = " To keep their numbers, set `task` to multilabel or regression." * (set(texts) <= set(named))
        raise OptionError(
            f"`labels` can have one name whose values are text, but {texts} in {source.origin} all do.{way_out}"
        )
    if train is not None:
        if texts and texts[0] != train.class_label:
            raise DataError(f"{texts[0]!r} holds text in {source.origin}, but numbers in {train.origin}.")
        classes, source.class_label = train.class_label, train.class_label
        if train.class_names is not None and not classes:
            classes = plan.stratify_by
    else:
        classes = source.class_label = next(iter(texts), None)
        if classes and plan.task == "multiclass":
            check_exact(classes, arrays[classes])
        if by := plan.stratify_by:
            discrete = are_classes(values := values_of(by), plan.known_classes) or by in named
            if discrete:
                check_exact(by, values)
            if discrete and not classes and plan.task is None:
                classes = by
                source.class_label = next((name for name in plan.labels if spelled[name] == spelled[by]), None)
            else:
                source.strata = renumber(values) if discrete else quantiles(values)
        elif plan.task == "regression" and not plan.horizon and plan.labels:
            source.strata = _strata_of(arrays[plan.labels[0]], kept)
        if plan.group_by:
            source.groups = _groups(values_of(plan.group_by), values_of(GROUP_IDS) if GROUP_IDS in arrays else None)
            check_exact(plan.group_by, arrays.get(GROUP_IDS, arrays[plan.group_by]))
    if classes is not None and classes in (*plan.labels, plan.stratify_by):
        what = f"{classes!r} in {source.origin}"
        if classes in named:
            source.labels, source.class_names = values_of(classes).astype(np.int64), named[classes]
        else:
            source.labels, source.class_names = number_classes(values_of(classes), what)
        is_found = train is None and plan.known is None and classes not in named
        if is_found and classes == source.class_label and not plan.keeps_some_classes:
            if classes not in plan.categorical:
                check_classes(source.class_names, len(source.labels), what)
            check_unlabelled(source.class_names, what)
        if train is not None and train.class_names is not None:
            own, rows = Targets("multiclass", source.class_names, source.labels), np.arange(len(arrays[classes]))
            rows = rows if kept is None else rows[kept]
            allowed = with_others(train.class_names, own.names) if plan.keeps_some_classes else train.class_names
            known = numbered_like(own, allowed, lambda number: place(int(rows[number])))
            source.labels, source.class_names = known.values, known.names
    if plan.task == "multilabel" and plan.labels:
        columns = {name: np.asarray(arrays[name]).reshape(len(arrays[name]), -1) for name in plan.labels}
        source.tags = _joined_tags(list(columns.values()))
        source.class_names = [
            tag for name, own in columns.items() for tag in _tag_names(name, own.shape[1], named.get(name, []))
        ]
    if kept is not None:
        source.usable_indices = np.flatnonzero(kept)
        source.labels, source.strata, source.groups = (
            None if values is None else spread(values, kept) for values in (source.labels, source.strata, source.groups)
        )


def _joined_tags(tables: list[np.ndarray]) -> Tags:
    """Return the tags of tables of 0 and 1 that stand side by side."""
    pairs, first = [], 0
    for table in tables:
        start = 0
        for (part,) in in_parts(table):
            rows, columns = np.divmod(np.flatnonzero(part == 1), part.shape[1])
            pairs.append((rows + start, columns + first))
            start += len(part)
        first += table.shape[1]
    samples, numbers = map(np.concatenate, zip(*pairs, strict=True))
    return Tags.of_pairs(samples, numbers, (len(tables[0]), first))


def _tag_names(label: str, count: int, declared: list[str]) -> list[str]:
    if len(declared) == count:
        return declared
    return [label] if count == 1 else [f"{label}_{number}" for number in range(count)]


def _strata_of(label: Array, kept: np.ndarray | None) -> np.ndarray | None:
    """Stratify a regression by its first label, unless that is a field or a complex number."""
    if math.prod(label.shape[1:]) > 1 or label.dtype.kind == "c":
        return None
    values = in_memory(label, "`task`").reshape(-1, 1)
    return regression_strata(values if kept is None else values[kept])


def _groups(values: np.ndarray, read_as_ids: np.ndarray | None) -> np.ndarray:
    """Number the groups in the order of the values, unless reading them as ids tells more of them apart."""
    groups = named_groups(values)[1] if is_text(values) else renumber(values)
    finer = groups if read_as_ids is None else _groups(read_as_ids, None)
    return finer if finer.max() > groups.max() else groups
