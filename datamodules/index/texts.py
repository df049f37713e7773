"""Arrays of text. They hold Python's strings, since NumPy's own type makes each as wide as the longest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from datamodules.index.vectors import Ints
from datamodules.rules import is_old_run


def as_values(given: Any) -> np.ndarray:
    """Do what `np.asarray` does, but keep a list of strings as objects."""
    first = given
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if first is not given and isinstance(first, str) and is_text(texts := np.array(given, object)):
        return texts
    return np.asarray(given)


def is_text(values: Any) -> bool:
    """Whether an array holds strings, in either way."""
    if values.dtype.hasobject and isinstance(values, np.ndarray):
        return all(issubclass(kind, str) for kind in set(map(type, values.flat)))
    return bool(values.dtype.kind == "U")


def as_text(values: np.ndarray) -> np.ndarray:
    """Spell each value."""
    return np.frompyfunc(str, 1, 1)(values) if values.dtype.hasobject else values.astype(str)


def numbered(values: Sequence[Any]) -> tuple[Ints, list[Any]]:
    """Return each value's place among the distinct ones, and those, in the order in which they first appear."""
    distinct = list(dict.fromkeys(values))
    if len(distinct) == len(values):
        return np.arange(len(values), dtype=np.int64), distinct
    places = {value: place for place, value in enumerate(distinct)}
    return np.fromiter(map(places.__getitem__, values), np.int64, len(values)), distinct


def sorted_distinct(values: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Return a vector's distinct values, ascending, and each one's place among them. `np.unique` is slow on objects."""
    if not values.dtype.hasobject:
        return np.unique(values, return_inverse=True)
    numbers, distinct = numbered(values.tolist())
    order = np.array(sorted(range(len(distinct)), key=distinct.__getitem__), np.int64)
    return np.fromiter(distinct, object, len(distinct))[order], order.argsort()[numbers]


def named_groups(values: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Return the distinct values of a column of groups, ascending, and each row's group."""
    names, groups = sorted_distinct(values)
    return names, in_any_case(groups, names.tolist()) if is_text(names) else groups


def in_any_case(groups: Ints, names: Sequence[str]) -> Ints:
    """Join the groups whose names differ only in letter case. An old run keeps them apart."""
    numbers, distinct = numbered([str(name).casefold() for name in names])
    return groups if len(distinct) == len(names) or is_old_run() else numbers[groups]
