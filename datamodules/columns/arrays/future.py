"""Make one window for each series, whose look-back ends at its last label, as `predict_on: future` asks."""

import warnings
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from datamodules.columns.arrays.forecasting import cut_windows
from datamodules.columns.arrays.future_rows import SeriesRows, as_they_are, future_rows, ordered_rows, read_steps
from datamodules.columns.arrays.future_times import as_written, steps_ahead
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import ChosenRows, stacked
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.timeline import Timeline, spelled
from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.rows.tables.names import listed

STEP = "step"
"""The heading that stands in for a time."""


@dataclass(eq=False)
class FutureSource(ArraySource):
    """Windows without labels, which know what they forecast."""

    steps_ahead: dict[str, np.ndarray] = field(default_factory=dict)
    """The time of each window's steps ahead, and perhaps their ids, as text of shape (windows, horizon)."""
    is_of_path: bool = False
    """Whether they look back into `path`, so that their series are the training data's."""
    unpredicted: str = ""
    """As `LeavesRowsOut` has it."""


class Data(NamedTuple):
    """A store, how to read it, and its rows of the future."""

    store: SampleStore
    plan: Plan
    future: np.ndarray | None
    """Marks those rows, if there are any."""

    @classmethod
    def of(cls, store: SampleStore, plan: Plan) -> "Data":
        """Find the rows of the future."""
        if not any(store.has(plan.stored(label)) for label in plan.labels):
            names = [*map(plan.stored, [*plan.future_inputs, *plan.series_by]), *store.default_names, *store.names]
            name = store.find(next(filter(store.has, names)), "inputs")
            return cls(store, plan, np.ones(store.count_rows(name), bool))
        return cls(store, plan, future_rows(store, plan, plan.labels).marks)

    @property
    def has_past(self) -> bool:
        """Whether any row has a label."""
        return self.future is None or not self.future.all()


def future_windows(past: Data, ahead: Data, is_of_path: bool) -> FutureSource:
    """Forecast the series of `ahead`, from their look-backs in `past`. Mostly the two are the same."""
    plan, horizon = past.plan, past.plan.horizon or 0
    if not past.has_past:
        raise DataError(
            f"No row of {past.store.origin} has a value of {listed(plan.labels)}, so there is nothing to forecast "
            "from. Give each series' past before these rows, or as `path`."
        )
    known = read_steps(past.store, plan, None if past.future is None else ~past.future)
    later = None if ahead.future is None else ordered_rows(ahead.store, ahead.plan, ahead.future)
    known, is_local = as_written(known, past.store, plan, None)
    later = later and as_written(later, ahead.store, ahead.plan, is_local)[0]
    owners = _owners(known, later, plan) if later else np.empty(0, np.int64)
    series = np.arange(len(known.names)) if ahead is past else np.unique(owners)
    if plan.drops_rows:
        _check_last_rows(past, known, series)
    _check_lookbacks(known, series, plan)
    slots, times, distances = steps_ahead(known, later, owners, plan)
    slots, times = slots[series], times[series]
    if ahead is not past and (missed := (slots < 0).all(1)).any():
        raise DataError(
            f"{known.called(series[missed])} is forecast up to {spelled(times[missed, -1], known.timeline.zone)[0]}, "
            f"and its rows in {ahead.store.origin} all lie later. Add the rows between to `path`, with their labels."
            f"{_others(not missed.all())}"
        )
    source = FutureSource(
        {}, {}, {}, known.steps.origin, plan.precision, precise=known.steps.precise, is_of_path=is_of_path
    )
    heading = "time" if plan.dates and not past.store.has(plan.dates.name) else _time_name(plan)  # pandas' index.
    source.steps_ahead = {heading: spelled(times.ravel(), known.timeline.zone).reshape(times.shape)}
    if later and (ids := later.steps.row_ids):
        source.steps_ahead[ids.column] = np.where(slots < 0, "", ids.values[slots])
    rows = known.stops[series, None] + np.arange(-(plan.lookback or 1), horizon if plan.future_inputs else 0)
    rows = np.minimum(rows, known.stops[series, None] - 1)
    places, stored = np.empty((2, 0), np.int64)
    if plan.future_inputs:
        _check_covered(known, series, slots, times, ahead)
        assert later
        places, stored = np.arange(rows.size).reshape(rows.shape)[:, -horizon:].ravel(), later.stored[slots.ravel()]
    joined_inputs(source, known, rows.ravel(), places, ahead, stored)
    source.timeline = _timeline(known.timeline, rows, plan.lookback or 1, times)
    cut_windows(source, {}, replace(plan, stride=1))
    source.pack()
    if later and (later.steps.row_ids or ahead is not past) and (beyond := np.flatnonzero(distances > horizon)).size:
        first = later.stored[beyond].min()
        source.unpredicted = (
            f"{len(beyond):,} of the {len(distances):,} rows of the future in {ahead.store.origin} are not forecast, "
            f"since they lie over {horizon:,} steps after their series' last label. The first is "
            f"{ahead.store.place(int(first))}. To reach them all, train with a `horizon` of {distances.max():,}."
        )
        warnings.warn(source.unpredicted, stacklevel=2)
    return source


