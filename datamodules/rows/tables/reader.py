"""What all tables share: their columns are loaded into DuckDB, and parsed there."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import DataError
from datamodules.extras import optional
from datamodules.loader.row_ids import RowIds, with_id
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.ids import read_ids
from datamodules.rows.tables.names import NamedData
from datamodules.storage.scratch import scratch_folder
from datamodules.storage.snapshot import Snapshot

PARQUET_SUFFIXES = ".parquet", ".pq"
INDEX = "__index_level_{}__"
"""How Arrow names a level of pandas' unnamed index."""
SAMPLED_ROWS = 20


class Table(NamedData, ABC):
    """A file of rows and columns."""

    noun = "column"
    files: list[Path]
    """What it is read from. A table in memory has none."""
    snapshot: Snapshot
    """Of those files, from before they were opened."""
    unnamed: Sequence[str] = ()
    """The levels of pandas' unnamed index, spelled as `INDEX`. They are not among `names`, but `columns` loads them."""
    ids: RowIds | None = None
    """Once `name_rows` has read them."""
    _decimal_commas = _semicolons = False

    def __init__(self, path: Path) -> None:
        self._path, self.origin, self.files = path, str(path), [path]
        self.snapshot = Snapshot.of(path)

    @contextmanager
    def columns(self, names: list[str]) -> Iterator[dict[str, Cells]]:
        """Load these columns in one pass. They can be read until the block ends."""
        with self._database() as (database, scratch):
            keys = self._fill(database, scratch, names)
            if not database.execute("SELECT count(*) FROM cells").fetchall()[0][0]:
                raise DataError(f"{self.origin} has a header but no rows.")
            types = {key: kind for key, kind, *_ in database.execute("DESCRIBE cells").fetchall()}
            yield {
                name: Cells(database, key, name, self.describe, self._decimal_commas, types[key], self._semicolons)
                for name, key in keys.items()
            }

    def find(self, name: str, option: str) -> str:
        return name if name in self.unnamed else super().find(name, option)

    def some_cells(self) -> dict[str, list[Any]]:
        """Return a few cells of each column that can give some without being loaded."""
        return {}

    def name_rows(self, column: Cells) -> RowIds:
        """Take this column for the rows' ids, which messages give from now on."""
        self.check_computed(column.name)
        self.ids = RowIds(column.name, read_ids(column))
        return self.ids

    def check_computed(self, name: str, way_out: str = "") -> None:
        """Refuse a column with formulas that have no value yet. `way_out` ends the message."""

    def class_names(self, name: str) -> list[str] | None:
        """Return the names of the classes that a column numbers, if the table gives them."""
        return None

    def holds_files(self, name: str) -> bool:
        """Whether a column's cells are whole files, as bytes or as Hugging Face's pair of `bytes` and `path`."""
        return False

    def pieces(self, name: str) -> Iterator[Any]:
        """Yield such a column as Arrow arrays, some rows at a time."""
        raise NotImplementedError

    def declares_categories(self, name: str) -> bool:
        """Whether a data frame gives the column a type of categories."""
        return False

    def unquoted_nas(self, column: Cells) -> np.ndarray:
        """Mark the missing values in a column of text from R. It quotes all text, so only its bare NA is one."""
        return column.where("false")

    @abstractmethod
    def _fill(self, database: Any, scratch: Path, names: list[str]) -> dict[str, str]:
        """Load these columns into the DuckDB table `cells`, and return the SQL name of each."""

    def place(self, row: int, line: bool = True) -> str:
        """Name a row in a message, with its `line` in a text file, which takes a pass over the file."""
        return f"{self.origin}, row {row + 1}"

    def describe(self, row: int, line: bool = True) -> str:
        """Do the same, and add the row's id."""
        return with_id(self.place(row, line), self.ids, row)

    @contextmanager
    def _database(self) -> Iterator[tuple[Any, Path]]:
        duckdb = optional("duckdb", "tables")
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        try:
            with (
                scratch_folder() as scratch,
                duckdb.connect(config=offline | {"temp_directory": str(scratch)}) as database,
            ):
                database.execute("SET enable_progress_bar = false")
                yield database, scratch
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("Possible")[0].partition("\nLINE ")[0].split())
            raise DataError(f"Cannot read {self.origin}: {cause[:400]}") from error
