"""Keep the values that were filled in out of the loss and the statistics."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from datamodules.columns.arrays.batch import Tensors
from datamodules.columns.arrays.read.arrays import (
    Array,
    Arrays,
    ChosenRows,
    TimeWindows,
    batch_dtype,
    converted,
    in_memory,
    steps_of,
    with_steps,
)
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.index import Ints, as_array


class _Blanked(ChosenRows):
    """Rows that are broadcast to a shape, with one value wherever another array marks them."""

    def __init__(self, array: Array, rows: Ints, marks: Array, blank: float, shape: tuple[int, ...]) -> None:
        super().__init__(array, rows)
        self._marks, self._blank, self.shape = marks, blank, shape

    def take(self, indices: Ints, axis: int) -> np.ndarray:
        rows = np.empty((len(indices), *self.shape[1:]), self.dtype)
        rows[:] = super().take(indices, 0)
        np.copyto(rows, self._blank, where=self._marks.take(indices, 0))
        return rows


def masked_weights(source: ArraySource) -> dict[str, Any]:
    """Return the source's weights. With `on_gap: impute`, each label has some of its shape: 0 where it is absent."""
    if (timeline := source.timeline) is None or timeline.filled is None:
        return source.weights
    weights: dict[str, Array] = {}
    for name, label in source.outputs.items():
        assert isinstance(label, TimeWindows)
        absent, weight = timeline.absent(name, label.steps.shape), source.weights.get(name, 1.0)
        if isinstance(weight, float):
            dtype, shape = batch_dtype(np.dtype(float), source.precision.batches), label.steps.shape
            one = np.full((1,) * len(shape), weight, dtype)
            weights[name] = with_steps(label, _blanked(one, np.zeros(len(absent), np.int64), absent, 0, shape))
        else:
            weights[name] = _Blanked(weight, np.arange(len(label)), with_steps(label, absent), 0, label.shape)
    return weights


def as_stored(source: ArraySource, is_quantity: Callable[[str, np.dtype], bool]) -> ArraySource:
    """Return the same windows with NaN for what was filled in. Whole numbers stay, unless they become floats anyway."""
    if (timeline := source.timeline) is None or timeline.filled is None:
        return source

    def unfilled(name: str, array: Array) -> Array:
        steps = steps_of(array)
        if name in source.spellings or not (absent := timeline.absent(name, steps.shape)).any():
            return array
        if steps.dtype.kind not in "fc":
            if not is_quantity(name, steps.dtype):
                return array
            steps = converted(steps, np.dtype(float), steps.shape)
        return with_steps(array, _blanked(steps, np.arange(len(steps)), absent, np.nan, steps.shape))

    stored = copy.copy(source)
    stored.inputs, stored.outputs = (
        {name: unfilled(name, array) for name, array in part.items()} for part in (source.inputs, source.outputs)
    )
    return stored


def empty_cells(source: ArraySource) -> Arrays:
    """Mark the cells of a raw source's inputs that `missing: impute` fills."""
    numbers = {name: array for name, array in source.inputs.items() if source.is_raw and name not in source.spellings}
    marks = ((name, np.isnan(in_memory(steps_of(array), repr(name)))) for name, array in numbers.items())
    return {name: with_steps(numbers[name], own) for name, own in marks if own.any()}


def overwrite(inputs: Tensors, cells: Arrays, indices: Ints, value: float) -> None:
    """Put a value in these samples' marked cells, unless transforms have given an input another name or shape."""
    for name in cells.keys() & inputs.keys():
        if (marks := torch.from_numpy(cells[name].take(indices, 0))).shape == inputs[name].shape:
            inputs[name].masked_fill_(marks, value)


def are_all_absent(source: ArraySource, period: range) -> bool:
    """Whether every label in a period of time steps was filled in."""
    if (timeline := source.timeline) is None or timeline.filled is None or not source.outputs:
        return False
    rows = as_array(timeline.rows_in(period))
    return all(timeline.absent(name, steps_of(label).shape)[rows].all() for name, label in source.outputs.items())


def _blanked(array: Array, rows: Ints, marks: np.ndarray, blank: float, shape: tuple[int, ...]) -> Array:
    """Only a single value for each step is worth holding."""
    lazy = _Blanked(array, rows, marks, blank, shape)
    is_narrow = isinstance(array, np.ndarray) and math.prod(shape[1:]) == 1
    return lazy.take(np.arange(len(lazy)), 0) if is_narrow else lazy