def joined_inputs(source: ArraySource, known: SeriesRows, rows: Ints, places: Ints, ahead: Data, stored: Ints) -> None:
    """Give a source these known steps. At some places among them, future inputs come from `stored` rows ahead."""
    parts, picks = [known.steps], rows.copy()
    if stored.size:
        steps, own = _read_ahead(ahead, stored)
        parts, picks[places] = [known.steps, steps], known.stops[-1] + own
    for name in known.steps.inputs:
        is_known = name in ahead.plan.future_inputs
        _join(source, name, parts if is_known else parts[:1], picks if is_known else rows)
    source.schema, source.is_raw = known.steps.schema, any(part.is_raw for part in parts)
    source.losses = [loss for part in parts for loss in part.losses]


def _owners(known: SeriesRows, later: SeriesRows, plan: Plan) -> Ints:
    """Return the known series that each row of the future goes on from."""
    places = {name: place for place, name in enumerate(known.names)}
    owners = np.array([places.get(name, -1) for name in later.names])
    if (new := np.flatnonzero(owners < 0)).size:
        raise DataError(
            f"{later.called(new)} has no label in {known.steps.origin}, and a forecast looks back on "
            f"{plan.lookback or 1:,} steps. Add those.{_others(len(new) < len(owners))}"
        )
    return np.repeat(owners, later.timeline.series_lengths)


def _others(are_any: bool) -> str:
    advice = " To forecast only the other series, give their rows of the future alone as `test_path`, and the past as "
    return f"{advice}`path`." if are_any else ""


def _check_last_rows(past: Data, known: SeriesRows, series: Ints) -> None:
    """Refuse to forecast from an earlier step, or not at all, because `missing` has dropped a row."""
    whole = ordered_rows(past.store, past.plan, None if past.future is None else ~past.future)
    others = set(known.names) - {known.names[number] for number in series.tolist()}
    dropped = ~np.isin(lasts := whole.stored[whole.stops - 1], known.stored[known.stops - 1])
    if (cut := np.flatnonzero(dropped & [name not in others for name in whole.names])).size:
        raise DataError(
            f"{whole.called(cut)} has its last label at {past.store.place(int(lasts[cut[0]]))}, which `missing: drop` "
            "leaves out, so no forecast can start there. Fill it in, or set `missing` to impute."
        )


