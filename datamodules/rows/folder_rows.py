"""Open a folder as rows. A row is a file of the first field, with the files beside it that share its name."""

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, filterfalse
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import MissingDataError, OptionError
from datamodules.rows.class_folders import read_classes, read_unlabelled
from datamodules.rows.fields import ANY_SUFFIX, FileKind, WantedFiles, are_several
from datamodules.rows.folder_files import FolderFiles
from datamodules.rows.layout import holds_no_class, is_note
from datamodules.rows.parts import IN_SIDECARS
from datamodules.rows.paths import Given
from datamodules.rows.rows import Request, Rows
from datamodules.rows.sidecars import SidecarTable, ending_of, part_names, value_fields, value_names, values_in
from datamodules.rows.table_rows import read_table
from datamodules.rows.tables.names import listed
from datamodules.rows.tables.targets import Targets, with_others
from datamodules.rules import is_old_run
from datamodules.storage.listing import list_files, subfolders
from datamodules.storage.path_array import Paths
from datamodules.storage.reads import IN_FLIGHT, side_by_side
from datamodules.storage.virtual import inside, whole_file

_CUT = re.compile(r"[._-]|(?<=/)")
_WITHOUT_CLASSES = " Or label them in a table, or to predict on them, use `predict_dir`."


def folder_rows(given: Given, request: Request, train: Rows | None) -> Rows:
    """Read a split's folder. Its class folders are the labels, unless `labels` names others."""
    folder, split, cache_root = given.value, given.split, request.cache_root
    files = {key: wanted for key, wanted in request.fields.items() if isinstance(wanted, WantedFiles)}
    if not files:
        raise OptionError(f"{folder} is a folder, whose rows are files. Add a column of files, or give a table.")
    (first, wanted), *others = files.items()
    roles = request.group_by, request.stratify_by, request.id_column
    names = [*value_names(request), *request.labels, *filter(None, roles)]
    kind = _kind_in(folder, wanted, cache_root)
    if (
        split == "predict"
        or request.labels
        or request.labels_are == "absent"
        or (request.may_lack_labels(split, train) and _has_no_classes(folder, kind, request, train))
    ):
        found, targets = read_unlabelled(folder, kind, cache_root, wanted.skips, split == "train"), None
    elif request.task not in (None, "multiclass"):
        raise OptionError(f"`task` is {request.task}, but the class folders of {folder} give each file one class.")
    else:
        classes = train.targets.names if train and train.targets else None
        if classes and request.keeps_some_classes:
            classes = with_others(classes, subfolders(folder))
        advice = "" if request.labels_are == "optional" else _WITHOUT_CLASSES + kind.or_unlabelled()
        are_chosen = request.keeps_some_classes
        found, targets = read_classes(
            folder, kind, cache_root, classes, advice, skips=wanted.skips, are_chosen=are_chosen, option=given.option
        )
    if request.labels_are in ("optional", "absent"):  # Then a sample may have several files.
        ends = (end for _, own in others for end in _suffixes(own, folder, cache_root))
        taken = (*(f".{ending_of(name)}" for name in names), *ends)
        found, targets = _without(found, targets, taken)
        _check_samples(found, wanted, cache_root, any(map(are_several, request.fields.values())))
    rows = Rows(fields={first: found}, origin=str(found.root), place=found.describe, targets=targets)
    rows.quick_groups = bool(request.group_by)
    for key, own in others:
        rows.fields[key] = FolderFiles(folder, Paths.of(_companions(found, own, cache_root)), own.kind)
    values = _values(found, names, split, request)
    if names or IN_SIDECARS[0] in values:
        table = SidecarTable(values, str(found.root), found.describe)
        read_table(rows, table, value_fields(request), request, split, train)
    return rows


def _suffixes(wanted: WantedFiles, folder: Path, cache_root: Path) -> tuple[str, ...]:
    """Return what a field's name says that its files end in: `.mask.png` for `mask.png`, and `_t1.nii` as it is.

    Where each sample has a folder, it may be the files' whole name.
    """
    endings = wanted.endings
    suffixes = tuple(ending if ending.startswith(("_", "-")) else f".{ending}" for ending in endings)
    if (
        any("." in end for end in endings)
        and folder.is_dir()
        and not len(list_files(folder, suffixes, (), cache_root).paths)
    ):
        names = {path.rpartition("/")[2].lower() for path in list_files(folder, endings, (), cache_root).paths}
        return endings if names and names.issubset(endings) else suffixes
    return suffixes


def _kind_in(folder: Path, wanted: WantedFiles, cache_root: Path) -> FileKind:
    """Keep to the files that end as the field's name says. One word that is no ending is a name for a table."""
    if not (suffixes := _suffixes(wanted, folder, cache_root)) or not folder.is_dir():
        return wanted.kind
    is_one_word = not any("." in ending for ending in wanted.endings)
    if is_one_word and not len(list_files(folder, suffixes, (), cache_root).paths):
        return wanted.kind
    return wanted.kind._replace(suffixes=suffixes, unread_suffixes=(), signature=b"")


