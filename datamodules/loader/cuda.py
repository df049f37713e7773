"""Copy the next batch to the GPU while the model works on this one."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from datamodules.loader.moving import send
from datamodules.loader.pinning import pinned
from datamodules.loader.tensors import has_method, map_tensors
from datamodules.loader.wrappers import LoaderWrapper

_BY_ROWS, _BY_COLUMNS = ("crow_indices", "col_indices", "values"), ("ccol_indices", "row_indices", "values")
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: _BY_ROWS,
    torch.sparse_bsr: _BY_ROWS,
    torch.sparse_csc: _BY_COLUMNS,
    torch.sparse_bsc: _BY_COLUMNS,
}


class CUDAPrefetcher(LoaderWrapper):
    """Yields batches that are already on the GPU, copied a step ahead on a second stream.

    Without a GPU, or under a Trainer that uses none, batches pass through untouched. A batch class of your own must be
    a dataclass, or have a `to` or `pin_memory` method.

    Args:
        dataloader: The loader to read ahead of. What it has not pinned is pinned here, in the training loop's thread.
        device: The GPU. By default the Trainer's, else the current one.
    """

    def __init__(self, dataloader: DataLoader, device: str | None = None) -> None:
        super().__init__(dataloader)
        self._device = torch.device(device) if device else None

    def attach(self, trainer: Trainer, split: str) -> None:
        self._device = self._device or trainer.strategy.root_device

    def iterate(self, batches: Iterator[Any]) -> Iterator[Any]:
        device = self._device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if device.type != "cuda":
            yield from batches
            return
        copier = torch.cuda.Stream(device)
        copies = (self._start_copy(batch, device, copier) for batch in batches)
        ahead = next(copies, None)
        while ahead is not None:
            (batch, copied), ahead = ahead, next(copies, None)
            model_stream = torch.cuda.current_stream(device)
            model_stream.wait_event(copied)
            # Or the allocator could hand this memory to the next copy while the model still reads it.
            map_tensors(batch, partial(record_stream, model_stream))
            yield batch

    def _start_copy(self, batch: Any, device: torch.device, copier: torch.cuda.Stream) -> tuple[Any, Any]:
        # Lets the steps that have ended finish first, in case their batches hid a tensor from `record_stream`.
        copier.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(copier):
            moved = map_tensors(pinned(batch), partial(send, device), lambda part: has_method(part, "to"))
            return moved, copier.record_event()


def record_stream(stream: torch.cuda.Stream, tensor: torch.Tensor) -> torch.Tensor:
    """Tell torch that the stream uses the tensor, if it is on a GPU. Only dense tensors have a method for that."""
    if tensor.is_cuda and not tensor.is_quantized:
        parts = [getattr(tensor, name)() for name in _SPARSE_PARTS.get(tensor.layout, ())]
        for part in parts or [tensor.values() if tensor.is_nested else tensor]:
            part.record_stream(stream)
    return tensor