def _check_lookbacks(known: SeriesRows, series: Ints, plan: Plan) -> None:
    timeline, lookback = known.timeline, plan.lookback or 1
    lengths = timeline.series_lengths[series]
    if (short := lengths < lookback).any():
        raise DataError(
            f"{known.called(series[short])} has {lengths[short][0]:,} steps up to its last label, and a forecast looks "
            f"back on {lookback:,}. Add earlier rows, or train with a shorter `lookback`.{_others(not short.all())}"
        )
    stops = known.stops[series]
    starts = timeline.bounds[timeline.bounds.searchsorted(stops) - 1]
    if (broken := stops - starts < lookback).any():
        times = timeline.times
        where = "" if times is None else f", before {spelled(times[starts[broken][:1]], timeline.zone)[0]}"
        raise DataError(
            f"{known.called(series[broken])} has a gap in the last {lookback:,} steps, which its forecast looks back "
            f"on{where}. To fill the gap, set `on_gap` to impute. To pass over gaps such as weekends, set `time_step` "
            f"to `rows`.{_others(not broken.all())}"
        )


def _check_covered(known: SeriesRows, series: Ints, slots: Ints, times: np.ndarray, ahead: Data) -> None:
    """A future input is never carried forward, since a plan that names no promotion has none."""
    absent, plan = slots < 0, ahead.plan
    if absent.any():
        lacking = np.flatnonzero(absent.any(1))
        when = spelled(times[absent], known.timeline.zone)[0]
        when = f"step {when} ahead" if known.timeline.times is None else when
        where = "" if ahead.store.origin == known.steps.origin else f" in {ahead.store.origin}"
        raise DataError(
            f"{known.called(series[lacking])} has no row for {when}{where}, and the model needs its "
            f"{listed(plan.future_inputs)}. After a series' last label, add a row with empty labels for each of the "
            f"{plan.horizon:,} steps of `horizon`.{_others(len(lacking) < len(series))}"
        )


def _read_ahead(ahead: Data, wanted: Ints) -> tuple[ArraySource, Ints]:
    """Return the future inputs of these stored rows, and each one's place in them. Other rows need have none."""
    assert ahead.future is not None
    (marks := np.zeros_like(ahead.future))[wanted] = True
    plan = replace(as_they_are(ahead.plan), inputs=ahead.plan.future_inputs)
    steps, stored, *_ = read_steps(ahead.store, plan, marks)
    if (dropped := np.setdiff1d(wanted, stored)).size:
        raise DataError(
            f"{ahead.store.place(int(dropped[0]))} lacks one of the `future_inputs`, so its series cannot be forecast. "
            "Fill it in, or set `missing` to impute."
        )
    order = np.argsort(stored)
    return steps, order[stored.searchsorted(wanted, sorter=order)]


def _join(source: ArraySource, name: str, parts: list[ArraySource], rows: Ints) -> None:
    """Give the source these steps of an input, from those of the parts one after another."""
    if name not in parts[0].spellings:
        steps = stacked({part.origin + " ahead" * n: part.inputs[name] for n, part in enumerate(parts)}, name)
        source.inputs[name] = steps.take(rows, 0) if isinstance(steps, np.ndarray) else ChosenRows(steps, rows)
        return
    each = [np.array(["", *part.spellings[name]], object)[np.asarray(part.inputs[name])] for part in parts]
    texts = np.concatenate(each)[rows]
    spellings, codes = np.unique(np.append("", texts), return_inverse=True)
    source.inputs[name], source.spellings[name] = codes[1:].reshape(texts.shape), spellings[1:].tolist()


def _time_name(plan: Plan) -> str:
    return plan.dates.name if plan.dates else plan.time_by or STEP


def _timeline(known: Timeline, rows: Ints, lookback: int, ahead: np.ndarray) -> Timeline:
    """Return a timeline with one run for each window."""
    count, span = rows.shape
    times = None if known.times is None else known.times[rows]
    if times is not None and span > lookback:
        times = np.hstack([times[:, :lookback], ahead])
    runs = known.bounds.searchsorted(rows[:, -1], "right") - 1
    return replace(
        known,
        bounds=np.arange(count + 1) * span,
        series_lengths=np.full(count, span),
        moments=np.tile(np.arange(span), count),
        times=None if times is None else times.ravel(),
        series={name: ids[runs] for name, ids in known.series.items()},
        about_gaps="",
        filled=None if known.filled is None else known.filled[rows.ravel()],
        empty={name: marks[rows.ravel()] for name, marks in known.empty.items()},
    )
