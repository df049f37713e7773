"""Fit means and standard deviations on the train split, apply them, and save them in checkpoints."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from datamodules.errors import DataError
from datamodules.loader import require_version
from datamodules.science.batch import Tensors

VERSION = 1


@dataclass(eq=False)
class Standardizer:
    """For each name, the mean and standard deviation of every entry of a sample, in double precision."""

    mean: Tensors
    std: Tensors
    _cast: dict[Any, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict, init=False, repr=False)

    def apply(self, tensors: Mapping[str, torch.Tensor]) -> Tensors:
        """Return (value - mean) / std for the standardised names, and other names as they are."""
        done = dict(tensors)
        for name in self.mean.keys() & done.keys():
            mean, std = self._like(name, done[name])
            done[name] = (done[name].to(mean.dtype) - mean).div_(std)
        return done

    def invert(self, tensors: Mapping[str, torch.Tensor]) -> Tensors:
        """Undo `apply`, as on a model's predictions. They may be on any device, and gradients flow through."""
        done = dict(tensors)
        for name in self.mean.keys() & done.keys():
            mean, std = self._like(name, done[name])
            done[name] = done[name] * std + mean
        return done

    def differs(self, other: "Standardizer") -> bool:
        """Whether the other has other names or statistics, beyond rounding."""
        pairs = [(a.get(name), b[name]) for a, b in ((self.mean, other.mean), (self.std, other.std)) for name in b]
        return not all(a is not None and a.shape == b.shape and torch.allclose(a, b) for a, b in pairs)

    def _like(self, name: str, values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        shape = self.mean[name].shape
        if shape.numel() > 1 and values.shape[-len(shape) :] != shape:
            raise DataError(
                f"`standardize` was fitted on samples of {name!r} of shape {tuple(shape)}, which is not how these "
                f"values' shape ends: {tuple(values.shape)}."
            )
        key = name, values.dtype, values.device
        if key not in self._cast:
            # Half precision would round a large mean; a tensor made in inference mode cannot be used by autograd.
            dtype = torch.promote_types(torch.result_type(values, 1.0), torch.float32)
            with torch.inference_mode(False):
                self._cast[key] = self.mean[name].to(values.device, dtype), self.std[name].to(values.device, dtype)
        return self._cast[key]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cast": {}}  # The cached casts may be on a GPU, which a worker must not use.


def fit_standardizer(batches: Iterable[Tensors]) -> Standardizer:
    """Accumulate the statistics batch by batch. A constant entry gets a standard deviation of 1."""
    count = 0
    origins: Tensors = {}
    sums: Tensors = {}
    squares: Tensors = {}
    for batch in batches:
        for name, rows in batch.items():
            wide = rows.to(torch.promote_types(rows.dtype, torch.float64))
            # Sums around the first sample keep their precision when the mean dwarfs the spread.
            offsets = wide - origins.setdefault(name, wide[0].clone())
            sums[name] = sums.get(name, 0) + offsets.sum(0)
            squares[name] = squares.get(name, 0) + offsets.abs().square().sum(0)
        count += len(next(iter(batch.values()), ()))
    mean, std = {}, {}
    for name, origin in origins.items():
        if not squares[name].isfinite().all():
            raise DataError(f"`standardize` cannot be fitted: {name!r} has NaN or infinite values in the train split.")
        variance = squares[name] / count - (sums[name] / count).abs().square()
        mean[name], std[name] = origin + sums[name] / count, torch.where(variance > 0, variance.sqrt(), 1)
    return Standardizer(mean, std)


def to_state(standardizer: Standardizer) -> dict[str, Any]:
    """Write the current format, which loads with `weights_only=True`."""
    return {"version": VERSION, "mean": dict(standardizer.mean), "std": dict(standardizer.std)}


def from_state(state: Mapping[str, Any]) -> Standardizer:
    """Read any format up to the current one."""
    require_version(state, VERSION, "`standardize` state")
    return Standardizer(*({name: values.cpu() for name, values in state[part].items()} for part in ("mean", "std")))
