"""Check the `classes` that a user's Datasets list, where their labels cannot be numbered by those names."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from datamodules.generic.labels import find_labels
from datamodules.rules import refuse

_WAY_OUT = "Give them one list of `classes`, and labels to match. If the labels are not to be used, set `labels=False`."


def check_own_classes(dataset: Any, name: str) -> None:
    """Refuse labels that a Dataset's classes do not cover, and joined Datasets that give one label two meanings."""
    holders = list(_holders(dataset))
    for holder, names in holders:
        found = find_labels(holder)
        if found is None or found.names or found.labels.dtype.kind != "i":
            continue
        values = np.unique(found.labels)
        outside = values[(values < 0) | (values >= len(names))]
        # The labels -1 and 1 may stand for two classes, and `classes` may spell the labels themselves.
        is_signed = values.min(initial=0) < 0 and len(values) <= len(names)
        if outside.size and not is_signed and not set(map(str, values)) <= set(names):
            refuse(
                f"`{name}` has the label {outside[-1]}, but its {len(names)} `classes` are numbered from 0 to "
                f"{len(names) - 1}. Correct the labels or that list, or leave such samples out with a Subset."
            )
    for first, second in combinations(dict.fromkeys(names for _, names in holders), 2):
        if _clash(first, second):
            refuse(f"`{name}` joins Datasets that list other classes, {_both(first, second)}. {_WAY_OUT}")
            return


def check_like_train(dataset: Any, name: str, train: Any) -> None:
    """Refuse a set that gives one of the training classes another number."""
    for first, second in product(*(dict.fromkeys(names for _, names in _holders(own)) for own in (train, dataset))):
        if _clash(first, second) and not set(first).isdisjoint(second):
            refuse(f"`train` and `{name}` list other classes, {_both(first, second)}. {_WAY_OUT}")
            return


def _holders(dataset: Any) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """Yield the outermost Datasets that name their classes, with those names."""
    names = getattr(dataset, "classes", None)
    if isinstance(names, list | tuple | np.ndarray) and len(names) and isinstance(names[0], str):
        yield dataset, tuple(map(str, names))
    elif isinstance(dataset, Subset):
        yield from _holders(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        for part in dataset.datasets:
            yield from _holders(part)


def _clash(first: tuple[str, ...], second: tuple[str, ...]) -> bool:
    return first[: len(second)] != second[: len(first)]


def _both(first: tuple[str, ...], second: tuple[str, ...]) -> str:
    number = next(number for number, name in enumerate(first) if name != second[number])
    return (
        f"so the label {number} would mean both {first[number]!r} and {second[number]!r}. They are numbered by name "
        "only if all have `targets` and `classes`, and `labels` is not given"
    )
