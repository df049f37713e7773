"""Read a split's labels, groups and strata from cells, and number its classes as train does."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from datamodules.errors import DataError, OptionError
from datamodules.index.texts import in_any_case
from datamodules.rows.fields import Files
from datamodules.rows.folder_files import FolderFiles
from datamodules.rows.rows import Request, Rows
from datamodules.rows.tables.cells import Cells, numbered
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.targets import Targets, are_blank, numbered_like, read_targets, with_others


def targets_of(
    table: Table, columns: Sequence[Cells], request: Request, split: str, train: Rows | None
) -> Targets | None:
    """Read the label columns. Test data may have none."""
    declared = table.class_names(columns[0].name) if len(columns) == 1 else None
    known = train.targets if train else None
    lists = [own.class_label.names if own.class_label else None for own in columns]
    if known and len(columns) > 1 and len(known.class_lists) == len(columns):  # They give numbers, as train counts.
        lists = [trained or own for trained, own in zip(known.class_lists, lists, strict=True)]
    columns = list(map(_as_numbers, columns, lists))
    if not columns or (split == "test" and all(are_blank(column, declared) for column in columns)):
        return None
    own = read_targets(
        columns, request.task_of(split, train), request.label_separator, declared, request.keeps_some_classes
    )
    if own.task == "multilabel" and not own.names and not known:
        raise DataError(f"{table.origin} has no tag in the column {columns[0].name!r}.")
    if known and (len(columns) > 1 or own.names == [columns[0].name]):
        return Targets(own.task, known.names, own.values)  # Columns were matched by name, in any letter case.
    return like_train(replace(own, class_lists=lists), request, split, train, table.place)


def _as_numbers(column: Cells, names: list[str] | None) -> Cells:
    if not (label := column.class_label):
        return column
    return label.numbered(names) if names and names != label.names else label.own_numbers()


def like_train(own: Targets, request: Request, split: str, train: Rows | None, place: Callable[[int], str]) -> Targets:
    """Number classes or tags as train does. With `classes`, a split may have others, which are left out later."""
    if not (train and train.targets):
        return own
    known = train.targets.names
    if own.task == "multiclass" and request.keeps_some_classes:
        known = with_others(known, own.names)
    return numbered_like(own, known, place, " To only predict, remove the labels." if split == "test" else "")


def group_by_pattern(rows: Rows, pattern: str, may_miss: Callable[[], bool] = bool) -> None:
    """Group the rows by the pattern's first capture group in each file's path, or else by its whole match.

    `may_miss` is asked if a path does not match. The groups of the others are then only compared with another split's.
    """
    files = next(own for own in rows.fields.values() if isinstance(own, Files))
    search, names = re.compile(pattern).search, []
    for row, path in enumerate(files.paths if isinstance(files, FolderFiles) else map(files.name, range(len(files)))):
        if match := search(path):
            names.append(match[1] if match.re.groups else match[0])
        elif not may_miss():
            shown = f"{path} in {rows.origin}" if path else f"the nameless file of {rows.place(row)}"
            raise OptionError(f"`groups` is {pattern!r}, which does not match {shown}.")
    if names:
        groups, distinct = numbered(names)
        rows.groups = in_any_case(groups, distinct) if len(names) == len(files) else None
        rows.group_names = np.array(distinct, object)
