"""Read a table's columns as arrays, and report at once all the columns that need a decision."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import Arrays, spread
from datamodules.columns.arrays.read.store import SampleStore, Survey
from datamodules.errors import DataError
from datamodules.rows.tables.cells import NOT_A_NUMBER, Cells
from datamodules.rows.tables.classes import warn_of_lookalikes
from datamodules.rows.tables.date_columns import Dates
from datamodules.rows.tables.dates import read_compact_dates, read_dates
from datamodules.rows.tables.forms import Form, find_form, missing_cells, read_categories, read_lists, refuse_nested
from datamodules.rows.tables.ids import are_nearly_distinct, counts_rows, is_numeric_id
from datamodules.rows.tables.names import Kind
from datamodules.rows.tables.reader import Table
from datamodules.rules import refuse

_ID_WAYS = "Name it in `id_column` or `exclude`; or, to keep it, list it in `inputs`"
_OTHER_WAYS = " If the column holds categories, name it in `categorical`; to leave it out, {}."


class TableStore(SampleStore):
    """A column is an (N, 1) array, or (N, length) if it holds lists. A cell that is to be filled is NaN, or code 0."""

    noun = "column"

    def __init__(self, table: Table, missing: str) -> None:
        self.table, self._missing, self.origin, self.names = table, missing, table.origin, table.names
        self.snapshot = table.snapshot

    def place(self, row: int) -> str:
        return self.table.describe(row)

    def filled_share(self, names: list[str], texts: list[str]) -> float:
        with self.table.columns(names) as columns:
            return 1 - float(np.mean([self._absent_in(columns[name], name in texts) for name in names]))

    @contextmanager
    def surveyed(self, plan: Plan, spelled: Mapping[str, str]) -> Iterator[Survey]:
        self._plan, self._spelled, self._survey = plan, spelled, Survey()
        self._faults: list[str] = []
        self._doubts: list[str] = []
        """The faults that an earlier release let pass."""
        self._absent: dict[str, np.ndarray] = {}
        self._lists: dict[str, np.ndarray] = {}
        names = list(dict.fromkeys(spelled.values()))
        ids = plan.id_column and plan.stored(plan.id_column)
        ids = self.find(ids, "id_column") if ids and self.has(ids) else None
        loaded = dict.fromkeys([*names, *filter(None, [self.compared_groups(plan), ids])])
        with self.table.columns(list(loaded)) as self._columns:
            if ids:
                self.table.name_rows(self._columns[ids])
            for own in names:
                with self._noting_faults(own, ""):
                    self._examine(own, self._columns[own])
            self._settle_missing()
            for name in plan.inputs:
                if self._survey.forms.get(name, "numbers") != "numbers" and spelled[name] in self._absent:
                    with self._noting_faults(spelled[name]):
                        self._code(name, spelled[name])
            yield self._survey

    def load(self, kinds: Mapping[str, Kind]) -> Arrays:
        arrays: Arrays = {}
        for own in filter(self._absent.__contains__, kinds):
            with self._noting_faults(own):
                arrays[own] = self._values(own, kinds[own])
        if faults := [*self._faults, *self._doubts]:
            heading = [f"Several columns of {self.origin} need a decision:"] if len(faults) > 1 else []
            message, self._doubts = "\n- ".join([*heading, *faults]), []
            if self._faults:
                raise DataError(message)
            refuse(message)
        return arrays

    def row_ids(self, name: str) -> np.ndarray:
        assert self.table.ids
        return self.table.ids.values

    def group_names(self, name: str) -> np.ndarray:
        column = self._columns[name]
        present = ~self._absent_in(column, find_form(column) == "categories")
        return np.unique(column.only(present).read(Kind.IDENTIFIERS, False)) if present.any() else np.empty(0)

    @contextmanager
    def _noting_faults(self, own: str, advice: str | None = None) -> Iterator[None]:
        if advice is None:
            is_open = self._stands_alone(own) and self._plan.known is None
            advice = _OTHER_WAYS.format(self._plan.leave_out) if is_open else ""
        try:
            yield
        except DataError as error:
            self._faults.append(f"{error}{advice}")

    def _names_of(self, own: str) -> list[str]:
        return [name for name, spelling in self._spelled.items() if spelling == own]

    def _stands_alone(self, own: str) -> bool:
        """Whether no option needs the column, unless it is `inputs`."""
        plan = self._plan
        return self._is_only_input(own) or (plan.forecasts_inputs and self._names_of(own)[0] in plan.inputs)

    def _is_undecided(self, own: str) -> bool:
        """Whether the column is an input only because no option says otherwise."""
        plan = self._plan
        is_free = plan.inputs_are_found and plan.known is None and self._stands_alone(own)
        return is_free and set(self._names_of(own)).isdisjoint(plan.categorical)

    def _is_only_input(self, own: str) -> bool:
        roles, names = self._plan.roles() | {"inputs": ()}, self._names_of(own)
        if self._plan.forecasts_inputs and self._survey.forms.get(names[0]) != "numbers":
            roles["labels"] = ()
        return all(set(names).isdisjoint(others) for others in roles.values())

    def _absent_in(self, column: Cells, text: bool) -> np.ndarray:
        return missing_cells(column, text) | (text and self.table.unquoted_nas(column))

    def _examine(self, own: str, column: Cells) -> None:
        """Find the column's form and its missing cells. What the training table showed comes first."""
        plan, names = self._plan, self._names_of(own)
        way_out = f" To leave the column out, {plan.leave_out}." if self._stands_alone(own) else ""
        self.table.check_computed(own, way_out)
        refuse_nested(column, self.origin, way_out)
        known = next(filter(None, map(plan.known.forms.get, names)), None) if plan.known else None
        text = bool(plan.known and set(names) & set(plan.known.texts))
        form: Form = known or ("dates" if self._found(own) else find_form(column))
        text = text or (not known and form == "categories")
        inputs = [name for name in names if name in plan.inputs]
        if not known and (set(names) & set(plan.categorical) or self.table.declares_categories(own)):
            form = "categories"
        if inputs and form != "numbers" and column.holds_lists:
            raise DataError(f"{self.origin}, column {own!r}: each cell holds a list, which cannot be read as {form}.")
        self._survey.forms |= dict.fromkeys(inputs, form)
        if text:
            self._survey.texts.update(inputs)
        if inputs and form == "numbers" and not column.holds_lists and self._is_undecided(own):
            self._doubt_numbers(own, column)
        absent = self._absent_in(column, text)
        if column.holds_lists and not absent.all():
            values = self._lists[own] = spread(read_lists(column.only(~absent)), ~absent)
            values[absent] = np.nan
            absent = np.isnan(values).reshape(len(values), -1).any(axis=1)
        self._absent[own] = absent

    def _doubt_numbers(self, own: str, column: Cells) -> None:
        """Note an input whose numbers are no quantity. A table's only input, or a count of steps in time, is one."""
        plan = self._plan
        if is_numeric_id(column) or (len(plan.inputs) > 1 and not plan.horizon and counts_rows(column)):
            self._doubts.append(
                f"{own!r} in {self.origin} only numbers the rows, and as an input it can give their labels away. "
                f"{_ID_WAYS}."
            )
        elif column.sql_type == "VARCHAR" and (padded := column.where(f"{column.key} GLOB '0[0-9][0-9][0-9]*'")).any():
            fault = "starts with a zero, as codes do. Name the column in `categorical`, `id_column` or `exclude`"
            self._doubts.append(column.about(padded, f"{fault}; or, if it is a quantity, list it in `inputs`"))

    def _settle_missing(self) -> None:
        """Drop the rows that lack a value, leave their cells to be filled, or note the columns as faults."""
        lacking = {own: absent for own, absent in self._absent.items() if absent.any()}
        if lacking and self._missing == "drop":
            kept = self._survey.kept = ~np.logical_or.reduce(list(lacking.values()))
            causes = ", ".join(f"{absent.sum():,} lack {own!r}" for own, absent in lacking.items())
            told = f"`missing: drop` leaves out {(~kept).sum():,} of the {len(kept):,} rows of {self.origin}: {causes}."
            if not kept.any():
                raise DataError(f"{told} To leave out a column that is mostly empty, {self._plan.leave_out}.")
            warnings.warn(told, stacklevel=2)
            return
        for own, absent in lacking.items():
            fillable = self._is_only_input(own)
            if fillable and self._missing == "impute":
                self._survey.needs_fills = True
            else:
                self._faults.append(_missing_fault(self._columns[own], absent, fillable, self._plan.leave_out))

    def _usable(self, own: str) -> np.ndarray:
        return ~self._absent[own] if self._survey.kept is None else self._survey.kept

    def _whole(self, own: str, values: np.ndarray, blank: float) -> np.ndarray:
        """Turn the usable cells' values into a column, with `blank` where a cell is to be filled."""
        usable = self._usable(own)
        if usable.all():
            return values[:, None]
        values = spread(values, usable) if usable.any() else np.full(len(usable), blank)
        if self._survey.kept is None and not self._faults:
            values[~usable] = blank
        return values[:, None]

    def _code(self, name: str, own: str) -> None:
        survey, usable = self._survey, self._usable(own)
        column = self._columns[own].only(usable)
        if survey.forms[name] == "dates":
            dates = self._dates(own, column) if usable.any() else np.empty(0, "M8[us]")
            survey.coded[name] = self._whole(own, (dates - np.datetime64(0, "us")) / np.timedelta64(1, "D"), np.nan)
            return
        codes, survey.spellings[name] = read_categories(column) if usable.any() else (np.empty(0, np.int64), [])
        survey.coded[name] = self._whole(own, codes, 0)
        if self._plan.known is not None:
            return
        what, count = f"{own!r} in {self.origin}", len(survey.spellings[name])
        if self._is_undecided(own) and are_nearly_distinct(count, len(codes)):
            self._doubts.append(
                f"{what} has {count:,} distinct values in {len(codes):,} cells, as names and ids have, and a model can "
                f"only memorise those. {_ID_WAYS} or `categorical`."
            )
        else:
            warn_of_lookalikes(survey.spellings[name], what, "categories")

    def _found(self, own: str) -> Dates | None:
        """Return the column if it was read in the search for the time."""
        return dates if (dates := self._plan.dates) and dates.name == own and dates.is_complete else None

    def _dates(self, own: str, column: Cells) -> np.ndarray:
        names, known = self._names_of(own), self._plan.known
        if found := self._found(own):
            dates, order = found.values[self._usable(own)], found.order
        else:
            dates, order = read_dates(column, known.date_orders.get(names[0]) if known else None)
        if order:
            self._survey.date_orders |= dict.fromkeys(names, order)
        return dates

    def _values(self, own: str, kind: Kind) -> np.ndarray:
        usable = self._usable(own)
        if own in self._lists:
            return self._lists[own] if self._survey.kept is None else spread(self._lists[own][usable], usable)
        values = self._read(own, self._columns[own].only(usable), kind) if usable.any() else np.empty(0)
        return self._whole(own, values, np.nan)

    def _read(self, own: str, column: Cells, kind: Kind) -> np.ndarray:
        plan, names = self._plan, self._names_of(own)
        if kind is Kind.TIMES:
            values = column.read(Kind.EITHER, False) if find_form(column) == "numbers" else self._dates(own, column)
            return values if values.dtype.kind == "M" else read_compact_dates(values)
        if kind is Kind.IDENTIFIERS and set(names) & set(plan.series_by) and column.matches(r"0\d+").any():
            return column.text()  # Predictions name their series as the table does.
        if kind is not Kind.EITHER:
            return column.read(kind, False)
        stratifies, declared = plan.stratify_by in names, not set(names).isdisjoint(plan.categorical)
        # A column with none of a checkpoint's classes is about something else, and is read as it shows itself.
        other = stratifies and plan.known_classes and plan.known_classes.isdisjoint(column.spellings())
        if plan.known and set(names) & set(plan.known.texts) and not other:
            self._survey.texts.update(names)  # Other files are read by this table's schema, if it is the training data.
            return column.text()
        values = column.read(Kind.IDENTIFIERS if declared else kind, stratifies)
        # A checkpoint's classes are text even where those at hand all look like numbers.
        are_text = not all(name.lstrip("-").isdecimal() and name == str(int(name)) for name in plan.known_classes)
        if stratifies and are_text and not column.stored_as_numbers:
            cells = column.text()
            values = cells if plan.known_classes.issuperset(np.unique(cells).tolist()) else values
        if values.dtype.kind == "U":
            self._survey.texts.update(names)
        return values


def _missing_fault(column: Cells, absent: np.ndarray, fillable: bool, leave_out: str) -> str:
    first = int(absent.argmax())
    if column.holds_lists:
        fault = "lacks a value"
    elif column.matches("")[first]:
        fault = "is empty"
    else:
        among_numbers = column.stored_as_numbers or (not absent.all() and find_form(column) == "numbers")
        fault = NOT_A_NUMBER if among_numbers else "marks a missing value"
    advice = f"Set `missing` to impute or drop; or, to leave the column out, {leave_out}"
    if not fillable:
        advice = "Only a column that is nothing but an input is ever filled. Fill it in, or set `missing` to drop"
    return column.about(absent, f"{fault} ({absent.sum():,} of {len(absent):,} cells have no value). {advice}")
