"""Open whatever an option such as `path` gives as one table: files, a data frame, an Arrow table or a `Dataset`."""

import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import DataError, MissingDataError, OptionError, RefusalError
from datamodules.extras import optional
from datamodules.rows.tables.arrow import ArrowTable
from datamodules.rows.tables.arrow_file import ARROW_SUFFIXES, ArrowFile
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.class_labels import joined_names
from datamodules.rows.tables.json_columns import json_columns
from datamodules.rows.tables.json_records import filled_lines
from datamodules.rows.tables.loaded import Parts
from datamodules.rows.tables.names import folded, listed
from datamodules.rows.tables.parquet import ParquetFile
from datamodules.rows.tables.partitions import Partitions, file_key, file_names, partitions_of
from datamodules.rows.tables.reader import INDEX, PARQUET_SUFFIXES, SAMPLED_ROWS, Direct, Table
from datamodules.rows.tables.record_stream import Records, as_stored, holds_records, library_of
from datamodules.rows.tables.row_lines import RowLines
from datamodules.rows.tables.text_table import TextTable
from datamodules.rows.tables.workbook import WORKBOOK_SUFFIXES, Sheet
from datamodules.rules import is_old_run
from datamodules.storage.patterns import by_number, find_paths, is_paths
from datamodules.storage.reads import side_by_side
from datamodules.storage.snapshot import NO_FILES, Snapshot
from datamodules.storage.virtual import is_remote

ALLOWED = "a file, a pattern or list of files, a pandas or Polars frame, an Arrow table or a datasets.Dataset"
_FILES_AT_ONCE = 16
_SUFFIXES = {".csv", ".tsv", ".jsonl", *PARQUET_SUFFIXES, *ARROW_SUFFIXES, *WORKBOOK_SUFFIXES}


def is_table(given: Any) -> bool:
    """Whether `open_table` takes this."""
    return is_paths(given) or library_of(given) is not None


def open_table(
    given: Any,
    option: str,
    expected: Collection[str] = (),
    prose: bool = False,
    sheet: str | int | None = None,
    root: Path | None = None,
    keys_vary: bool = False,
    name_parts: int = 0,
) -> Table:
    """Open a table. Several files follow each other, a pattern's in sorted order. `option` names it in errors.

    `expected` are names that its header should have, and `prose` says that its cells hold running text. If
    `keys_vary`, one JSON file may lack keys that another has, as one line may. With `name_parts`, its last column
    names each row's file, by at least so many parts of its path.
    """
    if library_of(given):
        return Frame(given, f"`{option}`")
    paths = find_files(given, option, root, are_series=bool(name_parts))
    list(side_by_side(_fetch, list(filter(is_remote, paths)), _FILES_AT_ONCE))
    opened = [
        Sheet(path, expected, sheet, insist=option == "path")
        if path.suffix.lower() in WORKBOOK_SUFFIXES
        else _open_file(path, expected, prose)
        for path in paths
    ]
    if not (parts := [part for part in opened if not _is_empty(part)] or [part for part in opened if part.names]):
        raise DataError(f"{paths[0]} is empty.")
    if keys_vary:
        keys = {folded(name): name for part in parts for name in part.names}.values()
        parts = [part.with_columns(keys) if isinstance(part, Frame) else part for part in parts]
    partitions = partitions_of([part.files[0] for part in parts], parts[0].names, expected)
    if name_parts:
        names = file_names([part.files[0] for part in parts], name_parts)
        partitions[file_key([*parts[0].names, *partitions])] = [*names]
    return parts[0] if len(parts) == 1 and not partitions else Joined(parts, partitions)


def find_files(given: Any, option: str, root: Path | None = None, are_series: bool = False) -> list[Path]:
    """Return the files that an option names, as `find_paths` does.

    The only folder allowed is a saved Dataset, or one of tables that `are_series`.
    """
    paths = find_paths(given, option, root)
    return [file for path in paths for file in (_files_in(path, option, are_series) if path.is_dir() else [path])]


def saved_files(folder: Path) -> list[Path]:
    """Return the files of a Dataset in order, if `save_to_disk` wrote the folder. Those that `map` adds are not."""
    with suppress(ValueError, LookupError, TypeError):
        if (state := folder / "state.json").is_file():
            return [folder / Path(file["filename"]).name for file in json.loads(state.read_bytes())["_data_files"]]
    return []


