"""A column whose cells are whole files, such as the images in Hugging Face's Parquet."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.extras import optional
from datamodules.storage.cache import cache_key, cached_folder, files_version
from datamodules.storage.files import ProcessHandle, reading
from datamodules.tables.reader import Table

_VERSION = 1


class EmbeddedFiles:
    """Reads any row's file. Parquet can only be read in large blocks, so it is first copied to a mapped Arrow file."""

    def __init__(self, table: Table, column: str, cache_root: Path) -> None:
        self._handle, self._held, self._folder = ProcessHandle(), None, Path()
        if table.files:
            key = cache_key(_VERSION, files_version(path.absolute() for path in table.files), column)
            self._folder = cached_folder(cache_root / "tables" / key, partial(_copy, table, column))
        else:
            self._held = optional("pyarrow", "tables").Table.from_batches(_batches(table, column), _schema())
        self.digests: np.ndarray = self._table()["digest"].to_numpy()
        """A 64-bit hash of each row's content, or 0 if it has none."""

    def __len__(self) -> int:
        return len(self.digests)

    def content(self, row: int) -> bytes:
        """Return a row's file."""
        return self._columns()[0][row].as_py() or b""

    def name(self, row: int) -> str:
        """Return the name that is stored with a row's file, which may be empty."""
        return self._columns()[1][row].as_py() or ""

    def _columns(self) -> list[Any]:
        return self._handle.get(lambda: self._table().columns)

    def _table(self) -> Any:
        if self._held is not None:
            return self._held
        pyarrow, path = optional("pyarrow", "tables"), self._folder / "files.arrow"
        with reading(path):
            return pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).read_all()


def _schema() -> Any:
    pyarrow = optional("pyarrow", "tables")
    return pyarrow.schema({"bytes": pyarrow.large_binary(), "path": pyarrow.large_string(), "digest": pyarrow.uint64()})


def _batches(table: Table, column: str) -> Iterator[Any]:
    pyarrow, schema = optional("pyarrow", "tables"), _schema()
    for piece in table.pieces(column):
        fields = {"bytes": piece}
        if pyarrow.types.is_struct(piece.type):
            fields = dict(zip((field.name for field in piece.type), piece.flatten(), strict=True))
        contents = fields["bytes"].cast(pyarrow.large_binary())
        names = fields.get("path", pyarrow.nulls(len(piece))).cast(pyarrow.large_string())
        digests = pyarrow.array([_digest(cell.as_buffer()) for cell in contents], pyarrow.uint64())
        yield pyarrow.record_batch([contents, names, digests], schema=schema)


def _digest(content: Any) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little") if content else 0


def _copy(table: Table, column: str, folder: Path) -> None:
    with optional("pyarrow", "tables").ipc.new_file(str(folder / "files.arrow"), _schema()) as writer:
        for batch in _batches(table, column):
            writer.write_batch(batch)
