"""List a folder's files, and label them by their class folders."""

import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.errors import DataError, MissingDataError
from datamodules.rows.fields import ANY_SUFFIX, FileKind
from datamodules.rows.folder_files import FolderFiles
from datamodules.rows.layout import SPLIT_FOLDERS, check_class_names, check_nesting
from datamodules.rows.tables.targets import Targets
from datamodules.storage.listing import Listing, list_files, subfolders
from datamodules.storage.path_array import Paths


def read_classes(
    folder: Path, kind: FileKind, cache_root: Path, classes: Sequence[str] | None = None, advice: str = ""
) -> tuple[FolderFiles, Targets]:
    """Label each file with its subfolder's place in `classes`. By default those are the sorted subfolders.

    `advice` says what else to do with files that lie in no class folder.
    """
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
            f"{folder} has {noun}s but no class folders. Sort them into one for each class.{advice}"
            f"{as_class if folder.name.lower() in SPLIT_FOLDERS['train'] else ''}"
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
        shards = f" If it holds shards, name them: {folder / '*.tar'}." if any(folder.glob("*.tar")) else ""
        raise MissingDataError(f"{folder.absolute()} has no {kind.noun}s{ends}.{shards}")
    return listing
