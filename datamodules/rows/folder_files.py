"""Files under one folder, which may be in a store or an archive."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.index import Ints
from datamodules.index.windows import StoredOrder
from datamodules.loader import Identities
from datamodules.rows.fields import FileKind, Files
from datamodules.rows.file_contents import FileContents
from datamodules.storage.archives import extent_of, file_reads, offsets_of
from datamodules.storage.digest import digest
from datamodules.storage.extents import Extent
from datamodules.storage.path_array import FilesIn, Paths
from datamodules.storage.reads import Read
from datamodules.storage.snapshot import Snapshot, stamp_or_absent
from datamodules.storage.virtual import inside, is_remote, look_up, real_name, whole_file

_SIZES_COMPARED = 256


class FolderFiles(Files):
    """A path from `root` for each row. Give `numbers` if a table names them, since it may name one twice."""

    def __init__(self, root: Path, paths: Paths, kind: FileKind, numbers: Ints | None = None) -> None:
        self.root, self.paths, self.kind, self._numbers = root.absolute(), paths, kind, numbers
        self.is_remote = is_remote(root)
        look_up(root, paths)

    def __len__(self) -> int:
        return len(self.paths)

    def content(self, index: int) -> bytes:
        return whole_file(self._file_of(index))

    def extent(self, index: int) -> Extent | None:
        return extent_of(self._file_of(index))

    def name(self, row: int) -> str:
        return self.paths[row]

    def describe(self, index: int) -> str:
        return str(self._file_of(index))

    def fingerprint(self) -> dict[str, str]:
        # Neither times nor the root, which change when the folder is copied to another machine.
        probed = range(0, len(self), -(-len(self) // _SIZES_COMPARED))
        sizes = np.array([stamp_or_absent(self._file_of(index))[0] for index in probed], np.int64)
        return {"file names": digest(self.paths.text), "file sizes": digest(sizes)}

    def version(self, indices: Ints, snapshot: Snapshot) -> str:
        return snapshot.version()

    def snapshot(self, indices: Ints) -> Snapshot:
        return Snapshot(FilesIn(self.root, self.paths, indices))

    def reads(self, indices: Ints) -> Sequence[Read]:
        return file_reads(map(self._file_of, indices.tolist()))

    def stored_order(self) -> StoredOrder | None:
        return self._stored_order

    def numbers(self) -> Ints | None:
        return self._numbers

    def identities(self) -> Identities:
        return FileContents(self.root, self.paths)

    def real_names(self) -> list[str]:
        """Return a name for each row's file that is the same for all paths to it."""
        parts = [path.rpartition("/") for path in self.paths]
        real = {head: real_name(self.root / head) for head in {head + slash for head, slash, _ in parts}}
        return [f"{real[head + slash]}/{file}" for head, slash, file in parts]

    @cached_property
    def _stored_order(self) -> StoredOrder | None:
        offsets = offsets_of(self.root, self.paths)
        return None if offsets is None else StoredOrder(np.zeros(1, np.int64), offsets.argsort(kind="stable"))

    def _file_of(self, index: int) -> Any:
        return inside(self.root, self.paths[index])
