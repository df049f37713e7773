"""Read a Parquet file. Of a remote one, only the footer and the columns that are asked for are fetched."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from datamodules.extras import optional
from datamodules.rows.tables.arrow import ArrowTable
from datamodules.rows.tables.loaded import Parts
from datamodules.rows.tables.unpacked_sizes import check_cells, check_footer, check_shape
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.files import reading
from datamodules.storage.in_use import keep_with
from datamodules.storage.inventory import cache_folder
from datamodules.storage.reads import side_by_side
from datamodules.storage.text_files import refuse_pointer
from datamodules.storage.virtual import VirtualPath

TABLES_FOLDER = cache_folder("tables", "columns and files of Parquet")
_VERSION = 1
_ROWS_AT_ONCE = 256
_BYTES_AT_ONCE = 1 << 22
_LONG_TEXT = 100
_BYTES_IN_FLIGHT = 1 << 28
_GROUPS_IN_FLIGHT = 32
_FEW_BYTES = 1 << 22
"""A smaller file's dictionaries are measured before they are decoded, which takes a second reading."""


class ParquetFile(ArrowTable):
    """What `parts_of` reads of a remote file is cached, so that a restart and the other ranks need not fetch it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.metadata: Any = None
        if isinstance(path, VirtualPath):
            entry = cached_folder(self._entry("footer"), self._save_footer, made_from=self.snapshot)
            with reading(self.origin):
                self.metadata = _library().read_metadata(entry / "footer")
        else:
            refuse_pointer(path)
        with self._file() as file:
            self.metadata, self._size = file.metadata, path.stat().st_size
            self.rows = sum(self.group_rows())
            check_shape(self.origin, self._size, self.rows, len(schema := file.schema_arrow))
            self._describe(schema)
        self._checked: set[str] = set()

    def parts_of(self, names: list[str]) -> Parts:
        if not isinstance(self._path, VirtualPath):
            return lambda some: self.batches(some, self._rows_at_once(some))
        pyarrow, entry = optional("pyarrow", "tables"), self.fetch(names)
        with reading(entry), pyarrow.ipc.open_stream(pyarrow.memory_map(str(entry / "columns.arrow"))) as file:
            whole = file.read_all()
        keep_with(whole, entry)
        return lambda some: whole.select(some).to_batches(self._rows_at_once(some))

    def _rows_at_once(self, names: list[str]) -> int:
        """Return how many rows take a few megabytes, but enough that each column is worth a call."""
        return max(
            int(max(_BYTES_AT_ONCE, len(names) << 15) / max(sum(map(self._cell_bytes.__getitem__, names)), 8)), 1
        )

    @cached_property
    def _cell_bytes(self) -> Counter[str]:
        """About what a cell of each column takes in memory, by the first row group that has any."""
        sizes, names = Counter[str](), set(self.schema.names)
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        for group in islice((group for group in groups if group.num_rows), 1):
            for chunk in map(group.column, range(group.num_columns)):
                name = path if (path := chunk.path_in_schema) in names else path.partition(".")[0]
                sizes[name] += (chunk.total_uncompressed_size + 16 * chunk.num_values) // group.num_rows
        return sizes

    def fetch(self, names: list[str]) -> Path:
        """Copy these columns of a remote file to the cache, and return the entry."""

        def build(folder: Path) -> None:
            pyarrow = optional("pyarrow", "tables")
            groups = self.row_groups(names)
            first = next(groups, self.schema.empty_table().select(names))
            with pyarrow.ipc.new_stream(str(folder / "columns.arrow"), first.schema) as writer:
                for group in chain([first], groups):
                    writer.write_table(group)

        return cached_folder(self._entry("columns", names), build, made_from=self.snapshot)

    def some_cells(self) -> dict[str, list[Any]]:
        """The footer has the least and the greatest of a row group."""
        cells = self._nested()
        for leaf in range(self.metadata.num_columns if self.metadata.num_row_groups else 0):
            chunk = self.metadata.row_group(0).column(leaf)
            if chunk.physical_type in ("FLOAT", "DOUBLE", "BOOLEAN"):
                cells[chunk.path_in_schema] = []
            elif chunk.is_stats_set and (about := chunk.statistics).has_min_max:
                with suppress(ValueError, OverflowError):  # Python has no such date.
                    cells.setdefault(chunk.path_in_schema, [about.min, about.max])
            elif chunk.physical_type == "BYTE_ARRAY" and chunk.total_uncompressed_size > _LONG_TEXT * chunk.num_values:
                cells[chunk.path_in_schema] = []
        return cells

    def pieces(self, name: str) -> Iterator[Any]:
        return (batch.column(0) for batch in self.batches([name]))

    def batches(self, names: list[str], rows: int = _ROWS_AT_ONCE) -> Iterator[Any]:
        """Yield these columns, some rows at a time."""
        if isinstance(self._path, VirtualPath):
            yield from (batch for group in self.row_groups(names) for batch in group.to_batches(rows))
            return
        self.check_sizes(names)
        done = 0
        with self._file(buffer_size=1 << 16) as file:
            for batch in file.iter_batches(rows, columns=names, use_threads=False):
                check_cells(batch, self.origin, self._size, done)
                done += len(batch)
                yield batch if batch.schema.names == names else batch.select(names)

    def check_sizes(self, names: list[str]) -> None:
        """Refuse columns that would unpack to too much. Call it before they are read."""
        if not (new := [name for name in names if name not in self._checked]):
            return
        doubtful = check_footer(self.metadata, new, self.origin, self._size)
        for number, leaf in doubtful if self._size < _FEW_BYTES else ():
            with self._file(read_dictionary=[leaf]) as file:
                check_cells(file.read_row_group(number, [leaf], use_threads=False), self.origin, self._size)
        self._checked.update(new)

    def row_group(self, names: list[str], number: int) -> Any:
        """Return these columns of one row group. Threads may call it at once."""
        self.check_sizes(names)
        with self._file(buffer_size=0) as file:
            return file.read_row_group(number, names, use_threads=False).select(names)

    def row_groups(self, names: list[str]) -> Iterator[Any]:
        """Yield them all in order, with several under way."""
        self.check_sizes(names)
        largest = max(self.group_bytes(names), default=0)
        most = min(_BYTES_IN_FLIGHT // (largest + 1) + 1, _GROUPS_IN_FLIGHT)
        done = 0
        for group in side_by_side(partial(self.row_group, names), range(self.metadata.num_row_groups), most):
            check_cells(group, self.origin, self._size, done)
            done += len(group)
            yield group

    def group_rows(self) -> list[int]:
        """Return the number of rows in each row group."""
        return [self.metadata.row_group(number).num_rows for number in range(self.metadata.num_row_groups)]

    def group_bytes(self, names: list[str]) -> list[int]:
        """Return how many bytes these columns take in each row group, once they are unpacked."""
        starts, schema = tuple(f"{name}." for name in names), self.metadata.schema
        leaves = [leaf for leaf in range(len(schema)) if f"{schema.column(leaf).path}.".startswith(starts)]
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return [sum(group.column(leaf).total_uncompressed_size for leaf in leaves) for group in groups]

    def _entry(self, kind: str, *parts: object) -> Path:
        path: Any = self._path
        return path.store.cache_root / TABLES_FOLDER / f"{kind}-{cache_key(_VERSION, self.snapshot.key(), *parts)}"

    def _save_footer(self, folder: Path) -> None:
        """A file ends with its metadata, their length and four letters. Those alone pass for a Parquet file."""
        path: Any = self._path
        size = path.stat().st_size
        end = path.span(max(size - 8, 0), size).fetch()
        with reading(self.origin):
            if end[4:] != b"PAR1" or (start := size - 8 - int.from_bytes(end[:4], "little")) < 4:
                raise ValueError("it is cut short, encrypted or not a Parquet file")
        (folder / "footer").write_bytes(b"PAR1" + path.span(start, size).fetch())

    @contextmanager
    def _file(self, buffer_size: int = 1 << 20, **options: Any) -> Iterator[Any]:
        options |= {"metadata": self.metadata, "buffer_size": buffer_size, "pre_buffer": False}
        with (
            self.snapshot,
            reading(self.origin),
            self._path.open("rb", 0) if isinstance(self._path, VirtualPath) else nullcontext(self._path) as stored,
            _library().ParquetFile(stored, **options) as file,
        ):
            yield file


def _library() -> Any:
    return optional("pyarrow.parquet", "tables")
