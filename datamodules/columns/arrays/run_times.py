"""Notice the time of a run: plain numbers under a name such as `t` or `step`, which rise and may start again."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import in_memory
from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.read.table_store import TableStore
from datamodules.columns.arrays.timeline import series_numbers
from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.rows.tables.cells import trimmed
from datamodules.rows.tables.names import Kind, folded

_UNIT = r"([ _]?[(\[].*[)\]]|_([mnpuµ]?s|sec|seconds|min|h|idx|index))?"
_TIME = re.compile(r"((sim|elapsed)[ _]?)?(t|times?|time[ _]?stamps?)" + _UNIT)
_COUNTER = re.compile(r"(time[ _]?|t)?steps?|iter(ation)?")
_LARGER_UNIT = re.compile(r"(.*[ _])?(date|(week)?day|doy|week|month|year)([ _]?of.*|[ _].*)?")
_FEW_FALLS = 0.1


def named_as_times(names: Iterable[str]) -> list[str]:
    """Return those names, with times before counters. `T` is a temperature."""
    names = [name for name in names if not re.match(r"T(?![A-Za-z])", name.strip())]
    return [name for pattern in (_TIME, _COUNTER) for name in names if pattern.fullmatch(folded(name))]


def rises(values: np.ndarray, series: Sequence[np.ndarray]) -> bool:
    """Whether each row's number is larger than the one before it in its series."""
    rows, within = _by_series(len(values), series)
    return bool(within.any() and np.isfinite(values).all() and (np.diff(values[rows].astype(float))[within] > 0).all())


class RunTimes:
    """The columns or arrays of a store that are named as times, and have a number for each row."""

    def __init__(self, store: SampleStore, plan: Plan) -> None:
        self._store = store
        labels = {store.find(own, "labels") for own in map(plan.stored, plan.labels) if store.has(own)}
        series = [store.find(plan.stored(name), "series_by") for name in plan.series_by]
        self._times = self._read([name for name in named_as_times(store.names) if name not in (*labels, *series)], True)
        self._series = list(self._read(series, False).values()) if self._times else []
        if len(self._series) < len(series) or len(set(map(len, self._series))) > 1:  # That is refused later.
            self._times = {}
        self._times = {n: own for n, own in self._times.items() if all(len(ids) == len(own) for ids in self._series)}

    def rising(self) -> str | None:
        """Return the first that rises in every series."""
        return next((name for name, values in self._times.items() if rises(values, self._series)), None)

    def going_back(self, inputs: Collection[str]) -> tuple[str, int] | None:
        """Return one that is clearly a time, and a row at which it goes back.

        A temperature or a duration falls about as often as it rises. A time of day falls when the day changes.
        """
        for name, values in self._times.items():
            known = np.flatnonzero(np.isfinite(values))
            rows, within = _by_series(len(known), [ids[known] for ids in self._series])
            rows = known[rows]
            times = values[rows].astype(float)
            moves = np.where(within, np.diff(times), 0)
            falls = np.flatnonzero(moves < 0)
            if not 0 < 2 * len(falls) <= np.count_nonzero(moves > 0):
                continue
            starts = np.append(0, np.flatnonzero(~within | (moves < 0)) + 1)
            risen = times[falls] - times[starts[starts.searchsorted(falls, "right") - 1]]
            restarts = ((risen > 0) & (-moves[falls] > risen / 2)).all()
            is_rare = len(name) > 1 and len(falls) < _FEW_FALLS * np.count_nonzero(moves)
            if (restarts or is_rare) and self._is_of_steps(name, inputs) and not self._goes_round(name, rows, falls):
                return name, int(rows[falls + 1].min())
        return None

    def _is_of_steps(self, name: str, inputs: Collection[str]) -> bool:
        """An array may lie along another axis."""
        other = None if isinstance(self._store, TableStore) or name in inputs else min(inputs)
        return other is None or self._store.count_rows(other) == len(self._times[name])

    def _goes_round(self, name: str, rows: Ints, falls: Ints) -> bool:
        """Whether the day changes at each fall, or another time goes on."""
        before, after, count = rows[falls], rows[falls + 1], len(self._times[name])
        days = self._read([own for own in self._store.names if _LARGER_UNIT.fullmatch(folded(own))], False)
        changes = [own[before] != own[after] for own in days.values() if len(own) == count]
        others = [own for own in self._times.values() if len(own) == count and (np.diff(own[rows]) >= 0).all()]
        return bool(np.any(changes + [own[before] < own[after] for own in others], 0).all())

    def _read(self, names: list[str], as_numbers: bool) -> dict[str, np.ndarray]:
        """Read numbers, or else whatever tells values apart."""
        store, found = self._store, {}
        if isinstance(store, TableStore):
            if not (names := [name for name in dict.fromkeys(names) if not store.table.is_repeated(name)]):
                return {}
            with store.table.columns(names) as columns:
                each = ((name, columns[name]) for name in names if not columns[name].holds_lists)
                return {n: own.plain_numbers if as_numbers else own.distinct(trimmed(own.key))[0] for n, own in each}
        for name in names:
            with suppress(DataError):  # It is raised again if the array is used.
                array = store.load({name: Kind.IDENTIFIERS})[name]
                if set(array.shape[1:]) <= {1} and (array.dtype.kind in "iuf" or not as_numbers):
                    values = in_memory(array, repr(name)).reshape(-1)
                    found[name] = values.astype(float) if as_numbers else values
        return found


def _by_series(count: int, series: Sequence[np.ndarray]) -> tuple[Ints, np.ndarray]:
    """Return the rows in order of their series, and whether each is in the series of the next."""
    ids = series_numbers(count, series)
    rows = np.argsort(ids, kind="stable")
    return rows, np.diff(ids[rows]) == 0
