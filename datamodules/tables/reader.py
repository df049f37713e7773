"""CSV, TSV and Parquet files, read through DuckDB."""

import csv
import glob
import re
import shutil
import tempfile
import warnings
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.tables.cells import Column, trimmed
from datamodules.tables.head import HEAD_LINES, find_separator, prose_separator, read_head
from datamodules.tables.rows import Row, misquoted_line, opens_a_quote, rows_in, swallows_rows, with_labels
from datamodules.tables.store import Kind, Store, folded

PARQUET_SUFFIXES = ".parquet", ".pq"
_NESTED_TYPE = re.compile(r"(STRUCT|MAP)\(.*|.*\]", re.DOTALL)
_LONGEST_CELL = 1 << 21  # DuckDB's limit for a row. The `csv` module's own is far lower.
_SUMMARY = r"(grand )?totals?:?|sum:?"


def open_table(
    path: Path,
    expected: Collection[str] = (),
    stratify_by: str | None = None,
    train: "Table | None" = None,
    prose: bool = False,
) -> "Table":
    """Open a table, in which each column is an (N, 1) array. `expected` are names that its header should have.

    A test table is given `train`, so that a column of class names stays text even if all of its own look like numbers.
    `prose` says that cells hold running text, with separators and line breaks in it.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{path} is a workbook. Save its sheet as CSV in UTF-8.")
    table = _Parquet(path) if path.suffix.lower() in PARQUET_SUFFIXES else _Text(path, expected, prose)
    table.stratify_by = stratify_by and folded(stratify_by)
    table.text_columns = set(train.text_columns if train else ())
    return table


class Table(Store):
    """A file of rows and columns."""

    noun = "column"
    files: list[Path]
    """What it is read from. A table in memory has none."""
    stratify_by: str | None
    text_columns: set[str]
    """The columns that hold class names, spelled as `folded` does."""
    known_classes: frozenset[str] = frozenset()
    """A checkpoint's classes. If `stratify_by` holds only those, it is text even where they all look like numbers."""
    _decimal_commas = False

    def __init__(self, path: Path) -> None:
        self._path, self.origin, self.files = path, str(path), [path]

    def load(self, kinds: Mapping[str, Kind]) -> dict[str, Any]:
        with self.columns(list(kinds)) as columns:
            arrays = {}
            for name, column in columns.items():
                if _NESTED_TYPE.fullmatch(column.sql_type):
                    raise DataError(
                        f"{self.origin}, column {name!r}: each cell holds several values ({column.sql_type[:60]}). "
                        "Give each a column of its own, or leave the column out with `inputs`."
                    )
                arrays[name] = self._read(column, kinds[name])[:, None]
            self.text_columns |= {folded(n) for n in kinds if kinds[n] is Kind.EITHER and arrays[n].dtype.kind == "U"}
            return arrays

    @contextmanager
    def columns(self, names: list[str]) -> Iterator[dict[str, Column]]:
        """Load these columns in one pass. They can be read until the block ends."""
        with self._database() as (database, scratch):
            keys = self._fill(database, scratch, names)
            if not database.execute("SELECT count(*) FROM cells").fetchone()[0]:
                raise DataError(f"{self.origin} has a header but no rows.")
            types = {key: kind for key, kind, *_ in database.execute("DESCRIBE cells").fetchall()}
            yield {n: Column(database, key, n, self.place, self._decimal_commas, types[key]) for n, key in keys.items()}

    def class_names(self, name: str) -> list[str] | None:
        """Return the names of the classes that a column numbers, if the table gives them."""
        return None

    def holds_files(self, name: str) -> bool:
        """Whether a column's cells are whole files, as bytes or as Hugging Face's pair of `bytes` and `path`."""
        return False

    def pieces(self, name: str) -> Iterator[Any]:
        """Yield such a column as Arrow arrays, some rows at a time."""
        raise NotImplementedError

    def _read(self, column: Column, kind: Kind) -> np.ndarray:
        name = folded(column.name)
        if kind is Kind.EITHER and name in self.text_columns:
            return column.text()
        values = column.read(kind, name == self.stratify_by)
        if kind is Kind.EITHER and name == self.stratify_by and self.known_classes and not column.stored_as_numbers:
            names = column.text()
            return names if self.known_classes.issuperset(np.unique(names).tolist()) else values
        return values

    @abstractmethod
    def _fill(self, database: Any, scratch: Path, names: list[str]) -> dict[str, str]:
        """Load these columns into the DuckDB table `cells`, and return the SQL name of each."""

    def place(self, row: int, line: bool = True) -> str:
        """Name a row in a message, with its `line` in a text file, which takes a pass over the file."""
        return f"{self.origin}, row {row + 1}"

    @contextmanager
    def _database(self) -> Iterator[tuple[Any, Path]]:
        duckdb = optional("duckdb", "tables")
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        try:
            with (
                tempfile.TemporaryDirectory() as scratch,
                duckdb.connect(config=offline | {"temp_directory": scratch}) as database,
            ):
                database.execute("SET enable_progress_bar = false")
                yield database, Path(scratch)
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("Possible")[0].partition("\nLINE ")[0].split())
            raise DataError(f"Cannot read {self.origin}: {cause[:400]}") from error


