"""A DataModule for tables."""

from pathlib import Path
from typing import ClassVar

from datamodules.science.stored import StoredDataModule
from datamodules.tables.reader import open_table
from datamodules.tables.store import Store


class TableDataModule(StoredDataModule):
    """A CSV, TSV or Parquet file. Each row is a sample, and each column an (N, 1) array."""

    _all_floats: ClassVar[bool] = True

    def check_options(self) -> None:
        super().check_options()
        self.require("path", self.path is not None, "a CSV, TSV or Parquet file")

    def _open_store(self, path: Path | None) -> Store:
        assert path is not None
        names = [*(self.inputs or ()), *(self.labels or ()), *filter(None, (self.stratify_by, self.group_by))]
        return open_table(path, [(self.aliases or {}).get(name, name) for name in names])