def _files_in(folder: Path, option: str, are_series: bool) -> list[Path]:
    if files := saved_files(folder):
        for lost in (file for file in files if not file.exists()):
            raise MissingDataError(f"The Dataset in {folder} lacks its file {lost.name}. Copy or save it again.")
        return files
    if (folder / "dataset_dict.json").exists():
        raise OptionError(f"`{option}` names a saved DatasetDict. Name one split's folder, such as {folder / 'train'}.")
    inside = [file for file in sorted(folder.iterdir()) if file.name[0] != "."] if are_series else []
    if files := [file for file in inside if not _SUFFIXES.isdisjoint(map(str.lower, file.suffixes))]:
        return by_number(files)
    raise OptionError(
        f"`{option}` names the folder {folder}. Name only files, as in `train-*.parquet` for some of a folder's, "
        "or `**/*.parquet` for those at any depth."
    )


def parquet_parts(table: Table) -> list[ParquetFile] | None:
    """Return a table's files, if it is all Parquet."""
    parts = table.parts if isinstance(table, Joined) else [table]
    found = [part for part in parts if isinstance(part, ParquetFile)]
    return found if len(found) == len(parts) else None


def _fetch(path: Path) -> object:
    """Bring into the cache what opening a remote file needs: a Parquet file's footer, or all of another."""
    return ParquetFile(path) if path.suffix.lower() in PARQUET_SUFFIXES else os.fspath(path)


def _is_empty(table: Table) -> bool:
    """Whether a file is known to have no rows. Its columns may then be missing, or of no type."""
    if isinstance(table, ParquetFile | ArrowFile):
        return not table.rows
    return isinstance(table, Frame) and not table.names


def _open_file(path: Path, expected: Collection[str], prose: bool) -> Table:
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return ParquetFile(path)
    if path.suffix.lower() in ARROW_SUFFIXES:
        return ArrowFile(path)
    if not holds_records(path):
        return TextTable(path, expected, prose)
    file = Records(path)
    columns = json_columns(file, prose)
    table = (_JsonLines if file.noun == "line" else Frame)(columns, str(path))
    if not path.stat().st_size:
        raise DataError(f"{path} is empty: it has no bytes, as after a failed copy. Replace it, or leave it out.")
    table.files, table.snapshot = [path], file.snapshot
    return table


class Frame(ArrowTable):
    def __init__(self, given: Any, origin: str) -> None:
        self.origin, self.files, self.snapshot = origin, [], NO_FILES
        pyarrow, library = optional("pyarrow", "tables"), library_of(given)
        self._faults: dict[str, tuple[str, Any]] = {}
        self._mixed: dict[str, Any] = {}
        """The cells of the columns that Arrow cannot hold as they are spelled."""
        if library == "pandas" or isinstance(given, dict):
            # A column that Arrow cannot hold matters only if it is asked for.
            arrays = []
            given = _with_index(given) if library else given
            for name, column in given.items():
                column = _plain_series(column) if library else column
                try:
                    is_ready = isinstance(column, pyarrow.ChunkedArray)
                    arrays.append(column if is_ready else pyarrow.array(column, from_pandas=True))
                except (pyarrow.ArrowException, OverflowError) as error:
                    self._faults[str(name)] = str(error)[:200], column
                    arrays.append(pyarrow.nulls(len(column)))
                is_untyped = not is_ready and getattr(column, "dtype", object) == object  # noqa: E721
                if str(name) in self._faults or (is_untyped and pyarrow.types.is_floating(arrays[-1].type)):
                    self._mixed[str(name)] = column
            self._table = pyarrow.table(arrays, names=list(map(str, given)))
        elif library == "datasets":
            self._table = as_stored(given, self.origin)[:]
        else:
            self._table = given.to_arrow() if library == "polars" else given
        self._describe(self._table.schema)
        self.rows = len(self._table)
        if library == "datasets":
            self.features = given.features.to_dict()

    def parts_of(self, names: list[str]) -> Parts:
        for name in self._faults.keys() & names:
            if hasattr(next(iter(self._faults[name][1])), "getpixel"):
                raise DataError(
                    f"{self.origin}, column {name!r}, holds Pillow images. Give their files' names or bytes, or "
                    '`datasets.Dataset.from_dict(frame.to_dict("list"))`.'
                )
            raise DataError(f"{self.origin}, column {name!r}: use only text, or only numbers. {self._faults[name][0]}")
        return lambda some: [self._table.select(some)]

    def take_as_text(self, names: Collection[str], with_lists: Collection[str] = ()) -> None:
        for name in self._mixed.keys() & names:
            cells = (cell for cell in self._mixed[name] if not (name in with_lists and _lists_texts(cell)))
            if all(isinstance(cell, str | int | float | None) for cell in cells):
                self._faults.pop(name, None)
                texts = optional("pyarrow", "tables").array(map(_spelled, self._mixed.pop(name)), "large_string")
                self._table = self._table.set_column(self.schema.get_field_index(name), name, texts)
                self.schema = self._table.schema

    def with_columns(self, names: Iterable[str]) -> "Frame":
        """Add those that it lacks, as empty ones."""
        own = set(map(folded, self.names))
        for name in (name for name in names if folded(name) not in own):
            self._table = self._table.append_column(name, optional("pyarrow", "tables").nulls(self.rows))
        self._describe(self._table.schema)
        return self

    def declares_categories(self, name: str) -> bool:
        return optional("pyarrow", "tables").types.is_dictionary(self.schema.field(name).type)

    def pieces(self, name: str) -> Iterator[Any]:
        yield from self._table[name].chunks

    def some_cells(self) -> dict[str, list[Any]]:
        return self._cells_in(self._table.slice(0, SAMPLED_ROWS))


