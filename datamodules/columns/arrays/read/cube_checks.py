"""Notice files and variables whose cells mean other places, times or units."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from datamodules import limits
from datamodules.columns.arrays.read.cube_file import CubeFile
from datamodules.columns.arrays.timeline import spelled
from datamodules.errors import DataError
from datamodules.rules import is_old_run, refuse

APART = "To keep the files apart, set `each_file` to series, or to sample if each is one sample."
_SPELLINGS = {
    "K": r"(degrees?_?|deg_?)?k(elvins?)?",
    "degC": r"(degrees?_?|deg_?|°)?c(elsius)?",
    "m": r"met(er|re)s?",
    "%": r"percent",
}


class CubeFilePart(NamedTuple):
    """One of a cube's files."""

    origin: str
    file: CubeFile
    dataset: Any
    """It is closed, and serves only for its shapes, attributes and coordinates."""


def check_size(name: str, part: CubeFilePart, time: str) -> None:
    """Refuse a variable if the least that can be read of it is too large."""
    variable, what = part.dataset.variables[name], f"{name!r} in {part.origin}"
    chunk = variable.encoding.get("chunks") or variable.encoding.get("chunksizes") or ()
    stored = np.dtype(variable.encoding.get("dtype", variable.dtype))
    limits.CUBE_PART.check(math.prod(chunk) * stored.itemsize, f"A chunk of {what}", "Store it in smaller chunks.")
    step = math.prod(size for dim, size in variable.sizes.items() if dim != time) * variable.dtype.itemsize
    limits.CUBE_PART.check(step, f"One time step of {what}", "Cut it into smaller regions.")


def layout_of(name: str, part: CubeFilePart, time: str) -> str:
    """Say what a model relies on at any resolution: the units, and the order and the directions of the axes."""
    variable, axes = part.dataset.variables[name], []
    for dim in (dim for dim in variable.dims if dim != time):
        values = part.dataset[dim].values
        axes.append(f"{dim} falling" if values.dtype.kind in "iuf" and values[0] > values[-1] else str(dim))
    return f"({', '.join(axes)})" + (f" in {variable.attrs['units']}" if "units" in variable.attrs else "")


def differs_from(layout: str, trained: str) -> bool:
    """Whether two layouts disagree. An axis may have another name, and units that are not stated may be any."""
    (axes, units), (trained_axes, trained_units) = (own[1:].split(")", 1) for own in (layout, trained))
    if units and trained_units and _meant(units.removeprefix(" in ")) != _meant(trained_units.removeprefix(" in ")):
        return True
    ours, theirs = ([axis.removesuffix(" falling") for axis in own.split(", ")] for own in (axes, trained_axes))
    falls, fell = ([axis.endswith(" falling") for axis in own.split(", ")] for own in (axes, trained_axes))
    return falls != fell or any(axis in theirs and theirs.index(axis) != n for n, axis in enumerate(ours))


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
            refuse(
                f"{name!r} in {part.origin} has the axes {shared}, but {other!r} has them as {reordered}, so their "
                "cells would not line up. Save them in one order, as xarray's `transpose` gives it."
            )


def check_units(name: str, parts: Sequence[CubeFilePart]) -> None:
    """Refuse files that give a variable different units. One that gives none may have any."""
    about = [(part.origin, part.dataset.variables[name].attrs) for part in parts]
    stated = [(origin, str(attrs["units"])) for origin, attrs in about if "units" in attrs]
    for origin, units in stated[1:]:
        if _meant(units) != _meant(stated[0][1]):
            refuse(
                f"{name!r} has different units, {stated[0][1]} and {units}, in {stated[0][0]} and {origin}. Convert "
                "one, or if only the spelling differs, spell them alike."
            )


def _meant(units: str) -> list[str]:
    """Spell units in one way, so that `m/s`, `m s-1` and `m s**-1` are equal."""
    factors = []
    for divides, unit, power in re.findall(r"(/?) *([^\s\d/*^.-]+|[\d.]+)(?:\*\*|\^)?(-?\d*)", units):
        unit = next((own for own, spellings in _SPELLINGS.items() if re.fullmatch(spellings, unit, re.I)), unit)
        factors.append(f"{unit}^{int(power.rstrip('-') or 1) * (-1 if divides else 1)}")
    return sorted(factors)


def check_alike(name: str, dims: tuple[str, ...], first: CubeFilePart, other: CubeFilePart) -> None:
    """Refuse files in which a variable's cells mean other places."""
    ours, theirs = (part.dataset.variables[name] for part in (first, other))
    fault = None
    if not set(dims) <= set(theirs.dims) or abs(ours.ndim - theirs.ndim) > 1:
        fault = f"axes, {ours.dims} and {theirs.dims}"
    elif moved := [dim for dim in dims if not _same_axis(first.dataset[dim].values, other.dataset[dim].values)]:
        fault = f"values of {moved[0]!r}"
    if fault:
        raise DataError(f"{name!r} has different {fault}, in {first.origin} and {other.origin}. {APART}")


def _same_axis(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """An old run let pass a millionth of each value, which on a fine grid is a good part of a cell."""
    if same_places(ours, theirs):
        return True
    are_floats = ours.shape == theirs.shape and {"f"} <= {ours.dtype.kind, theirs.dtype.kind} <= {*"iuf"}
    return are_floats and bool(np.allclose(ours, theirs, rtol=1e-6, atol=0)) and is_old_run()


def same_places(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether coordinates differ only by rounding: by a millionth of the largest, and by a hundredth of a cell."""
    kinds = {ours.dtype.kind, theirs.dtype.kind}
    if ours.shape != theirs.shape or kinds <= {*"biu"}:
        return np.array_equal(ours, theirs)
    if not kinds <= {*"iuf"}:
        return list(map(_text, ours.flat)) == list(map(_text, theirs.flat))
    if np.array_equal(ours, theirs, equal_nan=True):
        return True
    is_single = any(own.dtype.kind == "f" and own.dtype.itemsize < 8 for own in (ours, theirs))
    ours = ours.astype(np.float64)
    largest = np.abs(ours[np.isfinite(ours)]).max(initial=0)
    steps = (np.abs(np.diff(ours, axis=axis)) for axis in range(ours.ndim))
    cell = max((float(np.median(own[own > 0])) for own in steps if (own > 0).any()), default=math.inf)
    # float32 may be coarser than a hundredth of a cell, as for metres north of the equator.
    most = max(min(1e-6 * largest + 1e-12, cell / 100), min(1.2e-7 * largest, cell / 5) if is_single else 0)
    return bool(np.allclose(ours, theirs, rtol=0, atol=most, equal_nan=True))


def _text(value: Any) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def same_times(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether times differ by under a hundredth of a step, as those that are stored in fractions of a day do."""
    if ours.shape != theirs.shape or len(ours) < 2 or ours.dtype.kind not in "Mf":
        return np.array_equal(ours, theirs)
    return bool((np.abs(ours - theirs) <= np.abs(np.diff(ours)).min() / 100).all())


def refuse_overlap(name: str, times: np.ndarray, origins: np.ndarray, calendar: str | None) -> None:
    """Stop at a time that comes twice. `origins` names the file of each."""
    order = np.argsort(times, kind="stable")
    if (twice := np.flatnonzero(times[order][1:] == times[order][:-1])).size:
        first, second = order[twice[0] : twice[0] + 2]
        time = spelled(times[[first]], calendar)[0]
        raise DataError(
            f"{name!r} has the time {time} twice, in {origins[first]} and in {origins[second]}. Remove one. If the "
            "files are separate runs or members, set `each_file` to series."
        )
