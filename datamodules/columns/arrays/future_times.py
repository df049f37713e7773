"""Give the steps that a forecast covers their times: those of the rows of the future, or else the calendar's."""

from dataclasses import replace

import numpy as np

from datamodules.columns.arrays.calendar import Calendar
from datamodules.columns.arrays.clock import stored_time
from datamodules.columns.arrays.future_rows import SeriesRows
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.time_step import ROWS
from datamodules.columns.arrays.timeline import spelled
from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.index.vectors import ranges

_HALF_A_DAY = np.timedelta64(12, "h")


def steps_ahead(known: SeriesRows, later: SeriesRows | None, owners: Ints, plan: Plan) -> tuple[Ints, np.ndarray, Ints]:
    """For each series and step ahead, return its row among the `later` ones or -1, and its time or number.

    The last result says how many steps ahead each of the `later` rows lies.
    """
    lengths, ahead = known.timeline.series_lengths, np.arange(1, (plan.horizon or 0) + 1)
    counts, order = np.bincount(owners, minlength=len(lengths)), np.argsort(owners, kind="stable")
    lasts = known.stops - 1 + counts.cumsum() - counts
    # From here on, rows are numbered with each series' future after its past.
    rows, owners, firsts = ranges(lasts + 1, counts), owners[order], np.repeat(counts.cumsum() - counts, counts)
    strides, calendar = np.ones(len(rows), np.int64), None
    if (times := known.timeline.times) is not None:
        if later:
            times = _joined_times(known, later, owners, order)
        stated = plan.default("time_step", plan.time_step, bool) or None
        calendar = Calendar(times, lengths + counts, stated, known.timeline.step, known.timeline.zone)
        if stated != ROWS:
            strides = calendar.steps_to_next(rows - 1).astype(np.int64)
            if later and 2 * np.count_nonzero(strides) < len(strides):
                raise DataError(
                    f"Most rows of the future in {later.steps.origin} are closer in time than the steps that the model "
                    "forecasts. Give one row for each step."
                )
            strides = np.maximum(strides, 1)
    steps = strides.cumsum() - (strides.cumsum() - strides)[firsts]
    distances = steps[np.argsort(order)]
    within = steps <= len(ahead)
    cells = owners[within], steps[within] - 1
    slots, anchors = np.full((len(lengths), len(ahead)), -1), np.repeat(lasts[:, None], len(ahead), 1)
    slots[cells], anchors[cells] = order[within], rows[within]
    if calendar is None or times is None:
        return slots, np.broadcast_to(ahead, slots.shape), distances
    anchors, passed = np.maximum.accumulate(anchors, 1), np.maximum.accumulate(np.where(slots < 0, 0, ahead), 1)
    return slots, np.where(slots < 0, calendar.later(anchors, ahead - passed), times[anchors]), distances


def _joined_times(known: SeriesRows, later: SeriesRows, owners: Ints, order: Ints) -> np.ndarray:
    past, future = known.timeline.times, later.timeline.times
    assert past is not None
    if future is None or (future.dtype.kind in "Mm") != (past.dtype.kind in "Mm"):
        raise DataError(f"{later.steps.origin} has other kinds of times than {known.steps.origin}. Write them alike.")
    ends, future = past[known.stops[owners] - 1], future[order]
    if (early := np.flatnonzero(future <= ends)).size:
        end, first = spelled(np.array([ends[early[0]], future[early[0]]]), known.timeline.zone)
        raise DataError(
            f"{known.called(np.unique(owners[early]))} has labels up to {end}, so {first} in {later.steps.origin} is "
            "not in its future. Remove the rows that overlap from one of them. To look back on rows without labels, "
            "leave `predict_on` unset."
        )
    return np.insert(past.astype(np.result_type(past, future)), known.stops[owners], future)


def as_written(rows: SeriesRows, store: SampleStore, plan: Plan, is_local: bool | None) -> tuple[SeriesRows, bool]:
    """Times that have a zone or offsets are read in UTC. Make them local again if they keep one time of day.

    `is_local` settles that, unless it is None, and is returned.
    """
    timeline, times = rows.timeline, rows.timeline.times
    if plan.time_zone or store.has_dates or times is None or times.dtype.kind != "M":
        return rows, False
    real = np.ones(len(times), bool) if timeline.filled is None else ~timeline.filled
    stored = np.full(rows.stored.max() + 1, times[0], "M8[us]")
    stored[rows.stored[real]] = times[real]
    if (offsets := store.offsets(stored_time(store, plan), stored)) is None:
        return rows, False
    local = times + offsets[rows.stored]
    of_day = (local - local.astype("M8[D]"))[real]
    if not (is_local or (is_local is None and (of_day == of_day[0]).all())):
        return rows._replace(timeline=replace(timeline, zone="UTC")), False
    local = np.where(real, local, (local - of_day[0] + _HALF_A_DAY).astype("M8[D]") + of_day[0])
    return rows._replace(timeline=replace(timeline, times=local)), True
