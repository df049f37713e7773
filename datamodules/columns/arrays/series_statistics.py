"""Measure each series' mean and deviation, and choose a deviation for values that hardly change."""

import math
from collections.abc import Iterable

import numpy as np
import torch

from datamodules.columns.arrays.batch import Tensors
from datamodules.columns.arrays.precision import NOISE
from datamodules.errors import DataError
from datamodules.index import Floats, Ints

_FAR_BELOW = 0.1


def measured_shape(step: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape of a step's statistics. Each entry has its own, but the cells of a grid share theirs."""
    return (*step[:-2], 1, 1) if len(step) >= 2 else tuple(step)


class SeriesSums:
    """The sums of one name's values in each series, less those that are NaN."""

    def __init__(self, series: int, step: tuple[int, ...]) -> None:
        self.shape = measured_shape(step)
        self.counts, self._sums, self._squares = np.zeros((3, series, math.prod(self.shape)))
        self._origins = np.full_like(self.counts, np.nan)

    def add(self, owners: Ints, windows: torch.Tensor) -> "SeriesSums":
        """Take in values of the shape (samples, steps, ...), and the series of each sample."""
        order = np.argsort(owners, kind="stable")
        owners, values = owners[order], windows.numpy(force=True)[order]
        values = values.reshape(*values.shape[:2], self.counts.shape[1], -1).swapaxes(1, 2)
        values = values.astype(np.float64, order="C").reshape(*values.shape[:2], -1)
        own = owners[starts := np.flatnonzero(np.diff(owners, prepend=-1))]
        # Sums around one of the values keep their precision when the mean dwarfs the spread.
        known, largest = self._origins[own], np.fmax.reduceat(np.fmax.reduce(values, 2), starts)
        self._origins[own] = np.where(np.isnan(known), largest, known)
        present = ~np.isnan(values)
        with np.errstate(invalid="ignore", over="ignore"):
            offsets = np.where(present, values - self._origins[owners][..., None], 0)
            for total, terms in (self.counts, present), (self._sums, offsets), (self._squares, np.square(offsets)):
                total[own] += np.add.reduceat(terms.sum(2), starts)
        return self

    @property
    def are_finite(self) -> bool:
        """Whether no value was infinite."""
        return bool(np.isfinite(self._squares).all())

    def statistics(self) -> tuple[Floats, Floats]:
        """Return the means and the deviations. Both are NaN where there was no value."""
        with np.errstate(invalid="ignore"):
            shift = self._sums / self.counts
            mean = self._origins + shift
            return mean, _deviation(mean, self._squares / self.counts - np.square(shift))


def _deviation(mean: Floats, variance: Floats) -> Floats:
    """Fractions that differ only by float64's own rounding have none."""
    noise = np.where(np.abs(mean) < 2**48, NOISE * mean, 0)
    return np.sqrt(np.where(variance <= np.square(noise), 0, variance))


def usual_spread(mean: Floats, std: Floats) -> torch.Tensor:
    """Return the median deviation of the series that change, and its median share of their size, which is at most 1."""
    std = np.where(std > 0, std, np.nan)
    return torch.from_numpy(np.stack([std, std / np.maximum(np.abs(mean), std)])).nanmedian(1).values


def divisors(mean: Floats, std: Floats, usual: Floats, are_labels: np.ndarray) -> Floats:
    """Return the deviations. One of 0, or an input's that is far below both `usual` ones, is the usual for its size."""
    for_size = np.where(mean == 0, usual[0], usual[1] * np.abs(mean))
    return np.where(std <= np.where(are_labels, 0, _FAR_BELOW * np.minimum(usual[0], for_size)), for_size, std)


def measure(series: int, parts: Iterable[tuple[Ints, Tensors]]) -> dict[str, SeriesSums]:
    """Go through the train split. A part has some samples' series, and their values with an axis of steps."""
    moments: dict[str, SeriesSums] = {}
    for owners, part in parts:
        for name, windows in part.items():
            if windows.is_complex():
                raise DataError(f"`standardize_over: series` needs real numbers, and {name!r} is complex. Use name.")
            if name not in moments:
                moments[name] = SeriesSums(series, windows.shape[2:])
            moments[name].add(owners, windows)
    for name, own in moments.items():
        if not (own.are_finite and own.counts.any()):
            fault = "only NaN" if own.are_finite else "infinite values"
            raise DataError(f"`standardize` cannot be fitted: {name!r} has {fault} in the train split.")
    return moments


def pooled(counts: Floats, mean: Floats, std: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the deviation of all series together. A constant entry gets a deviation of 1."""
    shares, origin = counts / np.maximum(counts.sum(0), 1), np.nan_to_num(np.fmax.reduce(mean))
    whole = origin + np.nansum(shares * (mean - origin), 0)
    spread = _deviation(whole, np.nansum(shares * (np.square(std) + np.square(mean - whole)), 0))
    return whole, np.where(spread > 0, spread, 1)
