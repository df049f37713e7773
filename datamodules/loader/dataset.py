"""A user's map-style Dataset as a source."""

from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from datamodules.index import Ints
from datamodules.loader.source import Source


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

    def describe(self, index: int) -> str:
        return f"sample {index} of `{self.name}`"

    def compared_sample(self, index: int) -> Any:
        """Leave out the label, since the same input under two labels is still a repeat."""
        (sample,) = self.read(np.array([index]))
        return sample[0] if isinstance(sample, tuple | list) else sample


class _FetchError(Exception):
    """Says which rows of a batch were being read, as it passes up through nested Datasets."""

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
