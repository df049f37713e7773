"""The general form of a DataModule: any columns from any rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from torch.utils.data import DataLoader

from datamodules.checks import as_list, declared
from datamodules.columns import Column
from datamodules.columns.arrays.column import TableColumns
from datamodules.columns.arrays.serving import check_precision
from datamodules.columns.joined import LABELS, JoinedRecipe, JoinedSource, part_of
from datamodules.core import BaseDataModule, LabelledRows, LabelOptions, Split, check_groups, check_labels, held
from datamodules.core.trained import Trained
from datamodules.errors import DataError
from datamodules.loader import Recipe, Source
from datamodules.rows import Given, Rows, WantedFiles, check_paths
from datamodules.rows.any_container import any_jobs, any_rows, given_anywhere
from datamodules.rows.fields import ANY_SUFFIX
from datamodules.rows.tables.names import folded, listed
from datamodules.rows.tables.opening import is_table

_RESERVED = LABELS, "sample_index"
_COLUMNS = "a dict of columns such as {'image': ImageColumn()}, which on the command line a `--config` gives"


@dataclass(kw_only=True, eq=False, repr=False)
class RecordsDataModule(LabelOptions, BaseDataModule):
    """Any mix of images, texts, table columns and other files, from a table, class folders or tar shards.

    A batch is a dict with the keys of `columns`, and `labels` if there are any.
    """

    path: str | Path | list[str | Path] | Any = None
    """The training rows: a table as `ImageTableDataModule` takes it, a folder or zip of class folders, or tar shards.
    By default, the class folders in `data_dir`."""

    val_path: str | Path | list[str | Path] | Any = None
    """Rows to validate on, in place of a part of `path`."""

    test_path: str | Path | list[str | Path] | Any = None
    """Rows to test on. If they lack train's labels, they are only predicted on."""

    columns: dict[str, Column] | None = None
    """For each key of a batch, what makes it: an `ImageColumn`, `TextColumn`, `TableColumns` or `FileColumn`."""

    labels: list[str] | str | None = None
    """The columns to learn, or in folders and shards names such as `json.age`. By default a `ClassLabel` column or the
    one named `label`, the class folders, or `cls`, if there is such."""

    groups: str | None = None
    """In place of `group_by`, a regular expression that finds a group in each file's path. The first parenthesis, or
    else the match, names the group."""

    predict_dir: str | Path | None = declared(None, replaces=("predict_on",))
    """A folder, zip or tar of unlabelled files to predict on, at any depth, in place of the test split."""

    baseline = None
    linked_to_model = ("num_classes", "task", "num_outputs")
    may_have_blocks = True
    reads_archives: ClassVar[bool] = True

    def check_options(self) -> None:
        super().check_options()
        allowed = "a table, a folder of class folders, or tar shards"
        check_paths(self, is_table, allowed, has_other_data=self.is_given("data_dir") or self.predict_dir is not None)
        check_labels(self)
        check_groups(self)
        columns = self.columns or {}
        self.require("columns", bool(columns), _COLUMNS)
        self.require("columns", columns.keys().isdisjoint(_RESERVED), f"without the keys {' and '.join(_RESERVED)}")
        for column in columns.values():
            column.check_options()
            if len(columns) > 1:
                column.check_beside_others()
        wanted = [column.wanted() for column in columns.values()]
        inputs = {folded(name) for own in wanted if not isinstance(own, WantedFiles) for name in own.names}
        is_hidden = inputs.isdisjoint(map(folded, as_list(self.labels)))
        self.require("labels", is_hidden, "other columns than those that `columns` gives the model")
        if self.group_by or not any(isinstance(own, WantedFiles) for own in wanted):
            self.refuse("groups", "`group_by` is given" if self.group_by else "no column has files")

    def option_snapshot(self) -> dict[str, Any]:
        columns = self.columns.items() if isinstance(self.columns, Mapping) else ()
        own = {key: [id(getattr(column, option.name)) for option in fields(column)] for key, column in columns}
        return super().option_snapshot() | {"columns' options": own}

    @held
    def placed_columns(self) -> dict[str, Column]:
        """This DataModule's own copies of `columns`, which hold what each has found in the data."""
        setting = self.column_setting()
        return {
            key: column.placed(
                setting._replace(
                    owner=f"the column {key!r}",
                    fixed=self.fixed_values.under(f"{key}.", partial(self._train_part, key)),
                )
            )
            for key, column in (self.columns or {}).items()
        }

    @held
    def labelled_rows(self) -> LabelledRows:
        wanted = {key: column.wanted() for key, column in self.placed_columns.items()}
        suffixes = next((own.kind.suffixes for own in wanted.values() if isinstance(own, WantedFiles)), ANY_SUFFIX)
        has_root = self.is_given("data_dir") and self.val_path is None and self.test_path is None
        return LabelledRows(
            self,
            any_rows,
            wanted,
            labels_are="optional",
            given=partial(given_anywhere, self, self.locations, self.data_root, has_root, suffixes),
            groups=self.groups,
            predicts_elsewhere=self.predict_dir is not None,
        )

    @property
    def most_useful_workers(self) -> int:  # type: ignore[override]
        return max(column.most_useful_workers for column in self.placed_columns.values())

    @property
    def inspected_with(self) -> Mapping[str, Any]:  # type: ignore[override]
        return {"columns": {key: column.for_inspection() for key, column in (self.columns or {}).items()}}

    @property
    def input_shape(self) -> None:
        """None, as each column has its own."""

    def open_source(self, name: str) -> Source | None:
        if (rows := self._rows_of(name)) is None:
            return None
        trains = self.opened_sources("train") if name != "train" else []
        known = trains[0].parts if trains and isinstance(trains[0], JoinedSource) else {}
        parts = {
            key: rows.label(column.open(rows.fields[key], known.get(key)))
            for key, column in self.placed_columns.items()
        }
        return rows.label(JoinedSource(parts, list(rows.identifying())))

    def file_names(self, name: str) -> list[str]:
        """Name each row of a split, by its first file if it has one, in the order of `split_indices`."""
        return [split.source.describe(int(index)) for split in self.splits_named(name) for index in split.indices]

    def splits_named(self, name: str) -> list[Split]:
        splits = super().splits_named(name)
        for split in splits:
            if (name, split) not in self._readable:
                self._readable[name, split] = self._without_skipped(split, name)
        return [self._readable[name, split] for split in splits]

    def recipe(self, split: Split, training: bool) -> Recipe:
        return JoinedRecipe(split, self.placed_columns, training)

    def loaders(self, name: str) -> list[DataLoader]:
        if loaders := super().loaders(name):
            for key, column in self.placed_columns.items():
                column.check_split(part := part_of(self.splits_named(name)[0], key), name, self.val_split != 0)
                if isinstance(column, TableColumns):
                    recipe = partial(column.recipe, part, False)
                    check_precision(part, name, recipe, self.trainer, self.fixed_values.is_old_run)
        return loaders

    def fixed_in_training(self, has_begun: bool) -> dict[str, Any]:
        columns = self.placed_columns.items() if has_begun else ()
        own = {f"{key}.{name}": value for key, column in columns for name, value in column.fixed().items()}
        keys = {"columns": list(self.placed_columns)} if has_begun else {}
        return super().fixed_in_training(has_begun) | keys | own

    def check_trained(self, trained: Trained) -> None:
        for key, column in self.placed_columns.items():
            if key not in (keys := trained.get("columns") or [key]):
                raise DataError(
                    f"The checkpoint was trained with the columns {listed(keys)}, and not with {key!r}, so what it "
                    "fixed for that column would be lost. Give `columns` the keys that they had."
                )
            own = (name for name in trained.values if name.startswith(f"{key}."))
            column.check_trained({name.removeprefix(f"{key}."): trained.get(name) for name in own})

    def runs_user_code(self) -> bool:
        return super().runs_user_code() or any(column.runs_user_code() for column in self.placed_columns.values())

    def shard_jobs(self) -> Sequence[Callable[[], object]]:
        with self.opening():
            return self.labelled_rows.jobs(any_jobs)

    def shown_sample(self, split: Split, sample: Any) -> Any:
        return dict(sample) | {key: column.shown(sample[key]) for key, column in self.placed_columns.items()}

    def missing_split_advice(self, name: str) -> str:
        return f"{super().missing_split_advice(name)} For other rows, set `{'val' if name == 'val' else 'test'}_path`."

    def _rows_of(self, name: str) -> Rows | None:
        if name != "predict" or self.predict_dir is None:
            return self.labelled_rows.of(name)
        folder = self.locations.folder(self.predict_dir)
        return self.labelled_rows.unlabelled(Given(name, "predict_dir", folder, is_folder=True))

    @held
    def _readable(self) -> dict[tuple[str, Split], Split]:
        return {}

    def _without_skipped(self, split: Split, name: str) -> Split:
        for key, column in self.placed_columns.items():
            if len(kept := column.readable(part_of(split, key), name)) < len(split):
                split = replace(split, indices=kept.indices)
        return split

    def _train_part(self, key: str) -> Split:
        return part_of(self.split_to_fit_on(), key)
