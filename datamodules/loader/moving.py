"""Copy a batch to a device."""

from functools import partial
from typing import Any, Protocol, runtime_checkable

import torch
from lightning.fabric.utilities import move_data_to_device
from lightning_utilities import apply_to_collection

from datamodules.loader.graphs import is_graph


@runtime_checkable
class _Movable(Protocol):
    def to(self, device: torch.device) -> Any: ...


def to_device(batch: Any, device: torch.device) -> Any:
    """Move all that has a `to` method in a batch."""
    return apply_to_collection(batch, _Movable, partial(send, torch.device(device)))


def send(device: torch.device, part: Any) -> Any:
    """Move an object by its `to` method as Lightning does, but copy a graph too to a GPU without blocking."""
    if is_graph(part) and device.type == "cuda":
        return part.to(device, non_blocking=True)
    return move_data_to_device(part, device)
