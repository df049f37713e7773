"""Open a folder as rows: a folder for each class, with or without `train/`, `val/` and `test/` above them."""

import os
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import DataError, MissingDataError, OptionError
from datamodules.rows.fields import ANY_SUFFIX, FileKind, WantedFiles
from datamodules.rows.folder_files import FolderFiles
from datamodules.rows.layout import SPLIT_FOLDERS, check_class_names, check_nesting
from datamodules.rows.paths import Given
from datamodules.rows.rows import Request, Rows
from datamodules.rows.sidecars import SidecarTable, ending_of, value_names, values_in
from datamodules.rows.table_rows import read_table
from datamodules.rows.tables.names import listed
from datamodules.rows.tables.targets import Targets
from datamodules.storage.listing import Listing, list_files, subfolders
from datamodules.storage.path_array import Paths
from datamodules.storage.reads import IN_FLIGHT, side_by_side
from datamodules.storage.virtual import inside, whole_file


def folder_rows(given: Given, request: Request, train: Rows | None) -> Rows:
    """Make a row of each file of the first field. Further fields are the files beside it that share its name."""
    folder, split = given.value, given.split
    files = {key: wanted for key, wanted in request.fields.items() if isinstance(wanted, WantedFiles)}
    if not files:
        raise OptionError(f"{folder} is a folder, whose rows are files. Add a column of files, or give a table.")
    (first, wanted), *others = files.items()
    names = [*value_names(request), *request.labels, *filter(None, (request.group_by, request.stratify_by))]
    taken = tuple(f".{ending}" for ending in [*map(ending_of, names), *(e for _, own in others for e in own.endings)])
    kind = _kind_in(folder, wanted, request.cache_root)
    if request.labels or (request.may_lack_labels(split, train) and not subfolders(folder)):
        found, targets = read_unlabelled(folder, kind, request.cache_root), None
    elif request.task not in (None, "multiclass"):
        raise OptionError(f"`task` is {request.task}, but the class folders of {folder} give each file one class.")
    else:
        classes = train.targets.names if train and train.targets else None
        found, targets = read_classes(folder, kind, request.cache_root, classes)
    if taken or kind.suffixes == ANY_SUFFIX:
        found, targets = _without(found, targets, taken, wanted)
    rows = Rows(fields={first: found}, origin=str(found.root), place=found.describe, targets=targets)
    rows.quick_groups = bool(request.group_by)
    for key, own in others:
        rows.fields[key] = FolderFiles(folder, Paths.of(_companions(found, own, request.cache_root)), own.kind)
    if names:
        table = SidecarTable(_values(found, names, split, request), str(found.root), found.describe)
        fields = {key: own for key, own in request.fields.items() if key not in files}
        read_table(rows, table, fields, request, split, train)
    return rows


def read_classes(
    folder: Path, kind: FileKind, cache_root: Path, classes: Sequence[str] | None = None
) -> tuple[FolderFiles, Targets]:
    """Label each file with its subfolder's place in `classes`. By default those are the sorted subfolders."""
    names = subfolders(folder)
    if names_the_classes := classes is None or list(classes) == names:
        check_class_names(folder, names)
    listing = _listed(folder, kind, cache_root)
    if names_the_classes:
        check_nesting(folder, listing.with_files)
    loose, counts, noun = int(listing.counts[0]), listing.counts[1:], kind.noun
    if not counts.any():
        as_class = " If it is itself a class, move it and the other classes into a new folder train."
        raise DataError(
            f"{folder} has {noun}s but no class folders. Sort them into one for each class, or use `predict_dir`. "
            f"To train without labels, set `views`.{as_class if folder.name.lower() in SPLIT_FOLDERS['train'] else ''}"
        )
    if loose:
        warnings.warn(f"{loose} {noun}s lie outside the class folders of {folder}, and are left out.", stacklevel=2)
    is_held_out = classes is not None or folder.name.lower() in SPLIT_FOLDERS["val"] + SPLIT_FOLDERS["test"]
    classes = listing.subfolders if classes is None else classes
    # macOS and Linux can spell an accented name with different code points.
    numbers = {unicodedata.normalize("NFC", name): number for number, name in enumerate(classes)}
    labels = np.array([numbers.get(unicodedata.normalize("NFC", name), -1) for name in listing.subfolders], np.int64)
    if (unknown := np.flatnonzero((labels < 0) & (counts > 0))).size:
        raise DataError(
            f"{folder / listing.subfolders[unknown[0]]} is not a class of the training data. Rename or remove it."
        )
    if not is_held_out and not counts.all():
        raise DataError(
            f"The class folder {folder / listing.subfolders[counts.argmin()]} has no {noun}s. Fill or remove it."
        )
    first = listing.paths.bounds[loose]
    paths = Paths(listing.paths.text[first:], listing.paths.bounds[loose:] - first)
    return FolderFiles(folder, paths, kind), Targets("multiclass", list(classes), np.repeat(labels, counts))


