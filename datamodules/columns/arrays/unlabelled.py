"""Read `test_path` without its labels, for the windows that `predict` gives by default."""

from dataclasses import replace

import numpy as np

from datamodules.columns.arrays.assembly import assemble
from datamodules.columns.arrays.forecasting import NoWindowError, cut_windows
from datamodules.columns.arrays.future import Data, joined_inputs
from datamodules.columns.arrays.future_rows import assemble_past, future_rows, ordered_rows, read_steps
from datamodules.columns.arrays.future_times import steps_ahead
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.timeline import Timeline
from datamodules.errors import DataError
from datamodules.index import Ints, as_array
from datamodules.loader.row_ids import RowIds


def unlabelled_samples(store: SampleStore, plan: Plan) -> ArraySource | None:
    """A stretch of a series that could be scored has its test windows, and any other has every window of inputs."""
    bare = replace(plan, labels=(), weights={}, stratify_by=None)
    if not plan.horizon:
        return assemble(store, bare, plan.known).source
    others = [label for label in plan.labels if label not in plan.inputs]
    if absent := [name for name in plan.labels if name not in others and not store.has(plan.stored(name))]:
        raise DataError(
            f"{store.origin} lacks {absent[0]!r}, which the model looks back on. Add that {store.noun}; or, if these "
            "are the rows to forecast, set `predict_on` to future."
        )
    # A row without labels is a step if it has the inputs, and so the model can look back on it.
    past = [name for name in plan.inputs if name not in plan.future_inputs] if others == list(plan.labels) else []
    by = [name for name in (*plan.labels, *past) if store.has(plan.stored(name))]
    future = future_rows(store, bare, by).marks if plan.future_inputs and by else None
    try:
        if future is not None and not future.all():
            source, is_scored = _into_the_future(Data(store, plan, future))
        else:
            opened = assemble_past(store, bare, plan.known, [*plan.labels, *past])
            assert opened.source
            if not (source := opened.source).timeline:
                return source
            is_scored = _are_scored(store, plan, source.timeline, opened.rows)
    except NoWindowError as error:
        raise NoWindowError(f"{error} To forecast past the last label, set `predict_on` to future.") from error
    timeline, lookback = source.timeline, plan.lookback or 1
    assert timeline
    span, whole = lookback + plan.horizon * bool(plan.future_inputs), range(timeline.length)
    tested = as_array(timeline.windows(lookback, plan.horizon, plan.stride, whole))
    every = as_array(timeline.windows(span, 0, plan.stride, whole))
    runs = [timeline.bounds.searchsorted(windows, "right") - 1 for windows in (tested, every)]
    source.usable_indices = np.union1d(tested[is_scored[runs[0]]], every[~is_scored[runs[1]]])
    return source


def _are_scored(store: SampleStore, plan: Plan, timeline: Timeline, rows: Ints | None) -> np.ndarray:
    """Mark the runs that have the steps and the labels for a test window. `rows` has the stored row of each step."""
    others = [label for label in plan.labels if label not in plan.inputs]
    is_scored = np.diff(timeline.bounds) >= (plan.lookback or 1) + (plan.horizon or 0)
    if not all(store.has(plan.stored(label)) for label in others):
        return np.zeros_like(is_scored)
    rows = np.arange(timeline.bounds[-1]) if rows is None else rows
    for marks in store.lacking(plan, others).values():
        if marks.dtype == bool:
            is_scored &= ~np.logical_or.reduceat(marks.take(rows, 0), timeline.bounds[:-1])
    return is_scored


def _into_the_future(data: Data) -> tuple[ArraySource, np.ndarray]:
    """Cut windows, and mark the runs that are scored. The others go on over their series' rows of the future."""
    store, plan, future = data
    assert future is not None
    known = read_steps(store, plan, ~future)
    timeline, count = known.timeline, known.stops[-1]
    is_scored = _are_scored(store, plan, timeline, known.stored)
    ends_scored = is_scored[timeline.bounds.searchsorted(known.stops) - 1]
    numbers = {name: number for number, name in enumerate(known.names) if not ends_scored[number]}
    later = ordered_rows(store, plan, future)
    owners = np.repeat([numbers.get(name, -1) for name in later.names], later.timeline.series_lengths)
    at, stored, times = np.empty(0, np.int64), np.empty(0, np.int64), timeline.times
    if (owners >= 0).any():
        later = ordered_rows(store, plan, np.isin(np.arange(len(future)), later.stored[owners >= 0]))
        owners = np.repeat([numbers[name] for name in later.names], later.timeline.series_lengths)
        slots, ahead, _ = steps_ahead(known, later, owners, plan)
        taken = np.logical_and.accumulate(slots >= 0, 1)
        at, stored = np.repeat(known.stops, taken.sum(1)), later.stored[slots[taken]]
        times = None if times is None else np.insert(times.astype(ahead.dtype), at, ahead[taken])
    rows = np.insert(np.arange(count), at, at - 1)
    source = ArraySource({}, {}, {}, store.origin, plan.precision, precise=known.steps.precise)
    joined_inputs(source, known, rows, at + np.arange(len(at)), data, stored)
    source.timeline = replace(
        timeline,
        bounds=timeline.bounds + at.searchsorted(timeline.bounds, "right"),
        series_lengths=np.diff(known.stops + at.searchsorted(known.stops, "right"), prepend=0),
        moments=None if timeline.moments is None else timeline.moments[rows],
        times=times,
        filled=None if timeline.filled is None else timeline.filled[rows],
        empty={name: marks[rows] for name, marks in timeline.empty.items()},
    )
    if ids := known.steps.row_ids:
        source.row_ids = RowIds(ids.column, ids.values[rows[(plan.lookback or 1) - 1 :]])
    cut_windows(source, {}, plan)
    source.pack()
    return source, is_scored
