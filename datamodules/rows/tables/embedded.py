"""A column whose cells are whole files, such as the images in Hugging Face's Parquet."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.extras import optional
from datamodules.index import Ints
from datamodules.loader import Digests, Identities
from datamodules.rows.fields import FileKind, Files
from datamodules.rows.tables.opening import parquet_parts
from datamodules.rows.tables.parquet import TABLES_FOLDER
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.some_rows import SomeRows
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.digest import content_key, digest
from datamodules.storage.eviction import require_room
from datamodules.storage.extents import Extent
from datamodules.storage.files import ProcessHandle, reading
from datamodules.storage.snapshot import Snapshot

_VERSION = 1


class Embedded(Files):
    """Files that a table holds, a row each."""

    origin: str
    digests: np.ndarray
    """A 64-bit hash of each row's content, or 0 if it has none."""

    def __len__(self) -> int:
        return len(self.digests)

    def describe(self, index: int) -> str:
        return self.name(index) or f"{self.origin}, row {index + 1}"

    def version(self, indices: Ints, snapshot: Snapshot) -> str:
        return digest(np.append(self.digests[indices], indices.astype(np.uint64)))

    def fingerprint(self) -> dict[str, str]:
        return {f"{self.kind.noun}s": digest(self.digests)}

    def numbers(self) -> Ints:
        return np.unique(self.digests, return_inverse=True)[1]

    def identities(self) -> Identities:
        return Digests(self.digests, are_grouped=True)


class EmbeddedFiles(Embedded):
    """Parquet can only be read in large blocks, so it is first copied to a mapped Arrow file."""

    def __init__(self, table: Table, column: str, kind: FileKind, cache_root: Path) -> None:
        self.kind, self.origin = kind, table.origin
        self._handle, self._held, self._folder = ProcessHandle(), None, Path()
        if table.files:
            entry = cache_root / TABLES_FOLDER / cache_key(_VERSION, table.snapshot.version(), column)
            whole, share = (table.whole, table.marks.mean()) if isinstance(table, SomeRows) else (table, 1)
            size = int(share * sum(sum(part.group_bytes([column])) for part in parquet_parts(whole) or ()))
            advice = "Raise it, or set `shuffle_window` to read the files in place."
            require_room(entry, size, f"A copy of the {kind.noun}s of {table.origin}, for a full shuffle,", advice)
            copy = partial(save_files, file_batches(table.pieces(column)))
            self._folder = cached_folder(entry, copy, (size, table.origin), made_from=table.snapshot)
        else:
            self._held = optional("pyarrow", "tables").Table.from_batches(file_batches(table.pieces(column)), _schema())
        self.digests = self._table()["digest"].to_numpy()

    def content(self, index: int) -> bytes:
        return self._columns()[0][index].as_py() or b""

    def extent(self, index: int) -> Extent:
        return Extent.of(self._columns()[0][index].as_buffer() or b"")

    def name(self, row: int) -> str:
        return self._columns()[1][row].as_py() or ""

    def _columns(self) -> list[Any]:
        return self._handle.get(lambda: self._table().columns)

    def _table(self) -> Any:
        return mapped_files(self._folder) if self._held is None else self._held


def fields_of(piece: Any) -> tuple[Any, Any]:
    """Return the contents and the names in an Arrow array of files."""
    pyarrow, fields = optional("pyarrow", "tables"), {"bytes": piece}
    if pyarrow.types.is_struct(piece.type):
        fields = dict(zip((field.name for field in piece.type), piece.flatten(), strict=True))
    names = fields.get("path", pyarrow.nulls(len(piece)))
    return fields["bytes"].cast(pyarrow.large_binary()), names.cast(pyarrow.large_string())


def file_batches(pieces: Iterable[Any]) -> Iterator[Any]:
    """Yield each piece as a record batch of `bytes`, `path` and `digest`."""
    pyarrow, schema = optional("pyarrow", "tables"), _schema()
    for contents, names in map(fields_of, pieces):
        digests = pyarrow.array([content_key(cell.as_buffer()) for cell in contents], pyarrow.uint64())
        yield pyarrow.record_batch([contents, names, digests], schema=schema)


def save_files(batches: Iterable[Any], folder: Path) -> None:
    """Write such batches into a cache entry."""
    with optional("pyarrow", "tables").ipc.new_file(str(folder / "files.arrow"), _schema()) as writer:
        for batch in batches:
            writer.write_batch(batch)


def mapped_files(folder: Path) -> Any:
    """Return what `save_files` wrote, as a table."""
    pyarrow, path = optional("pyarrow", "tables"), folder / "files.arrow"
    with reading(path):
        return pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).read_all()


def _schema() -> Any:
    pyarrow = optional("pyarrow", "tables")
    return pyarrow.schema({"bytes": pyarrow.large_binary(), "path": pyarrow.large_string(), "digest": pyarrow.uint64()})
