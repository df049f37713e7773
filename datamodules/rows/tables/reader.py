"""What all tables share: their columns are parsed in DuckDB, but for those that are numbers already."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datamodules.errors import DataError, OutOfMemoryError
from datamodules.extras import optional
from datamodules.loader.row_ids import RowIds, with_id
from datamodules.rows.tables.cells import NUMBER_TYPE, Cells
from datamodules.rows.tables.class_labels import ClassLabel, holds_whole_numbers
from datamodules.rows.tables.ids import read_ids
from datamodules.rows.tables.loaded import KEY, MANY, SHORT, Groups, Loaded, Parts, Workspace, is_long, stack_up
from datamodules.rows.tables.names import NamedData
from datamodules.rules import as_refusals, is_old_run
from datamodules.storage.scratch import scratch_folder
from datamodules.storage.shelf import Shelf
from datamodules.storage.snapshot import Snapshot

PARQUET_SUFFIXES = ".parquet", ".pq"
INDEX = "__index_level_{}__"
"""How Arrow names a level of pandas' unnamed index."""
SAMPLED_ROWS = 20


class Direct(NamedTuple):
    """The columns that stay in Arrow until SQL needs them: numbers, lists of those, and a long table's texts."""

    types: dict[str, str]
    """What SQL would call their types."""
    rows: int
    parts: Parts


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
    rows = 0
    """How many it has, if that is known before it is read."""
    _decimal_commas = _semicolons = False

    def __init__(self, path: Path) -> None:
        self._path, self.origin, self.files = path, str(path), [path]
        self.snapshot = Snapshot.of(path)

    @contextmanager
    def columns(self, names: list[str], spills: bool = False) -> Iterator[dict[str, Cells]]:
        """Load these columns. They can be read until the block ends. If it `spills`, DuckDB keeps most on disk."""
        with self._database() as (database, scratch):
            space, loaded, direct = Workspace(database), {}, self._direct(names, spills and is_long(self.rows))
            if direct:
                groups = Groups(
                    direct.parts, [n for n, kind in direct.types.items() if NUMBER_TYPE.fullmatch(kind)], direct.rows
                )
                for name, kind in direct.types.items():
                    loaded[name] = Loaded(space, direct.rows, kind, pieces=partial(groups.pieces, name))
            fill = partial(self._fill, database, scratch, names, set(loaded))
            if spills and self.files:
                space.bound_memory(len(names) - len(loaded))
            if not direct or len(loaded) < len(names):
                loaded |= _filled_columns(space, space.run(partial(_cleanly, database, fill)))
            if not all(column.count for column in loaded.values()):
                raise DataError(f"{self.origin} has a header but no rows.")
            stack_up(loaded.values())
            cells = {n: Cells(loaded[n], n, self.describe, self._decimal_commas, self._semicolons) for n in names}
            named = {name: label.named() for name, column in cells.items() if (label := self._class_label(column))}
            cells |= named
            with as_refusals(named.__len__):
                yield cells

    def _class_label(self, column: Cells) -> ClassLabel | None:
        """An old run knows such a column by its numbers."""
        parts = self._class_lists(column)
        return ClassLabel(column, parts) if parts and holds_whole_numbers(column) and not is_old_run() else None

    def _class_lists(self, column: Cells) -> list[tuple[int, list[str]]]:
        """Return each file's count of rows and its `class_names`, if it has any."""
        return [(len(column), names)] if (names := self.class_names(column.name)) else []

    def find(self, name: str, option: str) -> str:
        return name if name in self.unnamed else super().find(name, option)

    def some_cells(self) -> dict[str, list[Any]]:
        """Return a few cells of each column that can give some without being loaded."""
        return {}

    def zone_of(self, name: str) -> str | None:
        """Return the time zone that a column's type has, if any."""
        return None

    def name_rows(self, column: Cells, shelf: Shelf | None = None) -> RowIds:
        """Take this column for the rows' ids, which messages give from now on."""
        self.check_computed(column.name)
        self.ids = RowIds(column.name, read_ids(column, shelf, self.snapshot))
        return self.ids

    def take_as_text(self, names: Collection[str], with_lists: Collection[str] = ()) -> None:
        """Let these columns mix numbers and text, as JSON may, and some also lists of texts, which are spelled as JSON.
        Call it before they are loaded."""

    def check_computed(self, name: str, way_out: str = "") -> None:
        """Refuse a column with formulas that have no value yet. `way_out` ends the message."""

    def class_names(self, name: str) -> list[str] | None:
        """Return the names of the classes that a column numbers, if the table gives them."""
        return None

    def lists_classes(self, name: str) -> bool:
        """Whether each cell is a list of those."""
        return False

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
        return np.zeros(len(column), bool)

    def _direct(self, names: list[str], with_texts: bool) -> Direct | None:
        """Say which of these columns can be left out of `_fill`, if the table has types."""
        return None

    @abstractmethod
    def _fill(self, database: Any, scratch: Path, names: list[str], direct: Collection[str] = ()) -> dict[str, str]:
        """Load these columns, but for the `direct` ones, into the DuckDB table `cells`. Return each one's SQL name."""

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
        except (MemoryError, duckdb.OutOfMemoryException) as error:
            raise OutOfMemoryError.of(self.origin) from error
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("Possible")[0].partition("\nLINE ")[0].split())
            raise DataError(f"Cannot read {self.origin}: {cause[:400]}") from error


def _cleanly(database: Any, fill: Callable[[], dict[str, str]]) -> dict[str, str]:
    """If memory runs out, leave nothing in the way of another try."""
    try:
        return fill()
    except optional("duckdb", "tables").OutOfMemoryException:
        for (name,) in database.execute("SELECT table_name FROM duckdb_tables()").fetchall():
            database.execute(f"DROP TABLE {name}")
        raise


def _filled_columns(space: Workspace, keys: dict[str, str]) -> dict[str, Loaded]:
    database = space.database
    rows = database.execute("SELECT count(*) FROM cells").fetchall()[0][0]
    types = {key: kind for key, kind, *_ in database.execute("DESCRIBE cells").fetchall()}
    # Only these come back from Arrow as they were.
    plain = [key for key in keys.values() if types[key] in ("VARCHAR", "BOOLEAN", "DOUBLE", "FLOAT", "BIGINT")]
    groups = Groups(lambda some: [database.sql(f"SELECT {', '.join(some)} FROM cells").to_arrow_table()], plain, rows)
    stacked = set(plain if rows <= SHORT and len(plain) >= MANY else ())
    return {
        name: Loaded(
            space,
            rows,
            types[key],
            f"(SELECT {key} AS {KEY} FROM cells)",
            partial(groups.pieces, key) if key in stacked else None,
        )
        for name, key in keys.items()
    }
