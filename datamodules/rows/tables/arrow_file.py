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
from datamodules.storage.text_files import refuse_pointer

ARROW_SUFFIXES = ".arrow", ".arrows", ".feather", ".ipc"


class ArrowFile(ArrowTable):
    """It is read a batch at a time, and not mapped, so a file that is cut short meanwhile is only an error."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        refuse_pointer(path)
        with self.snapshot, reading(self.origin), open(os.fspath(path), "rb") as stored:
            self._is_stream, self._size = is_stream(stored), os.fstat(stored.fileno()).st_size
            self.rows, largest = declared_sizes(stored, self._size)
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
        """Yield these columns, in the batches that they are stored in."""
        wanted, done = set(names), 0
        with self._reader([number for number, name in enumerate(self.schema.names) if name in wanted]) as reader:
            for batch in reader if self._is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                batch.validate(full=True)  # Unlike Parquet's reader, Arrow's trusts the offsets that it finds.
                check_cells(batch, self.origin, self._size, done)
                done += len(batch)
                if len(batch):
                    yield batch.select(names)

    @contextmanager
    def _reader(self, fields: list[int] | None = None) -> Iterator[Any]:
        pyarrow = optional("pyarrow", "tables")
        with self.snapshot, reading(self.origin), pyarrow.OSFile(os.fspath(self._path)) as stored:
            opener = pyarrow.ipc.open_stream if self._is_stream else pyarrow.ipc.open_file
            yield opener(stored, options=pyarrow.ipc.IpcReadOptions(included_fields=fields, use_threads=False))
