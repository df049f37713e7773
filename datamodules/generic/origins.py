"""Trace the samples of a user's Datasets to where they come from, without reading any, to find those that repeat."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, product
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch.utils.data import ChainDataset, ConcatDataset, Dataset, IterableDataset, Subset, TensorDataset
from torchvision.datasets import DatasetFolder

from datamodules.index import Ints
from datamodules.loader import is_graph
from datamodules.loader.tensors import as_labels
from datamodules.rules import refuse
from datamodules.storage.digest import digest

_FILES, _OBJECTS = "files", "objects"
_ADDRESSES = 1 << 62  # Where the numbers of a tensor's rows begin.
_LABELS = "targets", "labels", "_labels"
_SETTING = str | int | float | PurePath
_WAY_OUT = "Give each split its own samples, or give only `train`, and cut it with `val_split` and `test_split`."


def check_apart(splits: Mapping[str, Sequence[Any]]) -> None:
    """Refuse a sample or a stream that two splits have."""
    origins = _Origins()
    for (earlier, known_sets), (later, sets) in combinations(splits.items(), 2):
        for known, (number, own) in product(known_sets, enumerate(sets)):
            name = later if len(sets) == 1 else f"{later}[{number}]"
            if origins.homes(known).keys().isdisjoint(origins.homes(own)):
                continue
            if isinstance(known, IterableDataset) or isinstance(own, IterableDataset):
                refuse(f"`{earlier}` and `{name}` read the same Dataset. Give each split its own.")
            elif (shared := np.flatnonzero(np.isin(origins.numbers(own), origins.numbers(known)))).size:
                refuse(
                    f"{len(shared):,} of the {len(own):,} samples of `{name}`, such as sample {shared[0]}, are in "
                    f"`{earlier}` too. {_WAY_OUT}"
                )


def repeated_samples(dataset: Any) -> Ints | None:
    """If a Dataset has an index or a file twice, number its samples from 1, and alike where they are the same."""
    origins = _Origins(lists_hold_objects=False)
    if not origins.may_repeat(dataset):
        return None
    distinct, numbers = np.unique(origins.numbers(dataset), return_inverse=True)
    return numbers + 1 if len(distinct) < len(numbers) else None


def are_of_one_whole(first: Any, second: Any) -> bool:
    """Whether two Datasets are cut from the same one, from the same folders or from the same tensor."""
    origins = _Origins(lists_hold_objects=False)

    def wholes(dataset: Any) -> Iterator[Hashable]:
        for leaf in _leaves(dataset):
            rows = _widest_tensor(leaf)
            yield from origins.homes(leaf) if rows is None else [rows.untyped_storage().data_ptr()]

    return not set(wholes(first)).isdisjoint(wholes(second))


def rows_in_whole(dataset: Any, rows: Ints) -> tuple[Any, Ints]:
    """Return the Dataset that this one is a `Subset` of, at any depth, or None, and these rows' places in it."""
    whole = None
    while len(parts := _parts(dataset)) == 1:
        if _is_subset(dataset):
            whole, rows = parts[0], np.asarray(dataset.indices, np.int64)[rows] % max(len(parts[0]), 1)
        dataset = parts[0]
    return None if whole is None else dataset, rows


