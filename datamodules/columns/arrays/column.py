"""Columns of a table, as one part of a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from datamodules.checks import as_list
from datamodules.columns.arrays.batch import Batch, Tensors
from datamodules.columns.arrays.fitting import ArrayFitting
from datamodules.columns.arrays.options import (
    CellOptions,
    ValueOptions,
    are_names,
    check_cells,
    check_transforms,
    check_values,
)
from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.processing import Processing, are_built_in
from datamodules.columns.arrays.read.table_store import TableStore
from datamodules.columns.arrays.reader import ArrayReader
from datamodules.columns.arrays.standardizer import Standardizer
from datamodules.columns.column import Column
from datamodules.loader import Recipe, Source, Split
from datamodules.rows import Values, WantedValues


@dataclass(eq=False)
class TableColumns(CellOptions, ValueOptions, Column):
    """Numbers, categories and dates. A batch is the dict of inputs that `TableDataModule` gives for them."""

    names: list[str] | str
    """The table's columns. In folders and shards, fields of a sample's JSON file, such as `json.age`."""

    most_useful_workers: ClassVar[int] = 0

    def check_options(self) -> None:
        super().check_options()
        self.require("names", are_names(as_list(self.names)), "a list of distinct names, or one name")
        check_transforms(self)
        self.require("standardize_over", self.standardize_over != "series", "entry or name, as records have no series")
        check_values(self)
        check_cells(self)

    @property
    def standardizer(self) -> Standardizer | None:
        """The statistics of `standardize`: a loaded checkpoint's, or else the train split's."""
        return self._fitting.standardizer

    @property
    def categories(self) -> dict[str, list[Any]]:
        """Each categorical input's values in the train split, or in a loaded checkpoint. A batch counts them from 1."""
        return self._fitting.categories()

    @property
    def category_counts(self) -> dict[str, int]:
        """For each input of categories, how many numbers it can have, 0 included: the rows of its embedding."""
        return self._fitting.category_counts()

    def wanted(self) -> WantedValues:
        return WantedValues([(self.aliases or {}).get(name, name) for name in as_list(self.names)], "names")

    def open(self, field: Values, train: Source | None) -> Source:
        return self._opened(field, is_predicted=False)

    def open_to_predict(self, field: Values, train: Source | None) -> Source:
        return self._opened(field, is_predicted=True)

    def _opened(self, field: Values, is_predicted: bool) -> Source:
        reader, store = self._reader, TableStore(field.table, self.missing, self.setting.cache_root)
        store.keeps_all_rows = is_predicted
        sets_schema = field.is_train or not (reader.train or reader.has_saved_schema())
        if sets_schema and not field.is_train:
            # A Trainer loads its checkpoint only after `setup`. Any schema differs from this, and reopens the data.
            self.setting.fixed.settle("schema", dict, on_resume=False)
        source = (reader.open_train if sets_schema else reader.open_other)(store).source
        assert source
        return source

    def recipe(self, split: Split, training: bool) -> Recipe:
        return self._fitting.recipe(split, training)

    def entries(self, key: str, batch: Batch) -> dict[str, Tensors]:
        return {key: batch.inputs}

    def fixed(self) -> dict[str, Any]:
        return self._fitting.fixed(has_begun=True)

    def check_trained(self, saved: Mapping[str, Any]) -> None:
        self._fitting.check_trained(saved)

    def runs_user_code(self) -> bool:
        steps = Processing.of(self)
        return not are_built_in([*steps.transforms, *steps.train_transforms, *steps.batch_transforms])

    @cached_property
    def _reader(self) -> ArrayReader:
        plan = Plan(
            processing=Processing.of(self),
            precision=self.setting.precision(),
            inputs=as_list(self.names),
            aliases=self.aliases or {},
            categorical=as_list(self.categorical),
            all_floats=True,
            leave_out="take it out of `names`",
        )
        return ArrayReader(plan, self.setting.fixed, self.owner_name())

    @cached_property
    def _fitting(self) -> ArrayFitting:
        return ArrayFitting(self._reader)