def read_unlabelled(folder: Path, kind: FileKind, cache_root: Path) -> FolderFiles:
    """Return every file of this kind under a folder."""
    return FolderFiles(folder, _listed(folder, kind, cache_root).paths, kind)


def _listed(folder: Path, kind: FileKind, cache_root: Path) -> Listing:
    if not folder.is_dir():
        raise MissingDataError(f"There is no folder or archive {folder.absolute()}. It should hold the {kind.noun}s.")
    listing = list_files(folder, kind.suffixes, kind.unread_suffixes, cache_root)
    if listing.unread:
        example = kind.unread_suffixes[0][1:].upper()
        warnings.warn(
            f"{listing.unread} files in {folder} are in formats that are not read, such as {example}.", stacklevel=2
        )
    if not len(listing.paths):
        ends = "" if kind.suffixes == ANY_SUFFIX else f": no file ends in {', '.join(kind.suffixes)}"
        raise MissingDataError(f"{folder.absolute()} has no {kind.noun}s{ends}.")
    return listing


def _kind_in(folder: Path, wanted: WantedFiles, cache_root: Path) -> FileKind:
    """Keep to the files whose ending is the field's name, if there are any."""
    suffixes = tuple(f".{ending}" for ending in wanted.endings)
    if suffixes and folder.is_dir() and len(list_files(folder, suffixes, (), cache_root).paths):
        return wanted.kind._replace(suffixes=suffixes, unread_suffixes=())
    return wanted.kind


def _without(
    files: FolderFiles, targets: Targets | None, taken: tuple[str, ...], wanted: WantedFiles
) -> tuple[FolderFiles, Targets | None]:
    """Leave out the files that other fields read. If any file would do, those that are left must be of one type."""
    kept = np.array([not path.lower().endswith(taken) for path in files.paths])
    paths = Paths.of(compress(files.paths, kept))
    endings = sorted({os.path.splitext(path)[1][1:].lower() for path in paths})
    if not endings or (files.kind.suffixes == ANY_SUFFIX and len(endings) > 1):
        raise OptionError(
            f"Set `{wanted.option}` to the ending of the {files.kind.noun}s to read in {files.root}. Those that no "
            f"other column reads end in: {listed(endings)}."
        )
    return FolderFiles(files.root, paths, files.kind), targets and replace(targets, values=targets.values[kept])


def _stem(path: str, suffixes: Sequence[str]) -> str:
    """Return a path without the longest of these suffixes that it has."""
    if size := max(len(suffix) for suffix in suffixes if path.lower().endswith(suffix)):
        return path[:-size]
    return os.path.splitext(path.removesuffix(".gz"))[0]


def _beside(files: FolderFiles, suffixes: tuple[str, ...], cache_root: Path) -> list[str | None]:
    """Return for each file the one that has its name and one of these suffixes."""
    found = {_stem(path, suffixes): path for path in list_files(files.root, suffixes, (), cache_root).paths}
    return [found.get(_stem(path, files.kind.suffixes)) for path in files.paths]


def _companions(files: FolderFiles, wanted: WantedFiles, cache_root: Path) -> list[str]:
    if not wanted.endings:
        raise OptionError(f"Set `{wanted.option}` to the ending of its files in {files.root}, such as `mask.png`.")
    paths = _beside(files, tuple(f".{ending}" for ending in wanted.endings), cache_root)
    if None in paths:
        raise MissingDataError(
            f"{paths.count(None):,} files, such as {files.describe(paths.index(None))}, have no file of the same name "
            f"that ends in .{wanted.endings[0]}, which `{wanted.option}` names."
        )
    return list(filter(None, paths))


def _values(files: FolderFiles, names: Sequence[str], split: str, request: Request) -> dict[str, list[Any]]:
    """Read a column for each name. One that no file has is left out of val and test, as from their tables."""

    def read(ending: str, path: str | None) -> dict[str, Any]:
        if path is None:
            return {}
        return values_in(ending, names, 0, partial(whole_file, file := inside(files.root, path)), str(file))

    columns: dict[str, list[Any]] = {}
    for ending in dict.fromkeys(map(ending_of, names)):
        paths = _beside(files, (f".{ending}",), request.cache_root)
        samples = list(side_by_side(partial(read, ending), paths, IN_FLIGHT if files.is_remote else 1))
        columns |= {name: [own.get(name) for own in samples] for name in names if ending_of(name) == ending}
    absent = [name for name, values in columns.items() if all(value is None for value in values)]
    if needed := [name for name in absent if split == "train" or name in value_names(request)]:
        raise OptionError(
            f"No file in {files.root} holds {needed[0]!r}. In a folder, a value lies in a file of its sample's name: "
            "`txt` names the text of 1.txt beside 1.jpg, and `json.age` a field of 1.json."
        )
    return {name: values for name, values in columns.items() if name not in absent}
