"""The general form of a DataModule: any columns from any rows."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial
from itertools import combinations
from typing import Any

from torch.utils.data import DataLoader

from datamodules.checks import as_list
from datamodules.columns import Column
from datamodules.columns.arrays.column import TableColumns
from datamodules.columns.arrays.serving import check_precision
from datamodules.columns.audio.column import AudioColumn
from datamodules.columns.files import FileColumn
from datamodules.columns.image.column import ImageColumn
from datamodules.columns.joined import LABELS, JoinedRecipe, part_of
from datamodules.core import LabelOptions, RowsDataModule, check_labels
from datamodules.core.trained import Trained
from datamodules.errors import DataError, OptionError
from datamodules.loader import Recipe, Source, Split
from datamodules.rows import Files, LabelsAre, Rows, WantedFiles
from datamodules.rows.tables.names import folded, listed

_RESERVED = LABELS, "sample_index"
_COLUMNS = "a dict of columns such as {'image': ImageColumn()}, which on the command line a `--config` gives"


@dataclass(kw_only=True, eq=False, repr=False)
class RecordsDataModule(LabelOptions, RowsDataModule):
    """Any mix of images, sounds, texts, table columns and other files, from a table, class folders or tar shards.

    A batch is a dict with the keys of `columns`, and `labels` if there are any.
    """

    columns: dict[str, Column] | None = None
    """For each key of a batch, what makes it: an `ImageColumn`, `AudioColumn`, `TextColumn`, `TableColumns` or
    `FileColumn`."""

    labels: list[str] | str | None = None
    """The columns to learn, or in folders and shards names such as `json.age`. By default a `ClassLabel` column or the
    one named `label`, the class folders, or `cls`, if there is such. `[]` is for no labels."""

    augment_alike: bool = False
    """Give a row's columns the same random draws, so that those with equal options and sizes are cropped and mirrored
    alike. By default, each column draws its own."""

    baseline = None
    linked_to_model = ("num_classes", "task", "num_outputs")
    is_flat = False

    def check_options(self) -> None:
        super().check_options()
        if self.labels_are == "absent":
            for name in "task", "label_separator":
                self.refuse(name, "`labels` is empty")
        else:
            check_labels(self)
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
        if not any(isinstance(own, WantedFiles) for own in wanted):
            self.refuse("groups", "no column has files")

    @property
    def labels_are(self) -> LabelsAre:  # type: ignore[override]
        return "absent" if self.labels in ([], ()) else "optional"

    def option_snapshot(self) -> dict[str, Any]:
        columns = self.columns.items() if isinstance(self.columns, Mapping) else ()
        own = {key: [id(getattr(column, option.name)) for option in fields(column)] for key, column in columns}
        return super().option_snapshot() | {"columns' options": own}

    def new_columns(self) -> dict[str, Column]:
        return {
            key: column.placed(self.setting_of(key)._replace(owner=f"the column {key!r}"))
            for key, column in (self.columns or {}).items()
        }

    @property
    def inspected_with(self) -> Mapping[str, Any]:  # type: ignore[override]
        return {"columns": {key: column.for_inspection() for key, column in (self.columns or {}).items()}}

    def open_source(self, name: str) -> Source | None:
        if name == "train" and (rows := self.labelled_rows.of(name)):
            _check_own_files(rows, self.columns or {})
        return super().open_source(name)

    def recipe(self, split: Split, training: bool) -> Recipe:
        return JoinedRecipe(split, self.columns_in(split), training, draw_alike=self.augment_alike)

    @property
    def skipped_images(self) -> list[str]:
        """The images that `on_bad_image` has left out of the splits used so far."""
        return self._skipped_by(ImageColumn)

    @property
    def skipped_audio(self) -> list[str]:
        """The clips that `on_bad_audio` has left out of the splits used so far."""
        return self._skipped_by(AudioColumn)

    def loaders(self, name: str) -> list[DataLoader]:
        if loaders := super().loaders(name):
            for key, column in self.placed_columns.items():
                if isinstance(column, TableColumns):
                    recipe = partial(column.recipe, part := part_of(self.splits_named(name)[0], key), False)
                    check_precision(part, name, recipe, self.trainer, self.fixed_values.is_old_run)
        return loaders

    def fixed_in_training(self, has_begun: bool) -> dict[str, Any]:
        return super().fixed_in_training(has_begun) | ({"columns": list(self.placed_columns)} if has_begun else {})

    def check_trained(self, trained: Trained) -> None:
        for key in self.placed_columns:
            if key not in (keys := trained.get("columns") or [key]):
                raise DataError(
                    f"The checkpoint was trained with the columns {listed(keys)}, and not with {key!r}, so what it "
                    "fixed for that column would be lost. Give `columns` the keys that they had."
                )
        super().check_trained(trained)

    def _skipped_by(self, kind: type[ImageColumn | AudioColumn]) -> list[str]:
        return sorted({name for own in self.placed_columns.values() if isinstance(own, kind) for name in own.skipped})


def _check_own_files(rows: Rows, columns: Mapping[str, Column]) -> None:
    """Refuse two columns that take the same files of a folder or of shards, and were likely meant for a pair.

    A `FileColumn`'s options cannot show that it is meant. Other columns' do if they differ. Equal ones give two views,
    unless folders that are no classes repeat the files' names.
    """
    found = {key: own for key, own in rows.fields.items() if isinstance(own, Files) and own.numbers() is None}
    for key, other_key in combinations(found, 2):
        column, other, files = columns[key], columns[other_key], found[key]
        if type(column) is not type(other) or _endings(column).isdisjoint(_endings(other)):
            continue
        are_equal = all(getattr(column, own.name) == getattr(other, own.name) for own in fields(column))
        names = (files.name(row).rpartition("/")[2] for row in range(len(files)))
        if type(column) is FileColumn or (are_equal and not rows.targets and len(set(names)) < len(files)):
            raise OptionError(
                f"The columns {key!r} and {other_key!r} would both read {files.describe(0)}, and each such file would "
                "be a row. Name each by an ending of its own. If a row's files lie in different folders, or both "
                "columns are to read one file, give a table as `path`, with a column for each."
            )


def _endings(column: Column) -> set[str]:
    wanted = column.wanted()
    assert isinstance(wanted, WantedFiles)
    return set(wanted.endings or [""])
