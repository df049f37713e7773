"""The statistics of `standardize_over: series`. A batch carries those of its samples."""

import json
import math
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import numpy as np
import torch

from datamodules.columns.arrays.batch import Tensors
from datamodules.columns.arrays.scaled_batch import scales_of
from datamodules.columns.arrays.series_ids import Ids, SeriesNumbers
from datamodules.columns.arrays.series_statistics import (
    SeriesSums,
    divisors,
    measure,
    measured_shape,
    pooled,
    usual_spread,
)
from datamodules.columns.arrays.standardizer import Standardizer, pooled_grid
from datamodules.errors import DataError
from datamodules.index import Floats, Ints
from datamodules.loader import require_version

VERSION = 2


@dataclass(eq=False)
class SeriesStandardizer(Standardizer):
    """`mean` and `std` have a row for each of the train split's `series`. It is NaN where train does not tell.

    *Scales* have the shape (samples, 2, entries): a mean and a deviation for the entries of all names, side by side.
    """

    series: Ids
    pooled: torch.Tensor
    """The mean and the deviation of all series together, as one sample's scales."""
    usual: torch.Tensor
    """Each entry's `usual_spread`. It is NaN if the entry changes in no series."""
    are_labels: torch.Tensor
    """For each entry, whether it is a label's."""
    are_runs: bool
    """Whether whole files are held out, so that a file elsewhere is another series, whatever its name."""

    @classmethod
    def fit(
        cls, series: SeriesNumbers, parts: Iterable[tuple[Ints, Tensors]], labels: Container[str], are_runs: bool
    ) -> "SeriesStandardizer":
        """Fit on the train split. An entry that changes in no series is pooled, or it would be 0 throughout.

        A label that never changes in a series, such as the sales of a shop that has not opened, tells nothing of it.
        """
        moments = measure(len(series), parts)
        none = np.empty((3, len(series), 0))
        counts, mean, std = np.concatenate([none, *([own.counts, *own.statistics()] for own in moments.values())], 2)
        whole, is_known = np.stack(pooled(counts, mean, std)), counts.any(1)
        is_shared = ~(std > 0).any(0) & (np.fmax.reduce(mean) == np.fmin.reduce(mean))
        for start, stop in pairwise(np.cumsum([0, *(own.counts.shape[1] for own in moments.values())])):
            if is_shared[start:stop].all() and (grid := pooled_grid(torch.tensor(whole[0, start:stop]))):
                whole[0, start:stop], whole[1, start:stop] = grid
        shapes, usual = {name: own.shape for name, own in moments.items()}, usual_spread(mean, std)
        are_labels = np.array([name in labels for name, shape in shapes.items() for _ in range(math.prod(shape))], bool)
        scales = np.stack([mean, divisors(mean, std, usual.numpy(), are_labels)], 1)
        scales = np.where((are_labels & (std == 0))[:, None], np.nan, scales)
        scales = np.where(usual[0].isnan().numpy(), whole, scales)[is_known]
        means, stds = ({n: rows.clone() for n, rows in _named(torch.tensor(scales[:, k]), shapes)} for k in (0, 1))
        ids = {name: list(compress(own, is_known.tolist())) for name, own in series.ids.items()}
        return cls(means, stds, ids, torch.from_numpy(whole), usual, torch.from_numpy(are_labels), are_runs)

    def apply(
        self, tensors: Mapping[str, torch.Tensor], floats: torch.dtype | None = None, batch: Any = None
    ) -> Tensors:
        """Scale values that have a row for each sample of `batch`, as those were. They become `floats`."""
        done = dict(tensors)
        for name, mean, std in self._carried(tensors, batch):
            done[name] = scaled(done[name], mean, std, floats or torch.get_default_dtype())
        return done

    def invert(self, tensors: Mapping[str, torch.Tensor], batch: Any = None) -> Tensors:
        """Undo `apply` on values that have a row for each sample of `batch`. Its own inputs and labels need none."""
        done = dict(tensors)
        for name, mean, std in self._carried(tensors, batch):
            rows = done[name] * std + mean
            dtype = torch.promote_types(done[name].dtype, torch.float32)
            done[name] = rows if name in self._in_double else rows.to(dtype)
        return done

    def differs(self, other: Standardizer) -> bool:
        return not isinstance(other, SeriesStandardizer) or self.series != other.series or super().differs(other)

    def to_state(self) -> dict[str, Any]:
        # As one string, since `weights_only` reads a list item by item in Python.
        own = {"version": VERSION, "series": json.dumps(self.series), "are_runs": self.are_runs}
        return super().to_state() | own | {"pooled": self.pooled, "usual": self.usual, "are_labels": self.are_labels}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "SeriesStandardizer":
        require_version(state, VERSION, "`standardize` state")
        mean, std = ({name: values.cpu() for name, values in state[part].items()} for part in ("mean", "std"))
        pooled, usual, are_labels = (state[part].cpu() for part in ("pooled", "usual", "are_labels"))
        return cls(mean, std, json.loads(state["series"]), pooled, usual, are_labels, state["are_runs"])

    @cached_property
    def table(self) -> Floats:
        """The scales of each series, and last those of a series that train lacks: NaN, but for pooled entries."""
        unknown = np.where(self.usual[0].isnan().numpy(), self.pooled.numpy(), np.nan)[None]
        if not self.mean:
            return unknown
        parts = ([rows.reshape(len(rows), -1) for rows in part.values()] for part in (self.mean, self.std))
        return np.concatenate([np.stack([np.concatenate(part, 1) for part in parts], 1), unknown])

    def completed(self, scales: Floats, pasts: Tensors) -> Floats:
        """Fill in the scales that are NaN: from each sample's look-back, and where it has none from all series."""
        own = np.full_like(scales, np.nan)
        for name, (columns, _) in self._columns.items():
            if name in pasts:
                self._check_shape(name, pasts[name])
                moments = SeriesSums(len(scales), pasts[name].shape[2:]).add(np.arange(len(scales)), pasts[name])
                own[:, 0, columns], own[:, 1, columns] = moments.statistics()
        own[:, 1] = divisors(own[:, 0], own[:, 1], self.usual.numpy(), self.are_labels.numpy())
        return np.where(np.isnan(scales), np.where(np.isfinite(own), own, self.pooled.numpy()), scales)

    def fitting(self, name: str, values: torch.Tensor, scales: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the means and the deviations of a name, in a shape that broadcasts against these values."""
        columns, shape = self._columns[name]
        if math.prod(shape) == 1:
            shape = ()
        else:
            self._check_shape(name, values)
        mean, std = (
            scales[:, :, columns].reshape(len(scales), 2, *[1] * (values.ndim - 1 - len(shape)), *shape).unbind(1)
        )
        return mean, std

    def _check_shape(self, name: str, values: torch.Tensor) -> None:
        shape = self._columns[name][1]
        if shape and (values.ndim <= len(shape) or measured_shape(values.shape[-len(shape) :]) != shape):
            raise DataError(
                f"`standardize` has statistics of the shape {shape} for each step of {name!r}, which do not fit "
                f"values of the shape {tuple(values.shape)}."
            )

    def _carried(self, tensors: Mapping[str, torch.Tensor], batch: Any) -> Iterator[tuple[str, Any, Any]]:
        """Yield each standardised name with its samples' means and deviations, on its device."""
        for name in self.mean.keys() & tensors.keys():
            values = tensors[name]
            scales = scales_of(tensors if batch is None else batch, values.device)
            if scales.shape != (*values.shape[:1], *self.pooled.shape):
                raise DataError(
                    f"With `standardize_over: series`, {name!r} needs a row for each sample of a batch of this data. "
                    f"It has the shape {tuple(values.shape)}, and the batch has scales of {tuple(scales.shape)}."
                )
            yield name, *self.fitting(name, values, scales)

    @cached_property
    def _columns(self) -> dict[str, tuple[slice, tuple[int, ...]]]:
        """Where each name lies in the scales, and the shape of its statistics."""
        shapes, stop = {name: tuple(rows.shape[1:]) for name, rows in self.mean.items()}, 0
        return {name: (slice(stop, stop := stop + math.prod(shape)), shape) for name, shape in shapes.items()}

    @cached_property
    def _in_double(self) -> frozenset[str]:
        return frozenset(filter(self._needs_double, self.mean))


def scaled(values: torch.Tensor, mean: torch.Tensor, std: torch.Tensor, floats: torch.dtype) -> torch.Tensor:
    """Return (value - mean) / std as `floats`, computed in the precision of the statistics."""
    return (values.to(mean.dtype) - mean).div_(std).to(floats)


def _named(rows: torch.Tensor, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, torch.Tensor]]:
    for (name, shape), part in zip(shapes.items(), rows.split(list(map(math.prod, shapes.values())), 1), strict=True):
        yield name, part.reshape(len(rows), *shape)


def standardizer_from(state: Mapping[str, Any]) -> Standardizer:
    """Read a checkpoint's statistics, of either kind."""
    return (SeriesStandardizer if "series" in state else Standardizer).from_state(state)