class _JsonLines(Frame):
    def __init__(self, given: Any, origin: str) -> None:
        super().__init__(given, origin)
        self._row_lines = RowLines()

    def place(self, row: int, line: bool = True) -> str:
        found = line and self._row_lines.of(row, lambda: filled_lines(self.files[0]))
        return super().place(row) + (f" (line {found})" if found else "")


def _lists_texts(cell: Any) -> bool:
    return isinstance(cell, list | tuple) and all(isinstance(item, str | None) for item in cell)


def _spelled(cell: Any) -> str | None:
    """Return a value as JSON spells it. NaN is what pandas has for none."""
    return cell if isinstance(cell, str | None) else json.dumps(cell) if cell == cell else None


def _with_index(frame: Any) -> Any:
    """Make columns of a pandas frame's index, unless it is unnamed numbers."""
    if any(frame.index.names):
        return frame.reset_index(allow_duplicates=True)
    if frame.index.dtype.kind not in "MmOU":
        return frame
    return frame.reset_index(allow_duplicates=True, names=list(map(INDEX.format, range(frame.index.nlevels))))


def _plain_series(column: Any) -> Any:
    """Turn pandas' paths and intervals into text, and its periods into dates, as a CSV file would hold them."""
    kind = str(getattr(column.dtype, "categories", column).dtype)
    if kind.startswith("interval"):
        return column.astype(object).map(str, na_action="ignore")
    if kind.startswith("period"):
        return column.astype(kind).dt.to_timestamp()
    holds_paths = len(column) and isinstance(column.iloc[0], os.PathLike)
    return column.map(os.fspath, na_action="ignore") if holds_paths else column


