"""Read a folder by the `metadata` file in it, as Hugging Face's `audiofolder` and `imagefolder` are laid out."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from datamodules.errors import DataError
from datamodules.rows.folder_files import FolderFiles
from datamodules.rows.layout import SPLIT_FOLDERS, check_no_splits
from datamodules.rows.paths import Given
from datamodules.rows.rows import Request, Rows
from datamodules.rows.sidecars import value_fields
from datamodules.rows.split_column import own_rows
from datamodules.rows.table_rows import given_table, read_table
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.some_rows import SomeRows
from datamodules.storage.listing import subfolders

_NAMES = "metadata.csv", "metadata.jsonl", "metadata.parquet"
_COLUMN = "file_name"
_SPLITS = {name for names in SPLIT_FOLDERS.values() for name in names}


def metadata_rows(given: Given, request: Request, train: Rows | None) -> Rows | None:
    """Read a split's folder by its own such file, or by its rows of one above all splits. Return None without one."""
    folder = given.value
    if request.labels_are == "optional" or (given.split == "predict" and not value_fields(request)):
        return None  # Where any file may be a column, that one may be too.
    is_split = given.is_subfolder and folder.name.lower() in _SPLITS
    if not (path := _file_in(folder) or (is_split and _file_in(folder.parent))):
        return None
    request = replace(request, root=path.parent)
    table = given_table(given._replace(value=path), request, train)
    has_labels = request.labels_are == "absent" or request.labels or table.has("label") or table.has("labels")
    if not table.has(_COLUMN) or not (has_labels or len(subfolders(folder)) < 2):
        return None
    if path.parent != folder:
        if (own := _rows_under(table, folder.name)) is None:
            return None
        table = own
    else:
        table = own_rows(table, given, request)
    rows = Rows(fields={}, origin=table.origin, place=table.describe)
    read_table(rows, table, request.fields, request, given.split, train)
    if given.split == "train":
        for files in (field for field in rows.fields.values() if isinstance(field, FolderFiles)):
            check_no_splits(files.root, list({name.rpartition("/")[0] for name in files.paths}), has_classes=False)
        if is_split:
            _warn_of_other_splits(folder.parent)
    return rows


def _file_in(folder: Path) -> Path | None:
    if len(found := [folder / name for name in _NAMES if (folder / name).is_file()]) > 1:
        raise DataError(f"{folder} has both {found[0].name} and {found[1].name}. Give one of them as `path`.")
    return found[0] if found else None


def _rows_under(table: Table, folder: str) -> Table | None:
    """Keep the rows of one split's folder, if there are any. All others must then lie in some split's."""
    with table.columns([table.find(_COLUMN, "path")]) as columns:
        (names,) = columns.values()
        tops = [name.replace("\\", "/").removeprefix("./").partition("/")[0].lower() for name in names.spelled()]
        if not (marks := np.array([top == folder.lower() for top in tops])).any():
            return None
        names.refuse(np.array([top not in _SPLITS for top in tops]), "is not in train/, validation/ or test/")
    return SomeRows(table, marks, folder)


def _warn_of_other_splits(root: Path) -> None:
    if unread := [name for name in subfolders(root) if name.lower() not in _SPLITS and _file_in(root / name)]:
        warnings.warn(
            f"{root / unread[0]} is not named train, validation or test, so it is read only if an option such as "
            "`val_path` names it.",
            stacklevel=2,
        )
