"""Derive class labels, or quantile bins to stratify by, from a column's or an array's values."""

import warnings
from collections.abc import Sequence

import numpy as np

from datamodules.index import Ints
from datamodules.index.texts import sorted_distinct
from datamodules.rows.tables.names import folded, repeat_as_classes

_QUANTILES = 10
_LEAST_IN_A_QUANTILE = 10


def are_classes(values: np.ndarray, known: frozenset[str]) -> bool:
    """Whether the values are text, whole numbers that repeat as classes do, or all among the `known` classes."""
    if values.dtype.kind in "UOb":
        return True
    if values.dtype.kind == "f" and (values != np.round(values)).any():
        return False
    return repeat_as_classes(values) or (bool(known) and known.issuperset(_names(np.unique(values))))


def _names(distinct: np.ndarray) -> list[str]:
    return [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in distinct.tolist()]


def number_classes(values: np.ndarray, what: str) -> tuple[Ints, list[str]]:
    """Return each sample's class, and the classes' names, which are the sorted values."""
    distinct, numbers = sorted_distinct(values)
    warn_of_lookalikes(names := _names(distinct), what, "classes")
    return numbers.astype(np.int64, copy=False), names


def warn_of_lookalikes(names: Sequence[str], what: str, noun: str) -> None:
    """Warn of names that differ only in case or a final full stop. They are not merged: AA and Aa may differ."""
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(folded(name).rstrip("."), name)) != name:
            warnings.warn(
                f"{what} has two {noun}, {first!r} and {name!r}. If they are one, spell it one way.", stacklevel=2
            )
            return


def quantiles(values: np.ndarray) -> Ints:
    """Return each value's decile, or a coarser bin if there are few samples. Equal values share a bin."""
    count = min(max(len(values) // _LEAST_IN_A_QUANTILE, 1), _QUANTILES)
    cuts = np.sort(values)[np.arange(1, count) * len(values) // count]
    return np.searchsorted(cuts, values, side="right").astype(np.int64)
