"""A user's map-style Dataset as a source."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from datamodules.index.arrays import Ints
from datamodules.loader.source import Source
from datamodules.storage.digest import digest


class DatasetSource(Source):
    """Reads a list of samples, through `__getitems__` where there is one."""

    def __init__(self, dataset: Any, name: str) -> None:
        self.dataset = dataset
        self.name = name

    def __len__(self) -> int:
        return len(self.dataset)

    def read(self, indices: Ints) -> list[Any]:
        wanted = indices.tolist()
        try:
            return _fetch(self.dataset, wanted)
        except _FetchError as failure:
            error = failure.__cause__
            culprits = ", ".join(self.describe(wanted[slot]) for slot in failure.slots)
            raise RuntimeError(f"Reading {culprits} raised {type(error).__name__}: {error}") from error

    def fingerprint(self) -> dict[str, str]:
        return {name: digest(array) for name, array in _stored_arrays(self.dataset, self.name)}

    def describe(self, index: int) -> str:
        return f"sample {index} of `{self.name}`"


class _FetchError(Exception):
    """Says which slots of a batch were being read, as it passes up through nested Datasets."""

    def __init__(self, slots: list[int]) -> None:
        self.slots = slots


def _fetch(dataset: Any, indices: list[int]) -> list[Any]:
    # Subclasses may override __getitem__, so only torch's own classes are looked through.
    if type(dataset) is Subset:
        return _fetch(dataset.dataset, [int(dataset.indices[index]) for index in indices])
    if type(dataset) is ConcatDataset:
        return _fetch_from_parts(dataset, indices)
    if batched := getattr(dataset, "__getitems__", None):
        try:
            return batched(indices)
        except Exception as error:
            raise _FetchError(list(range(len(indices)))) from error
    samples = []
    try:
        for index in indices:
            samples.append(dataset[index])
    except Exception as error:
        raise _FetchError([len(samples)]) from error
    return samples


def _fetch_from_parts(dataset: ConcatDataset, indices: list[int]) -> list[Any]:
    starts = [0, *dataset.cumulative_sizes]
    owners = np.searchsorted(starts, indices, side="right") - 1
    samples = [None] * len(indices)
    for part in np.unique(owners).tolist():
        slots = np.flatnonzero(owners == part).tolist()
        try:
            fetched = _fetch(dataset.datasets[part], [indices[slot] - starts[part] for slot in slots])
        except _FetchError as failure:
            failure.slots = [slots[slot] for slot in failure.slots]
            raise
        for slot, sample in zip(slots, fetched, strict=True):
            samples[slot] = sample
    return samples


def _stored_arrays(dataset: Any, path: str) -> Iterator[tuple[str, np.ndarray]]:
    """Find the public attributes that have a row for each sample. Samples may be random, so none is read."""
    if isinstance(dataset, Subset):
        yield f"{path}.indices", np.asarray(dataset.indices, np.int64)
        yield from _stored_arrays(dataset.dataset, f"{path}.dataset")
    elif isinstance(dataset, ConcatDataset):
        yield f"{path} lengths", np.array(dataset.cumulative_sizes, np.int64)
        for number, part in enumerate(dataset.datasets):
            yield from _stored_arrays(part, f"{path}[{number}]")
    else:
        attributes = dict(getattr(dataset, "__dict__", {}))
        if isinstance(tensors := attributes.get("tensors"), tuple):
            attributes |= {f"tensors[{number}]": tensor for number, tensor in enumerate(tensors)}
        for name, value in attributes.items():
            if not name.startswith("_") and (rows := _rows(value)) is not None and rows.shape[:1] == (len(dataset),):
                yield f"{path}.{name}", rows


def _rows(value: Any) -> np.ndarray | None:
    if isinstance(value, torch.Tensor) and value.is_cpu and value.layout == torch.strided:
        return None if value.dtype == torch.bfloat16 else value.numpy(force=True)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value
    if isinstance(value, list) and value:
        names = [entry[0] if isinstance(entry, tuple) and entry else entry for entry in value]
        if all(isinstance(name, str | PurePath) for name in names):
            # Only the file's own name counts, so that the folder can move.
            return np.array([str(name).replace("\\", "/").rpartition("/")[2][-64:] for name in names])
    return None
