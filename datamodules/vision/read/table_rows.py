"""Turn a table's rows into a source of images, which are files that it names or bytes that it holds."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.core.table_rows import TableRows
from datamodules.errors import DataError, OptionError
from datamodules.index import Ints
from datamodules.storage.digest import digest
from datamodules.storage.listing import IMAGE_SUFFIXES
from datamodules.storage.paths import Paths
from datamodules.storage.reads import Read
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.virtual import real_name
from datamodules.rows.tables.embedded import Embedded
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.row_groups import RowGroups
from datamodules.rows.tables.store import folded, listed
from datamodules.columns.image.jpeg import open_picture
from datamodules.rows.named_files import find_files
from datamodules.columns.image.photos import ImageFiles, Photos
from datamodules.columns.image.pictures import Picture

_IMAGE_COLUMNS = "image image_id image_name image_path img file file_name filename file_path filepath path".split()  # noqa: SIM905


class Rows(Photos, TableRows):
    """A table's images, one for each row."""

    noun = "an image"


class FileRows(Rows, ImageFiles):
    """Rows that name files. With `skip`, a missing one is left for `on_bad_image` to find."""

    refuses_overlap = True

    def __init__(self, names: list[str], root: Path, split: str, table: Table, skip: bool) -> None:
        root, self.inputs, paths = find_files(names, root, split, table, skip)
        super().__init__(root, Paths.of(paths))

    def identities(self) -> list[str]:
        parts = [path.rpartition("/") for path in self.paths]
        real = {head: real_name(self.root / head) for head in {head + slash for head, slash, _ in parts}}
        return [f"{real[head + slash]}/{file}" for head, slash, file in parts]


class EmbeddedRows(Rows):
    """Rows that hold their images."""

    def __init__(self, files: Embedded, origin: str) -> None:
        self._files, self._origin = files, origin
        self.inputs = np.unique(files.digests, return_inverse=True)[1]
        if isinstance(files, RowGroups):
            self.block_starts, self.reads_remotely = files.starts, True
        self._copies: dict[str, EmbeddedRows] = {}

    def __len__(self) -> int:
        return len(self._files)

    def describe(self, index: int) -> str:
        return self._files.name(index) or f"{self._origin}, row {index + 1}"

    def open(self, index: int) -> Picture:
        picture = open_picture(self._files.content(index))
        self.warn_of(index, picture.doubts)
        return picture

    def image_reads(self, indices: Ints) -> Sequence[Read]:
        return self._files.reads(indices) if isinstance(self._files, RowGroups) else ()

    def evaluated(self, indices: Ints) -> "EmbeddedRows":
        """Return what to open these rows from, if they are read in order at every pass."""
        if not isinstance(self._files, RowGroups):
            return self
        if (key := digest(indices)) not in self._copies:
            rows = self._copies[key] = copy.copy(self)
            rows._files, rows._copies = self._files.copied(indices), {}
        return self if self._copies[key]._files is self._files else self._copies[key]

    def version(self, indices: Ints, snapshot: Snapshot) -> str:
        return digest(np.append(self._files.digests[indices], indices.astype(np.uint64)))

    def fingerprint(self) -> dict[str, str]:
        return {"images": digest(self._files.digests)}

    def identities(self) -> list[int]:
        return self._files.digests.tolist()


def image_column(table: Table, given: str | None) -> str:
    """Return the column of images: the one that is given, or else the only one that it could be."""
    if named := [name for name in table.names if name.lower().endswith(IMAGE_SUFFIXES)]:
        raise DataError(
            f"{table.origin} starts with the file {named[0]!r}, and not with a header. Add one: image,label"
        )
    if given is not None:
        return table.find(given, "image_column")
    for found in (
        [name for name in table.names if table.holds_files(name)],
        [name for name in table.names if folded(name) in _IMAGE_COLUMNS],
        [name for name in table.names if folded(name) == "id"],
    ):
        if len(found) == 1:
            return found[0]
        if found:
            break
    raise OptionError(f"Set `image_column` to the column of images in {table.origin}. It has: {listed(table.names)}.")
