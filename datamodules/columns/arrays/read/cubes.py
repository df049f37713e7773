"""Join NetCDF or Zarr files along time, and serve their variables as arrays whose first axis is time."""

import os
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np

from datamodules import limits
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read import lazy
from datamodules.columns.arrays.read.arrays import Array, Arrays, ChosenRows, as_samples, stacked
from datamodules.columns.arrays.read.cube_checks import (
    CubeFilePart,
    check_aligned,
    check_alike,
    check_size,
    check_units,
    differs_from,
    layout_of,
    refuse_overlap,
    same_times,
)
from datamodules.columns.arrays.read.cube_file import CubeArray, CubeFile, OneStep, is_cube, open_cube
from datamodules.columns.arrays.read.cube_grids import check_levels, check_one_grid, levels_of, placeholders
from datamodules.columns.arrays.read.store import Cast, SampleStore, Survey
from datamodules.columns.arrays.timeline import spelled as spelled_times
from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.rows.tables.names import Kind, folded, listed
from datamodules.rules import is_old_run, refuse
from datamodules.storage.files import reading
from datamodules.storage.reads import side_by_side
from datamodules.storage.virtual import is_remote

_TIME_NAMES = "time", "valid_time", "t", "date"
_WRF_TIMES = "Times", "XTIME", "xtime"
"""WRF and MPAS do not always declare these as coordinates. The first is text, such as 2001-01-01_00:00:00."""
_REAL_CALENDARS = "standard", "gregorian", "proleptic_gregorian"


