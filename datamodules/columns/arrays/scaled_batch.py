"""A batch that carries the mean and the deviation by which each of its samples was standardised.

They are an entry of its `weights`, so whatever moves, pins or collates a batch takes them along. They are held as the
bits of float64 in int64, which no change of precision touches.
"""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch

from datamodules.columns.arrays.batch import Batch, IndexedBatch, Tensors
from datamodules.errors import OptionError

SCALES = "standardize.scales"
"""Their name in `weights`."""


class _Scaled(dict[str, torch.Tensor]):
    """A batch's inputs or labels, which know its scales. A dict that is built from them does not."""

    scales: torch.Tensor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, (), None, None, iter(self.items())  # So that a saved one loads with `weights_only=True`.


def _knowing(part: Any, weights: Any) -> Any:
    if not (isinstance(part, dict) and isinstance(weights, Mapping)):
        return part
    linked = _Scaled(part)
    linked.scales = weights.get(SCALES)
    return linked


class ScaledBatch(Batch):
    """Whatever rebuilds a named tuple calls its class, which gives the inputs and labels their scales again."""

    __slots__ = ()

    def __new__(cls, inputs: Tensors, labels: Tensors, weights: Tensors) -> "ScaledBatch":
        return super().__new__(cls, _knowing(inputs, weights), _knowing(labels, weights), weights)

    def with_indices(self, indices: torch.Tensor) -> IndexedBatch:
        return IndexedScaledBatch(*self, indices)


class IndexedScaledBatch(IndexedBatch):
    """The same with `return_indices`."""

    __slots__ = ()

    def __new__(
        cls, inputs: Tensors, labels: Tensors, weights: Tensors, sample_index: torch.Tensor
    ) -> "IndexedScaledBatch":
        return super().__new__(cls, _knowing(inputs, weights), _knowing(labels, weights), weights, sample_index)


def carrying(batch: Batch, scales: torch.Tensor) -> ScaledBatch:
    """Return the batch with these scales."""
    return ScaledBatch(batch.inputs, batch.labels, batch.weights | {SCALES: scales.view(torch.int64)})


def without_scales(batch: Any) -> Any:
    """Return a batch or a sample with only what its source gave."""
    if not isinstance(batch, ScaledBatch):
        return batch
    return Batch(batch.inputs, batch.labels, {name: rows for name, rows in batch.weights.items() if name != SCALES})


def scales_of(holder: Any, device: torch.device) -> torch.Tensor:
    """Return the scales of a batch, or of one of its three parts, as floats on a device."""
    part = holder[2] if isinstance(holder, tuple | list) and len(holder) > 2 else holder
    bits = part.scales if isinstance(part, _Scaled) else part.get(SCALES) if isinstance(part, Mapping) else None
    if bits is None or bits.dtype != torch.int64:
        raise OptionError(
            "With `standardize_over: series`, each sample has a scale of its own, which its batch carries in "
            "`weights`. Pass the whole batch as the loader gave it, as in `standardizer.invert(outputs, batch)`."
        )
    if "mps" in (device.type, bits.device.type):  # Apple's GPUs have no float64.
        return bits.cpu().view(torch.float64).float().to(device)
    return bits.to(device).view(torch.float64)