class _Parquet(Table):
    _FROM = "FROM read_parquet($path, hive_partitioning = false)"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._database() as (database, _):
            described = database.execute(f"SELECT * {self._FROM} LIMIT 0", {"path": _exactly(path)}).description
        self._numbers = {name: number for number, (name, *_) in enumerate(described, 1)}
        self.names = [name for name in self._numbers if not name.startswith("__index_level_")]  # pandas' row labels

    def _fill(self, database: Any, scratch: Path, names: list[str]) -> dict[str, str]:
        keys = {name: f"c{self._numbers[name]}" for name in names}
        columns = ", ".join(f"#{self._numbers[name]} AS {key}" for name, key in keys.items())
        database.execute(f"CREATE TABLE cells AS SELECT {columns} {self._FROM}", {"path": _exactly(self._path)})
        return keys


class _Text(Table):
    def __init__(self, path: Path, expected: Collection[str], prose: bool) -> None:
        super().__init__(path)
        self._prose = prose
        with self._text() as file:
            lines = list(islice(file, HEAD_LINES))
            separator = prose_separator(lines, expected) if prose else find_separator(lines)
            quoted = separator != "\t" or not self._quotes_are_text(lines)
            self._head = read_head(lines, separator, quoted, expected, self.origin)
        self.names, self._decimal_commas = list(filter(None, self._head.names)), self._head.decimal_commas
        header = lines[self._head.skip - 1] if prose and self._head.skip else ""
        self._spaced = header.count(f"{separator} ") == len(self._head.names) - 1
        """Whether a space follows each separator. Running text is not trimmed, and would start with it."""

    def _quotes_are_text(self, lines: list[str]) -> bool:
        """Whether this TSV was written without quoting, as shown by a quote that cannot enclose a cell."""
        if re.match(r'"[^"]*"(\t"[^"]*")*$', lines[0] if lines else ""):
            return False
        with self._text() as file:
            if not any(map(opens_a_quote, file)):
                return False
            file.seek(0)
            return misquoted_line(file, "\t") is not None

    @contextmanager
    def columns(self, names: list[str]) -> Iterator[dict[str, Column]]:
        try:
            with super().columns(names) as columns:
                yield columns
        except DataError as error:
            if isinstance(error.__cause__, optional("duckdb", "tables").Error):
                self._refuse_misquoted()
            raise

    def _read(self, column: Column, kind: Kind) -> np.ndarray:
        values = super()._read(column, kind)
        if values.dtype.kind == "U" and self._head.quoted_names and (values == "NA").any():
            # R quotes all text, so its bare NA is a missing value, and its "NA" is a name.
            rows = zip(self._rows(), values, strict=False)
            bare = np.array([not any(f'"{value}"' in line for line in row.lines) for row, value in rows])
            if len(bare) == len(values) and 2 * bare[values != "NA"].sum() < (values != "NA").sum():
                column.refuse_missing(bare & (values == "NA"))
        return values

    def _fill(self, database: Any, scratch: Path, names: list[str]) -> dict[str, str]:
        head, body = self._head, scratch / "body.csv"
        # Copy the file, as DuckDB refuses mixed line ends. Lines above the data are blanked, to keep its line numbers.
        with self._text() as file, body.open("w", encoding="utf-8", newline="\n") as copy:
            copy.writelines("\n" for _ in islice(file, head.skip))
            shutil.copyfileobj(file, copy)
        # A row is too long if it fills a spare column, and too short if it has a NULL, which only padding produces.
        columns, width = [f"c{number}" for number in range(head.most_cells + 1)], len(head.names)
        keys = {name: columns[head.names.index(name)] for name in names}
        cells = [f"regexp_replace({k}, '^ ', '') AS {k}" if self._spaced and k != "c0" else k for k in keys.values()]
        blank = r"regexp_full_match(joined, '[ \t\x{a0}]*')"
        extra = trimmed(f"concat({', '.join(columns[width:])})")
        database.execute(
            f"""CREATE TABLE cells AS
            SELECT {", ".join(cells)}, c0 AS label, {columns[width - 1]} IS NULL OR {extra} != '' AS ragged,
                {blank} AS blank, contains(joined, chr(10)) AS several_lines
            FROM (SELECT *, concat({", ".join(columns)}) AS joined FROM read_csv(
                $path, columns = $columns, delim = $separator, quote = $quote, escape = $quote, nullstr = $never,
                header = false, auto_detect = false, null_padding = true, parallel = false, hive_partitioning = false
            ))
            WHERE CASE WHEN {columns[width - 1]} IS NULL THEN NOT {blank} ELSE true END""",
            {
                "path": _exactly(body),
                "columns": dict.fromkeys(columns, "VARCHAR"),
                "separator": head.separator,
                "quote": '"' if head.quoted else "",
                "never": "\x01",
            },
        )
        self._drop_blank_rows(database)
        self._check_quotes(database)
        self._check_rows(database)
        return keys

    def _drop_blank_rows(self, database: Any) -> None:
        if not database.execute("SELECT bool_or(blank) FROM cells").fetchone()[0]:
            return
        blank = database.execute("SELECT blank FROM cells").fetchnumpy()["blank"]
        database.execute("CREATE OR REPLACE TABLE cells AS FROM cells WHERE NOT blank")
        if (inner := np.trim_zeros(~blank, "b")).size > inner.sum():
            warnings.warn(
                f"{self.place(int(inner.argmin()))} follows a row whose cells are all empty. Such rows are left out "
                f"({inner.size - inner.sum()} here). If they are samples, fill them in; if not, remove them.",
                stacklevel=2,
            )

    def _check_quotes(self, database: Any) -> None:
        if not database.execute("SELECT bool_or(several_lines) FROM cells").fetchone()[0]:
            return
        separator = self._head.separator
        doubtful = [row for row in self._rows() if len(row.lines) > 1 and swallows_rows(row, separator)]
        # A TSV is often written with no quoting, so that its quotes are text.
        is_tsv = separator == "\t" and (len(self.names) > 1 or self._path.suffix.lower() != ".csv")
        if doubtful and self._prose and not is_tsv:
            doubtful = with_labels(doubtful, self._rows(), separator)
        for row in doubtful:
            last = self._head.skip + row.line
            raise DataError(
                f"{self.origin}, lines {last - len(row.lines) + 1} to {last}: a cell starts with a quote, so these "
                "could be one row with line breaks in a cell, or a row each. If the quote is text, write it twice "
                'and put the cell in quotes, as in """a". Or save the table as .parquet.'
            )

    def _refuse_misquoted(self) -> None:
        with self._text() as file:
            line = self._head.quoted and misquoted_line(islice(file, self._head.skip, None), self._head.separator)
        if line:
            raise DataError(
                f"{self.origin}, line {self._head.skip + line}: a cell starts with a quote, and does not end with the "
                'matching one. Put the cell in quotes, and write each quote in it twice, as in "a ""b"" c".'
            )

    def _check_rows(self, database: Any) -> None:
        (ragged,) = database.execute("SELECT min(rowid) FROM cells WHERE ragged").fetchone()
        if ragged is not None:
            self._refuse_misquoted()
            raise DataError(
                f"{self.place(ragged)} does not have the table's {len(self._head.names)} cells, parted by "
                f"{self._head.separator!r}. Remove notes and fences, and quote any cell that holds the separator. "
                "If each row starts with its name, start the header with a separator."
            )
        first, count = database.execute(
            f"SELECT min(rowid) FILTER (WHERE lower(trim(label)) ~ '{_SUMMARY}'), count(*) FROM cells"
        ).fetchone()
        if first == count - 1:
            raise DataError(f"{self.place(first)} is a total of the rows above it, not a sample. Remove it.")

    def place(self, row: int, line: bool = True) -> str:
        found = next(islice(self._rows(), row, None), None) if line else None
        return super().place(row) + (f" (line {self._head.skip + found.line})" if found else "")

    def _rows(self) -> Iterator[Row]:
        with self._text() as file:
            yield from rows_in(islice(file, self._head.skip, None), self._head.separator, self._head.quoted)

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        limit = csv.field_size_limit(_LONGEST_CELL)
        try:
            with self._path.open(encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError as error:
            raise DataError(f"{self.origin} is not text in UTF-8. Save it as CSV in UTF-8, or as .parquet.") from error
        except (OSError, csv.Error) as error:
            raise DataError(f"Cannot read {self.origin}: {error}") from error
        finally:
            csv.field_size_limit(limit)


def _exactly(path: Path) -> str:
    """Escape a path, since DuckDB treats it as a glob pattern."""
    return glob.escape(str(path.absolute()))
