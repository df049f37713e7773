"""Parse a table column as numbers or text, with errors that name the offending cell."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.index.texts import numbered as numbered
from datamodules.rows.tables.lines import COMMA_NUMBER, EXCEL_ERROR, GROUPED_NUMBER, MISSING
from datamodules.rows.tables.loaded import KEY, Loaded, filled
from datamodules.rows.tables.names import Kind, repeat_as_classes
from datamodules.rules import refuse

if TYPE_CHECKING:
    from datamodules.rows.tables.class_labels import ClassLabel

_EXACT_BELOW = 2**53  # From here on, a double stands for several whole numbers.
_SLIGHT = 0.001  # Of a standard deviation.
NUMBER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)")
_DOTTED_THOUSANDS = r"[+-]?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?"
_AMOUNT = r"[-+−(]?\p{Sc}? ?[-+]?\d[\d.,''’ \x{a0}\x{202f}]* ?[\p{Sc}%]?\)?"  # noqa: RUF001
_GROUPING_SIGNS = r"-?\d+\.\d\d0", r"-?[1-9]\d{0,2}"
_SPACES = " \t\u00a0"
_GAPS = "", "NA", "NaN", "nan"
_TRIED_FIRST = 8
NOT_A_NUMBER = "is not a plain, finite number"


def trimmed(column: str) -> str:
    """Return the SQL for a cell's text without the spaces around it."""
    text = f"coalesce({column}::VARCHAR, '')"
    spaced = " OR ".join(f"contains({text}, '{space}')" for space in _SPACES)  # Far quicker than `trim`.
    return f"(CASE WHEN {spaced} THEN trim({text}, '{_SPACES}') ELSE {text} END)"


def _tidy_numbers(texts: Any) -> np.ndarray:
    pyarrow, compute = optional("pyarrow", "tables"), optional("pyarrow.compute", "tables")
    for some in texts[:_TRIED_FIRST], texts:  # A cast goes on to the end after a failure, and slowly.
        some = some.cast(pyarrow.large_string())
        numbers = compute.if_else(compute.is_in(some, pyarrow.array(_GAPS)), None, some).cast(pyarrow.float64())
    values = numbers.to_numpy(False)
    if np.isfinite(values).sum() + numbers.null_count < len(values):
        raise ValueError
    return values