class Joined(Table):
    """Several files with the same columns, one after another, and the columns in the names of their folders."""

    def __init__(self, parts: list[Table], partitions: Partitions) -> None:
        self.parts, self._partitions, self.counts = parts, partitions, list[int]()
        self.files, self.names = [path for part in parts for path in part.files], parts[0].names
        self.snapshot = Snapshot.joined([part.snapshot for part in parts])
        self.origin = parts[0].origin + f" (the first of {len(parts)} files)" * (len(parts) > 1)
        self._decimal_commas = any(part._decimal_commas for part in parts)
        self.unnamed = [name for name in parts[0].unnamed if all(name in part.unnamed for part in parts)]
        self._semicolons = any(part._semicolons for part in parts)
        for part in parts:
            shared = set(map(folded, part.names)) & set(map(folded, self.names))
            if odd := sorted(name for name in (*self.names, *part.names) if folded(name) not in shared):
                raise DataError(f"Only one of {parts[0].origin} and {part.origin} has the columns {listed(odd)}.")
        self.names, self.rows = [*self.names, *partitions], sum(part.rows for part in parts)

    def class_names(self, name: str) -> list[str] | None:
        if not any(lists := self._names_in_parts(name)):
            return None
        for part, names in zip(self.parts, lists, strict=True):
            if names != lists[0] and (not (names and lists[0]) or is_old_run()):
                raise RefusalError(
                    f"{self.parts[0].origin} and {part.origin} name other classes for the column {name!r}. Give it one "
                    "ClassLabel in all files."
                )
        return joined_names(lists)

    def lists_classes(self, name: str) -> bool:
        return name not in self._partitions and self.parts[0].lists_classes(name)

    def _class_lists(self, column: Cells) -> list[tuple[int, list[str]]]:
        lists = self._names_in_parts(column.name)
        is_named = any(lists) and not is_old_run() and self.class_names(column.name)
        return list(zip(self.counts, lists, strict=True)) if is_named else []

    def _names_in_parts(self, name: str) -> list[list[str]]:
        is_stored = name not in self._partitions
        return [part.class_names(part.find(name, "path")) or [] for part in self.parts if is_stored]

    def some_cells(self) -> dict[str, list[Any]]:
        return self.parts[0].some_cells()

    def zone_of(self, name: str) -> str | None:
        first = self.parts[0]
        return (
            None if name in self._partitions else first.zone_of(first.find(name, "path") if first.has(name) else name)
        )

    def holds_files(self, name: str) -> bool:
        return name not in self._partitions and all(part.holds_files(part.find(name, "path")) for part in self.parts)

    def take_as_text(self, names: Collection[str], with_lists: Collection[str] = ()) -> None:
        for part in self.parts:
            part.take_as_text(*([part.find(n, "path") for n in some if part.has(n)] for some in (names, with_lists)))

    def check_computed(self, name: str, way_out: str = "") -> None:
        for part in () if name in self._partitions else self.parts:
            part.check_computed(part.find(name, "path"), way_out)

    def pieces(self, name: str) -> Iterator[Any]:
        for part in self.parts:
            yield from part.pieces(part.find(name, "path"))

    def unquoted_nas(self, column: Cells) -> np.ndarray:
        marked = column.matches("NA")
        if not marked.any() or column.name in self._partitions:
            return np.zeros_like(marked)
        owners = np.repeat(np.arange(len(self.parts)), self.counts)
        return np.concatenate([part.unquoted_nas(column.only(owners == n)) for n, part in enumerate(self.parts)])

    def _stored(self, names: list[str]) -> list[str]:
        """Return those that the files hold, or else one that counts the rows. Fetch them if they are remote."""
        stored = [name for name in names if name not in self._partitions] or self.names[:1]
        remote = [part for part in self.parts if isinstance(part, ParquetFile) and is_remote(part.files[0])]
        list(side_by_side(lambda part: part.fetch([part.find(name, "path") for name in stored]), remote, 4))
        return stored

    def _direct(self, names: list[str], with_texts: bool) -> Direct | None:
        """A column whose type differs from file to file is left to DuckDB, which finds one for all."""
        stored, each = self._stored(names), []
        for part in self.parts:
            if (direct := part._direct(own := [part.find(name, "path") for name in stored], with_texts)) is None:
                return None
            each.append((direct, dict(zip(stored, own, strict=True))))
        kinds = {n: {direct.types.get(own[n]) for direct, own in each} for n in names if n not in self._partitions}
        types = {name: kind for name, found in kinds.items() if len(found) == 1 and (kind := found.pop())}
        self.counts = [direct.rows for direct, _ in each]

        def parts(some: list[str]) -> Iterator[Any]:
            for direct, own in each:
                yield from direct.parts([own[name] for name in some])

        return Direct(types, sum(self.counts), parts)

    def _fill(self, database: Any, scratch: Path, names: list[str], direct: Collection[str] = ()) -> dict[str, str]:
        keys, counts = {name: f"c{number}" for number, name in enumerate(names) if name not in direct}, []
        stored = self._stored(names)
        left_out = direct if len(direct) < len(stored) else stored[1:]
        for number, part in enumerate(self.parts):
            spelled = {name: part.find(name, "path") for name in stored}
            own = part._fill(database, scratch, list(spelled.values()), {spelled[name] for name in left_out})
            columns = ", ".join(f"{own[spelled[n]] if n in spelled else '?::VARCHAR'} AS {k}" for n, k in keys.items())
            values = [self._partitions[name][number] for name in keys if name not in spelled]
            made = database.execute(f"CREATE TABLE p{number} AS SELECT {columns} FROM cells", values)
            counts.append(made.fetchall()[0][0])
            database.execute("DROP TABLE cells")
        database.execute(f"SET max_expression_depth = {1000 + 4 * len(counts)}")
        database.execute("CREATE TABLE cells AS " + " UNION ALL ".join(f"FROM p{n}" for n in range(len(counts))))
        self.counts = counts
        return keys

    def place(self, row: int, line: bool = True) -> str:
        for part, count in zip(self.parts, self.counts or [part.rows for part in self.parts], strict=False):
            if row < count:
                return part.place(row, line)
            row -= count
        return super().place(row, line)
