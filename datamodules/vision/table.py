"""Images that a table labels."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from datamodules.core.labelled_table import LabelledTable
from datamodules.errors import DataError
from datamodules.loader import Source
from datamodules.tables.cells import Column
from datamodules.tables.embedded import EmbeddedFiles
from datamodules.tables.reader import Table
from datamodules.vision.own_photos import OwnPhotosDataModule
from datamodules.vision.read.table_rows import EmbeddedRows, FileRows, Rows, image_column


@dataclass(kw_only=True, eq=False, repr=False)
class ImageTableDataModule(LabelledTable, OwnPhotosDataModule):
    """Images with a class, several tags or numbers to predict, from a CSV or Parquet file, data frame or `Dataset`."""

    image_column: str | None = None
    """The column that holds the images, or their file names from `data_dir` on, with or without the suffix. By
    default, the only one that holds images or has a name such as `image` or `id`."""

    linked_to_model: ClassVar[tuple[str, ...]] = (*OwnPhotosDataModule.linked_to_model, "task", "num_outputs")
    needs_one_class: ClassVar[tuple[str, ...]] = (
        *LabelledTable.needs_one_class,
        *("mixup_alpha", "cutmix_alpha", "label_smoothing"),
    )

    def check_options(self) -> None:
        super().check_options()
        self.require("image_column", isinstance(self.image_column, str | None) and self.image_column != "", "some text")

    def open_labelled(self, name: str) -> Source | None:
        return self.open_table(name)

    def missing_split_advice(self, name: str) -> str:
        other = "`predict_dir` or `test_path`" if name == "predict" else f"`{name}_path` to a table with labels"
        return f"{super().missing_split_advice(name)} For other images, set {other}."

    def predicts_elsewhere(self) -> bool:
        return self.predict_dir is not None

    def given_inputs(self) -> list[str]:
        return [self.image_column] if self.image_column else []

    def input_columns(self, table: Table, labels: list[str]) -> list[str]:
        return [image_column(table, self.image_column)]

    def read_inputs(self, column: Column) -> list[str]:
        column.refuse_empty()
        return column.spelled()

    def rows_of(self, table: Table, inputs: list[str], cells: list[list[str]], split: str) -> Rows:
        return self._files(cells[0], table, split) if cells else self._embedded(table, inputs[0], split)

    def _files(self, names: list[str], table: Table, split: str) -> Rows:
        return FileRows(names, self.data_root, split, table, self.on_bad_image == "skip")

    def _embedded(self, table: Table, column: str, split: str) -> Rows:
        files = EmbeddedFiles(table, column, self.cache_root)
        if not len(files):
            raise DataError(f"{table.origin} has no rows.")
        if not files.digests.any():  # Hugging Face keeps only the path of an image that is a local file.
            return self._files([files.name(row) for row in range(len(files))], table, split)
        if not files.digests.all() and self.on_bad_image != "skip":
            empty = np.flatnonzero(files.digests == 0)
            raise DataError(
                f"{len(empty)} rows hold no bytes in the column {column!r}, unlike the others. Fill them in, or set "
                "`on_bad_image` to skip: " + "; ".join(table.place(row) for row in empty[:20].tolist())
            )
        return EmbeddedRows(files, table.origin)