@dataclass(frozen=True)
class Cells:
    """A column of a table. `name` is the user's name for it, and `key` is that of SQL."""

    key: ClassVar[str] = KEY
    loaded: Loaded
    name: str
    place: Callable[[int], str]
    """Describes a row's location, for error messages."""
    decimal_commas: bool
    semicolons: bool = False
    """Whether those part the cells, as they do where a point marks thousands."""
    repeats: np.ndarray | None = None
    """How many samples each cell stands for, if the table lists each value once."""
    class_label: "ClassLabel | None" = None
    """The whole column of numbers that these cells name, if they do. They are then text, however they are spelled."""

    def __len__(self) -> int:
        return self.loaded.count

    @property
    def sql_type(self) -> str:
        """The type that DuckDB gives it."""
        return self.loaded.sql_type

    def forget(self) -> None:
        """Free what has been read of the column, and can be read again."""
        vars(self).pop("plain_numbers", None)
        vars(self).pop("tidy_numbers", None)
        self.loaded.forget()

    def count(self, rows: np.ndarray | None = None) -> int:
        """Count the samples that these cells stand for, or that all do."""
        rows = np.ones(len(self), bool) if rows is None else rows
        return int(rows.sum() if self.repeats is None else self.repeats[rows].sum())

    @property
    def stored_as_numbers(self) -> bool:
        """Whether the file gives the column a type of number, as Parquet can."""
        return bool(NUMBER_TYPE.fullmatch(self.sql_type))

    @property
    def holds_lists(self) -> bool:
        """Whether each cell is a list."""
        return self.sql_type.endswith("]")

    @cached_property
    def plain_numbers(self) -> np.ndarray:
        """Each cell as a double, or NaN if it is not a number with at most a decimal point."""
        if self.loaded.is_direct and self.loaded.pieces and self.stored_as_numbers:
            return filled((piece.to_numpy(False) for piece in self.loaded.pieces()), len(self), np.float64)
        if self.tidy_numbers is not None:
            return self.tidy_numbers
        return self._numbers(self.key if self.stored_as_numbers else f"replace({trimmed(self.key)}, '_', '?')")

    @cached_property
    def tidy_numbers(self) -> np.ndarray | None:
        """The same with no query, if the cells are text in Arrow, and each is a finite number or a usual gap."""
        if self.loaded.is_direct and self.loaded.pieces and self.sql_type == "VARCHAR":
            with suppress(ValueError):
                return filled(map(_tidy_numbers, self.loaded.pieces()), len(self), np.float64)
        return None

    def nulls(self) -> np.ndarray:
        """Mark the cells that a table with types has left out."""
        if self.loaded.is_direct and self.loaded.pieces:
            return filled((piece.is_null().to_numpy(False) for piece in self.loaded.pieces()), len(self))
        return self.where(f"{self.key} IS NULL")

    def zero_padded(self) -> np.ndarray:
        """Mark the texts that start with a zero and three more digits."""
        if self.loaded.is_direct and self.loaded.pieces:
            match = optional("pyarrow.compute", "tables").match_substring_regex
            marks = (match(piece.cast("large_string"), r"^0\d\d\d") for piece in self.loaded.pieces())
            return filled((own.to_numpy(False) for own in marks), len(self), bool)
        return self.where(f"{self.key} GLOB '0[0-9][0-9][0-9]*'")

    def only(self, rows: np.ndarray) -> "Cells":
        """Return the cells that a mask marks. Messages still name their places in the whole table."""
        if rows.all():
            return self
        place, rows = self.place, rows.copy()
        part = replace(self, loaded=self.loaded.only(rows), place=lambda row: place(int(np.flatnonzero(rows)[row])))
        if "plain_numbers" in vars(self):
            vars(part)["plain_numbers"] = self.plain_numbers[rows]
        return part

    def distinct(self, expression: str) -> tuple[np.ndarray, list[str]]:
        """Do what `numbered` does, for the texts that some SQL gives."""
        places: dict[str, int] = {}

        def numbers(piece: Any) -> np.ndarray:
            coded = piece.dictionary_encode()
            own = [places.setdefault(text, len(places)) for text in coded.dictionary.to_pylist()]
            return np.array(own, np.int64)[coded.indices.to_numpy()]

        pieces = partial(self.loaded.evaluated, expression, is_safe=True)
        return self.loaded.space.run(lambda: filled(map(numbers, pieces()), len(self), np.int64)), list(places)

    def read(self, kind: Kind, stratifies: bool) -> np.ndarray:
        """Return a vector of doubles. Where the kind allows it, return integers or text if doubles would lose a value.

        `stratifies` says that numbers which repeat are classes.
        """
        values = self.text() if self.class_label and kind is not Kind.NUMBERS else self._parse(kind)
        if values.dtype.hasobject:
            self.check_rounded()
            return values
        large = max(values.max(), -values.min()) >= _EXACT_BELOW
        if kind is Kind.NUMBERS:
            return self._as_doubles(values) if large else values
        if not large and self.stored_as_numbers and not self.sql_type.startswith("DECIMAL"):
            return values
        exact = self._integers() if large else None
        if kind is Kind.IDENTIFIERS or (
            stratifies and repeat_as_classes(values if exact is None else exact, self.count())
        ):
            self.check_rounded()
            merged = self._spellings() > len(np.unique(values if exact is None else exact))
            if merged or (large and exact is None and kind is Kind.EITHER and self._misnamed()):
                return self.text()
        if exact is not None:
            return exact
        return self._as_doubles(values) if large else values

    def _as_doubles(self, values: np.ndarray) -> np.ndarray:
        """Return the values, unless they merge whole numbers that the cells tell apart, and that matters."""
        if np.spacing(np.abs(values).max()) < _SLIGHT * values.std():
            return values
        rows = (np.abs(values) >= _EXACT_BELOW) & self.where(rf"regexp_full_match({self._digits()}, '-?\d+')")
        spelled, kept = len(set(self.fetch(self._digits())[rows])), len(np.unique(values[rows]))
        if spelled > kept:
            fault = f"has more digits than a float holds, so {spelled} whole numbers become {kept}"
            refuse(self.about(rows, f"{fault}. Subtract an offset from them"))
        return values

    def text(self) -> np.ndarray:
        """Return the cells as they are spelled."""
        self.refuse_empty()
        self.refuse_missing(self.matches(EXCEL_ERROR))
        rows, spellings = self.distinct(f"nfc_normalize({trimmed(self.key)})")
        return np.array(spellings, object)[rows]

    def spelled_at(self, row: int) -> str:
        """Return one cell as it is spelled."""
        (marks := np.zeros(len(self), bool))[row] = True
        return self.only(marks).spelled()[0]

    def spelled(self) -> list[str]:
        """Return the cells as they are spelled, empty ones too, without checking them."""
        return self.fetch(trimmed(self.key)).tolist()

    def untrimmed(self) -> list[str]:
        """Return the same with the spaces around them, which are part of a text."""
        return self.fetch(f"coalesce({self.key}::VARCHAR, '')").tolist()

    def spellings(self) -> list[str]:
        """Return the cells as `spelled` does, without repeats and in no order."""
        cells = self.loaded.ask(f"SELECT DISTINCT {trimmed(self.key)} FROM own")
        return [cell for (cell,) in cells]

    def distinct_count(self) -> int:
        """Count those."""
        return self.loaded.ask(f"SELECT count(DISTINCT {trimmed(self.key)}) FROM own")[0][0]

    def lists(self) -> list[tuple[str, ...]]:
        """Return the items of each cell, as text."""
        self.refuse(self.nulls(), "is missing. Give it an empty list, or remove the row")
        cells = self.loaded.ask(f"SELECT {self.key}::VARCHAR[] FROM own")
        return [tuple(item or "" for item in items) for (items,) in cells]

    def refuse_empty(self) -> None:
        """Stop at the first empty cell."""
        self.refuse(self.where(f"{trimmed(self.key)} = ''"), "is empty. Fill it in, or remove the row")

    def refuse_missing(self, rows: np.ndarray) -> None:
        """Stop at the first of these rows, whose cells mark a missing value."""
        self.refuse(rows, "marks a missing value. Fill it in, or remove the row")

    def _parse(self, kind: Kind) -> np.ndarray:
        cell, numbers = trimmed(self.key), self.plain_numbers
        if np.isfinite(numbers).all():
            # A program that writes 950 without decimals would not write 1.2 as 1.200.
            if self.decimal_commas or (self.semicolons and all(self.matches(p).any() for p in _GROUPING_SIGNS)):
                self._refuse_grouped(".")
            return numbers
        self.refuse(self.where(f"{cell} = ''"), "is empty. Fill it in, or remove the row")
        parsed = np.isfinite(numbers) | self.matches(COMMA_NUMBER)
        truths, missing = self.where(f"lower({cell}) IN ('true', 'false')"), self.matches(MISSING)
        if 2 * self.count(parsed | truths) >= self.count(~missing) and (parsed | truths).any():
            self.refuse(missing, f"{NOT_A_NUMBER}. Fill it in, or remove the row")
        if kind is Kind.NUMBERS and truths.all():
            return self.where(f"lower({cell}) = 'true'").astype(np.float64)
        mostly_text = 2 * self.count(parsed) < self.count()
        if not self.stored_as_numbers and (
            kind is Kind.IDENTIFIERS or (kind is Kind.EITHER and mostly_text and not self.looks_numeric())
        ):
            self.refuse_missing(missing & missing.all())
            return self.text()
        if self.semicolons and self.matches(_DOTTED_THOUSANDS).all() and self.matches(r".*\..*,.*").any():
            return self._numbers(f"replace(replace({cell}, '.', ''), ',', '.')")
        advice = ". If the column holds classes, start each name with a letter" if kind is Kind.EITHER else ""
        if not parsed.all() and self.matches(_AMOUNT)[parsed.argmin()]:
            advice = ". Save it without thousands separators, units or brackets" + advice
        self.refuse(~parsed, NOT_A_NUMBER + advice)
        self.refuse(self.where(f"contains({cell}, '.')"), "has a point, where other cells have a decimal comma")
        if not self.decimal_commas:
            self._refuse_grouped(",")
        return self._numbers(f"replace({cell}, ',', '.')")

    def _digits(self) -> str:
        """Return the SQL for a number's spelling, in which 7, +7 and 7.0 are the same, but 007 is not."""
        return rf"regexp_replace({trimmed(self.key)}, '^\+|[.,]0*$', '', 'g')"

    def _integers(self) -> np.ndarray | None:
        if self.where(rf"regexp_full_match({self._digits()}, '-?\d+')").all():
            for integer in "BIGINT", "UBIGINT":
                if self.where(f"TRY_CAST({self._digits()} AS {integer}) IS NOT NULL").all():
                    return self.fetch(f"CAST({self._digits()} AS {integer})")
        return None

    def _spellings(self) -> int:
        """Count the distinct ids. A cell such as 1e+05 or -0 was written as a number, and counts as its value."""
        value = "TRY_CAST(replace(id, ',', '.') AS DOUBLE)"
        plain = f"regexp_replace(({value} + 0)::VARCHAR, '^-(0)\\.0$|\\.0$', '\\1')"
        query = f"""SELECT count(DISTINCT CASE WHEN regexp_matches(id, '[eE][+-]|^-0$') THEN {plain} ELSE id END)
            FROM (SELECT {self._digits()} AS id FROM (SELECT DISTINCT {self.key} FROM own))"""
        return self.loaded.ask(query)[0][0]

    def _misnamed(self) -> bool:
        """Whether the double of some whole number has other digits than the cell."""
        spelled = self.distinct(self._digits())[1]
        return any(text.lstrip("-").isdecimal() and f"{float(text):.0f}" != text for text in spelled)

    def check_rounded(self) -> None:
        """Stop at ids whose last digits Excel has cut off, and warn of those that may have lost some."""
        if not self.where(f"contains({self.key}::VARCHAR, '+')").any():
            return
        fault = "a long id that was rounded when the table was saved, which merges ids. Save the column as text"
        self.refuse(self.matches(r"\d[.,]\d{4,9}E\+(1[1-9]|[2-9]\d)"), f"is {fault}")
        rows = self.matches(r"\d([.,]\d{1,3})?E\+(1[1-9]|[2-9]\d)|\d[.,]\d{9}\d*[1-9]\d*[eE]\+(1[6-9]|[2-9]\d)")
        if rows.any():
            warnings.warn(self.about(rows, f"may be {fault}"), stacklevel=2)

    def looks_numeric(self) -> bool:
        """Whether most cells are amounts such as 1,234.50, $3 or 5%, which must not be mistaken for class names."""
        return 2 * self.count(self.matches(_AMOUNT)) > self.count()

    def _refuse_grouped(self, mark: str) -> None:
        marked = self.where(f"contains({self.key}, '{mark}')")
        if self.matches(GROUPED_NUMBER)[marked].all():
            self.refuse(
                marked,
                f"is ambiguous: {mark!r} could mark decimals or thousands. Save the table with decimal points and no "
                "thousands separators",
            )

    def refuse(self, rows: np.ndarray, fault: str) -> None:
        """Stop at the first of these rows, if there is one, and name its cell."""
        if rows.any():
            raise DataError(self.about(rows, fault))

    def about(self, rows: np.ndarray, fault: str) -> str:
        """Name the first of these cells, and its fault."""
        row = int(rows.argmax())
        text = self.spelled_at(row)[:60]
        blank = "the cell, with -1 or null for its class," if self.class_label else "the cell"
        return f"{self.place(row)}, column {self.name!r}: {repr(text) if text else blank} {fault}."

    def matches(self, pattern: str) -> np.ndarray:
        """Mark the cells that are this regular expression."""
        return self.where(f"regexp_full_match({trimmed(self.key)}, '{pattern}')")

    def _numbers(self, expression: str) -> np.ndarray:
        return self.loaded.fetch(f"coalesce(TRY_CAST({expression} AS DOUBLE), 'NaN'::DOUBLE)", is_safe=True)

    def where(self, condition: str) -> np.ndarray:
        """Mark the cells for which some SQL holds."""
        return self.loaded.fetch(f"coalesce({condition}, false)", is_safe=True)

    def fetch(self, expression: str) -> np.ndarray:
        """Return what some SQL gives for each cell."""
        return self.loaded.fetch(expression)
