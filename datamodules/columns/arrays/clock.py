"""Settle what a store's times mean: dates that are written as numbers, their zone, and where a split's date lies."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import Array, Arrays, in_memory
from datamodules.columns.arrays.read.store import SampleStore, Survey
from datamodules.columns.arrays.time_step import ROWS, commonest, parse_step
from datamodules.columns.arrays.timeline import series_numbers
from datamodules.columns.arrays.zones import local_times, moments_in, readings
from datamodules.errors import OptionError
from datamodules.extras import optional
from datamodules.index import Ints
from datamodules.rows.tables.dates import read_compact_dates, read_date

_HOUR, _DAY = 3_600_000_000, 86_400_000_000
_NO_DATES = "Name a column of dates in `time_by`"


class Clock(NamedTuple):
    """A store's times, as they are stepped through and compared."""

    times: np.ndarray | None
    zone: str | None
    """The zone to write them in, if they are moments in UTC, or the calendar whose days they count."""
    keeps_local: bool | None
    """With `time_zone`, whether they are local times instead, since the steps keep the time of day as daily ones do."""
    starts: dict[str, Any]
    """For each split's option that is a date, its first time, or why it has none."""


def read_clock(given: Array | None, series: Sequence[Array], kept: Any, store: SampleStore, plan: Plan) -> Clock:
    """Read the times as they are stored. `kept` marks the rows that count, unless all do."""
    times = None if given is None else in_memory(given, "`time_by`")
    is_counted = store.has_dates or not isinstance(plan.time_step, str | None)
    if times is not None and times.size and times.dtype.kind in "iuf" and not is_counted:
        dates = read_compact_dates(times.reshape(-1))
        times = dates.reshape(times.shape) if dates.dtype.kind == "M" and plan.reads_compact_dates() else times
    if times is None or times.dtype.kind != "M":
        if plan.time_zone and (times is not None or plan.horizon or (plan.is_cut and not plan.known)):
            raise OptionError(f"`time_zone` is set, but {store.origin} has no dates as its time. {_NO_DATES}.")
        starts = {option: _start_in_calendar(date, store) for option, date in plan.split_dates.items()}
        has_calendar = store.calendar and times is not None and stored_time(store, plan) == store.time_name
        return Clock(times, store.calendar if has_calendar else None, None, starts)
    if not (plan.time_zone or plan.split_dates) or not times.size or np.isnat(times).any():
        return Clock(times, None, None, {})
    stored = times.reshape(-1).astype(np.promote_types(times.dtype, "M8[s]"), copy=False)
    zone, keeps_local = plan.time_zone, None
    rows = np.arange(len(stored)) if kept is None else np.flatnonzero(kept)
    offsets = store.offsets(stored_time(store, plan), stored)
    moments: np.ndarray | None = None if offsets is None else stored
    local = stored if offsets is None else local_times(stored, zone) if zone else stored + offsets
    if zone:
        columns = (in_memory(array, "`series_by`").reshape(-1) for array in series)
        ids = series_numbers(len(stored), (values for values in columns if len(values) == len(stored)))
        if (keeps_local := plan.known.keeps_local if plan.known else None) is None:
            keeps_local = _keeps_local(local[rows], None if moments is None else moments[rows], ids[rows], zone, plan)
        if moments is None and not keeps_local:
            moments = moments_in(local, zone, ids, rows, store.place, bool(plan.horizon))
    read = local if keeps_local or moments is None else moments
    starts = {option: _start(date, read, local, moments, zone) for option, date in plan.split_dates.items()}
    return Clock(read.reshape(times.shape), None if keeps_local else zone, keeps_local, starts)


def dated_inputs(clock: Clock, store: SampleStore, plan: Plan, survey: Survey) -> Arrays:
    """Return a table's inputs that are its time, in days since 1970, if a zone has changed what that means."""
    names = [name for name, form in survey.forms.items() if form == "dates" and clock.keeps_local is not None]
    if clock.times is None or not names:
        return {}
    days = (clock.times.reshape(-1, 1) - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return {name: days for name in names if store.find(plan.stored(name), "inputs") == stored_time(store, plan)}


def stored_time(store: SampleStore, plan: Plan) -> str:
    """Return the store's name for the time that the plan reads."""
    return plan.dates.name if plan.dates else store.find(plan.stored(plan.time_by or ""), "time_by")


def _keeps_local(local: np.ndarray, moments: np.ndarray | None, ids: Ints, zone: str, plan: Plan) -> bool:
    """Whether steps of over an hour are more regular by the clock than in UTC. In a tie, those of days are."""
    if isinstance(plan.time_step, str) and plan.time_step != ROWS:
        try:
            parse_step(plan.time_step).nanos  # noqa: B018
        except ValueError:  # Business days and hours, and months, are the clock's.
            return True
    order = np.lexsort((local, ids))
    by_clock = np.diff(local[order]).astype("m8[us]").view(np.int64)
    if not (inner := (np.diff(ids[order]) == 0) & (by_clock > 0)).any():
        return bool((local == local.astype("M8[D]")).all())
    if (step := int(commonest(by_clock[inner].astype(float)))) <= _HOUR:
        return False
    in_utc = np.diff((readings(local, zone)[0] if moments is None else moments)[order]).astype("m8[us]").view(np.int64)
    uneven = [np.count_nonzero(own[inner] % (_DAY if step >= _DAY - _HOUR else step)) for own in (by_clock, in_utc)]
    return bool(uneven[0] < uneven[1] or (uneven[0] == uneven[1] and step >= _DAY - _HOUR))


def _start(date: str, times: np.ndarray, local: np.ndarray, moments: np.ndarray | None, zone: str | None) -> Any:
    """Return the first of the times from a date on. One without an offset is a local time."""
    start, offset = read_date(date)
    if offset is not None and (zone or moments is not None):
        return local_times(np.array([start - offset]), zone)[0] if zone and times is local else start - offset
    if offset:
        return "it has an offset, and the data's times have none. Leave it out, or name their zone in `time_zone`"
    if times is local:
        return start
    if zone and not np.isnat(first := readings(np.array([start]), zone)[0][0]):
        return first
    later = local >= start
    return times[later].min() if later.any() else times.max() + (start - local.max())


def _start_in_calendar(date: str, store: SampleStore) -> Any:
    """Return a date as the times of a cube with a calendar such as 360_day count it."""
    if not store.calendar:
        return f"{store.origin} has no dates as its time. {_NO_DATES}, or give a count or a fraction"
    start, offset = read_date(date)
    moment: Any = (start if offset is None else start - offset).item()
    cftime, parts = optional("cftime", "cubes"), moment.timetuple()[:6]
    with suppress(ValueError):
        return cftime.date2num(cftime.datetime(*parts, calendar=store.calendar), "days since 1970-01-01")
    return f"the calendar {store.calendar} has no such day. Give another"