class CubeStore(SampleStore):
    """The files may each hold some of the times, some of the variables, or both."""

    noun = "variable"

    def __init__(self, paths: list[Path], time_by: str | None, keeps_chunks: bool = True, among: int = 1) -> None:
        self._among = among
        """How many such stores share the memory for small cubes."""
        self.origin = f"{paths[0]} (the first of {len(paths)} files)" if len(paths) > 1 else str(paths[0])
        self._paths, self._parts = paths, list[CubeFilePart]()
        list(side_by_side(os.fspath, [path for path in paths if is_remote(path) and not path.is_dir()], 4))
        for path in paths:
            if not is_cube(path):
                raise DataError(f"{path} is neither NetCDF nor Zarr, as other files of the same option are.")
            with reading(path):
                file = CubeFile(path, keeps_chunks)
                with file.snapshot, open_cube(path) as dataset:
                    file.dtypes = {str(name): own.dtype.newbyteorder("=") for name, own in dataset.variables.items()}
                    self._parts.append(CubeFilePart(str(path), file, dataset))
        self.names = list(dict.fromkeys(str(name) for part in self._parts for name in part.dataset.variables))
        self._time, is_time = self._find_time(time_by)
        stored = [part.dataset.variables[self._time] for part in self._parts if self._time in part.dataset.variables]
        if any(variable.ndim > 1 for variable in stored):
            raise DataError(f"`time_by` names {self._time!r}, which has more than one axis in {self.origin}.")
        self._dim = next((variable.dims[0] for variable in stored if variable.dims), self._time)
        for part in self._parts:
            limits.CUBE_AXIS.check(part.dataset.sizes.get(self._dim, 1), f"The axis {self._dim!r} of {part.origin}")
        read = {part.origin: self._times_of(part) for part in self._parts if self._time in part.dataset.variables}
        self._times = {origin: times for origin, (times, _) in read.items()}
        has_values = bool(read) and all(times.dtype.kind in "iufMm" for times in self._times.values())
        self.time_name, self.time_axis = self._time if has_values else None, self._time if is_time else None
        if len(units := sorted({unit for _, unit in read.values()})) > 1:
            raise DataError(f"The files of {self.origin} count {self._time!r} in different ways: {listed(units)}.")
        self.has_dates = any("calendar" in unit for unit in units)
        self.calendar = "".join(units).partition("days of the calendar ")[2] or None
        self.trained_on: Callable[[list[str]], list[str]] = lambda names: []
        """Returns those of some names that a checkpoint has as inputs."""
        self._with_steps: set[str] = set()
        self._loaded: tuple[str, np.ndarray] | None = None
        """The first variable that was loaded, and its times."""

    @property
    def default_names(self) -> list[str]:
        """The numbers that change in time, less the coordinates, their bounds and the projection."""
        variables = [named for part in self._parts for named in part.dataset.variables.items()]
        bounds = {variable.attrs.get(key) for _, variable in variables for key in ("bounds", "climatology")}
        clocks = _WRF_TIMES if self._time in _WRF_TIMES else ()
        others = {f"{self._time}_bnds", f"{self._time}_bounds", *clocks, *placeholders(variables)} - {self._time}
        found = (
            str(name)
            for part in self._parts
            for name, variable in part.dataset.data_vars.items()
            if self._is_timed(part, name) and variable.dtype.kind in "biufc" and name not in (*bounds, self._time)
        )
        names = list(dict.fromkeys(found))
        if others := others.intersection(names):
            others = set() if is_old_run() else others.difference(self.trained_on(sorted(others)))
        return [name for name in names if name not in others]

    @property
    def scalars(self) -> list[str]:
        """The variables that are one number, less the coordinates, the projection and any time."""
        variables = [named for part in self._parts for named in part.dataset.variables.items()]
        found = [(str(name), own) for part in self._parts for name, own in part.dataset.data_vars.items()]
        found = [(name, own) for name, own in found if not own.ndim and own.dtype.kind in "biufc"]
        return [name for name, own in found if name not in placeholders(variables) and not _is_time(name, own)]

    def files_by(self, names: list[str]) -> list[list[Path]]:
        """Group the files by their values of these variables, if each file has a single value of each."""
        groups: dict[str, list[Path]] = {}
        own = [self.find(name, "series_by") for name in names if self.has(name)]
        for part, path in zip(self._parts, self._paths, strict=True):
            variables = {name: part.dataset.variables.get(name) for name in own}
            if any(one is None or one.size != 1 or self._dim in one.dims for one in variables.values()):
                return []
            key = repr([part.file.read(name, part.dataset.variables[name].dims).item() for name in own])
            groups.setdefault(key, []).append(path)
        return list(groups.values())

    @property
    def joins_files(self) -> bool:
        """Whether several files hold steps of one variable."""
        return any(len(self._owners(name)) > 1 for name in self.default_names)

    def place(self, row: int) -> str:
        wanted = self._loaded[1][row] if self._loaded and len(self._with_steps) > 1 else None
        for origin, times in () if wanted is None else self._times.items():
            if origin in self._with_steps and (found := np.flatnonzero(times == wanted)).size:
                return f"{origin}, step {found[0]}"
        return f"{self.origin}, step {row}"

    def surveyed(self, plan: Plan, spelled: Mapping[str, str], cast: Cast) -> AbstractContextManager[Survey]:
        owners = {own: self._owners(own)[0] for own in spelled.values()}
        check_aligned(owners, self._dim)
        served = [name for name in (*plan.inputs, *plan.labels) if name in spelled]
        layouts = {name: layout_of(spelled[name], owners[spelled[name]], self._dim) for name in served}
        for name, layout in layouts.items():
            if plan.known and differs_from(layout, trained := plan.known.layouts.get(name, layout)):
                refuse(
                    f"{name!r} is stored as {layout} in {self.origin}, but as {trained} in {plan.known.origin}. "
                    "Convert or turn it to match, as with xarray's `sortby` and `transpose`. If only the units' "
                    "spelling differs, spell them alike."
                )
        changing = self._changing(list(owners))
        if self.time_axis or plan.horizon:
            check_one_grid({name: self._owners(name) for name in changing}, self._dim)
        for name in list(layouts) if plan.each_file in (None, "part") else ():
            layouts |= (levels := levels_of(name, spelled[name], owners[spelled[name]], self._dim))
            if plan.known:
                check_levels(levels, self.origin, plan.known.layouts, plan.known.origin)
        return nullcontext(Survey(unchanging={n for n in spelled if spelled[n] not in changing}, layouts=layouts))

    def load(self, kinds: Mapping[str, Kind]) -> Arrays:
        owners = {name: self._owners(name) for name in kinds}
        for name, parts in owners.items():
            for part in parts:
                check_size(name, part, self._dim)
        size = sum(part.dataset.variables[name].nbytes for name, parts in owners.items() for part in parts)
        timed = self._changing(list(kinds))
        arrays = {name: self._joined(name, owners[name], size * self._among < lazy.LAZY_FROM) for name in timed}
        self._with_steps |= {part.origin for name in timed for part in owners[name]}
        if self._loaded is None:
            raise DataError(f"None of the variables that are read from {self.origin} has the axis {self._dim!r}.")
        times = self._loaded[1]
        for name in kinds.keys() - arrays.keys():
            arrays[name] = times if name == self._time else self._repeated(name, owners[name], len(times))
        return {name: as_samples(arrays[name], f"{name!r} in {self.origin}", kind) for name, kind in kinds.items()}

    def files(self) -> list[Path]:
        """One that holds only what does not change, such as a land mask, may serve every split."""
        return [part.file.path for part in self._parts if part.origin in self._with_steps]

    def _changing(self, names: list[str]) -> list[str]:
        """Return the variables that change in time. ERA5 gives those that do not an axis of one time."""
        owners = {name: self._owners(name) for name in names if name != self._time}
        timed = [name for name, parts in owners.items() if any(self._is_timed(part, name) for part in parts)]
        return [n for n in timed if len(owners[n]) > 1 or owners[n][0].dataset.sizes.get(self._dim, 1) > 1] or timed

    def _owners(self, name: str) -> list[CubeFilePart]:
        return [part for part in self._parts if name in part.dataset.variables]

    def _find_time(self, time_by: str | None) -> tuple[str, bool]:
        """Return the coordinate or axis that looks most like the time, and True; or the largest variable's first."""
        datasets = [part.dataset for part in self._parts]
        if time_by:
            is_bare = not self.has(time_by) and any(time_by in dataset.dims for dataset in datasets)
            return time_by if is_bare else self.find(time_by, "time_by"), True
        found = [
            (name not in dataset.dims, not about.ndim, folded(str(name)) not in _TIME_NAMES, str(name))
            for dataset in datasets
            for name, about in dataset.variables.items()
            if (name in dataset.coords or folded(str(name)) in _TIME_NAMES[:2])
            and about.ndim < 2
            and _is_time(name, about)
        ]
        bare = [str(dim) for dataset in datasets for dim in dataset.dims if folded(str(dim)) in _TIME_NAMES]
        if found and not (min(found)[1] and bare):
            return min(found)[-1], True
        for name in _WRF_TIMES if bare else ():
            timed = [dataset.variables for dataset in datasets if bare[0] in dataset.dims]
            if all(name in own and own[name].dims == (bare[0],) for own in timed) and not is_old_run():
                return name, True
        shaped = [variable for dataset in datasets for variable in dataset.data_vars.values() if variable.ndim]
        if not shaped:
            raise DataError(f"{self.origin} holds no variable with an axis. Variables in groups are not read.")
        return bare[0] if bare else str(max(shaped, key=lambda variable: variable.size).dims[0]), bool(bare)

    def _is_timed(self, part: CubeFilePart, name: str) -> bool:
        """A file whose time is a single value is one step."""
        dataset = part.dataset
        one_step = self._dim not in dataset.dims and self._time in dataset.variables
        return self._dim in dataset.variables[name].dims or (one_step and name in dataset.data_vars)

    def _times_of(self, part: CubeFilePart) -> tuple[np.ndarray, str]:
        """Return dates, or days since 1970 in calendars such as 360_day, or the stored numbers; and which they are."""
        xarray, variable = optional("xarray", "cubes"), part.dataset.variables[self._time]
        check_size(self._time, part, self._dim)
        times = np.atleast_1d(part.file.read(self._time, variable.dims))
        if " since " in str(variable.attrs.get("units")):
            about = {key: variable.attrs[key] for key in ("units", "calendar") if key in variable.attrs}
            with suppress(ValueError, OverflowError), warnings.catch_warnings():  # xarray refuses "months since".
                warnings.simplefilter("ignore", xarray.SerializationWarning)
                dates = xarray.decode_cf(xarray.Dataset({"dates": ("step", times, about)}))["dates"].values
                if dates.dtype.kind == "M":
                    return dates.astype("M8[us]"), "the standard calendar"
                count = optional("cftime", "cubes").date2num
                if dates[0].calendar in _REAL_CALENDARS and not is_old_run():  # They are too far off for nanoseconds.
                    dates = np.asarray(count(dates, "microseconds since 1970-01-01"), np.int64).view("M8[us]")
                    return np.where(np.isnan(times), np.datetime64("NaT", "us"), dates), "the standard calendar"
                days = count(dates, "days since 1970-01-01")
                return np.asarray(days, np.float64), f"days of the calendar {dates[0].calendar}"
        if times.dtype.kind in "OSU":
            with suppress(ValueError):
                texts = [text.strip().replace("_", "T") for text in times.astype(str).tolist()]
                return np.array(texts, "M8[us]"), "the standard calendar"
        return times, str(variable.attrs.get("units", "plain numbers"))

    def _joined(self, name: str, parts: list[CubeFilePart], remember: bool) -> Array:
        for part in parts:
            if not self._is_timed(part, name) or (self._times and part.origin not in self._times):
                raise DataError(f"{name!r} has no {self._time!r} in {part.origin}, as it has in other files.")
        own = self._times
        parts = sorted(parts, key=lambda part: tuple(own[part.origin][:1])) if own else parts
        dims = tuple(dim for dim in parts[0].dataset.variables[name].dims if dim != self._dim)
        for part in parts[1:]:
            check_alike(name, dims, parts[0], part)
        check_units(name, parts)
        array = stacked({part.origin: self._array(part, name, dims, remember) for part in parts}, name)
        times = np.concatenate([own[part.origin] for part in parts]) if own else np.arange(len(array))
        if len(parts) > 1 and own:
            origins = np.repeat([p.origin for p in parts], [len(own[p.origin]) for p in parts])
            refuse_overlap(name, times, origins, self.calendar)
        first, known = self._loaded = self._loaded or (name, times)
        if not same_times(times, known):
            odd = np.setxor1d(times, known)
            how = f"only one has {spelled_times(odd[:1])[0]}" if odd.size else "they come in another order"
            raise DataError(f"{first!r} and {name!r} in {self.origin} have different times: {how}. Is a file missing?")
        return array

    def _array(self, part: CubeFilePart, name: str, dims: tuple[str, ...], remember: bool) -> Array:
        variable = part.dataset.variables[name]
        if self._dim not in variable.dims:
            return OneStep(part.file, name, variable, dims)
        if not dims or variable.dtype.kind not in "biufc":
            return part.file.read(name, (self._dim, *dims))
        return CubeArray(part.file, name, variable, (self._dim, *dims), remember)

    def _repeated(self, name: str, parts: list[CubeFilePart], count: int) -> Array:
        """Give every step a variable that does not change in time, such as the height of the land."""
        dims = parts[0].dataset.variables[name].dims
        values = parts[0].file.read(name, dims)
        check_units(name, parts)
        for part in parts[1:]:
            check_alike(name, dims, parts[0], part)
            if not np.array_equal(values, part.file.read(name, dims), equal_nan=values.dtype.kind == "f"):
                raise DataError(f"{name!r} has no axis of time, but differs in {parts[0].origin} and {part.origin}.")
        values = values.take(0, dims.index(self._dim)) if self._dim in dims else values
        return ChosenRows(np.array(values[None], order="C"), np.zeros(count, np.int64))


def _is_time(name: Any, variable: Any) -> bool:
    about = variable.attrs
    return " since " in str(about.get("units")) or about.get("axis") == "T" or folded(str(name)) in _TIME_NAMES
