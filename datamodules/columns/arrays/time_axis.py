"""Find the data's axis of time when `time_by` does not name it, or ask the user to choose."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import in_memory, spread
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.read.table_store import TableStore
from datamodules.columns.arrays.run_times import RunTimes
from datamodules.columns.arrays.time_step import GAP_FROM, ROWS, commonest
from datamodules.errors import RefusalError
from datamodules.rows.tables.date_columns import Dates, date_columns, is_named_as_time
from datamodules.rows.tables.names import Kind, folded, listed
from datamodules.rows.tables.numbered_times import unfollowed_time
from datamodules.rules import refuse

INDEX = "index"
"""What `time_by` calls the dates in pandas' unnamed index."""
_FEWEST_TIMES, _FEWEST_MOVES = 3, 5
_SURE_FROM = 6
"""Fewer dates that repeat may as well be categories, such as the years in which cards expire."""
_NAME = "To hold out the latest times, name them in `time_by`."


class TimeAxis:
    """Looks for the times of one store, and reads its dates at most once."""

    def __init__(self, store: SampleStore, plan: Plan) -> None:
        self._store, self._drops_rows = store, plan.drops_rows
        self._orders = plan.known.date_orders if plan.known else {}

    def choose(self, plan: Plan, inputs: Callable[[], Collection[str]]) -> str | Literal[False]:
        """Return the default of `time_by`. `inputs` gives the store's names of those."""
        store = self._store
        if store.time_axis or (plan.horizon and store.time_name):
            found, doubt = store.time_axis or store.time_name, ""
        else:
            found, doubt = self._among_dates(plan, inputs)
        if plan.horizon and not (found or doubt):
            times = RunTimes(store, plan)
            found = times.rising() if plan.each_file == "series" else None
            doubt = "" if found else self._restart(times, plan, inputs)
        rival = "`group_by`" if plan.group_by else "`stratify_by`" if plan.stratify_by else None
        if found and rival and plan.is_cut and not (plan.group_by and plan.each_file == "series"):
            doubt = f"{store.origin} has times in {found!r}, and {rival} asks for a split that is not by time. {_NAME}"
        if doubt and (plan.is_cut or plan.horizon):
            otherwise = "take the rows as they come, oldest first" if plan.horizon else "split without regard to time"
            refuse(f"{doubt} Or, to {otherwise}, set `time_by` to false.")
        return found if found and not doubt else False

    def planned(self, plan: Plan, name: str, is_named: bool) -> Plan:
        """Return a plan that reads these times. Unless `is_named`, a table's column keeps its other roles."""
        store, stored = self._store, plan.stored(name)
        if stored == store.time_axis and not store.time_name:
            return replace(plan, time_by=None, rows_are_steps=True)
        is_found = isinstance(store, TableStore) and not (is_named and store.has(stored))
        if not (is_found and (dates := self._dates_named(stored))):
            is_of_runs = plan.each_file == "series" and not (is_named or store.time_name or stored in store.date_names)
            if is_of_runs and plan.horizon and not plan.on_gap:  # Each run may have steps of its own, and uneven ones.
                plan = replace(plan, time_step=plan.default("time_step", plan.time_step, lambda: ROWS) or None)
            return replace(plan, time_by=name)
        if fault := self._fault(dates, may_drop=stored in map(plan.stored, plan.inputs)):
            raise RefusalError(f"{fault} Or set `time_by` to false.")
        present = ~np.isnat(dates.values)
        return replace(
            plan,
            time_by=None,
            dates=dates._replace(values=dates.values if present.all() else spread(dates.values[present], present)),
        )

    def require_one_run(self, plan: Plan) -> None:
        """Refuse data to evaluate on whose time starts again, although the training data had no time to follow."""
        store = self._store
        if store.time_name or not all(map(store.has, map(plan.stored, [*plan.series_by, *plan.inputs]))):
            return
        inputs = [store.find(plan.stored(name), "inputs") for name in plan.inputs]
        if doubt := self._restart(RunTimes(store, replace(plan, labels=())), plan, lambda: inputs):
            refuse(f"{doubt} Or, to take the rows as they come, set `time_by` to false.")

    def _restart(self, times: RunTimes, plan: Plan, inputs: Callable[[], Collection[str]]) -> str:
        """Say why the user must choose, if a run's time goes back. With `each_file: part`, they have."""
        if plan.each_file == "part" or not (found := times.going_back(inputs())):
            return ""
        is_several = len(self._store.files()) > 1 and not plan.each_file
        return (
            f"{self._store.place(found[1])} is earlier than the row before it, by {found[0]!r}, so windows would join "
            f"one run to another. {'Set `each_file` to series if each file is a run. ' * is_several}Name what tells "
            f"the runs apart in `series_by`; or, to sort the rows of one run, name {found[0]!r} in `time_by`."
        )

    def has(self, name: str) -> bool:
        """Whether data to evaluate on has a time for each row under this name."""
        store = self._store
        if not isinstance(store, TableStore):
            return store.has(name) or name == store.time_axis
        return (dates := self._dates_named(name)) is not None and not self._fault(dates, may_drop=False)

    def _dates_named(self, name: str) -> Dates | None:
        return self._dates.get(self._store.find(name, "time_by") if self._store.has(name) else name)

    @cached_property
    def _dates(self) -> dict[str, Dates]:
        store = self._store
        if not isinstance(store, TableStore):
            arrays = {name: store.load({name: Kind.TIMES})[name] for name in store.date_names}
            return {name: Dates(name, in_memory(array, "`time_by`").reshape(-1)) for name, array in arrays.items()}
        found = date_columns(store.table, self._orders)
        index = next((dates for dates in found if dates.name not in store.names and not store.has(INDEX)), None)
        return {INDEX if dates is index else dates.name: dates for dates in found}

    def _among_dates(self, plan: Plan, inputs: Callable[[], Collection[str]]) -> tuple[str | None, str]:
        """Return the dates that are the time, if any are, and why the user must choose, if so."""
        origin = self._store.origin
        labels = {self._store.find(plan.stored(name), "labels") for name in plan.labels} if self._dates else ()
        dated = {name: dates for name, dates in self._dates.items() if name not in labels and _varies(dates.values)}
        if self._store.date_names and (other := min(set(inputs()) - set(self._store.date_names), default=None)):
            count = len(self._store.load({other: Kind.IDENTIFIERS})[other])  # Dates may lie along another axis.
            dated = {name: dates for name, dates in dated.items() if len(dates.values) == count}
        is_in_time = plan.horizon or plan.series_by or plan.split_dates  # The user has said so.
        dated = {name: dates for name, dates in dated.items() if not dates.may_be_numbers} or {
            name: dates
            for name, dates in dated.items()
            if (is_in_time or _is_regular(dates)) and not _names_rows(name, plan)
        }
        clocks = [name for name, dates in dated.items() if _is_regular(dates)]
        if not clocks and is_in_time:
            clocks = [name for name, dates in dated.items() if not (dates.is_of_day and _repeats(dates.values))]
        if not clocks:
            logs = [name for name in dated if plan.is_cut and _is_in_order(dated[name].values) and name in inputs()]
            if logs:
                return None, f"{origin} is in the order of the dates in {logs[0]!r}, which are uneven. {_NAME}"
            return None, self._unread_time(plan)
        if len(clocks) > 1:  # One that the user has left out is not the time.
            clocks = [name for name in clocks if name in inputs()] or clocks
        others = [name for name in dated if name != clocks[0] and plan.is_cut and name in inputs()]
        if len(clocks) > 1 or others:
            names = listed(list(dict.fromkeys(clocks + others)))
            return None, f"{origin} has several dates that could be the time: {names}. {_NAME}"
        if fault := self._fault(dated[clocks[0]], clocks[0] in inputs()):
            return None, fault
        times = _known(dated[clocks[0]].values)
        count = int(np.count_nonzero(np.diff(np.sort(times)))) + 1
        if not is_in_time and count < min(_SURE_FROM, len(times)):
            return None, f"{origin} has only {count} dates in {clocks[0]!r}, which may not be its time. {_NAME}"
        return clocks[0], ""

    def _unread_time(self, plan: Plan) -> str:
        """Say why the user must choose, if a table without a clock has a column that looks like one."""
        if not isinstance(store := self._store, TableStore):
            return ""
        labels = {store.find(plan.stored(name), "labels") for name in plan.labels}
        series = [store.find(plan.stored(name), "series_by") for name in plan.series_by]
        for name, dates in self._dates.items():
            is_unread = dates.fault and np.isnat(dates.values).all() and name not in (*labels, *series)
            if is_unread and (plan.horizon or series or is_named_as_time(name)):
                return dates.fault
        if not (plan.horizon and (found := unfollowed_time(store.table, series, labels))):
            return ""
        return (
            f"{store.place(found[1])} is earlier than the row before it, by {listed(found[0])}, so windows would not "
            f"follow the time. Sort the rows{'' if series else ', name any series in `series_by`'}, or "
            f"{'name that column' if len(found[0]) == 1 else 'join those columns into a date, and name it'} in "
            "`time_by`."
        )

    def _fault(self, dates: Dates, may_drop: bool) -> str:
        absent = np.isnat(dates.values)
        if dates.fault or not absent.any() or (may_drop and self._drops_rows):
            return dates.fault
        return f"{self._store.place(int(absent.argmax()))} has no date in {dates.name!r}. Fill it in, or drop the row."


