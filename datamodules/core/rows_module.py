"""The base of the DataModules that join columns to rows from any container."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from torch.utils.data import DataLoader

from datamodules.checks import declared
from datamodules.columns import Column, Setting
from datamodules.columns.joined import JoinedRecipe, JoinedSource, part_of
from datamodules.core.base import BaseDataModule
from datamodules.core.held import held
from datamodules.core.labelled import LabelledRows, RowOptions, check_groups, check_rows
from datamodules.core.trained import Trained
from datamodules.loader import Recipe, Source, Split
from datamodules.rows import Given, LabelsAre, Rows, Wanted, WantedFiles, check_paths
from datamodules.rows.any_container import any_jobs, any_rows, given_anywhere
from datamodules.rows.fields import ANY_SUFFIX
from datamodules.rows.tables.opening import is_table


@dataclass(kw_only=True, eq=False, repr=False)
class RowsDataModule(RowOptions, BaseDataModule):
    """Reads a table, folders or tar shards, and yields a dict. A subclass declares options, and makes its columns."""

    path: str | Path | list[str | Path] | Any = None
    """The training rows: a table as `ImageTableDataModule` takes it, a folder or zip file, or tar shards. By default,
    the folders in `data_dir`."""

    val_path: str | Path | list[str | Path] | Any = None
    """Rows to validate on, in place of a part of `path`."""

    test_path: str | Path | list[str | Path] | Any = None
    """Rows to test on. If they lack train's labels, they are only predicted on."""

    groups: str | None = None
    """In place of `group_by`, a regular expression that finds a group in each file's path. The first parenthesis, or
    else the match, names the group."""

    predict_dir: str | Path | None = declared(None, replaces=("predict_on",))
    """A folder, zip or tar of unlabelled files to predict on, at any depth, in place of the test split."""

    labels_are: ClassVar[LabelsAre] = "absent"
    """See `Request`."""
    naming_options: ClassVar[Mapping[str, str]] = {}
    """For a column's key, the option that names its field."""
    is_flat: ClassVar[bool] = True
    """Whether the entries of a column's dict are the batch's own, as `model(**batch)` needs."""

    may_have_blocks = True
    may_have_lengths = True
    reads_archives: ClassVar[bool] = True

    def new_columns(self) -> dict[str, Column]:
        """Return the columns by key, each with the `setting_of` its key."""
        raise NotImplementedError(f"{type(self).__name__} must define `new_columns`.")

    def check_options(self) -> None:
        super().check_options()
        allowed = "a table, a folder, or tar shards"
        has_root = self.is_given("data_dir") or Path(self.data_dir).is_dir()
        check_paths(self, is_table, allowed, has_other_data=has_root or self.predict_dir is not None)
        check_rows(self)
        check_groups(self)
        if self.group_by:
            self.refuse("groups", "`group_by` is given")

    def setting_of(self, key: str) -> Setting:
        """Return what the column of this key needs to know. What it fixes is kept under its key."""
        fixed = self.fixed_values.under(f"{key}.", partial(self._train_part, key))
        return self.column_setting()._replace(fixed=fixed)

    @held
    def placed_columns(self) -> dict[str, Column]:
        """This DataModule's own columns, which hold what each has found in the data."""
        return self.new_columns()

    @held
    def labelled_rows(self) -> LabelledRows:
        wanted = self.wanted_fields()
        suffixes = next((own.kind.suffixes for own in wanted.values() if isinstance(own, WantedFiles)), ANY_SUFFIX)
        return LabelledRows(
            self,
            any_rows,
            wanted,
            labels_are=self.labels_are,
            given=partial(given_anywhere, self, self.locations, self.data_root, self.is_given("data_dir"), suffixes),
            groups=self.groups,
            predicts_elsewhere=self.predict_dir is not None,
        )

    @property
    def most_useful_workers(self) -> int:  # type: ignore[override]
        return max(column.most_useful_workers for column in self.placed_columns.values())

    @property
    def inspected_with(self) -> Mapping[str, Any]:  # type: ignore[override]
        overruled = (pair for column in self.placed_columns.values() for pair in column.inspected_with.items())
        return {name: value for name, value in overruled if name in self.__dataclass_fields__}

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """None, as each column has its own."""
        return None

    def open_source(self, name: str) -> Source | None:
        if (rows := self._rows_of(name)) is None:
            return None
        trains = self.opened_sources("train") if name != "train" else []
        known = trains[0].parts if trains and isinstance(trains[0], JoinedSource) else {}
        parts = {
            key: rows.label(
                (column.open_to_predict if name == "predict" else column.open)(rows.fields[key], known.get(key))
            )
            for key, column in self.placed_columns.items()
            if key in rows.fields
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
        return JoinedRecipe(split, self.columns_in(split), training, self.is_flat)

    def loaders(self, name: str) -> list[DataLoader]:
        if loaders := super().loaders(name):
            split = self.splits_named(name)[0]
            for key, column in self.columns_in(split).items():
                column.check_split(part_of(split, key), name, self.val_split != 0)
        return loaders

    def columns_in(self, split: Split) -> dict[str, Column]:
        """Return the columns that a split has. Rows that are only predicted on lack those that are learned."""
        assert isinstance(split.source, JoinedSource)
        return {key: column for key, column in self.placed_columns.items() if key in split.source.parts}

    def fixed_in_training(self, has_begun: bool) -> dict[str, Any]:
        columns = self.placed_columns.items() if has_begun else ()
        own = {f"{key}.{name}": value for key, column in columns for name, value in column.fixed().items()}
        return super().fixed_in_training(has_begun) | own

    def check_trained(self, trained: Trained) -> None:
        for key, column in self.placed_columns.items():
            own = (name for name in trained.values if name.startswith(f"{key}."))
            column.check_trained({name.removeprefix(f"{key}."): trained.get(name) for name in own})

    def runs_user_code(self) -> bool:
        return super().runs_user_code() or any(column.runs_user_code() for column in self.placed_columns.values())

    def shard_jobs(self) -> Sequence[Callable[[], object]]:
        with self.opening():
            return self.labelled_rows.jobs(any_jobs)

    def shown_sample(self, split: Split, sample: Any) -> Any:
        columns = self.columns_in(split).items()
        return dict(sample) | {key: column.shown(sample.get(key, sample)) for key, column in columns}

    def missing_split_advice(self, name: str) -> str:
        return f"{super().missing_split_advice(name)} For other rows, set `{'val' if name == 'val' else 'test'}_path`."

    def wanted_fields(self) -> dict[str, Wanted]:
        """Return what each column asks of the rows, under the name of this DataModule's option."""
        wanted = {key: column.wanted() for key, column in self.placed_columns.items()}
        return {key: own._replace(option=self.naming_options.get(key, own.option)) for key, own in wanted.items()}

    def _rows_of(self, name: str) -> Rows | None:
        if name != "predict":
            return self.labelled_rows.of(name)
        if self.predict_dir is None:
            rows = self.labelled_rows.of(name)
            tests = [] if rows or self.test_split else self.opened_sources("test")
            return self.labelled_rows.of("test") if tests and tests[0].usable_indices is not None else rows
        folder = self.locations.folder(self.predict_dir)
        return self.labelled_rows.unlabelled(Given(name, "predict_dir", folder, is_folder=True))

    @held
    def _readable(self) -> dict[tuple[str, Split], Split]:
        return {}

    def _without_skipped(self, split: Split, name: str) -> Split:
        for key, column in self.columns_in(split).items():
            if len(kept := column.readable(part_of(split, key), name)) < len(split):
                split = replace(split, indices=kept.indices)
        return split

    def _train_part(self, key: str) -> Split:
        return part_of(self.split_to_fit_on(), key)
