"""A DataModule for tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datamodules.columns.arrays.options import CellOptions, check_cells, require_names
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.table_store import TableStore
from datamodules.core import as_list
from datamodules.rows import Given, check_paths
from datamodules.rows.split_column import SPLIT, marked_rows
from datamodules.rows.tables.names import folded
from datamodules.rows.tables.opening import ALLOWED, is_table, open_table
from datamodules.rows.tables.partitions import file_names
from datamodules.rows.tables.workbook import WORKBOOK_SUFFIXES
from datamodules.science.stored import StoredDataModule
from datamodules.storage.patterns import is_paths
from datamodules.storage.urls import without_secrets


@dataclass(kw_only=True, eq=False, repr=False)
class TableDataModule(CellOptions, StoredDataModule):
    """A table of numbers, text and dates. Each row is a sample, or a step in time, and each column an (N, 1) array."""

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

    def check_options(self) -> None:
        super().check_options()
        check_paths(self, is_table, ALLOWED)
        self.require("each_file", self.each_file != "sample", "part or series, since a table's samples are its rows")
        if self.path is not None and not is_paths(self.path):
            self.require("each_file", self.each_file in (None, "part"), "unset, since `path` names no files")
        check_cells(self)
        require_names(self, "exclude", may_be_empty=True)
        labels = set(map(folded, as_list(self.labels)))
        if not self.horizon and not labels.isdisjoint(map(folded, as_list(self.exclude))):
            self.refuse("exclude", "it names one of the `labels`")
        if not labels.isdisjoint(map(folded, as_list(self.categorical))):
            if self.horizon:
                self.refuse("categorical", "it names one of the `labels`, and only numbers can be forecast")
            if self.as_given("task") in ("multilabel", "regression"):
                self.refuse("categorical", f"it names one of the `labels`, and `task` is {self.task}")
        named = isinstance(self.sheet, str | None) or self.sheet >= 0
        self.require("sheet", named, "one sheet's name, or its number from 0")
        given = self.path, self.val_path, self.test_path
        files = [file for paths in filter(is_paths, given) for file in as_list(paths)]
        if not any(str(without_secrets(file)).lower().endswith((*WORKBOOK_SUFFIXES, "*", "?", "]")) for file in files):
            self.refuse("sheet", "no table is a workbook")

    @property
    def categories(self) -> dict[str, list[Any]]:
        """Each categorical input's values in the train split, or in a loaded checkpoint. A batch counts them from 1."""
        return self._fitting.categories()

    def open_source(self, name: str) -> ArraySource | None:
        """Rows to predict on are never dropped. Among windows, a dropped row is a gap."""
        if name != "predict" or self.missing != "drop" or self.horizon:
            return super().open_source(name)
        self._paths.opened("train")
        if (given := self._paths.found("test")) is None:
            return None
        store = self._open_store(given, self._reader.expected_names(is_train=False))
        store.keeps_all_rows = True
        if (source := self._reader.open_unlabelled(store)) is not None:
            return source
        if (test := self.open_source("test")) is not None and test.usable_indices is not None:
            return self._reader.open_unlabelled(store, always=True)
        return test if self.test_split else None

    def _plan(self) -> Plan:
        exclude, categorical = as_list(self.exclude), as_list(self.categorical)
        return replace(super()._plan(), exclude=exclude, categorical=categorical, all_floats=True)

    def _open_store(self, given: Given, expected: Sequence[str]) -> TableStore:
        named, root = self._reader.name_parts() if is_paths(given.value) else 0, self.data_root
        table = whole = open_table(given.value, given.option, expected, sheet=self.sheet, root=root, name_parts=named)
        if self._may_choose_splits(given):
            table = marked_rows(table, given, self._note_split, hides=SPLIT not in map(folded, as_list(self.exclude)))
        store = TableStore(table, self.missing, self.cache_root)
        if named:
            store.file_key, store.marked_as = table.names[-1], "" if table is whole else given.split
            store.runs = {name: [path] for name, path in zip(file_names(whole.files, named), whole.files, strict=True)}
        return store
