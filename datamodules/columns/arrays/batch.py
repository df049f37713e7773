"""The named tuples that the science DataModules yield as batches."""

from typing import NamedTuple

import torch

Tensors = dict[str, torch.Tensor]


class IndexedBatch(NamedTuple):
    """A `Batch` with the samples' indices, yielded when `return_indices` is set."""

    inputs: Tensors
    labels: Tensors
    weights: Tensors
    sample_index: torch.Tensor


class Batch(NamedTuple):
    """Three dicts of tensors. `weights[name]` multiplies the element-wise loss of `labels[name]`, if it is there."""

    inputs: Tensors
    labels: Tensors
    weights: Tensors

    def with_indices(self, indices: torch.Tensor) -> IndexedBatch:
        """Add the samples' indices as a last field."""
        return IndexedBatch(*self, indices)
