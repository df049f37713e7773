"""Turn stored arrays into samples: flatten a grid into points, select rows by time, and shape loss weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from datamodules import limits
from datamodules.columns.arrays.read.arrays import Array, Arrays, ChosenRows, batch_dtype, converted, in_memory
from datamodules.errors import DataError
from datamodules.index import Ints

_TIMES_LISTED = 5


def common_length(arrays: Sequence[tuple[str, Array]], origin: str) -> int:
    """Return the number of samples, on which all arrays must agree."""
    lengths = {len(array) for _, array in arrays}
    if len(lengths) > 1:
        told = ", ".join(dict.fromkeys(f"{name!r} has {len(array)}" for name, array in arrays))
        raise DataError(
            f"The arrays of {origin} differ in length: {told}. The first axis must count the samples; for "
            "coordinates and a field on their grid, set `grid`."
        )
    if lengths == {0}:
        raise DataError(f"There are no samples in {origin}.")
    return lengths.pop()


class Grid:
    """Every combination of some coordinates, with the last one changing fastest."""

    def __init__(self, coordinates: Arrays, origin: str) -> None:
        for name, array in coordinates.items():
            if sum(size > 1 for size in array.shape) > 1:
                raise DataError(
                    f"`grid` needs {name!r} in {origin} to be a vector of coordinates, but its shape is {array.shape}. "
                    "List only the coordinates in `grid`."
                )
        self._axes = {name: in_memory(array, "`grid`").reshape(-1) for name, array in coordinates.items()}
        self._sizes, self._origin = [len(axis) for axis in self._axes.values()], origin
        if (count := math.prod(self._sizes)) > limits.GRID.most:
            raise DataError(f"`grid` would make {count:,} points of {origin}, over the limit of {limits.GRID}.")

    def points(self, name: str, array: Array) -> np.ndarray:
        """Return a coordinate's or a field's value at each point."""
        sizes = self._sizes
        if name in self._axes:
            place = list(self._axes).index(name)
            repeated = np.repeat(self._axes[name], math.prod(sizes[place + 1 :]))
            return np.tile(repeated, math.prod(sizes[:place]))[:, None]
        leading = list(array.shape[: len(sizes)])
        if leading != sizes and (sorted(leading) != sorted(sizes) or len(set(sizes)) < len(sizes)):
            raise DataError(
                f"`grid` has the coordinates {dict(zip(self._axes, sizes, strict=True))}, but {name!r} in "
                f"{self._origin} has the shape {array.shape}. List them in the order of its axes."
            )
        field = in_memory(array, "`grid`")
        if leading != sizes:
            field = np.moveaxis(field, [leading.index(size) for size in sizes], range(len(sizes)))
        return field.reshape(math.prod(sizes), *(field.shape[len(sizes) :] or (1,)))


def rows_at(times: np.ndarray, timestamps: Sequence[float], origin: str) -> Ints:
    """Return the rows at each timestamp in turn: those at the stored time that it stands for, up to rounding."""
    stored = times.dtype
    # Integers can have more digits than a float, so count from the first of them.
    start = max(int(times.min()), 0) if stored.kind in "iu" and int(times.max()) > 2**53 else 0
    times = (times - stored.type(start) if start else times).astype(np.float64)
    wanted = np.array([(int(time) if start else time) - start for time in timestamps], np.float64)
    distinct = np.unique(times)
    meant = distinct[_nearest(distinct, wanted)]
    jitter = _jitter(distinct, wanted, stored)
    # A timestamp may be written with fewer digits, but must then be far nearer to one time than to the next.
    bounded = np.concatenate([[-np.inf], distinct, [np.inf]])
    before = bounded[np.searchsorted(distinct, meant - jitter)]
    after = bounded[np.searchsorted(distinct, meant + jitter, "right") + 1]
    step, distance = np.minimum(meant - before, after - meant), np.abs(meant - wanted)
    found = np.isclose(meant, wanted) & (distance <= np.minimum(step / 10, 0.5))
    if stored.kind == "f":
        found |= wanted.astype(stored) == meant

    order = np.argsort(wanted)
    nearest = order[_nearest(wanted[order], times)]
    rows = np.flatnonzero(found[nearest] & (np.abs(times - meant[nearest]) <= jitter[nearest]))
    if (absent := np.setdiff1d(np.arange(len(wanted)), nearest[rows])).size:
        near = np.sort(distinct[np.argsort(np.abs(distinct - wanted[absent[0]]))[:_TIMES_LISTED]])
        told = [str(int(time) + start if start or time.is_integer() else stored.type(time)) for time in near]
        raise DataError(
            f"`timestamps` has {timestamps[absent[0]]}, but no sample of {origin} has that `t`. The nearest are: "
            f"{', '.join(told)}."
        )
    return rows[np.argsort(nearest[rows], kind="stable")]


def _nearest(ascending: np.ndarray, values: np.ndarray) -> Ints:
    return np.searchsorted((ascending[1:] + ascending[:-1]) / 2, values)


def _jitter(distinct: np.ndarray, times: np.ndarray, stored: np.dtype) -> np.ndarray:
    """Return how far a value may lie from each of these times and still be the same time, rounded another way."""
    size, double = np.abs(times), 4 * np.finfo(np.float64).eps
    rounding = np.maximum(4 * np.finfo(stored).eps * size if stored.kind == "f" else 0, 1e-4)
    within_a_step = np.minimum(np.minimum(rounding, 1e-5 * size), np.diff(distinct).max(initial=0) / 1000)
    near_zero = np.where(times == 0, min(double * np.abs(distinct).max(), 1e-8), 0)
    return np.minimum(np.maximum(within_a_step, double * size + near_zero), 0.5)


def chosen(array: Array, rows: Ints) -> Array:
    """Return these rows, without reading a file or copying wide samples."""
    narrow = isinstance(array, np.ndarray) and math.prod(array.shape[1:]) == 1
    return array.take(rows, 0) if narrow else ChosenRows(array, rows)


def fitted_weights(weights: Array, label: str, label_shape: tuple[int, ...], double: bool) -> Any:
    """Return floats with as many axes as the label. Left alone, (N,) times (N, 1) would broadcast to (N, N)."""
    shape = weights.shape
    while len(shape) > len(label_shape) and shape[-1] == 1:
        shape = shape[:-1]
    shape += (1,) * (len(label_shape) - len(shape))
    fits = len(shape) == len(label_shape) and all(a in (1, b) for a, b in zip(shape, label_shape, strict=True))
    if not fits or shape[0] != label_shape[0] or weights.dtype.kind not in "biuf":
        raise DataError(
            f"`weights` for {label!r} must be real numbers that fit its shape {label_shape}, not {weights.dtype} of "
            f"shape {weights.shape}."
        )
    if isinstance(weights, np.ndarray) and not np.isfinite(weights).all():
        raise DataError(f"`weights` for {label!r} has NaN or infinite values.")
    return converted(weights, batch_dtype(np.dtype(float), double), shape)
