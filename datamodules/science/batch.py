"""The batches of scientific data."""

from typing import NamedTuple

import torch

Tensors = dict[str, torch.Tensor]


class IndexedBatch(NamedTuple):
    """A batch under `return_indices`."""

    inputs: Tensors
    labels: Tensors
    weights: Tensors
    sample_index: torch.Tensor


class Batch(NamedTuple):
    """Tensors by name. A weight multiplies the element-wise loss of the label of its name; no weight means 1."""

    inputs: Tensors
    labels: Tensors
    weights: Tensors

    def with_indices(self, indices: torch.Tensor) -> IndexedBatch:
        """Add the samples' indices as a last field."""
        return IndexedBatch(*self, indices)
