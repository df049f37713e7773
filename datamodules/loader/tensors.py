"""Reach the tensors in a batch of any shape."""

from operator import methodcaller
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from lightning_utilities import apply_to_collection


@runtime_checkable
class _HoldsTensors(Protocol):
    """A tensor, or a graph, which passes these calls on to its own."""

    def pin_memory(self) -> Any: ...

    def record_stream(self, stream: Any) -> Any: ...


def call_on_tensors(batch: Any, method: str, *args: Any) -> Any:
    """Return the batch with the method's result in place of each tensor or graph."""
    return apply_to_collection(batch, _HoldsTensors, methodcaller(method, *args))


def as_numpy(value: Any) -> np.ndarray:
    """Return a tensor, list or array as an array, sharing its memory where possible."""
    if isinstance(value, torch.Tensor):
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)
