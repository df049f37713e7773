"""Read a table's columns as arrays, and report at once all the columns that need a decision."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import reduce
from pathlib import Path

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import Arrays, spread
from datamodules.columns.arrays.read.store import Cast, SampleStore, Survey
from datamodules.columns.arrays.zones import offsets_in
from datamodules.errors import DataError
from datamodules.index.texts import sorted_distinct
from datamodules.rows.tables.cells import NOT_A_NUMBER, Cells
from datamodules.rows.tables.class_labels import named_as_in_training
from datamodules.rows.tables.classes import warn_of_lookalikes
from datamodules.rows.tables.date_columns import Dates
from datamodules.rows.tables.dates import read_compact_dates, read_dates, written_offsets
from datamodules.rows.tables.forms import Form, find_form, missing_cells, read_categories, refuse_nested
from datamodules.rows.tables.ids import are_nearly_distinct, counts_rows, is_numeric_id
from datamodules.rows.tables.lists import item_count, lacking_rows, read_lists
from datamodules.rows.tables.names import Kind
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.targets import numbered_like, read_targets
from datamodules.rules import is_old_run, refuse
from datamodules.storage.mapped_entries import name_of
from datamodules.storage.shelf import Shelf

_ID_WAYS = "Name it in `id_column` or `exclude`; or, to keep it, list it in `inputs`"
_ROWS_AHEAD = " If its row is in the future, name the columns that it has in `future_inputs`, or name the `labels`."
_OTHER_WAYS = " If the column holds categories, name it in `categorical`; to leave it out, {}."


class TableStore(SampleStore):
    """A column is an (N, 1) array, or (N, length) if it holds lists. A cell that is to be filled is NaN, or code 0.

    The columns of a large file are read one at a time, and each is then mapped from the cache.
    """

    noun = "column"
    keeps_all_rows = False
    """Whether the rows are to be predicted on, so that `missing: drop` fills their inputs."""

    def __init__(self, table: Table, missing: str, cache_root: Path) -> None:
        self.table, self._missing, self.origin, self.names = table, missing, table.origin, table.names
        self.snapshot, self._cache_root = table.snapshot, cache_root if table.files else None
        self._survey = Survey()

    def place(self, row: int) -> str:
        return self.table.describe(row)

    def filled_share(self, names: list[str], texts: list[str], classes: Mapping[str, list[str]]) -> float:
        with self.table.columns(names, spills=True) as columns:
            named = (named_as_in_training(columns.pop(name), classes.get(name)) for name in names)
            shares = [self._absent_in(column, column.name in texts).mean() for column in named]
        return 1 - float(np.mean(shares))

    def offsets(self, name: str, times: np.ndarray) -> np.ndarray | None:
        if zone := self.table.zone_of(name):
            return offsets_in(times, zone)
        with self.table.columns([name], spills=True) as columns:
            return written_offsets(columns[name]) if columns[name].sql_type.startswith(("VARCHAR", "ENUM")) else None

    def lacking(self, plan: Plan, names: Sequence[str]) -> Arrays:
        spelled = {name: self.find(plan.stored(name), "labels") for name in names if self.has(plan.stored(name))}
        marks: Arrays = {}
        with self._loaded(list(dict.fromkeys(spelled.values()))) as columns:
            for name, column in zip(spelled, map(columns.__getitem__, spelled.values()), strict=True):
                if (absent := missing_cells(column, False)).any() and find_form(column) == "numbers":
                    marks[name] = absent
                column.forget()
        return marks

    def count_rows(self, name: str) -> int:
        with self.table.columns([name], spills=True) as columns:
            return len(columns[name])

    def load_marked(self, kinds: Mapping[str, Kind], plan: Plan) -> Arrays:
        return self.load(kinds)

    def lists_classes(self, name: str) -> bool:
        return self.table.lists_classes(name) and not is_old_run()

    def names_classes(self) -> bool:
        return bool(self._survey.classes)

    @contextmanager
    def surveyed(self, plan: Plan, spelled: Mapping[str, str], cast: Cast) -> Iterator[Survey]:
        self._plan, self._survey, self._cast = plan, Survey(kept=plan.rows), cast
        self._faults: list[str] = []
        self._doubts: list[str] = []
        """The faults that an earlier release let pass."""
        self._absent: dict[str, np.ndarray | None] = {}
        """A bit for each cell, or None for a column that lacks none."""
        self._lists: dict[str, np.ndarray] = {}
        self._names: dict[str, list[str]] = {}
        """What the batch calls each column."""
        for name, own in spelled.items():
            self._names.setdefault(own, []).append(name)
        self._categorical, self._texts = set(plan.categorical), set(plan.known.texts if plan.known else ())
        ids = plan.id_column and plan.stored(plan.id_column)
        ids = self.find(ids, "id_column") if ids and self.has(ids) else None
        loaded = dict.fromkeys([*self._names, *filter(None, [self.compared_groups(plan), ids])])
        with self._loaded(list(loaded)) as self._columns:
            for own in self._names:
                self._settle_classes(own)
            size = 8 * sum(len(column) * item_count(column) for column in self._columns.values())
            self._survey.shelf = Shelf.of(self._cache_root, size, self.origin)
            if ids:
                self.table.name_rows(self._columns[ids], self._survey.shelf)
            for own in self._names:
                with self._noting_faults(own, ""):
                    self._examine(own, self._columns[own])
                self._cast_at_once(own)
                self._forget(own)
            self._drop_blank_rows()
            self._settle_missing()
            for name in plan.inputs:
                if self._survey.forms.get(name, "numbers") != "numbers" and spelled[name] in self._absent:
                    with self._noting_faults(spelled[name]):
                        self._code(name, spelled[name])
                    self._forget(spelled[name])
            self._survey.shelf.flush()
            try:
                yield self._survey
            finally:
                self._columns, self._lists, self._absent = {}, {}, {}

    def load(self, kinds: Mapping[str, Kind]) -> Arrays:
        arrays: Arrays = {}
        for own in filter(self._absent.__contains__, kinds):
            with self._noting_faults(own):
                self._survey.shelf.put(arrays, own, self._values(own, kinds[own]))
            self._forget(own)
        self._survey.shelf.flush()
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
        column, known = self._columns[name], self._plan.known
        column = named_as_in_training(column, known.classes.get(self._plan.compared_groups or "") if known else None)
        present = ~self._absent_in(column, find_form(column) == "categories")
        return sorted_distinct(column.only(present).read(Kind.IDENTIFIERS, False))[0] if present.any() else np.empty(0)

    def _loaded(self, names: list[str]) -> AbstractContextManager[dict[str, Cells]]:
        return self.table.columns(names, spills=True) if names else nullcontext({})

    @contextmanager
    def _noting_faults(self, own: str, advice: str | None = None) -> Iterator[None]:
        if advice is None:
            is_open = self._stands_alone(own) and self._plan.known is None
            advice = _OTHER_WAYS.format(self._plan.leave_out) if is_open else ""
        try:
            yield
        except DataError as error:
            self._faults.append(f"{error}{advice}")

    def _roles_of(self, own: str) -> set[str]:
        return set().union(*map(self._plan.roles_of, self._names[own]))

    def _stands_alone(self, own: str) -> bool:
        """Whether no option needs the column, unless it is `inputs`."""
        plan = self._plan
        return self._is_only_input(own) or (plan.forecasts_inputs and "inputs" in plan.roles_of(self._names[own][0]))

    def _is_undecided(self, own: str) -> bool:
        """Whether the column is an input only because no option says otherwise."""
        plan = self._plan
        is_free = plan.inputs_are_found and plan.known is None and self._stands_alone(own)
        return is_free and {*self._categorical, *plan.future_inputs}.isdisjoint(self._names[own])

    def _is_only_input(self, own: str) -> bool:
        is_no_label = self._plan.forecasts_inputs and self._survey.forms.get(self._names[own][0]) != "numbers"
        return self._roles_of(own) <= ({"inputs", "labels"} if is_no_label else {"inputs"})

    def _is_single(self, own: str) -> bool:
        """Whether the column is stored as float32, and no option asks for more digits of it."""
        roles = self._roles_of(own)
        return self._columns[own].sql_type.startswith("FLOAT") and {"inputs"} <= roles <= {"inputs", "labels"}

    def _forget(self, own: str) -> None:
        if self._survey.shelf.maps:
            self._columns[own].forget()

    def _cast_at_once(self, own: str) -> None:
        """Finish a large table's input of numbers while it is at hand, unless other columns decide on its rows."""
        plan, survey, (name, *others) = self._plan, self._survey, self._names[own]
        keeps_rows = not (self._missing == "drop" or plan.horizon or plan.timestamps is not None)
        is_plain = own in self._absent and not others and survey.forms.get(name) == "numbers"
        if survey.shelf.maps and keeps_rows and is_plain and self._is_only_input(own):
            with suppress(DataError):  # `load` meets it again, and reports it in its turn.
                values = self._cast(name, self._values(own, Kind.NUMBERS), survey.shelf)
                survey.shelf.put(survey.cast, name, values)

    def _absent_in(self, column: Cells, text: bool) -> np.ndarray:
        return missing_cells(column, text) | (text and self.table.unquoted_nas(column))

    def _settle_classes(self, own: str) -> None:
        """Note a `ClassLabel`'s names. If it is to stay numbers, or be tags, those are the training data's."""
        plan, names = self._plan, self._names[own]
        trained = next(filter(None, map(plan.known.classes.get, names)), None) if plan.known else None
        column = self._columns[own] = named_as_in_training(self._columns[own], trained)
        classes = column.class_label.names if column.class_label else None
        if self._holds_tags(own) and (trained or classes):
            classes = trained or classes
        elif column.class_label and any(map(plan.wants_numbers, names)):
            self._columns[own] = column.class_label.numbered(classes := trained or column.class_label.names)
        if classes:
            self._survey.classes |= dict.fromkeys(names, classes)

    def _holds_tags(self, own: str) -> bool:
        """Whether the column is a label, and each cell a list of names."""
        is_label = self._plan.task == "multilabel" and "labels" in self._roles_of(own)
        return is_label and self._columns[own].sql_type == "VARCHAR[]"

    def _examine_tags(self, own: str, column: Cells, classes: list[str]) -> None:
        absent, marks = self._absent_in(column, True), np.zeros((len(column), len(classes)), np.float32)
        if not absent.all():
            label = column.class_label
            present = (label.numbered(classes) if label else column).only(~absent)
            found = read_targets([present], "multilabel", None, classes if label else None, False)
            tags = numbered_like(found, classes, present.place).values
            marks[np.flatnonzero(~absent)[tags.samples()], tags.numbers] = 1
        self._survey.shelf.put(self._lists, own, marks)
        self._absent[own] = np.packbits(absent) if absent.any() else None

    def _examine(self, own: str, column: Cells) -> None:
        """Find the column's form and its missing cells. What the training table showed comes first."""
        plan, names = self._plan, self._names[own]
        way_out = f" To leave the column out, {plan.leave_out}." if self._stands_alone(own) else ""
        self.table.check_computed(own, way_out)
        if self._holds_tags(own) and (classes := self._survey.classes.get(names[0])):
            return self._examine_tags(own, column, classes)
        refuse_nested(column, self.origin, way_out)
        known = next(filter(None, map(plan.known.forms.get, names)), None) if plan.known else None
        text = not self._texts.isdisjoint(names)
        form: Form = known or ("dates" if self._found(own) else find_form(column))
        text = text or (not known and form == "categories")
        inputs = [name for name in names if "inputs" in plan.roles_of(name)]
        if not known and (not self._categorical.isdisjoint(names) or self.table.declares_categories(own)):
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
            dtype = np.float32 if self._is_single(own) else np.float64
            self._lists[own] = read_lists(column, dtype, self._survey.shelf, self.table.snapshot)
            absent = lacking_rows(column, self._lists[own])
        absent = absent if plan.rows is None else absent & plan.rows
        self._absent[own] = np.packbits(absent) if absent.any() else None

    def _lacking(self, own: str) -> np.ndarray:
        bits, count = self._absent[own], len(self._columns[own])
        return np.zeros(count, bool) if bits is None else np.unpackbits(bits, count=count).view(bool)

    def _doubt_numbers(self, own: str, column: Cells) -> None:
        """Note an input whose numbers are no quantity. A table's only input, or a count of steps in time, is one."""
        plan = self._plan
        if is_numeric_id(column) or (len(plan.inputs) > 1 and not plan.horizon and counts_rows(column)):
            self._doubts.append(
                f"{own!r} in {self.origin} only numbers the rows, and as an input it can give their labels away. "
                f"{_ID_WAYS}."
            )
        elif column.sql_type == "VARCHAR" and (padded := column.zero_padded()).any():
            fault = "starts with a zero, as codes do. Name the column in `categorical`, `id_column` or `exclude`"
            self._doubts.append(column.about(padded, f"{fault}; or, if it is a quantity, list it in `inputs`"))

    def _drop_blank_rows(self) -> None:
        """With `on_gap: impute`, a row that has only its time and its series, as `asfreq` leaves it, is a gap."""
        plan = self._plan
        labels = set(plan.labels or (plan.known.label_shapes if plan.known else ()))
        places = {*plan.series_by, plan.time_by}
        cells = [own for own in self._absent if places.isdisjoint(self._names[own]) and not self._found(own)]
        are_labels_read = labels <= {name for own in self._absent for name in self._names[own]}
        if plan.on_gap != "impute" or len(cells) < 2 or not are_labels_read:
            return
        if (blank := reduce(np.logical_and, map(self._lacking, cells))).any() and not blank.all():
            self._survey.kept = ~blank if plan.rows is None else plan.rows & ~blank
            for own in cells:
                absent = self._lacking(own) & ~blank
                self._absent[own] = np.packbits(absent) if absent.any() else None

    def _settle_missing(self) -> None:
        """Drop the rows that lack a value, leave their cells to be filled, or note the columns as faults."""
        lacking = [own for own, bits in self._absent.items() if bits is not None]
        if lacking and self._missing == "drop":
            dropped = reduce(np.logical_or, map(self._lacking, lacking))
            causes = ", ".join(f"{self._lacking(own).sum():,} lack {own!r}" for own in lacking)
            if self.keeps_all_rows:
                self._survey.needs_fills = True
                told = f"`missing: drop` leaves out no row to predict on, so {dropped.sum():,} of {self.origin} are"
                return warnings.warn(f"{told} filled as by `impute`: {causes}.", stacklevel=2)
            kept = self._survey.kept = ~dropped if self._survey.kept is None else self._survey.kept & ~dropped
            told = f"`missing: drop` leaves out {dropped.sum():,} of the {len(kept):,} rows of {self.origin}: {causes}."
            if not kept.any():
                raise DataError(f"{told} To leave out a column that is mostly empty, {self._plan.leave_out}.")
            warnings.warn(told, stacklevel=2)
            return
        for own in lacking:
            fillable, as_none = self._is_only_input(own), self._advice_on_none(own)
            has_past = self._plan.on_gap == "impute" and self._roles_of(own) <= {"inputs", "labels", "weights"}
            if (has_past and not as_none) or (fillable and self._missing == "impute"):
                self._survey.needs_fills = self._missing == "impute"
            else:
                fault = _missing_fault(self._columns[own], self._lacking(own), fillable, self._plan.leave_out, as_none)
                in_time = self._plan.horizon and self._roles_of(own) <= {"inputs", "labels"}
                if in_time and not as_none:
                    fault += " To fill it from the past, set `on_gap` to impute."
                    fault += _ROWS_AHEAD * (not fillable and self._plan.forecasts_inputs)
                if in_time and self._plan.forecasts_inputs and self._missing == "impute":
                    self._survey.needs_fills = True
                    self._survey.unfilled |= dict.fromkeys(self._names[own], fault)
                    continue
                self._faults.append(fault)
                self._forget(own)

    def _advice_on_none(self, own: str) -> str:
        """Say what to do with a column in time whose empty cells may mean none. A measurement's have a past."""
        plan, names, column = self._plan, self._names[own], self._columns[own]
        if not (plan.horizon and self._stands_alone(own)):
            return ""
        if (form := self._survey.forms.get(names[0])) == "categories":
            return "If that means none, set `missing` to impute, which makes it category 0"
        if plan.known:
            self._survey.flags += [name for name in names if name in plan.known.flags]
        elif form == "numbers" and not column.holds_lists and (usable := self._usable(own)).any():
            with suppress(DataError):  # `load` meets it again.
                values = column.only(usable).read(Kind.NUMBERS, False)
                self._survey.flags += names * bool((values == values[0]).all())
        if names[0] in self._survey.flags or not set(names).isdisjoint(plan.future_inputs):
            return (
                "If that means none, write 0 there. With `missing: impute`, it is 0 if the training data has only 1 "
                "and empty cells, and else the train split's median"
            )
        return ""

    def _usable(self, own: str) -> np.ndarray:
        return ~self._lacking(own) if self._survey.kept is None else self._survey.kept & ~self._lacking(own)

    def _whole(self, own: str, values: np.ndarray, blank: float) -> np.ndarray:
        """Turn the usable cells' values into a column, with `blank` where a cell is to be filled."""
        usable = self._usable(own)
        if usable.all():
            return values[:, None]
        kept = self._survey.kept
        if usable.any() and (self._faults or (kept is not None and np.array_equal(usable, kept))):
            return spread(values, usable)[:, None]
        whole = np.full(len(usable), blank, values.dtype)
        whole[usable] = values
        return whole[:, None]

    def _code(self, name: str, own: str) -> None:
        survey, usable = self._survey, self._usable(own)
        column = self._columns[own].only(usable)
        if survey.forms[name] == "dates":
            dates = self._dates(own, column) if usable.any() else np.empty(0, "M8[us]")
            days = (dates - np.datetime64(0, "us")) / np.timedelta64(1, "D")
            survey.shelf.put(survey.coded, name, self._whole(own, days, np.nan))
            return
        codes, survey.spellings[name] = read_categories(column) if usable.any() else (np.empty(0, np.int64), [])
        survey.shelf.put(survey.coded, name, self._whole(own, codes, 0))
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
        names, known = self._names[own], self._plan.known
        if found := self._found(own):
            dates, order = (
                found.values if len(column) == len(found.values) else found.values[self._usable(own)],
                found.order,
            )
        else:
            dates, order = read_dates(column, known.date_orders.get(names[0]) if known else None)
        if order:
            self._survey.date_orders |= dict.fromkeys(names, order)
        return dates

    def _values(self, own: str, kind: Kind) -> np.ndarray:
        usable = self._usable(own)
        if own in self._lists:
            lists = self._lists[own]
            if self._survey.kept is None:
                return lists
            rows = spread(np.flatnonzero(self._survey.kept), self._survey.kept)
            return self._survey.shelf.by_rows(
                lists.__getitem__, [rows], "rows", self._survey.shelf.maps and name_of(lists)
            )
        column = self._columns[own]
        if (label := column.class_label) and kind is Kind.EITHER:
            self._survey.texts.update(self._names[own])  # Another file may spell the names.
            column, kind = label.numbered(label.names), Kind.NUMBERS
        elif label and kind is not Kind.IDENTIFIERS:
            raise DataError(
                f"{self.origin}, column {own!r}, is a ClassLabel, and numbers are needed in its place. Cast it to "
                "integers; or, if it is a label, set `task` to regression."
            )
        values = self._read(own, column.only(usable), kind) if usable.any() else np.empty(0)
        return self._whole(own, values.astype(np.float32) if self._is_single(own) else values, np.nan)

    def _read(self, own: str, column: Cells, kind: Kind) -> np.ndarray:
        plan, names = self._plan, self._names[own]
        if kind is Kind.TIMES:
            values = column.read(Kind.EITHER, False) if find_form(column) == "numbers" else self._dates(own, column)
            return values if values.dtype.kind == "M" or values.max() >= 10**8 else read_compact_dates(values)
        if kind is Kind.IDENTIFIERS and set(names) & set(plan.series_by) and column.matches(r"0\d+").any():
            return column.text()  # Predictions name their series as the table does.
        if kind is not Kind.EITHER:
            return column.read(kind, False)
        stratifies, declared = plan.stratify_by in names, not self._categorical.isdisjoint(names)
        # A column with none of a checkpoint's classes is about something else, and is read as it shows itself.
        other = stratifies and plan.known_classes and plan.known_classes.isdisjoint(column.spellings())
        if not (self._texts.isdisjoint(names) or other):
            self._survey.texts.update(names)  # Other files are read by this table's schema, if it is the training data.
            return column.text()
        values = column.read(Kind.IDENTIFIERS if declared else kind, stratifies)
        # A checkpoint's classes are text even where those at hand all look like numbers.
        are_text = not all(name.lstrip("-").isdecimal() and name == str(int(name)) for name in plan.known_classes)
        if stratifies and are_text and not column.stored_as_numbers:
            cells = column.text()
            values = cells if plan.known_classes.issuperset(cells) else values
        if values.dtype.hasobject:
            self._survey.texts.update(names)
        return values


def _missing_fault(column: Cells, absent: np.ndarray, fillable: bool, leave_out: str, as_none: str) -> str:
    first = int(absent.argmax())
    if column.holds_lists:
        fault = "lacks a value"
    elif not column.spelled_at(first):
        fault = "is empty"
    else:
        among_numbers = column.stored_as_numbers or (not absent.all() and find_form(column) == "numbers")
        fault = NOT_A_NUMBER if among_numbers else "marks a missing value"
    advice = f"Set `missing` to impute or drop; or, to leave the column out, {leave_out}"
    if not fillable:
        advice = "Only a column that is nothing but an input is ever filled. Fill it in, or set `missing` to drop"
    count = f"{absent.sum():,} of {len(absent):,} cells have no value"
    return column.about(absent, f"{fault} ({count}). {as_none or advice}")
