"""List a folder's files, and label them by their class folders."""

import unicodedata
import warnings
from collections.abc import Sequence
from os.path import splitext
from pathlib import Path

import numpy as np

from datamodules.errors import DataError, MissingDataError
from datamodules.rows.fields import ANY_SUFFIX, FileKind
from datamodules.rows.folder_files import FolderFiles
from datamodules.rows.layout import (
    SPLIT_FOLDERS,
    check_class_names,
    check_nesting,
    check_no_splits,
    check_real_classes,
    is_note,
)
from datamodules.rows.tables.classes import warn_of_lookalikes
from datamodules.rows.tables.targets import Targets
from datamodules.rules import is_old_run, refuse
from datamodules.storage.listing import Listing, list_files, subfolders
from datamodules.storage.path_array import Paths


def read_classes(
    folder: Path,
    kind: FileKind,
    cache_root: Path,
    classes: Sequence[str] | None = None,
    advice: str = "",
    *,
    skips: bool | None = None,
    are_chosen: bool = False,
    option: str = "data_dir",
) -> tuple[FolderFiles, Targets]:
    """Label each file with its subfolder's place in `classes`. By default those are the sorted subfolders.

    `advice` says what else to do with files that lie in no class folder. `skips` is as in `read_unlabelled`.
    `are_chosen` is whether the user has listed the classes, so that those are real, and other files unwanted.
    `option` is what gave the folder.
    """
    names = subfolders(folder)
    if names_the_classes := classes is None or list(classes) == names:
        check_class_names(folder, names)
    listing = _listed(folder, kind, cache_root, skips)
    if names_the_classes:
        check_nesting(folder, listing.with_files)
    is_held_out = classes is not None or folder.name.lower() in SPLIT_FOLDERS["val"] + SPLIT_FOLDERS["test"]
    if classes is None and not are_chosen and not (is_held_out and len(listing.with_files) == 1):
        check_real_classes(folder, listing.with_files, option)
    if not is_held_out:
        check_no_splits(folder, listing.with_files, has_classes=True)
    loose, counts, noun = int(listing.counts[0]), listing.counts[1:], kind.noun
    if not counts.any():
        as_class = " If it is itself a class, move it and the other classes into a new folder train."
        raise DataError(
            f"{folder} has {noun}s but no class folders. Sort them into one for each class.{advice}"
            f"{as_class if folder.name.lower() in SPLIT_FOLDERS['train'] else ''}"
        )
    if loose and not are_chosen and (strays := _like_samples(listing, kind)):
        refuse(
            f"{len(strays):,} {noun}s, such as {strays[0]}, lie outside the class folders of {folder}, and would be "
            "left out. Move them into their classes or out of the folder, or list the classes to read in `classes`."
        )
    if classes is None:
        warn_of_lookalikes(classes := listing.subfolders, str(folder), "class folders")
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
    paths = Paths(listing.paths.text[first:], listing.paths.bounds[loose:] - first, listing.paths.version)
    return FolderFiles(folder, paths, kind), Targets("multiclass", list(classes), np.repeat(labels, counts))


def read_unlabelled(
    folder: Path, kind: FileKind, cache_root: Path, skips: bool | None = None, is_train: bool = False
) -> FolderFiles:
    """Return every file of this kind under a folder, or the one file that is given in its place.

    `skips` is whether the kind's `skip_option` leaves out formats that are not read, or None without that option.
    """
    if folder.name.lower().endswith(kind.suffixes) and not folder.is_dir() and folder.is_file():
        return FolderFiles(folder.parent, Paths.of([folder.name]), kind)
    listing = _listed(folder, kind, cache_root, skips)
    if is_train:
        check_no_splits(folder, listing.with_files, has_classes=False)
    return FolderFiles(folder, listing.paths, kind)


def _like_samples(listing: Listing, kind: FileKind) -> list[str]:
    """Return the files outside the class folders that could be samples."""
    loose = [path for path in map(listing.paths.__getitem__, range(listing.counts[0])) if not is_note(path)]
    if not loose or kind.suffixes != ANY_SUFFIX:
        return loose
    endings = {splitext(path)[1].lower() for path in listing.paths if "/" in path}
    return [path for path in loose if splitext(path)[1].lower() in endings]


def _listed(folder: Path, kind: FileKind, cache_root: Path, skips: bool | None) -> Listing:
    if not folder.is_dir():
        raise MissingDataError(f"There is no folder or archive {folder.absolute()}. It should hold the {kind.noun}s.")
    listing = list_files(folder, kind.suffixes, kind.unread_suffixes, cache_root, kind.signature)
    if listing.paths.any_ends_in(later := kind.later_suffixes) and is_old_run():
        first = tuple(suffix for suffix in kind.suffixes if suffix not in later)
        listing = list_files(folder, first, (*kind.unread_suffixes, *later), cache_root)
    if unread := listing.unread:
        fault = f"{len(unread):,} {kind.noun}s in {folder}, such as {min(unread)}, are in a format that is not read"
        fault += ", or lack their format's ending"
        if skips:
            warnings.warn(f"{fault}, and `{kind.skip_option}` skips them.", stacklevel=2)
        else:
            refuse(
                f"{fault}. Rename each, or save it beside itself in a format that is read, such as "
                f"{kind.suffixes[0]}, or move them out."
                f"{'' if skips is None else kind.or_skip()}"
            )
    if not len(listing.paths):
        ends = "" if kind.suffixes == ANY_SUFFIX else f": no file ends in {', '.join(kind.suffixes)}"
        shards = f" If it holds shards, name them: {folder / '*.tar'}." if any(folder.glob("*.tar")) else ""
        raise MissingDataError(f"{folder.absolute()} has no {kind.noun}s{ends}.{shards}")
    return listing
