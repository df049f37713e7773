"""Read a Parquet file. Of a remote one, only the footer and the columns that are asked for are fetched."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.extras import optional
from datamodules.rows.tables.arrow import ArrowTable
from datamodules.rows.tables.unpacked_sizes import check_cells, check_footer, check_shape
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.eviction import cache_folder
from datamodules.storage.files import reading
from datamodules.storage.reads import side_by_side
from datamodules.storage.text_files import refuse_pointer
from datamodules.storage.virtual import VirtualPath

TABLES_FOLDER = cache_folder("tables", "columns and files of Parquet")
_VERSION = 1
_ROWS_AT_ONCE = 256
_LONG_TEXT = 100
_BYTES_IN_FLIGHT = 1 << 28
_GROUPS_IN_FLIGHT = 32
_FEW_BYTES = 1 << 22
"""A smaller file's dictionaries are measured before they are decoded, which takes a second reading."""


class ParquetFile(ArrowTable):
    """What `arrow` reads of a remote file is cached, so that a restart and the other ranks need not fetch it."""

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
            check_shape(self.origin, self._size, sum(self.group_rows()), len(schema := file.schema_arrow))
            self._describe(schema)
        self._checked: set[str] = set()

    def arrow(self, names: list[str]) -> Any:
        if isinstance(self._path, VirtualPath):
            entry = self.fetch(names)
            with reading(entry), optional("pyarrow", "tables").ipc.open_stream(str(entry / "columns.arrow")) as file:
                return file.read_all()
        self.check_sizes(names)
        with self._file() as file:
            check_cells(rows := file.read(names).select(names), self.origin, self._size)
            return rows

    def fetch(self, names: list[str]) -> Path:
        """Copy these columns of a remote file to the cache, and return the entry."""

        def build(folder: Path) -> None:
            pyarrow = optional("pyarrow", "tables")
            groups = list(self.row_groups(names)) or [self.schema.empty_table().select(names)]
            with pyarrow.ipc.new_stream(str(folder / "columns.arrow"), groups[0].schema) as writer:
                for group in groups:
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

    def batches(self, names: list[str]) -> Iterator[Any]:
        """Yield these columns, some rows at a time."""
        if isinstance(self._path, VirtualPath):
            yield from (batch for group in self.row_groups(names) for batch in group.to_batches(_ROWS_AT_ONCE))
            return
        self.check_sizes(names)
        done = 0
        with self._file() as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False):
                check_cells(batch, self.origin, self._size, done)
                done += len(batch)
                yield batch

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
