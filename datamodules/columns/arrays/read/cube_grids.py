"""Tell whether two files hold a variable on the same grid and level, by its coordinates and its projection."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from datamodules.columns.arrays.read.cube_checks import APART, CubeFilePart, check_size, same_places
from datamodules.rules import refuse
from datamodules.storage.files import reading

_OF_TIME = re.compile(
    r"(?i)(time(step|stamp)?|date|(?<![a-z])(t|step|lead|period|year|season|quarter|month|week|day|(day|week)of[a-z]+|"
    r"weekday|doy|hour|minute|second|cycle|init|iteration|expver))s?(?![a-z])"
)
"""In the name of a single value that rightly changes with time. ERA5's `expver` marks its latest months."""
_TIME_UNITS = re.compile(r"(?i).* since .*|(day|hour|minute|(milli|micro|nano)?second)s?|[dhs]")
_HORIZONTAL = re.compile(r"(?i)(x|nav_)?(lat|lon|long|latitude|longitude)(_[a-z]+)?|degrees?_?(north|east|n|e)")
_VERTICAL = re.compile(r"(?i)p?lev|(pressure_|model_)?level|height|depth|isobaricInhPa|heightAboveGround")
_PROJECTION_TEXT = re.compile(r"(?i)wkt|spatial_ref|epsg|proj4")


def projections_of(variable: Any) -> list[str]:
    """Return the placeholders that `grid_mapping` names, as `crs` or as `crs: x y`."""
    named = str(variable.attrs.get("grid_mapping", ""))
    return re.findall(r"([^\s:]+)\s*:", named) or named.split()


def placeholders(variables: Sequence[tuple[str, Any]]) -> set[str]:
    """Return the names that only describe a grid. The attribute that points to one is easily lost."""
    found = {name for name, own in variables if not own.attrs.keys().isdisjoint(("grid_mapping_name", "crs_wkt"))}
    for name, own in variables:
        found.update(projections_of(own), (f"{name}_bnds", f"{name}_bounds") if name in own.dims else ())
    return found


def levels_of(shown: str, name: str, part: CubeFilePart, time: str) -> dict[str, str]:
    """Spell the levels of a field, under keys that say what they are. The height of a station is none."""
    variable, found = part.dataset.variables[name], {}
    for key, own in _along(name, part, time, _coordinates(part.dataset, time)).items():
        is_level = _is_vertical(key, own) and own.ndim < 2 and time not in own.dims and own.dtype.kind in "iuf"
        if is_level and set(variable.dims) - {time, *own.dims}:
            units = f" in {own.attrs['units']}" if "units" in own.attrs else ""
            found[f"{shown!r} at {key!r}{units}"] = ", ".join(f"{level:.7g}" for level in _values(part, key, time).flat)
    return found


def check_levels(levels: Mapping[str, str], origin: str, trained: Mapping[str, str], trained_origin: str) -> None:
    """Refuse data to evaluate on that has as many levels as the training data, but other ones."""
    for key in levels.keys() & trained.keys():
        ours, theirs = (np.array(own[key].split(", "), float) for own in (levels, trained))
        if len(ours) == len(theirs) and not np.allclose(ours, theirs, rtol=1e-4, atol=1e-12):
            refuse(
                f"{origin} has {key} of {levels[key]}, but {trained_origin} has it at {trained[key]}. Give the same "
                "level, or to try the model on another, leave out that coordinate, as with xarray's `drop_vars`."
            )


def check_one_grid(owners: Mapping[str, Sequence[CubeFilePart]], time: str) -> None:
    """Refuse to join a variable's files along time if its cells lie elsewhere in one of them."""
    owners, checked = {name: parts for name, parts in owners.items() if len(parts) > 1}, set()
    datasets = {part.origin: part.dataset for parts in owners.values() for part in parts}
    found = {origin: _coordinates(dataset, time) for origin, dataset in datasets.items()}
    for name, parts in owners.items():
        files = tuple(part.origin for part in parts)
        for key in dict.fromkeys(key for part in parts for key in _along(name, part, time, found[part.origin])):
            if (key, files) not in checked:
                checked.add((key, files))
                _check_coordinate(name, key, parts, time)
        stated = [(part.origin, about) for part in parts if (about := _projection(name, part))]
        for origin, about in stated[1:]:
            if other := _other_parameter(stated[0][1], about):
                refuse(f"{name!r} has different projections, by {other!r}, in {stated[0][0]} and {origin}. {APART}")


