"""Describe a source in time to `inspect`, whether or not it is cut into windows."""

import math
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np

from datamodules.columns.arrays.assembly import OpenedArrays
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import Arrays, row_bytes, steps_of
from datamodules.columns.arrays.shared_times import LabelTimes
from datamodules.columns.arrays.timeline import Timeline, arrange, in_order, spelled
from datamodules.errors import DataModuleError
from datamodules.index import Floats, Ints
from datamodules.loader.series import Series

_READ_AT_ONCE = 1 << 24
_DAYS_IN_A_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366}


def shown_series(opened: OpenedArrays, plan: Plan) -> Series | None:
    """Return None if the data has no time."""
    source, times, rows, has_steps = opened.source, opened.label_times, None, True
    assert source
    if plan.horizon or (times is None and source.moments is not None and (np.diff(source.moments) == 1).all()):
        count = len(steps_of(next(iter(source.inputs.values()))))
        timeline = source.timeline or Timeline(np.array([0, count]), np.array([count]))
    elif times is not None:
        rows, timeline, has_steps = _arranged(times, plan)
    else:
        return None
    bounds = np.append(0, np.cumsum(timeline.series_lengths))
    ids = [[f"{name} {one}" for one in own.tolist()] for name, own in timeline.series_of(bounds[:-1]).items()]
    arrays = {name: steps_of(array) for name, array in source.outputs.items() if name != source.class_label}
    if not source.outputs:
        numbers = (name for name in source.inputs if source.schema.forms.get(name, "numbers") == "numbers")
        arrays = {name: steps_of(source.inputs[name]) for name in numbers}
    steps = np.arange(bounds[-1]) if timeline.moments is None else timeline.moments
    steps = steps if timeline.times is None else timeline.times
    zone, calendar = (timeline.zone, None) if steps.dtype.kind == "M" else (None, timeline.zone)
    (on_axis, unit), places = _axis(steps, calendar), np.arange(len(source))
    if rows is not None:
        places[rows] = np.arange(len(rows))
    return Series(
        origin=source.origin,
        names=list(map(", ".join, zip(*ids, strict=True))) or [""],
        bounds=bounds,
        times=steps,
        gaps=np.setdiff1d(timeline.bounds, bounds) if has_steps else None,
        filled=timeline.filled,
        starts=places.__getitem__,
        lookback=(plan.lookback or 1) if plan.horizon else 0,
        horizon=plan.horizon or 1,
        labels=list(arrays),
        values=partial(_values, arrays, rows, timeline),
        fields=frozenset(name for name, array in arrays.items() if math.prod(array.shape[1:]) > 1),
        step_bytes=max(map(row_bytes, arrays.values()), default=1),
        spelled=partial(spelled, zone=timeline.zone),
        on_axis=on_axis,
        unit=zone or unit,
        zone=zone,
    )


def _axis(times: np.ndarray, calendar: str | None) -> tuple[Callable[[np.ndarray], np.ndarray], str]:
    """A simulation's calendar, and its dates near the year 1 or past 9999, are drawn as years."""
    if calendar:
        days = _DAYS_IN_A_YEAR.get(calendar, 365.25)
        return lambda own: 1970 + own / days, f"year, in the calendar {calendar}"
    if times.dtype.kind == "m":
        return lambda own: own / np.timedelta64(1, "s"), "seconds"
    if times.dtype.kind != "M":
        return np.asarray, "time"
    first, last = 1970 + np.array([times.min(), times.max()]).astype("M8[Y]").astype(np.int64)
    if first >= 1000 and last < 9000:
        return np.asarray, ""
    return lambda own: 1970 + own.astype("M8[s]").astype(np.int64) / (86_400 * 365.2425), "year"


def _arranged(times: LabelTimes, plan: Plan) -> tuple[Ints, Timeline, bool]:
    """Put samples that are no windows in order. The last result says whether each has a time of its own."""
    ids = {name: own[times.owners] for name, own in zip(plan.series_by, times.series, strict=False)}
    count = len(times.rows)
    try:
        order, timeline = arrange(count, times.times, ids, None, plan.time_step, None, times.origin, str, times.zone)
        return times.rows if order is None else times.rows[order], timeline, True
    except DataModuleError:  # Without windows, times may repeat.
        order, _, same_series = in_order(count, times.times, ids, None, str)
    bounds = np.concatenate([[0], np.flatnonzero(~same_series) + 1, [count]])
    ids = {name: own[order[bounds[:-1]]] for name, own in ids.items()}
    return times.rows[order], Timeline(bounds, np.diff(bounds), None, times.times[order], ids, zone=times.zone), False


def _values(arrays: Arrays, rows: Ints | None, timeline: Timeline, name: str, steps: Ints) -> tuple[Floats, np.ndarray]:
    array, means = arrays[name], []
    size = max(_READ_AT_ONCE // row_bytes(array), 1)
    for part in np.split(steps if rows is None else rows[steps], range(size, len(steps), size)):
        values = array.take(part, 0).reshape(len(part), -1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # A step with no value has no mean, and is not drawn.
            means.append(np.nanmean(np.abs(values) if values.dtype.kind == "c" else values, 1, np.float64))
    filled = np.zeros(len(steps), bool) if timeline.filled is None else timeline.filled[steps]
    if name in timeline.empty:
        filled = filled | timeline.empty[name][steps].reshape(len(steps), -1).any(1)
    return np.concatenate(means), filled
