"""Transforms from `(inputs, labels, weights)` to the same three. None of them changes its arguments.

Called directly, they take one sample. A DataModule runs them on a whole batch, with the same result for each sample.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch

from datamodules.columns.arrays.batch import Batch, Tensors
from datamodules.columns.arrays.built_in import BuiltIn
from datamodules.core import is_whole
from datamodules.errors import DataError, OptionError

__all__ = ["Crop", "Log1p", "Normalize", "Scale", "Squeeze", "Translate"]

Part = Literal["inputs", "labels"]
_BOTH: tuple[Part, ...] = ("inputs", "labels")


class _OnNamedInputs(BuiltIn):
    def __init__(self, option: str, values: Mapping[str, Any], operation: Callable[..., torch.Tensor]) -> None:
        if not isinstance(values, Mapping):
            raise OptionError(f"{type(self).__name__}'s `{option}` must map names to numbers, not {values!r}.")
        self._values = {name: self._numbers(option, value) for name, value in values.items()}
        self._operation, self._arguments = operation, {option: self._values}

    def computes_on(self, part: str, name: str) -> bool:
        return part == "inputs" and name in self._values

    def on_batch(self, batch: Batch) -> Batch:
        inputs = dict(batch.inputs)
        for name, numbers in self._values.items():
            if name not in inputs:
                raise OptionError(f"{type(self).__name__} names {name!r}, but the inputs are {list(inputs)}.")
            inputs[name] = self._combine(self._operation, name, inputs[name], numbers)
        return batch._replace(inputs=inputs)


class Translate(_OnNamedInputs):
    """Add to inputs.

    Args:
        offset: What to add to each named input.
    """

    def __init__(self, offset: dict[str, float | list[Any]]) -> None:
        super().__init__("offset", offset, torch.add)


class Scale(_OnNamedInputs):
    """Multiply inputs.

    Args:
        scale: What to multiply each named input by.
    """

    def __init__(self, scale: dict[str, float | list[Any]]) -> None:
        super().__init__("scale", scale, torch.mul)


class _OnParts(BuiltIn):
    reshapes = False
    """Whether the transform changes shapes, so that it must be applied to the labels' weights too."""

    def __init__(self, apply_to: Sequence[Part]) -> None:
        if not isinstance(apply_to, Sequence) or not apply_to or any(part not in _BOTH for part in apply_to):
            raise OptionError(f"{type(self).__name__}'s `apply_to` must list inputs, labels or both, not {apply_to!r}.")
        self._parts, self._arguments = set(apply_to), {"apply_to": list(apply_to)}

    def computes_on(self, part: str, name: str) -> bool:
        return part in self._parts and not self.reshapes

    def on_batch(self, batch: Batch) -> Batch:
        changed = {part: self._changed(getattr(batch, part)) for part in self._parts}
        if self.reshapes and "labels" in changed:
            weights = {n: w.expand(batch.labels[n].shape) for n, w in batch.weights.items() if n in batch.labels}
            return batch._replace(**changed, weights=batch.weights | self._changed(weights))
        return batch._replace(**changed)

    def _changed(self, tensors: Tensors) -> Tensors:
        return {name: self._change(name, rows) for name, rows in tensors.items()}

    @abstractmethod
    def _change(self, name: str, rows: torch.Tensor) -> torch.Tensor: ...


class Normalize(_OnParts):
    """Turn each value v into (v - mean) / std.

    Args:
        mean: A number, or numbers that broadcast against one sample.
        std: Likewise.
        apply_to: `inputs`, `labels` or both.
    """

    def __init__(self, mean: float | list[Any], std: float | list[Any], apply_to: Sequence[Part] = _BOTH) -> None:
        super().__init__(apply_to)
        self._mean, self._std = self._numbers("mean", mean), self._numbers("std", std, nonzero=True)
        self._arguments |= {"mean": self._mean, "std": self._std}

    def _change(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        return self._combine(torch.div, name, self._combine(torch.sub, name, rows, self._mean), self._std)


class Log1p(_OnParts):
    """Turn each value v into ln(1 + v / scale).

    Args:
        scale: What each value is divided by before the logarithm.
        apply_to: `inputs`, `labels` or both.
    """

    def __init__(self, scale: float = 1.0, apply_to: Sequence[Part] = _BOTH) -> None:
        super().__init__(apply_to)
        self._scale = self._numbers("scale", scale, nonzero=True)
        self._arguments["scale"] = self._scale

    def _change(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        return self._combine(torch.div, name, rows, self._scale).log1p()


class Crop(_OnParts):
    """Keep a box of each sample's last axes. Weights are cropped with their labels.

    Args:
        start: The first index kept on each of those axes, such as a row and a column.
        stop: The index after the last one kept on each.
        apply_to: `inputs`, `labels` or both.
    """

    reshapes = True

    def __init__(self, start: Sequence[int], stop: Sequence[int], apply_to: Sequence[Part] = _BOTH) -> None:
        super().__init__(apply_to)
        paired = isinstance(start, Sequence) and isinstance(stop, Sequence) and len(start) == len(stop) > 0
        if not paired or not all(is_whole(a) and is_whole(b) and 0 <= a < b for a, b in zip(start, stop, strict=True)):
            raise OptionError(
                f"Crop's `start` and `stop` must list as many indices, with 0 <= start < stop, not {start} and {stop}."
            )
        self._box: tuple[Any, ...] = tuple(map(slice, start, stop))
        self._arguments |= {"start": list(map(int, start)), "stop": list(map(int, stop))}

    def _change(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        sample, stops = tuple(rows.shape[1:]), [axis.stop for axis in self._box]
        if len(stops) > len(sample) or any(a > b for a, b in zip(stops, sample[-len(stops) :], strict=True)):
            raise DataError(f"Crop's `stop` is {stops}, outside a sample of {name!r}, of shape {sample}.")
        return rows[(..., *self._box)].contiguous()


class Squeeze(_OnParts):
    """Turn a sample of shape (T, C, H, W) into (T * C, H, W). Weights are reshaped with their labels.

    A sample that already has three axes is unchanged.

    Args:
        apply_to: `inputs`, `labels` or both.
    """

    reshapes = True

    def __init__(self, apply_to: Sequence[Part] = _BOTH) -> None:
        super().__init__(apply_to)

    def _change(self, name: str, rows: torch.Tensor) -> torch.Tensor:
        if rows.ndim not in (4, 5):
            raise DataError(
                f"Squeeze needs samples of 3 or 4 axes, but {name!r} has the shape {tuple(rows.shape[1:])}."
            )
        return rows.flatten(1, -3).contiguous()
