"""Put batches in pinned (page-locked) memory, which a GPU can copy from while it computes.

The memory comes from torch's caching host allocator. That reuses a block only after the copies from it have finished,
which a pool of our own could not know.
"""

import ctypes
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch

from datamodules.loader.graphs import is_graph
from datamodules.loader.tensors import has_method, map_tensors

_blocks: ContextVar[list[torch.Tensor] | None] = ContextVar("blocks", default=None)
"""While this thread is in `make_pinned`, the blocks that its batch is being written to."""


def make_pinned(make: Callable[[], Any]) -> Any:
    """Make a batch and pin it. What it writes to a `BufferPool`'s arrays is pinned from the start, and never copied."""
    blocks: list[torch.Tensor] = []
    token = _blocks.set(blocks)
    try:
        return pinned(make(), blocks)
    finally:
        _blocks.reset(token)


def pinned_array(shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray | None:
    """Return an uninitialised array in pinned memory, or None outside `make_pinned`."""
    if (blocks := _blocks.get()) is None:
        return None
    blocks.append(_allocate(shape, getattr(torch, dtype.__name__)))
    return blocks[-1].numpy()


def pinned(batch: Any, blocks: Sequence[torch.Tensor] = ()) -> Any:
    """Return the batch with its dense CPU tensors in pinned memory. A class with a `pin_memory` method pins itself."""
    return map_tensors(batch, partial(_pinned, blocks), lambda p: has_method(p, "pin_memory") and not is_graph(p))


def _pinned(blocks: Sequence[torch.Tensor], part: Any) -> Any:
    if not isinstance(part, torch.Tensor):
        return part.pin_memory()
    if not part.is_cpu or part.layout != torch.strided or part.is_nested or part.is_quantized:
        return part
    if type(part) is not torch.Tensor or part.requires_grad or part.is_conj() or part.is_neg():
        return part.pin_memory()
    for block in blocks:
        if block.dtype == part.dtype and 0 <= (offset := part.data_ptr() - block.data_ptr()) < block.nbytes:
            # The allocator sees a copy from a view of its block, but not one from `from_numpy` of the same memory.
            return block.as_strided(part.shape, part.stride(), offset // part.itemsize)
    if part.is_pinned() or not part.is_contiguous():
        return part.pin_memory()
    twin = _allocate(part.shape, part.dtype)
    # torch's own copy would start a team of threads, as many as there are cores, in every worker thread.
    ctypes.memmove(twin.data_ptr(), part.data_ptr(), part.nbytes)
    return twin


def _allocate(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)
