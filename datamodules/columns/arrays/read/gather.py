"""Cut the windows of many arrays in memory with one call for each shape, and not one for each array."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from datamodules.columns.arrays.batch import Tensors
from datamodules.columns.arrays.read.arrays import TimeWindows, is_in_file
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.index import Ints
from datamodules.loader import Source


class Gather:
    """Makes one dict of a batch. Windows of one shape and type are contiguous parts of one new array."""

    def __init__(
        self, arrays: Mapping[str, Any], constants: Mapping[str, tuple[int, ...]], floats: torch.dtype
    ) -> None:
        from datamodules.columns.arrays.read.gather_kernel import copy_windows

        self._arrays, self._constants, self._floats, self._copy = dict(arrays), constants, floats, copy_windows
        self._others = [name for name, array in arrays.items() if name not in constants and not _are_stretches(array)]
        alike: dict[Any, list[str]] = {}
        for name, array in arrays.items():
            if _are_stretches(array):
                alike.setdefault((array.shape[1:], array.dtype, array.offsets.size), []).append(name)
        self._groups = []
        for (shape, dtype, length), names in alike.items():
            each = [arrays[name] for name in names]
            step = each[0].steps[:1].nbytes
            addresses = np.array([a.steps.ctypes.data + int(a.offsets.flat[0]) * step for a in each])
            count = min(min(len(a), len(a.steps) - int(a.offsets.flat[-1])) for a in each)
            self._groups.append((names, shape, dtype, addresses, count, step, length * step))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Gather, (self._arrays, self._constants, self._floats)  # A copy's steps lie at other addresses.

    def __call__(self, indices: Ints) -> Tensors:
        """Return these samples of each array, in the order of the names."""
        taken = self._arrays.copy()
        for names, shape, dtype, addresses, count, step, size in self._groups:
            out = torch.from_numpy(np.empty((len(names) * len(indices), *shape), dtype))
            self._copy(out.data_ptr(), addresses, indices, count, step, size)
            # The parts do not overlap, so autograd need not know that they are views.
            taken.update(zip(names, out.unsafe_chunk(len(names)), strict=True))
        for name in self._others:
            taken[name] = torch.from_numpy(taken[name].take(indices, 0))
        for name, shape in self._constants.items():
            taken[name] = torch.full((len(indices), *shape), taken[name], dtype=self._floats)
        return taken


def gathers_of(source: Source, floats: torch.dtype) -> list[Gather]:
    """Return one for the inputs, the labels and the weights, or none unless the samples are windows in memory."""
    if type(source) is not ArraySource or not any(map(_are_stretches, source.inputs.values())):
        return []
    if any(map(is_in_file, source.outputs.values())):  # Those share their reads with the inputs.
        return []
    constants = {name: source.outputs[name].shape[1:] for name, w in source.weights.items() if isinstance(w, float)}
    return [
        Gather(source.inputs, {}, floats),
        Gather(source.outputs, {}, floats),
        Gather(source.weights, constants, floats),
    ]


def _are_stretches(array: Any) -> bool:
    """Whether these are windows, each of which is one stretch of numbers in memory."""
    steps = array.steps if type(array) is TimeWindows and array.offsets.size else None
    return isinstance(steps, np.ndarray) and steps.flags.c_contiguous and steps.dtype.kind in "biufc" and steps.size > 0