def _has_no_classes(folder: Path, kind: FileKind, request: Request, train: Rows | None) -> bool:
    """Whether no subfolder has a file of this kind, or only one such as `images/`."""
    cache_root = request.cache_root
    listing = subfolders(folder) and list_files(folder, kind.suffixes, kind.unread_suffixes, cache_root, kind.signature)
    if not (listing and listing.with_files):
        return True
    may_be_class = request.keeps_some_classes or (train and train.targets)
    return holds_no_class(listing.with_files) and not may_be_class and not is_old_run()


def _without(files: FolderFiles, targets: Targets | None, taken: tuple[str, ...]) -> tuple[FolderFiles, Targets | None]:
    """Leave out the files that other fields read, unless the first field's own ending fits them as well."""
    taken = tuple(suffix for suffix in taken if not any(own.endswith(suffix) for own in files.kind.suffixes))
    if not taken:
        return files, targets
    kept = np.array([not path.lower().endswith(taken) for path in files.paths])
    if not kept.any():
        raise MissingDataError(f"{files.root} has no {files.kind.noun}s but those that other columns read.")
    paths = Paths.of(compress(files.paths, kept))
    return FolderFiles(files.root, paths, files.kind), targets and replace(targets, values=targets.values[kept])


def _check_samples(files: FolderFiles, wanted: WantedFiles, cache_root: Path, have_captions: bool) -> None:
    """Refuse files that look like parts of one sample, and warn of samples that the field's name leaves out.

    Where files `have_captions`, those show which are samples.
    """
    kind = files.kind
    if kind.suffixes == ANY_SUFFIX:
        endings = sorted({path.rpartition("/")[2].partition(".")[2].lower() for path in files.paths})
        if len(endings) > 1:
            raise OptionError(
                f"Set `{wanted.option}` to the ending of the {kind.noun}s to read in {files.root}. Those that no other "
                f"column reads end in: {listed(endings)}."
            )
    stems = {_stem(path, kind.suffixes): path for path in files.paths}
    for stem, path in stems.items():
        if not have_captions and "." in stem and (whole := stems.get(stem.rpartition(".")[0])):
            raise OptionError(
                f"{files.root / path} looks like a part of {whole}, such as its mask, and would be a sample. "
                f"Give it a column named {path[len(stem.rpartition('.')[0]) + 1 :]!r}, or move or rename such files."
            )
    if kind is not wanted.kind:
        every = filterfalse(is_note, list_files(files.root, wanted.kind.suffixes, (), cache_root).paths)
        if strays := [path for path in every if not any(path[: cut.start()] in stems for cut in _CUT.finditer(path))]:
            warnings.warn(
                f"{len(strays):,} files in {files.root}, such as {strays[0]}, belong to no sample that ends in "
                f"{' or '.join(kind.suffixes)}, and are left out.",
                stacklevel=2,
            )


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
    if not (suffixes := _suffixes(wanted, files.root, cache_root)):
        raise OptionError(f"Set `{wanted.option}` to the ending of its files in {files.root}, such as `mask.png`.")
    paths = _beside(files, suffixes, cache_root)
    if None in paths:
        raise MissingDataError(
            f"{paths.count(None):,} files, such as {files.describe(paths.index(None))}, have no file of the same name "
            f"that ends in {suffixes[0]}, which `{wanted.option}` names. If those lie in another folder, give a table "
            "as `path`, with a column that names each kind of file."
        )
    return list(filter(None, paths))


def _values(files: FolderFiles, asked: Sequence[str], split: str, request: Request) -> dict[str, list[Any]]:
    """Read a column for each name. One that no file has is left out of val and test, as from their tables."""
    names = [*asked, *part_names(request)]

    def read(ending: str, path: str | None) -> dict[str, Any]:
        if path is None:
            return {}
        return values_in(ending, names, 0, partial(whole_file, file := inside(files.root, path)), str(file))

    columns: dict[str, list[Any]] = {}
    for ending in dict.fromkeys(map(ending_of, names)):
        paths = _beside(files, (f".{ending}",), request.cache_root)
        samples = list(side_by_side(partial(read, ending), paths, IN_FLIGHT if files.is_remote and any(paths) else 1))
        columns |= {name: [own.get(name) for own in samples] for name in names if ending_of(name) == ending}
    absent = [name for name, values in columns.items() if all(value is None for value in values)]
    if needed := [name for name in absent if name in (asked if split == "train" else value_names(request, split))]:
        raise OptionError(
            f"No file in {files.root} holds {needed[0]!r}. In a folder, a value lies in a file of its sample's name: "
            "`txt` names the text of 1.txt beside 1.jpg, and `json.age` a field of 1.json. If a table has it, give "
            "that as `path`." + " For a group in the files' names, set `groups`." * (needed[0] == request.group_by)
        )
    return {name: values for name, values in columns.items() if name not in absent}
