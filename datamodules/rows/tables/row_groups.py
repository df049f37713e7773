"""Read a column of files straight from Parquet, a row group at a time, for an order that keeps few of them open."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from datamodules.extras import optional
from datamodules.index import Ints, run_starts
from datamodules.rows.fields import FileKind, Files
from datamodules.rows.shard_index import SHARDS_FOLDER
from datamodules.rows.tables.embedded import Embedded, fields_of, file_batches, mapped_files, save_files
from datamodules.rows.tables.parquet import TABLES_FOLDER, ParquetFile
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.digest import digest
from datamodules.storage.eviction import could_fit
from datamodules.storage.files import ProcessHandle
from datamodules.storage.neighbours import requests_for
from datamodules.storage.reads import Read, side_by_side
from datamodules.storage.shares import own_first
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.virtual import VirtualPath, is_remote

_VERSION = 1


class RowGroups(Embedded):
    """Each file is read through once, for an index of its rows' digests and names."""

    is_remote = True  # Local row groups are worth reading ahead too.
    block_starts: Ints

    def __init__(
        self, parts: Sequence[ParquetFile], column: str, kind: FileKind, origin: str, cache_root: Path
    ) -> None:
        self.kind, self.origin = kind, origin
        self._copies: dict[str, Files] = {}
        self._parts, self._columns = parts, [part.find(column, "path") for part in parts]
        self._cache_root = cache_root
        self._token = os.urandom(8).hex()
        numbers = own_first(range(len(parts)))
        self._indexes = dict(zip(numbers, side_by_side(self._index, numbers, 2), strict=True))
        self.digests = np.concatenate([mapped_files(self._indexes[n])["digest"].to_numpy() for n in sorted(numbers)])
        groups = [
            (number, group, rows, size)
            for number, (part, name) in enumerate(zip(parts, self._columns, strict=True))
            for group, (rows, size) in enumerate(zip(part.group_rows(), part.group_bytes([name]), strict=True))
            if rows
        ]
        self._groups = np.array(groups, np.int64).reshape(-1, 4)
        self.block_starts = run_starts(self._groups[:, 2])
        self._file_starts = run_starts(np.array([part.metadata.num_rows for part in parts]))
        self._last_names: tuple[int, Any] = -1, None
        self._last_group: tuple[int, Any] = -1, None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_last_names", "_last_group"), (-1, None))

    def reads(self, indices: Ints) -> list[Read]:
        """Return a read for each row group that has some of these rows."""
        groups = self.block_starts.searchsorted(indices, "right") - 1
        return [
            _GroupRead(self, (self._token, group), int(self._groups[group, 3]), indices[groups == group].tolist())
            for group in np.unique(groups).tolist()
        ]

    def content(self, index: int) -> bytes:
        return self.reads(np.array([index]))[0].result()[index]

    def name(self, row: int) -> str:
        number, last = int(self._file_starts.searchsorted(row, "right")) - 1, self._last_names
        if last[0] != number:
            last = self._last_names = number, mapped_files(self._indexes[number])["path"]
        return last[1][row - int(self._file_starts[number])].as_py() or ""

    def group(self, group: int) -> Any:
        """Return a row group's files. The last is kept, for a pass that takes the rows in order."""
        if (last := self._last_group)[0] != group:
            number, own = self._groups[group, :2].tolist()
            part, pyarrow = self._parts[number], optional("pyarrow", "tables")
            pieces = part.row_group([self._columns[number]], own).column(0).chunks
            last = self._last_group = group, pyarrow.chunked_array([fields_of(piece)[0] for piece in pieces])
        return last[1]

    def requests(self, group: int) -> int:
        """Return about how many requests a row group takes. Names that are stored with the files take one more."""
        number, _, _, size = self._groups[group].tolist()
        part = self._parts[number]
        if not is_remote(path := cast(VirtualPath, part.files[0])) or path.store.keeps_copy(path.key):
            return 0
        return requests_for(size) + max(part.schema.field(self._columns[number]).type.num_fields - 1, 0)

    def in_order(self, indices: Ints) -> Files:
        if (key := digest(indices)) not in self._copies:
            self._copies[key] = self._copied(indices)
        return self._copies[key]

    def _copied(self, rows: Ints) -> Files:
        """Return a copy of some remote rows in the cache, if it fits. Every rank would else fetch all their groups."""
        key = cache_key(_VERSION, digest(rows), digest(self.digests[rows]))
        entry, size = self._cache_root / TABLES_FOLDER / f"rows-{key}", self._groups[:, 3].sum() / len(self) * len(rows)
        if not any(is_remote(part.files[0]) for part in self._parts) or not could_fit(entry, 2 * size):
            return self

        def pieces() -> Iterator[Any]:
            pyarrow = optional("pyarrow", "tables")
            for files in side_by_side(Read.result, self.reads(rows), 8):
                yield pyarrow.array(list(files.values()), pyarrow.large_binary())

        copy, seen = partial(save_files, file_batches(pieces())), Snapshot.joined([p.snapshot for p in self._parts])
        return _Copy(self, rows, cached_folder(entry, copy, (int(size), ""), made_from=seen))

    def _index(self, number: int) -> Path:
        part, column, pyarrow = self._parts[number], self._columns[number], optional("pyarrow", "tables")
        batches = (
            pyarrow.record_batch([pyarrow.nulls(len(batch), batch[0].type), *batch.columns[1:]], schema=batch.schema)
            for batch in file_batches(part.pieces(column))
        )
        key = cache_key(_VERSION, part.snapshot.key(), column)
        return cached_folder(
            self._cache_root / SHARDS_FOLDER / f"parquet-{key}", partial(save_files, batches), made_from=part.snapshot
        )


class _GroupRead(Read):
    """Some rows of one row group."""

    def __init__(self, files: RowGroups, name: tuple[str, int], size: int, rows: list[int]) -> None:
        self._files, self.name, self._group, self.size, self._rows = files, name, name[1], size, rows

    @property
    def requests(self) -> int:
        return self._files.requests(self._group)

    def fetch(self) -> Any:
        return self._files.group(self._group)

    def part(self, content: Any) -> dict[int, bytes]:
        first = int(self._files.block_starts[self._group])
        return {row: content[row - first].as_py() or b"" for row in self._rows}


class _Copy(Embedded):
    """Some of the rows, under the numbers that they have among all."""

    def __init__(self, files: RowGroups, rows: Ints, folder: Path) -> None:
        self._files, self._rows, self._folder, self._handle = files, rows, folder, ProcessHandle()
        self.digests, self.kind, self.origin = files.digests, files.kind, files.origin

    def content(self, index: int) -> bytes:
        contents = self._handle.get(lambda: mapped_files(self._folder)["bytes"])
        return contents[int(self._rows.searchsorted(index))].as_py()

    def name(self, row: int) -> str:
        return self._files.name(row)
