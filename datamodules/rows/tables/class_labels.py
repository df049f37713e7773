"""Read the numbers of a Hugging Face `ClassLabel` as the names that they stand for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.loaded import KEY, Loaded
from datamodules.rows.tables.names import listed

_WHOLE_TYPE = re.compile(r"U?[A-Z]*INT[A-Z]*(\[\d*\])*")
_WHOLE = r"-?\d{1,9}(\.0)?"
_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True, eq=False)
class ClassLabel:
    """A column of class numbers, or of lists of those. A negative one is a missing value."""

    stored: Cells
    parts: Sequence[tuple[int, list[str]]]
    """For each file, its count of rows and its names."""

    @cached_property
    def names(self) -> list[str]:
        """The classes of all files."""
        return joined_names([names for _, names in self.parts])

    def named(self) -> Cells:
        """Return the column as text."""
        return replace(self._looked_up([names for _, names in self.parts], "VARCHAR"), class_label=self)

    def numbered(self, names: list[str]) -> Cells:
        """Return the column as places among these names."""
        places = {name: place for place, name in enumerate(names)}
        own = [range(len(names)) if own == names else map(places.get, own) for _, own in self.parts]
        return self._looked_up(list(map(list, own)), "BIGINT", names)

    def own_numbers(self) -> Cells:
        """Return the column as places among its own `names`."""
        return self.stored if all(own == self.names for _, own in self.parts) else self.numbered(self.names)

    def _looked_up(self, values: Sequence[Sequence[Any]], sql_type: str, known: Sequence[str] = ()) -> Cells:
        """Put in each number's place the value that its file has for it. None marks a class that is not `known`."""
        column, pyarrow = self.stored, optional("pyarrow", "tables")
        tables = [pyarrow.array(own, "string" if sql_type == "VARCHAR" else "int64") for own in values]
        ends, depth = np.cumsum([count for count, _ in self.parts]), column.sql_type.count("[")

        def convert(piece: Any, part: int, rows: np.ndarray) -> Any:
            if hasattr(piece.type, "value_type"):
                lengths = optional("pyarrow.compute", "tables").list_value_length(piece).fill_null(0).to_numpy()
                items = convert(piece.flatten(), part, rows.repeat(lengths))
                return pyarrow.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), items, mask=piece.is_null())
            numbers, names = piece.cast("int64").fill_null(-1).to_numpy(), self.parts[part][1]
            if (odd := numbers >= len(names)).any():
                fault = f"{numbers[odd][0]} is not the number of one of its {len(names)} classes"
            elif (odd := (numbers >= 0) & (found := taken(part, numbers)).is_null().to_numpy(False)).any():
                fault = f"the training data lacks the class {names[numbers[odd][0]]!r}. It has {listed(known)}"
            else:
                return found
            raise DataError(f"{column.place(int(rows[odd][0]))}, column {column.name!r}: {fault}. Correct the row.")

        def taken(part: int, numbers: np.ndarray) -> Any:
            return tables[part].take(pyarrow.array(numbers, mask=numbers < 0))

        # No other query may run while DuckDB gives a column, so that is fetched at once.
        number = f"TRY_CAST({KEY} AS BIGINT{'[]' * depth})"
        is_direct = column.loaded.is_direct and holds_whole_numbers(column)
        stored = (is_direct and column.loaded.pieces) or list(column.loaded.evaluated(number)).copy

        def pieces() -> Iterator[Any]:
            start = 0
            for piece in stored():
                while len(piece):
                    part = int(ends.searchsorted(start, "right"))
                    count = min(int(ends[part]) - start, len(piece), _ROWS_AT_ONCE)
                    yield convert(piece[:count], part, np.arange(start, start + count))
                    start, piece = start + count, piece[count:]

        return replace(column, loaded=Loaded(column.loaded.space, len(column), sql_type + "[]" * depth, pieces=pieces))


def joined_names(lists: Sequence[list[str]]) -> list[str]:
    """Return the first list, and then the names that only later ones have."""
    first = set(lists[0])
    return [*lists[0], *dict.fromkeys(name for names in lists[1:] for name in names if name not in first)]


def holds_whole_numbers(column: Cells) -> bool:
    """Whether that is the type of the cells, or of their items."""
    return bool(_WHOLE_TYPE.fullmatch(column.sql_type))


def named_as_in_training(column: Cells, names: list[str] | None) -> Cells:
    """Read bare numbers, as `to_csv` writes them, by the training data's `names`, unless they could be those."""
    if not names or column.class_label or any(re.fullmatch(_WHOLE, name) for name in names):
        return column
    is_bare = holds_whole_numbers(column) or column.matches(f"|{_WHOLE}").all()
    return ClassLabel(column, [(len(column), names)]).named() if is_bare else column
