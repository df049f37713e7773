"""Copy the next batch to the GPU while the model works on this one."""

from collections.abc import Iterator
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from datamodules.loader.tensors import call_on_tensors
from datamodules.loader.wrappers import LoaderWrapper


class CUDAPrefetcher(LoaderWrapper):
    """Yields batches that are already on the GPU, copied a step ahead on a second stream.

    Without a GPU, or under a Trainer that uses none, batches pass through untouched.

    Args:
        dataloader: The loader to read ahead of. Copies overlap with the model only if it pins memory.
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
            call_on_tensors(batch, "record_stream", model_stream)
            yield batch

    def _start_copy(self, batch: Any, device: torch.device, copier: torch.cuda.Stream) -> tuple[Any, Any]:
        with torch.cuda.stream(copier):
            return move_data_to_device(batch, device), copier.record_event()
