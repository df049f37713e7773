"""Read a file in either of Arrow's formats: the stream that `save_to_disk` writes, or the file that Feather is."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from datamodules.extras import optional
from datamodules.rows.tables.arrow import ArrowTable
from datamodules.rows.tables.arrow_layout import declared_sizes, is_stream
from datamodules.rows.tables.loaded import Parts
from datamodules.rows.tables.reader import SAMPLED_ROWS
from datamodules.rows.tables.unpacked_sizes import check_cells, check_column, check_shape
from datamodules.rules import is_old_run
from datamodules.storage.files import reading
from datamodules.storage.mapping import mapped
from datamodules.storage.text_files import refuse_pointer

ARROW_SUFFIXES = ".arrow", ".arrows", ".feather", ".ipc"
_LARGE_BATCH = 1 << 25
_BYTES_AT_ONCE, _BYTES_A_COLUMN = 1 << 22, 1 << 15


class ArrowFile(ArrowTable):
    """It is read a batch at a time, and mapped if those are large."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        refuse_pointer(path)
        with self.snapshot, reading(self.origin), open(os.fspath(path), "rb") as stored:
            self._is_stream, self._size = is_stream(stored), os.fstat(stored.fileno()).st_size
            self.rows, largest, batch, self._is_compressed = declared_sizes(stored, self._size)
        self._maps = batch > _LARGE_BATCH
        with self._reader() as reader:
            self._describe(reader.schema)
        check_shape(self.origin, self._size, self.rows, len(self.names))
        check_column(f"A column of {self.origin}", self._size, largest)

    def class_names(self, name: str) -> list[str] | None:
        names = super().class_names(name)
        return None if names and is_old_run() else names  # That run knows its classes by their numbers.

    def parts_of(self, names: list[str]) -> Parts:
        return self.batches

    def pieces(self, name: str) -> Iterator[Any]:
        return (batch.column(0) for batch in self.batches([name]))

    def some_cells(self) -> dict[str, list[Any]]:
        nested = self._nested()
        first = next(self.batches([name for name in self.schema.names if name not in nested]), None)
        return self._cells_in((self.schema.empty_table() if first is None else first).slice(0, SAMPLED_ROWS))

    def batches(self, names: list[str]) -> Iterator[Any]:
        """Yield these columns, a few megabytes at a time."""
        wanted, done = set(names), 0
        fields = [number for number, name in enumerate(self.schema.names) if name in wanted]
        # To leave out columns, Arrow takes room for the whole stored batch. That pays only if it spares much unpacking.
        reads_all = self._maps and not (self._is_compressed and wanted.isdisjoint(self._nested()))
        with self._reader(None if reads_all else fields) as reader:
            for batch in reader if self._is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                batch = batch.select(names)
                batch.validate(full=True)  # Unlike Parquet's reader, Arrow's trusts the offsets that it finds.
                check_cells(batch, self.origin, self._size, done)
                done += len(batch)
                yield from self._slices(batch)
                del batch  # Before the next is unpacked.

    def _slices(self, batch: Any) -> Iterator[Any]:
        """They are copies, since a view keeps the whole batch, and a cast of its lists converts them all."""
        pyarrow = optional("pyarrow", "tables")
        size = sum(getattr(column, "indices", column).get_total_buffer_size() for column in batch.columns)
        step = len(batch) * max(_BYTES_AT_ONCE, _BYTES_A_COLUMN * batch.num_columns) // max(size, 1) + 1
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            if batch.num_columns and (self._maps or step < len(batch)):
                self.snapshot.require_unchanged()
                part = pyarrow.record_batch([pyarrow.concat_arrays([own]) for own in part.columns], schema=part.schema)
            yield part

    @contextmanager
    def _reader(self, fields: list[int] | None = None) -> Iterator[Any]:
        pyarrow = optional("pyarrow", "tables")

        def file(name: str) -> Any:
            if not self._maps:
                return pyarrow.OSFile(name)
            return pyarrow.BufferReader(pyarrow.py_buffer(mapped(Path(name), watched=isinstance(self._path, Path))))

        with self.snapshot, reading(self.origin), file(os.fspath(self._path)) as stored:
            opener = pyarrow.ipc.open_stream if self._is_stream else pyarrow.ipc.open_file
            yield opener(stored, options=pyarrow.ipc.IpcReadOptions(included_fields=fields, use_threads=False))