def _check_coordinate(name: str, key: str, parts: Sequence[CubeFilePart], time: str) -> None:
    holders = [part for part in parts if key in part.dataset.variables]
    variables, first = [part.dataset.variables[key] for part in holders], holders[0]
    axes = [dim for dim in variables[0].dims if dim != time]
    if any(time in own.dims for own in variables):  # WRF repeats its latitudes at each time.
        if not (axes and _is_horizontal(key, variables[0])) or any(_moves(part, key, time) for part in holders):
            return
    elif key == time or any(_is_of_time(key, own) for own in variables):
        return
    ours = _values(first, key, time, axes)
    for part in (part for part in parts if part is not first):
        if key not in part.dataset.variables:
            if key not in axes:  # An axis without values counts from 0, and `check_alike` compares that.
                refuse(
                    f"{name!r} has the coordinate {key!r} in {first.origin}, but not in {part.origin}. If it is the "
                    f"same in both, add it or leave it out, as with xarray's `drop_vars`. {APART}"
                )
        elif not same_places(ours, theirs := _values(part, key, time, axes)):
            shown = f", {ours.item()} and {theirs.item()}" if ours.size == theirs.size == 1 else ""
            way = APART + f" To join the files of each value as a series, name {key!r} in `series_by`." * bool(shown)
            refuse(f"{name!r} has different values of {key!r}{shown}, in {first.origin} and {part.origin}. {way}")


def _coordinates(dataset: Any, time: str) -> dict[str, Any]:
    """Return the variables that say where a file's cells lie. Not every file declares them."""
    skipped, declared = placeholders(list(dataset.variables.items())), set(dataset.coords)

    def is_place(key: str, own: Any) -> bool:
        is_fixed = time in dataset.dims and time not in own.dims
        if _is_horizontal(key, own):
            return is_fixed or len(set(own.dims) - {time}) > 1
        return is_fixed and not own.ndim and _is_vertical(key, own)

    found = dataset.variables.items()
    return {key: own for key, own in found if key not in skipped and (key in declared or is_place(key, own))}


def _along(name: str, part: CubeFilePart, time: str, coordinates: Mapping[str, Any]) -> dict[str, Any]:
    axes = {time, *part.dataset.variables[name].dims}
    return {key: own for key, own in coordinates.items() if key != name and axes.issuperset(own.dims)}


def _values(part: CubeFilePart, key: str, time: str, axes: Sequence[str] = (), step: int = 0) -> np.ndarray:
    check_size(key, part, time)
    with part.file.snapshot, reading(f"{key!r} in {part.origin}"):
        variable = part.dataset.variables[key].isel({time: step}, missing_dims="ignore")
        return variable.transpose(*axes, ..., missing_dims="ignore").values


def _moves(part: CubeFilePart, key: str, time: str) -> bool:
    """Whether a coordinate changes inside one file, as that of a swath does."""
    steps = part.dataset.variables[key].sizes.get(time, 1)
    return steps != 1 and not (steps and same_places(_values(part, key, time), _values(part, key, time, step=-1)))


def _is_of_time(key: str, variable: Any) -> bool:
    names = f"{key} {variable.attrs.get('standard_name', '')}"
    return not variable.ndim and bool(_OF_TIME.search(names) or _TIME_UNITS.fullmatch(str(variable.attrs.get("units"))))


def _is_horizontal(key: str, variable: Any) -> bool:
    return any(_HORIZONTAL.fullmatch(str(text)) for text in (key, *map(variable.attrs.get, ("units", "standard_name"))))


def _is_vertical(key: str, variable: Any) -> bool:
    return "positive" in variable.attrs or str(variable.attrs.get("axis")) == "Z" or bool(_VERTICAL.fullmatch(key))


def _projection(name: str, part: CubeFilePart) -> Mapping[str, Any]:
    variables = part.dataset.variables
    return next((variables[key].attrs for key in projections_of(variables[name]) if key in variables), {})


def _other_parameter(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    """Programs spell one projection in many ways, so its text counts only where no numbers are given."""
    shared = [key for key in ours if key in theirs and not key.startswith("_")]
    numbers = [key for key in shared if all(np.asarray(own[key]).dtype.kind in "iuf" for own in (ours, theirs))]
    keys = [key for key in shared if key == "grid_mapping_name" or (not numbers and _PROJECTION_TEXT.search(key))]
    return next((key for key in keys + numbers if not same_places(np.unique(ours[key]), np.unique(theirs[key]))), None)
