"""A DataModule for tables."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from datamodules.columns.arrays.read.store import SampleStore
from datamodules.columns.arrays.read.table_store import TableStore
from datamodules.core import as_list, is_whole
from datamodules.rows import PATH_OPTIONS
from datamodules.rows.tables.sources import ALLOWED, is_table, open_table
from datamodules.rows.tables.store import folded
from datamodules.rows.tables.workbook import WORKBOOK_SUFFIXES
from datamodules.science.stored import StoredDataModule
from datamodules.storage.patterns import is_paths
from datamodules.storage.urls import without_secrets


@dataclass(kw_only=True, eq=False, repr=False)
class TableDataModule(StoredDataModule):
    """A table of numbers, text and dates. Each row is a sample, or a step in time, and each column an (N, 1) array."""

    _all_floats: ClassVar[bool] = True

    path: str | Path | list[str | Path] | Any = None
    """The table: a CSV, TSV, workbook, JSON or Parquet file, a pattern or list of them, a pandas or Polars frame, an
    Arrow table, or a `datasets.Dataset`. A relative path that is not in the working folder is looked for in
    `data_dir`."""
    val_path: str | Path | list[str | Path] | Any = None
    """A table to validate on, in place of a part of `path`."""
    test_path: str | Path | list[str | Path] | Any = None
    """A table to test on. If it has no labels, it is only predicted on. With a checkpoint, the training data need not
    be at hand."""
    sheet: str | int | None = None
    """A workbook's sheet, by name or by its number from 0. By default, the only one with a column that an option
    names."""
    exclude: list[str] | str | None = None
    """Columns to leave out of the inputs."""
    categorical: list[str] | str | None = None
    """Columns of numbers or mixed cells to take as categories, as columns of text are anyway. A label becomes
    classes."""
    missing: Literal["error", "drop", "impute"] = "error"
    """What a cell without a value does. `drop` leaves its row out. `impute` fills an input with the train split's
    median, or with category 0. A label is never filled."""

    def check_options(self) -> None:
        super().check_options()
        given = [getattr(self, name) for name in PATH_OPTIONS.values()]
        for name, table in zip(PATH_OPTIONS.values(), given, strict=True):
            self.require(name, table is None or is_table(table), ALLOWED)
        self.require("path", any(table is not None for table in given), ALLOWED)
        self._require_names("exclude", "categorical", may_be_empty=True)
        labels = set(map(folded, as_list(self.labels)))
        if not self.horizon and not labels.isdisjoint(map(folded, self._excluded())):
            self.refuse("exclude", "it names one of the `labels`")
        if self.horizon and not labels.isdisjoint(map(folded, self._categorical())):
            self.refuse("categorical", "it names one of the `labels`, and only numbers can be forecast")
        self.require("missing", self.missing in ("error", "drop", "impute"), "error, drop or impute")
        if self.missing == "drop" and self.horizon and not self.lookback:
            self.refuse("missing", "a dropped row is a gap in time, which only windows with a `lookback` avoid")
        named = isinstance(self.sheet, str | None) or (is_whole(self.sheet) and self.sheet >= 0)
        self.require("sheet", named, "one sheet's name, or its number from 0")
        files = [file for paths in filter(is_paths, given) for file in as_list(paths)]
        if not any(str(without_secrets(file)).lower().endswith((*WORKBOOK_SUFFIXES, "*", "?", "]")) for file in files):
            self.refuse("sheet", "no table is a workbook")

    @property
    def categories(self) -> dict[str, list[Any]]:
        """Each categorical input's values in the train split, or in a loaded checkpoint. A batch counts them from 1."""
        return {name: list(values) for name, values in self._encoding().categories.items()}

    def _excluded(self) -> Sequence[str]:
        return as_list(self.exclude)

    def _categorical(self) -> Sequence[str]:
        return as_list(self.categorical)

    def _other_names(self, store: SampleStore, excluded: set[str]) -> list[str]:
        names = super()._other_names(store, excluded)
        if index := [name for name in names if re.fullmatch(r"Unnamed: 0(\.\d+)*|\.\.\.1", name)]:
            warnings.warn(
                f"{store.origin} has the column {index[0]!r}, which is an input, but is how pandas or R name row "
                "numbers that were saved with a table. Name it in `exclude`.",
                stacklevel=2,
            )
        return names

    def _open_store(self, option: str, expected: Sequence[str]) -> SampleStore:
        expected = [*expected, *self._excluded(), *self._categorical()]
        table = open_table(
            self.locations.of(getattr(self, option)), option, expected, sheet=self.sheet, root=self.data_root
        )
        return TableStore(table, self.missing)
