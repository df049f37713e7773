"""Images that a table labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from datamodules.core import Split
from datamodules.errors import DataError
from datamodules.index import as_array
from datamodules.storage.patterns import is_paths
from datamodules.rows.tables.cells import Column
from datamodules.rows.tables.embedded import EmbeddedFiles
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.row_groups import RowGroups
from datamodules.rows.tables.sources import PATH_OPTIONS, find_files, open_rows, parquet_parts
from datamodules.vision.labelled import LabelledPhotos
from datamodules.columns.image.photo_cache import PhotoCache
from datamodules.columns.image.photos import Photos
from datamodules.vision.read.table_rows import EmbeddedRows, FileRows, Rows, image_column


@dataclass(kw_only=True, eq=False, repr=False)
class ImageTableDataModule(LabelledPhotos):
    """Images with a class, several tags or numbers to predict, from a CSV or Parquet file, data frame or `Dataset`."""

    image_column: str | None = None
    """The column that holds the images, or their file names from `data_dir` on, with or without the suffix. By
    default, the only one that holds images or has a name such as `image` or `id`."""

    def given_inputs(self) -> list[str]:
        return [self.image_column] if self.image_column else []

    def input_columns(self, table: Table, labels: list[str]) -> list[str]:
        return [image_column(table, self.image_column)]

    def read_inputs(self, column: Column) -> list[str]:
        column.refuse_empty()
        return column.spelled()

    def rows_of(self, table: Table, inputs: list[str], cells: list[list[str]], split: str) -> Rows:
        return self._files(cells[0], table, split) if cells else self._embedded(table, inputs[0], split)

    def shard_jobs(self) -> Sequence[Callable[[], object]]:
        """With a `shuffle_window`, each Parquet file has an index of its own."""
        given = {option: getattr(self, option) for option in PATH_OPTIONS.values() if self.shuffle_window}
        named = (
            find_files(self.locations.of(paths), option, self.data_root)
            for option, paths in given.items()
            if is_paths(paths)
        )
        return [partial(self._index, path) for paths in named for path in paths]

    def _index(self, path: Path) -> None:
        if parts := parquet_parts(table := open_rows(path, "path")):
            column = image_column(table, self.image_column)
            if table.holds_files(column):
                RowGroups(parts, column, self.cache_root)

    def _stored(self, split: Split, training: bool) -> Photos | PhotoCache:
        stored = super()._stored(split, training)
        return stored if training or not isinstance(stored, EmbeddedRows) else stored.evaluated(as_array(split.indices))

    def _files(self, names: list[str], table: Table, split: str) -> Rows:
        return FileRows(names, self.data_root, split, table, self.on_bad_image != "error")

    def _embedded(self, table: Table, column: str, split: str) -> Rows:
        parts = parquet_parts(table) if self.shuffle_window else None
        files = RowGroups(parts, column, self.cache_root) if parts else EmbeddedFiles(table, column, self.cache_root)
        if not len(files):
            raise DataError(f"{table.origin} has no rows.")
        if not files.digests.any():  # Hugging Face keeps only the path of an image that is a local file.
            return self._files([files.name(row) for row in range(len(files))], table, split)
        if not files.digests.all() and self.on_bad_image == "error":
            empty = np.flatnonzero(files.digests == 0)
            raise DataError(
                f"{len(empty)} rows hold no bytes in the column {column!r}, unlike the others. Fill them in, or set "
                "`on_bad_image` to skip: " + "; ".join(table.place(row) for row in empty[:20].tolist())
            )
        return EmbeddedRows(files, table.origin)
