"""CSV, TSV and Parquet files, read through DuckDB."""

import csv
import glob
import re
import shutil
import tempfile
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.tables.cells import Column, trimmed
from datamodules.tables.head import HEAD_LINES, read_head, rows_in
from datamodules.tables.store import Kind, Store

_NUMBER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)")
_SUMMARY = r"(grand )?totals?:?|sum:?"


def open_table(path: Path, expected: Collection[str] = ()) -> Store:
    """Open a table, in which each column is an (N, 1) array. `expected` are names that its header should have."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise DataError(f"{path} is a workbook. Save its sheet as CSV in UTF-8.")
    return _Parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _Text(path, expected)


class _Table(Store):
    noun = "column"
    _decimal_commas = False

    def __init__(self, path: Path) -> None:
        self._path, self.origin = path, str(path)

    def load(self, kinds: Mapping[str, Kind]) -> dict[str, Any]:
        with self._database() as (database, scratch):
            keys = self._fill(database, scratch, list(kinds))
            if not database.execute("SELECT count(*) FROM cells").fetchone()[0]:
                raise DataError(f"{self.origin} has a header but no rows.")
            types = {key: kind for key, kind, *_ in database.execute("DESCRIBE cells").fetchall()}
            arrays = {}
            for name, key in keys.items():
                column = Column(database, key, name, self._place, self._decimal_commas)
                arrays[name] = column.read(kinds[name], bool(_NUMBER_TYPE.fullmatch(types[key])))[:, None]
            return arrays

    @abstractmethod
    def _fill(self, database: Any, scratch: Path, names: list[str]) -> dict[str, str]:
        """Load these columns into the DuckDB table `cells`, and return the SQL name of each."""

    def _place(self, row: int) -> str:
        return f"{self.origin}, row {row + 1}"

    @contextmanager
    def _database(self) -> Iterator[tuple[Any, Path]]:
        duckdb = optional("duckdb", "science")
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


class _Parquet(_Table):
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


class _Text(_Table):
    def __init__(self, path: Path, expected: Collection[str]) -> None:
        super().__init__(path)
        with self._text() as file:
            self._head = read_head(list(islice(file, HEAD_LINES)), expected, self.origin)
        self.names, self._decimal_commas = list(filter(None, self._head.names)), self._head.decimal_commas

    def _fill(self, database: Any, scratch: Path, names: list[str]) -> dict[str, str]:
        head, body = self._head, scratch / "body.csv"
        # Copy the file, as DuckDB refuses mixed line ends. Lines above the data are blanked, to keep its line numbers.
        with self._text() as file, body.open("w", encoding="utf-8", newline="\n") as copy:
            copy.writelines("\n" for _ in islice(file, head.skip))
            shutil.copyfileobj(file, copy)
        # A row is too long if it fills a spare column, and too short if it has a NULL, which only padding produces.
        columns, width = [f"c{number}" for number in range(head.most_cells + 1)], len(head.names)
        keys = {name: columns[head.names.index(name)] for name in names}
        extra = trimmed(f"concat({', '.join(columns[width:])})")
        database.execute(
            f"""CREATE TABLE cells AS
            SELECT {", ".join(keys.values())}, c0 AS label, {columns[width - 1]} IS NULL OR {extra} != '' AS ragged
            FROM read_csv(
                $path, columns = $columns, delim = $separator, quote = '"', escape = '"', nullstr = $never,
                header = false, auto_detect = false, null_padding = true, parallel = false, hive_partitioning = false
            )
            WHERE {trimmed(f"concat({', '.join(columns)})")} != ''""",
            {
                "path": _exactly(body),
                "columns": dict.fromkeys(columns, "VARCHAR"),
                "separator": head.separator,
                "never": "\x01",
            },
        )
        self._check_rows(database)
        return keys

    def _check_rows(self, database: Any) -> None:
        (ragged,) = database.execute("SELECT min(rowid) FROM cells WHERE ragged").fetchone()
        if ragged is not None:
            raise DataError(
                f"{self._place(ragged)} does not have the table's {len(self._head.names)} cells, parted by "
                f"{self._head.separator!r}. Remove notes and fences, and quote any cell that holds the separator."
            )
        first, count = database.execute(
            f"SELECT min(rowid) FILTER (WHERE lower(trim(label)) ~ '{_SUMMARY}'), count(*) FROM cells"
        ).fetchone()
        if first == count - 1:
            raise DataError(f"{self._place(first)} is a total of the rows above it, not a sample. Remove it.")

    def _place(self, row: int) -> str:
        with self._text() as file:
            rows = rows_in(islice(file, self._head.skip, None), self._head.separator)
            found = next(islice(rows, row, None), None)
        return super()._place(row) + (f" (line {self._head.skip + found.line})" if found else "")

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        try:
            with self._path.open(encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError as error:
            raise DataError(f"{self.origin} is not text in UTF-8. Save it as CSV in UTF-8, or as .parquet.") from error
        except (OSError, csv.Error) as error:
            raise DataError(f"Cannot read {self.origin}: {error}") from error


def _exactly(path: Path) -> str:
    """Escape a path, since DuckDB treats it as a glob pattern."""
    return glob.escape(str(path.absolute()))
