"""What a DataModule asks of a container, and the rows that it gets."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np

from datamodules.index import Ints, Tags, derive, joined_groups
from datamodules.index.texts import numbered
from datamodules.loader import Identities, Source
from datamodules.loader.row_ids import RowIds
from datamodules.rows.fields import Field, Files, TextIdentities, Texts, Values, Wanted
from datamodules.rows.folder_files import FolderFiles
from datamodules.rows.overlap import Contents, Named
from datamodules.rows.parts import PartIdentities, part_numbers
from datamodules.rows.paths import Given
from datamodules.rows.tables.embedded import Embedded
from datamodules.rows.tables.stored_rows import StoredRows
from datamodules.rows.tables.targets import Targets, Task, regression_strata

AnySource = TypeVar("AnySource", bound=Source)
LabelsAre = Literal["needed", "spared", "optional", "absent"]


@dataclass(frozen=True, kw_only=True)
class Request:
    """The fields to find, and the options that say what is learned and what stays together."""

    fields: Mapping[str, Wanted]
    root: Path
    """Where relative names start from."""
    cache_root: Path
    is_root_given: bool = True
    training_paths: Sequence[Path] = ()
    """The files that `path` names. Where only tables are read, the first that is given stands in for it."""
    labels: Sequence[str] = ()
    labels_are: LabelsAre = "needed"
    """`spared` labels may be absent from train and val. `optional` ones may be absent from test too, and only a column
    with a usual name is taken for them. `absent` ones are not looked for."""
    task: Task | None = None
    label_separator: str | None = None
    group_by: str | None = None
    stratify_by: str | None = None
    id_column: str | None = None
    keeps_some_classes: bool = False
    """Whether `classes` is given, so that val and test may have classes that train lacks."""
    in_blocks: bool = False
    """Whether Parquet is read in place, for `shuffle_window`."""
    trained_task: Task | None = None
    trained_columns: Sequence[str] = ()
    """With `trained_task`, what a checkpoint says of the training data."""
    on_other_split: Callable[[Given], None] | None = None
    """If a column `split` may choose the splits, it is told of those that the training table holds besides."""

    def task_of(self, split: str, train: "Rows | None") -> Task | None:
        """Return the task that a split's labels must be read for, or None if they are to show it."""
        if train and train.targets:
            return train.targets.task
        return self.task or (None if split == "train" else self.trained_task)

    def may_lack_labels(self, split: str, train: "Rows | None") -> bool:
        """Whether a split may have no labels."""
        return split in ("test", "predict") or (
            self.labels_are != "needed" and not self.labels and not (train and train.targets)
        )


@dataclass(kw_only=True, eq=False)
class Rows:
    """One split's data: each field that was asked for, and what splitting needs."""

    fields: dict[str, Field]
    origin: str
    place: Callable[[int], str]
    """Names a row in a message."""
    input_columns: list[str] = field(default_factory=list)
    label_columns: list[str] = field(default_factory=list)
    ids: RowIds | None = None
    targets: Targets | None = None
    group_names: np.ndarray | None = None
    """Those that occur, to compare with another split's."""
    groups: Ints | None = None
    strata: Ints | None = None
    quick_groups: bool = True
    shards: Sequence[str] = ()
    only_predicted: bool = False

    def identifying(self) -> dict[str, Files | Texts]:
        """Return the fields that say which sample a row is: its files, or its text if it has nothing else.

        A caption or a note may well be the same for many samples.
        """
        files: dict[str, Files | Texts] = {key: own for key, own in self.fields.items() if isinstance(own, Files)}
        texts: dict[str, Files | Texts] = {key: own for key, own in self.fields.items() if isinstance(own, Texts)}
        return texts if len(texts) == len(self.fields) == 1 else files

    def join_repeats(self) -> None:
        """Make a group of the rows that have the same input, and warn if their labels differ."""
        inputs = self.identifying().values()
        for own in inputs:
            if (numbers := own.numbers()) is not None and isinstance(own, Files) and own.parts is not None:
                numbers = part_numbers(numbers, own.parts)
            if numbers is not None and numbers.max() + 1 < len(numbers):
                self.groups = numbers if self.groups is None else joined_groups(self.groups, numbers)
                if self.targets and len(self.fields) == 1:
                    self._warn_of_conflicts(numbers, self.targets, _noun(own))
        self._join_across_columns()

    def label(self, source: AnySource) -> AnySource:
        """Give a source of these rows their labels, groups, strata and identities."""
        source.groups, source.strata, source.quick_groups = self.groups, self.strata, self.quick_groups
        source.identities = None if self.only_predicted else self._identities()
        source.row_ids, source.row_parts = self.ids, self._recordings.parts if self._recordings else None
        if (targets := self.targets) is None:
            return source
        if targets.task == "multiclass":
            source.labels, source.class_names = targets.values, targets.names
        elif targets.task == "multilabel":
            source.tags, source.class_names = targets.values, targets.names
            source.targets = targets.values.as_targets()
        else:
            source.targets = targets.values
            source.strata = regression_strata(targets.values) if self.strata is None else self.strata
        return source

    def contents(self) -> Contents | None:
        """Return what the rows are compared with another split's by."""
        if self.only_predicted:
            return None
        whole = (own for own in self.fields.values() if isinstance(own, FolderFiles) and own.parts is None)
        files = [Named(own.kind.one, own.real_names) for own in whole]
        return Contents(self.origin, self.place, files, self.group_names, self.shards)

    @property
    def _recordings(self) -> Files | None:
        """The first files of which rows are parts."""
        return next((own for own in self.fields.values() if isinstance(own, Files) and own.parts is not None), None)

    def _join_across_columns(self) -> None:
        """Make a group of the rows that have one file in different columns, as the pairs (a, b) and (b, c) do."""
        fields = [own for own in self.fields.values() if isinstance(own, FolderFiles | Embedded)]
        if len(fields) < 2 or self._recordings:
            return
        files = [own.real_names() if isinstance(own, FolderFiles) else list(map(str, own.digests)) for own in fields]
        numbers = numbered(list(chain(*files)))[0]
        if numbers.max() + 1 < sum(len(set(own)) for own in files):
            groups = np.arange(len(fields[0])) if self.groups is None else self.groups
            self.groups = joined_groups(np.tile(groups, len(fields)), numbers)[: len(groups)]

    def _identities(self) -> Identities:
        """A row is known by its part or its first file, else by all the cells of its table, else by its texts."""
        if self._recordings:
            return PartIdentities(self._recordings, keeps_recordings=self.group_names is None)
        fields = list(self.fields.values())
        if files := [own for own in fields if isinstance(own, Files)]:
            return files[0].identities()
        if tables := [own.table for own in fields if isinstance(own, Values)]:
            return StoredRows(tables[0])
        return TextIdentities([own for own in fields if isinstance(own, Texts)])

    def _warn_of_conflicts(self, numbers: Ints, targets: Targets, noun: str) -> None:
        firsts = np.unique(numbers, return_index=True)[1][numbers]
        values = targets.values.row_hashes(derive("tags")) if isinstance(targets.values, Tags) else targets.values
        differ = np.flatnonzero((values != values[firsts]).reshape(len(numbers), -1).any(axis=1))
        if differ.size:
            warnings.warn(
                f"{len(differ)} rows give {noun} other labels than an earlier row does, such as "
                f"{self.place(int(differ[0]))}. Each row is a sample of its own. To give {noun} several tags, put "
                "them in one cell, and set `label_separator`.",
                stacklevel=2,
            )


def _noun(own: Files | Texts) -> str:
    return own.kind.one if isinstance(own, Files) else "a text"
