"""Parse a table column as numbers or text, with errors that name the offending cell."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from datamodules.errors import DataError
from datamodules.tables.head import COMMA_NUMBER, GROUPED_NUMBER
from datamodules.tables.store import Kind


def trimmed(column: str) -> str:
    """Return the SQL for a cell's text without the spaces around it."""
    return f"trim(coalesce({column}::VARCHAR, ''), ' \t\u00a0')"


@dataclass(frozen=True)
class Column:
    """A column of the DuckDB table `cells`.

    `name` is the user's name for it. SQL uses the generated `key` instead, so that no user's text is in any query.
    """

    database: Any
    key: str
    name: str
    place: Callable[[int], str]
    """Describes a row's location, for error messages."""
    decimal_commas: bool

    def read(self, kind: Kind, stored_as_numbers: bool) -> np.ndarray:
        """Return a vector of doubles, or of text where the kind allows it."""
        cell = trimmed(self.key)
        numbers = self._numbers(self.key if stored_as_numbers else f"replace({cell}, '_', '?')")
        if np.isfinite(numbers).all():
            if self.decimal_commas:
                self._refuse_grouped(".")
            return numbers
        self._refuse(self._where(f"{cell} = ''"), "is empty. Fill it in, or remove the row")
        commas = self._where(f"regexp_full_match({cell}, '{COMMA_NUMBER}')")
        parsed = np.isfinite(numbers) | commas
        if kind is Kind.NUMBERS and self._where(f"lower({cell}) IN ('true', 'false')").all():
            return self._where(f"lower({cell}) = 'true'").astype(np.float64)
        mostly_text = not stored_as_numbers and 2 * parsed.sum() < len(parsed)
        if kind is Kind.IDENTIFIERS or (kind is Kind.EITHER and mostly_text and not self._looks_numeric()):
            return self._fetch(f"nfc_normalize({cell})").astype(str)
        self._refuse(~parsed, "is not a plain, finite number")
        self._refuse(self._where(f"contains({cell}, '.')"), "has a point, where other cells have a decimal comma")
        if not self.decimal_commas:
            self._refuse_grouped(",")
        return self._numbers(f"replace({cell}, ',', '.')")

    def _looks_numeric(self) -> bool:
        """Whether most cells are amounts such as 1,234.50, $3 or 5%, which must not be mistaken for class names."""
        amount = r"[-+−(]?\p{Sc}? ?[-+]?\d[\d.,''’ \x{a0}\x{202f}]* ?[\p{Sc}%]?\)?"  # noqa: RUF001
        return bool(2 * self._where(f"regexp_full_match({trimmed(self.key)}, '{amount}')").mean() > 1)

    def _refuse_grouped(self, mark: str) -> None:
        marked = self._where(f"contains({self.key}, '{mark}')")
        if self._where(f"regexp_full_match({trimmed(self.key)}, '{GROUPED_NUMBER}')")[marked].all():
            self._refuse(
                marked,
                f"is ambiguous: {mark!r} could mark decimals or thousands. Save the table with decimal points and no "
                "thousands separators",
            )

    def _refuse(self, rows: np.ndarray, fault: str) -> None:
        if rows.any():
            row = int(rows.argmax())
            text = self._fetch(trimmed(self.key))[row][:60]
            raise DataError(f"{self.place(row)}, column {self.name!r}: {repr(text) if text else 'the cell'} {fault}.")

    def _numbers(self, expression: str) -> np.ndarray:
        return self._fetch(f"coalesce(TRY_CAST({expression} AS DOUBLE), 'NaN'::DOUBLE)")

    def _where(self, condition: str) -> np.ndarray:
        return self._fetch(f"coalesce({condition}, false)")

    def _fetch(self, expression: str) -> np.ndarray:
        return self.database.execute(f"SELECT {expression} AS result FROM cells").fetchnumpy()["result"]
