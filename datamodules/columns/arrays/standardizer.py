"""Fit means and standard deviations on the train split, apply them, and save them in checkpoints."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from datamodules.columns.arrays.batch import Tensors
from datamodules.columns.arrays.precision import NOISE, TOLERANCE
from datamodules.errors import DataError
from datamodules.loader import require_version

VERSION = 1
_Cast = tuple[torch.Tensor, torch.Tensor, torch.dtype]


@dataclass(eq=False)
class Standardizer:
    """For each name, the mean and standard deviation of each entry or of all together, in double precision."""

    mean: Tensors
    std: Tensors
    _cast: dict[Any, _Cast] = field(default_factory=dict, init=False, repr=False)

    def apply(
        self, tensors: Mapping[str, torch.Tensor], floats: torch.dtype | None = None, batch: Any = None
    ) -> Tensors:
        """Return (value - mean) / std for the standardised names, and other names as they are.

        Whole numbers become `floats`, or else torch's default dtype. `batch` is as for `invert`.
        """
        done = dict(tensors)
        for name in self.mean.keys() & done.keys():
            mean, std, dtype = self._like(name, done[name], floats)
            rows = (done[name].to(mean.dtype) - mean).div_(std)
            done[name] = rows if dtype == mean.dtype else rows.to(dtype)
        return done

    def invert(self, tensors: Mapping[str, torch.Tensor], batch: Any = None) -> Tensors:
        """Undo `apply`, as on a model's predictions. They may be on any device, and gradients flow through.

        Values that float32 could not tell apart, such as Unix times, come back in double precision. `batch` is the
        one that they belong to, which only `standardize_over: series` needs.
        """
        done = dict(tensors)
        for name in self.mean.keys() & done.keys():
            mean, std, dtype = self._like(name, done[name])
            rows = done[name] if mean.dtype == dtype else done[name].to(mean.dtype)
            done[name] = rows * std + mean
        return done

    def differs(self, other: "Standardizer") -> bool:
        """Whether the other has other names or statistics, beyond rounding."""
        pairs = [(a.get(name), b[name]) for a, b in ((self.mean, other.mean), (self.std, other.std)) for name in b]
        return not all(a is not None and a.shape == b.shape and torch.allclose(a, b, equal_nan=True) for a, b in pairs)

    def to_state(self) -> dict[str, Any]:
        """Write the current format, which loads with `weights_only=True`."""
        return {"version": VERSION, "mean": dict(self.mean), "std": dict(self.std)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Standardizer":
        """Read any format up to the current one."""
        require_version(state, VERSION, "`standardize` state")
        return cls(*({name: values.cpu() for name, values in state[part].items()} for part in ("mean", "std")))

    def _like(self, name: str, values: torch.Tensor, floats: torch.dtype | None = None) -> _Cast:
        """Return the statistics in the type to compute in, and the type of standardised values."""
        shape = self.mean[name].shape
        if shape.numel() > 1 and values.shape[-len(shape) :] != shape:
            raise DataError(
                f"`standardize` was fitted on samples of {name!r} of shape {tuple(shape)}, which is not how these "
                f"values' shape ends: {tuple(values.shape)}."
            )
        whole = not (values.is_floating_point() or values.is_complex())
        given = (floats or torch.get_default_dtype()) if whole else values.dtype
        key = name, given, values.device
        if key not in self._cast:
            # Half precision would round a large mean; a tensor made in inference mode cannot be used by autograd.
            dtype = torch.promote_types(given, torch.float32)
            double = self._needs_double(name) and values.device.type != "mps"  # Apple's GPUs have none.
            working = torch.promote_types(dtype, torch.float64) if double else dtype
            with torch.inference_mode(False):
                mean, std = (part[name].to(values.device, working) for part in (self.mean, self.std))
            self._cast[key] = mean, std, dtype
        return self._cast[key]

    def _needs_double(self, name: str) -> bool:
        """Whether float32 would round values near the mean by a noticeable share of the deviation."""
        size, std, single = self.mean[name].abs(), self.std[name], torch.finfo(torch.float32)
        error = size * single.eps / 4
        blurred = torch.where(std == 1, error >= 0.5, error > TOLERANCE * std)  # A constant entry has a `std` of 1.
        return bool((blurred | (size + std > single.max)).any())

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cast": {}}  # The cached casts may be on a GPU, which a worker must not use.


def fit_standardizer(
    batches: Iterable[Tensors], by_name: bool = False, skips_nan: bool = False, erases_grids: Callable[[], bool] = bool
) -> Standardizer:
    """Accumulate the statistics batch by batch. A constant entry gets a standard deviation of 1.

    `by_name` pools all the entries of a name, less those that are NaN. `skips_nan` passes over NaN in each entry.
    The entries of a grid, which all samples share, are pooled too, unless an earlier release `erases_grids`.
    """
    counts: dict[str, Any] = {}
    origins: Tensors = {}
    sums: Tensors = {}
    squares: Tensors = {}
    for batch in batches:
        for name, rows in batch.items():
            if by_name:
                rows = rows[~absent] if (absent := rows.isnan()).any() else rows.reshape(-1)
            counts[name] = counts.get(name, 0) + ((~rows.isnan()).sum(0) if skips_nan else len(rows))
            if not len(rows):
                continue
            wide = rows.to(torch.promote_types(rows.dtype, torch.float64))
            # Sums around the first sample keep their precision when the mean dwarfs the spread.
            offsets = wide - origins.setdefault(name, wide[0].clone())
            if skips_nan:
                first = wide.gather(0, wide.isnan().byte().argmin(0, keepdim=True))[0]
                origins[name] = torch.where(origins[name].isnan(), first, origins[name])
                offsets = (wide - origins[name]).masked_fill(wide.isnan(), 0)
            sums[name] = sums.get(name, 0) + offsets.sum(0)
            squares[name] = squares.get(name, 0) + offsets.abs().square().sum(0)
    mean, std = {}, {}
    for name, count in counts.items():
        if not torch.as_tensor(count).all() or not squares[name].isfinite().all():
            fault = ("infinite values" if count else "only NaN") if by_name else "NaN or infinite values"
            advice = "" if by_name else " To pass over NaN, set `standardize_over` to name."
            raise DataError(f"`standardize` cannot be fitted: {name!r} has {fault} in the train split.{advice}")
        origin = origins[name]
        variance = squares[name] / count - (sums[name] / count).abs().square()
        mean[name] = origin + sums[name] / count
        # Fractions that differ only by float64's own rounding are constant too.
        noise = torch.where(origin.abs() < 2**48, NOISE * origin.abs(), 0)
        std[name] = torch.where(variance > noise.square(), variance.sqrt(), 1)
        is_shared = (torch.as_tensor(count) > 1).all() and (variance <= noise.square()).all()
        if is_shared and (pooled := pooled_grid(mean[name])) and not erases_grids():
            mean[name], std[name] = torch.full_like(mean[name], pooled[0]), torch.full_like(std[name], pooled[1])
    return Standardizer(mean, std)


def pooled_grid(grid: torch.Tensor) -> tuple[Any, float] | None:
    """Return the mean and the deviation of some entries together, unless they are all one value."""
    mean, std = grid.mean(), float((grid - grid.flatten()[0]).std(correction=0))
    return (mean.item(), std) if std > NOISE * mean.abs() else None