def _names_rows(name: str, plan: Plan) -> bool:
    """Whether an option takes the column's numbers for ids."""
    named = filter(None, [plan.id_column, plan.group_by, plan.stratify_by, *plan.series_by, *plan.categorical])
    return folded(name) in map(folded, map(plan.stored, named))


def _known(dates: np.ndarray) -> np.ndarray:
    absent = np.isnat(dates)
    return (dates[~absent] if absent.any() else dates).astype("M8[us]", copy=False).view(np.int64)


def _varies(dates: np.ndarray) -> bool:
    return bool(np.diff(_known(dates)).any())


def _repeats(dates: np.ndarray) -> bool:
    return not np.diff(np.sort(_known(dates))).all()


def _is_regular(dates: Dates) -> bool:
    """Whether most times are one step from the next. Random dates come near to that once they repeat."""
    intervals = np.diff(np.sort(_known(dates.values)))
    repeats, intervals = not intervals.all(), intervals[intervals > 0].astype(np.float64)
    if len(intervals) + 1 < _FEWEST_TIMES or (repeats and dates.is_of_day):
        return False
    ratios = intervals / commonest(intervals)
    return bool(((ratios < GAP_FROM) & (ratios > 1 / GAP_FROM)).mean() > (0.7 if repeats else 0.5))


def _is_in_order(dates: np.ndarray) -> bool:
    """Whether nearly all rows follow the dates one way, as those of a log do and those with birthdays do not."""
    moves = np.diff(_known(dates))
    rising = moves[moves != 0] > 0
    return len(rising) >= _FEWEST_MOVES and not 0.1 < rising.mean() < 0.9