class _Origins:
    """Numbers samples alike in all Datasets. A home is what a sample's index, file or object is one of."""

    def __init__(self, lists_hold_objects: bool = True) -> None:
        self._lists_hold_objects = lists_hold_objects
        self._starts: dict[Hashable, int] = {}
        self._end = 0
        self._named: dict[Hashable, int] = {}
        self._numbers: dict[int, Ints] = {}
        self._homes: dict[int, Counter[Hashable]] = {}
        self._real_folder = cache(os.path.realpath)

    def homes(self, dataset: Any) -> Counter[Hashable]:
        """Count the innermost Datasets that each home has."""
        if id(dataset) in self._homes:
            return self._homes[id(dataset)]
        homes = self._homes[id(dataset)] = Counter[Hashable]()
        for leaf in _leaves(dataset):
            if (home := self._home(leaf)) == _FILES:
                homes.update(set(map(self._real_folder, {os.path.dirname(path) for path, *_ in leaf.samples})))
            else:
                homes[home] += 1
        return homes

    def may_repeat(self, dataset: Any) -> bool:
        """Whether it is worth numbering a Dataset, which may be huge, to look for repeats."""
        is_joined = len(list(_leaves(dataset))) > 1
        return _has_repeated_index(dataset) or (is_joined and max(self.homes(dataset).values()) > 1)

    def numbers(self, dataset: Any) -> Ints:
        """Return a number for each sample."""
        if id(dataset) not in self._numbers:
            self._numbers[id(dataset)] = self._of_rows(dataset, np.arange(len(dataset)))
        return self._numbers[id(dataset)]

    def _of_rows(self, dataset: Any, rows: Ints) -> Ints:
        parts = _parts(dataset)
        if _is_subset(dataset):
            return self._of_rows(parts[0], np.asarray(dataset.indices, np.int64)[rows] % max(len(parts[0]), 1))
        if parts:
            numbers, start = np.empty_like(rows), 0
            for part in parts:
                own = (rows >= start) & (rows < start + len(part))
                numbers[own], start = self._of_rows(part, rows[own] - start), start + len(part)
            return numbers
        if (home := self._home(dataset)) == _FILES:
            paths = (os.path.split(dataset.samples[row][0]) for row in rows.tolist())
            return self._of_names([(self._real_folder(folder), name) for folder, name in paths])
        if home == _OBJECTS:
            return self._of_names([id(dataset[row]) for row in rows.tolist()])
        if (held := _widest_tensor(dataset)) is not None:
            return _ADDRESSES + held.data_ptr() + rows * held.stride(0) * held.element_size()
        size = len(dataset)
        if _holds_graphs(dataset):
            rows, size = np.asarray(dataset.indices(), np.int64)[rows], dataset.len()
        if home not in self._starts:
            self._starts[home], self._end = self._end, self._end + size
        return self._starts[home] + rows

    def _of_names(self, names: Sequence[Hashable]) -> Ints:
        return np.array([self._named.setdefault(name, -1 - len(self._named)) for name in names], np.int64)

    def _home(self, dataset: Any) -> Hashable:
        if isinstance(dataset, IterableDataset) or not len(dataset):
            return id(dataset)
        if isinstance(dataset, list | tuple):
            return _OBJECTS if self._lists_hold_objects and _is_an_object(dataset[0]) else id(dataset)
        if _holds_graphs(dataset):
            return id(dataset._data)
        if (held := _widest_tensor(dataset)) is not None:  # Slices of one NumPy array have no storage in common.
            return held.device, held.dtype, held.shape[1:]
        kind: Any = type(dataset)
        attributes = getattr(dataset, "__dict__", {})
        if isinstance(dataset, DatasetFolder) and _lists_files(attributes.get("samples"), len(dataset)):
            return _FILES
        settings = {name: value for name, value in attributes.items() if isinstance(value, _SETTING)}
        labels = (as_labels(attributes.get(name)) for name in _LABELS)
        is_published = kind.__module__.startswith("torchvision.datasets") and "root" in settings
        if is_published and (found := next((own for own in labels if own is not None), None)) is not None:
            settings["root"] = os.path.realpath(dataset.root)
            return kind, frozenset(settings.items()), digest(found)
        # Two of a kind that hold the very same data, and differ at most in their transforms.
        data = {name: value for name, value in attributes.items() if not (callable(value) or value is None)}
        if any(_has_rows(value, len(dataset)) for name, value in data.items() if name not in _LABELS):
            return kind, frozenset((name, settings.get(name, id(value))) for name, value in data.items())
        return id(dataset)


def _parts(dataset: Any) -> Sequence[Any]:
    """Return the Datasets that this one only picks from, joins or transforms."""
    if _is_subset(dataset):
        return [dataset.dataset]
    if isinstance(dataset, ChainDataset):
        return dataset.datasets if isinstance(dataset.datasets, Sequence) else ()
    if isinstance(dataset, IterableDataset):
        return ()
    if isinstance(dataset, ConcatDataset):
        return dataset.datasets if len(dataset) == dataset.cumulative_sizes[-1] else ()
    held = [value for value in getattr(dataset, "__dict__", {}).values() if not (callable(value) or value is None)]
    # A wrapper with any setting may give other samples than its Dataset does, such as those of a later time.
    is_wrapper = len(held) == 1 and isinstance(held[0], Dataset) and not isinstance(held[0], IterableDataset)
    return held if is_wrapper and hasattr(held[0], "__len__") and len(held[0]) == len(dataset) else ()


def _leaves(dataset: Any) -> Iterator[Any]:
    if not (parts := _parts(dataset)):
        yield dataset
    for part in parts:
        yield from _leaves(part)


def _is_subset(dataset: Any) -> bool:
    return isinstance(dataset, Subset) and len(dataset.indices) == len(dataset)


def _has_repeated_index(dataset: Any) -> bool:
    if _is_subset(dataset) and not isinstance(dataset.indices, range):
        ordered = np.sort(np.asarray(dataset.indices, np.int64))
        if (ordered[1:] == ordered[:-1]).any():
            return True
    return any(map(_has_repeated_index, _parts(dataset)))


def _widest_tensor(dataset: Any) -> torch.Tensor | None:
    """Return the one whose rows stand for a `TensorDataset`'s samples. Two splits may well share their labels."""
    tensors = getattr(dataset, "tensors", ()) if isinstance(dataset, TensorDataset) else ()
    dense = (own for own in tensors if isinstance(own, torch.Tensor) and own.layout == torch.strided)
    with_rows = [own for own in dense if _has_rows(own, len(dataset)) and own.stride(0) and own.data_ptr()]
    return max(with_rows, key=torch.Tensor.numel, default=None)


def _holds_graphs(dataset: Any) -> bool:
    """Whether it is PyTorch Geometric's `InMemoryDataset`, whose slices share its `_data`."""
    return hasattr(type(dataset), "indices") and is_graph(getattr(dataset, "_data", None))


def _is_an_object(sample: Any) -> bool:
    """Equal numbers and texts may be one object by chance, and so may tuples of them."""
    if isinstance(sample, tuple | list):
        return any(map(_is_an_object, sample))
    return not isinstance(sample, _SETTING | bytes | np.generic | None)


def _lists_files(samples: Any, count: int) -> bool:
    is_list = isinstance(samples, list) and len(samples) == count
    return is_list and isinstance(samples[0], tuple) and isinstance(samples[0][0], str | PurePath)


def _has_rows(value: Any, count: int) -> bool:
    if isinstance(value, np.ndarray | torch.Tensor):
        return value.shape[:1] == (count,)
    return isinstance(value, list) and len(value) == count
