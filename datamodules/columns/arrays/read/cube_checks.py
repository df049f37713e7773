"""Notice files and variables whose cells mean other places, times or units."""

import warnings
from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from datamodules.columns.arrays.read.cube_file import CubeFile
from datamodules.columns.arrays.timeline import spelled
from datamodules.errors import DataError


class CubeFilePart(NamedTuple):
    """One of a cube's files."""

    origin: str
    file: CubeFile
    dataset: Any
    """It is closed, and serves only for its shapes, attributes and coordinates."""


def layout_of(name: str, part: CubeFilePart, time: str) -> str:
    """Say what a model relies on at any resolution: the units, and the order and the directions of the axes."""
    variable, axes = part.dataset.variables[name], []
    for dim in (dim for dim in variable.dims if dim != time):
        values = part.dataset[dim].values
        axes.append(f"{dim} falling" if values.dtype.kind in "iuf" and values[0] > values[-1] else str(dim))
    return f"({', '.join(axes)})" + (f" in {variable.attrs['units']}" if "units" in variable.attrs else "")


def check_aligned(owners: Mapping[str, CubeFilePart], time: str) -> None:
    """Refuse variables that seem to share an axis, and do not. Those of another resolution are meant to differ."""
    for (name, part), (other, theirs) in combinations(owners.items(), 2):
        dims = part.dataset.variables[name].dims, theirs.dataset.variables[other].dims
        shared, reordered = ([dim for dim in own if dim != time and all(dim in each for each in dims)] for own in dims)
        for dim in shared if part is not theirs else ():
            axes = part.dataset[dim].values, theirs.dataset[dim].values
            if len(axes[0]) == len(axes[1]) and not _same_axis(*axes):
                raise DataError(f"{name!r} in {part.origin} and {other!r} in {theirs.origin} differ in their {dim!r}.")
        if shared != reordered:
            warnings.warn(
                f"{name!r} in {part.origin} has the axes {shared}, but {other!r} has them as {reordered}. Each is "
                "served as it is stored.",
                stacklevel=2,
            )


def check_alike(name: str, dims: tuple[str, ...], first: CubeFilePart, other: CubeFilePart) -> None:
    """Refuse files in which a variable's cells mean other places or units."""
    ours, theirs = (part.dataset.variables[name] for part in (first, other))
    fault = None
    if not set(dims) <= set(theirs.dims) or abs(ours.ndim - theirs.ndim) > 1:
        fault = f"axes, {ours.dims} and {theirs.dims}"
    elif "units" in ours.attrs and theirs.attrs.get("units", ours.attrs["units"]) != ours.attrs["units"]:
        fault = f"units, {ours.attrs['units']} and {theirs.attrs['units']}"
    elif moved := [dim for dim in dims if not _same_axis(first.dataset[dim].values, other.dataset[dim].values)]:
        fault = f"values of {moved[0]!r}"
    if fault:
        raise DataError(f"{name!r} has different {fault}, in {first.origin} and {other.origin}.")


def _same_axis(ours: np.ndarray, theirs: np.ndarray) -> bool:
    if ours.shape == theirs.shape and "f" in (ours.dtype.kind, theirs.dtype.kind):
        return bool(np.allclose(ours, theirs, rtol=1e-6, atol=0))  # One may be float32.
    return np.array_equal(ours, theirs)


def refuse_overlap(name: str, times: np.ndarray, origins: np.ndarray) -> None:
    """Stop at a time that comes twice. `origins` names the file of each."""
    order = np.argsort(times, kind="stable")
    if (twice := np.flatnonzero(times[order][1:] == times[order][:-1])).size:
        first, second = order[twice[0] : twice[0] + 2]
        time = spelled(times[[first]])[0]
        raise DataError(f"{name!r} has the time {time} twice, in {origins[first]} and in {origins[second]}.")
