"""Find the rows of the future: those after a series' last label. They are no steps of any split."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from datamodules.columns.arrays.assembly import OpenedArrays, assemble
from datamodules.columns.arrays.forecasting import NoWindowError
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import Array, Arrays
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.schema import Schema
from datamodules.columns.arrays.time_step import ROWS
from datamodules.columns.arrays.timeline import Timeline
from datamodules.errors import DataError, RefusalError
from datamodules.index import Ints
from datamodules.rows.tables.names import listed
from datamodules.rules import is_old_run


class SeriesRows(NamedTuple):
    """Some rows of a store, in order of series and time."""

    steps: ArraySource
    """Its inputs have a row for each step."""
    stored: Ints
    """The row of the store that each step has its values from."""
    timeline: Timeline
    stops: Ints
    """Where each series ends."""
    names: list[tuple[str, ...]]
    """Each series' ids."""

    def called(self, series: Ints) -> str:
        """Name the first of some series in a message."""
        ids = ", ".join(f"{by} {own}" for by, own in zip(self.timeline.series, self.names[series[0]], strict=True))
        more = f" (and {len(series) - 1:,} more)" * (len(series) > 1)
        return f"The series {ids}{more}{self.steps.where('in')}" if ids else f"The series of {self.steps.origin}"


class FutureRows(NamedTuple):
    """A store's rows of the future."""

    marks: np.ndarray | None = None
    """None if there are none."""
    lacked: Sequence[str] = ()
    """The labels that they lack."""
    told: str = ""
    is_odd: bool = False
    """Whether nothing shows that they are meant to be forecast, so that they may be the end of a failed run."""


def assemble_past(store: SampleStore, plan: Plan, train: Schema | None, by: Sequence[str] = ()) -> OpenedArrays:
    """Do what `assemble` does, without the last rows of a series that lack all labels, or all names in `by`."""
    lets_cells_lack = by or plan.drops_rows or plan.imputes_cells or plan.on_gap == "impute"
    if plan.horizon and plan.all_floats and not lets_cells_lack:
        with suppress(DataError):  # Most tables have no such rows, and need not be parsed for them first.
            return assemble(store, plan, train)
    future, lacked, told, is_odd = future_rows(store, plan, by or plan.labels) if plan.horizon else FutureRows()
    if future is None or (not plan.all_floats and is_old_run()):  # An old run's arrays had them as steps.
        return assemble(store, plan, train)
    if future.all():
        raise NoWindowError(f"No row of {store.origin} has a value of {listed(lacked)}.")
    opened = assemble(store, replace(plan, rows=~future), train)
    # Which inputs are labels by default shows only once they are read.
    assert opened.source is not None
    if not set(opened.source.outputs) <= set(lacked):
        return assemble(store, plan, train)
    opened.source.about_future = told
    if is_odd and plan.labels and not plan.serves_predict:
        warnings.warn(f"{told} If a run blew up there, remove it, or cut off those steps.", stacklevel=2)
    return opened


def future_rows(store: SampleStore, plan: Plan, labels: Sequence[str]) -> FutureRows:
    """Find the last rows of each series that lack all these labels."""
    lacking, are_settled = store.lacking(plan, labels), not plan.forecasts_inputs
    counts = set(map(len, lacking.values()))
    if len(counts) != 1 or counts == {0} or (are_settled and len(lacking) < len(set(labels))):
        return FutureRows()
    future = np.zeros(counts.pop(), bool)
    try:
        rows = ordered_rows(store, plan, ~future)
    except RefusalError:
        if not plan.drops_rows:  # A time may be repeated only in a row that is dropped.
            raise
        return FutureRows()
    order, stops = rows.stored, rows.stops
    places, starts = stops - 1, stops - rows.timeline.series_lengths
    if not are_settled:
        lacking = {name: array for name, array in lacking.items() if _are_blank(array, order[places]).any()}
    while lacking and (going := places >= starts).any():
        going[going] = _lack_all(lacking, order[places[going]])
        future[order[places[going]]] = True
        places, starts = places[going] - 1, starts[going]
    if not future.any():
        return FutureRows()
    tails = np.add.reduceat(future[order], stops - rows.timeline.series_lengths, dtype=np.int64)
    told = (
        f"{rows.called(np.flatnonzero(tails))} ends without {listed(list(lacking))}: {tails.sum():,} steps in all are "
        "taken for the future, and are in no split."
    )
    is_meant = plan.future_inputs or plan.keeps_nan or plan.on_gap == "impute" or store.snapshot is None
    is_meant = is_meant or (plan.all_floats and plan.each_file != "series")
    is_even = tails.min() == tails.max() <= (plan.horizon or 0)
    return FutureRows(future, list(lacking), told, not (is_meant or is_even))


def read_steps(store: SampleStore, plan: Plan, rows: np.ndarray | None) -> SeriesRows:
    """Read the inputs of the marked rows, or of all, and cut no windows."""
    plan = replace(plan, rows=rows, only_steps=True, lookback=None, labels=(), forecasts_inputs=False, weights={})
    opened = assemble(store, replace(plan, is_compared=False, compared_groups=None, group_by=None), plan.known)
    assert opened.source is not None
    timeline = opened.source.timeline
    assert timeline
    stops = timeline.series_lengths.cumsum()
    ids = [values.tolist() for values in timeline.series_of(stops - 1).values()]
    stored = np.arange(stops[-1]) if opened.rows is None else opened.rows
    return SeriesRows(opened.source, stored, timeline, stops, list(zip(*ids, strict=True)) or [()])


def ordered_rows(store: SampleStore, plan: Plan, rows: np.ndarray | None) -> SeriesRows:
    """Do the same, and read only the series, the times and the ids."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They come again when the rows are read whole.
        return read_steps(store, replace(as_they_are(plan), inputs=(), future_inputs=()), rows)


def as_they_are(plan: Plan) -> Plan:
    """Return a plan by which no step is filled in and nothing is a gap. No checkpoint keeps that."""

    def default(option: str, given: Any, find: Callable[[], Any]) -> Any:
        return given if option in ("on_gap", "time_step") else plan.default(option, given, find)

    return replace(plan, on_gap="split", time_step=ROWS, default=default)


def _lack_all(lacking: Arrays, rows: Ints) -> np.ndarray:
    marks = np.ones(len(rows), bool)
    for array in lacking.values():
        if marks.any():
            marks[marks] = _are_blank(array, rows[marks])
    return marks


def _are_blank(array: Array, rows: Ints) -> np.ndarray:
    values = array.take(rows, 0)
    return values if values.dtype == bool else np.asarray(np.isnan(values).reshape(len(rows), -1).all(1))
