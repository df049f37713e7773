"""A DataModule for tables."""

import re
import warnings
from pathlib import Path
from typing import ClassVar

from datamodules.science.read.source import ArraySource
from datamodules.science.stored import StoredDataModule
from datamodules.tables.reader import Table, open_table
from datamodules.tables.store import Store


class TableDataModule(StoredDataModule):
    """A CSV, TSV or Parquet file. Each row is a sample, and each column an (N, 1) array."""

    _all_floats: ClassVar[bool] = True
    _train_table: Table | None

    def check_options(self) -> None:
        super().check_options()
        self.require("path", self.path is not None, "a CSV, TSV or Parquet file")

    def open_source(self, name: str) -> ArraySource | None:
        if name == "train":
            self._train_table = None
        return super().open_source(name)

    def _other_names(self, store: Store) -> list[str]:
        names = super()._other_names(store)
        if index := [name for name in names if re.fullmatch(r"Unnamed: 0(\.\d+)*|\.\.\.1", name)]:
            warnings.warn(
                f"{store.origin} has the column {index[0]!r}, which is an input, but is how pandas or R name row "
                "numbers that were saved with a table. List the columns that you want in `inputs`.",
                stacklevel=2,
            )
        return names

    def _open_store(self, path: Path | None) -> Store:
        assert path is not None
        names = [*(self.inputs or ()), *(self.labels or ()), *filter(None, (self.stratify_by, self.group_by))]
        aliases = self.aliases or {}
        expected = [*(aliases.get(name, name) for name in names), *aliases.values()]
        by = self.stratify_by and aliases.get(self.stratify_by, self.stratify_by)
        table = open_table(path, expected, by, self._train_table)
        if not all(re.fullmatch(r"0|-?[1-9]\d*", name) for name in self._known_classes):
            table.known_classes = self._known_classes
        self._train_table = self._train_table or table
        return table
