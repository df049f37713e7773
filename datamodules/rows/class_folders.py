"""Read images that are stored one folder per class, with or without `train/`, `val/` and `test/` above them."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.errors import DataError, MissingDataError, OptionError
from datamodules.index import Ints
from datamodules.storage.archives import is_archive
from datamodules.storage.listing import IMAGE_SUFFIXES, Listing, child, list_images, subfolders
from datamodules.storage.paths import Paths
from datamodules.rows.layout import check_class_names, check_nesting, names_a_part, names_a_split
from datamodules.columns.image.photos import ImageFiles

_SPLIT_FOLDERS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


def split_folder(root: Path, name: str) -> Path | None:
    """Return a split's folder, under any of its usual names."""
    return child(root, *_SPLIT_FOLDERS[name])


def unwrapped(root: Path) -> Path:
    """Pass through the one folder that an archive often has around all its content."""
    if is_archive(root):
        while len(names := subfolders(root)) == 1 and not names_a_split(names[0]) and not _has_images(root):
            root /= names[0]
    return root


def read_split(root: Path, name: str, cache_root: Path) -> ImageFiles | None:
    """Return the images of split `name`, or None if `root` has no such split.

    `root` holds `train/`, `val/` and `test/`, or only class folders, which are then train. A `test/` with no class
    folders is the unlabelled `predict` split.
    """
    train = split_folder(root, "train")
    present = [folder for split in _SPLIT_FOLDERS if (folder := split_folder(root, split))]
    if train and present == [train] and _is_a_class(train):
        train, present = None, []
    if not train and (len(present) < len(subfolders(root)) or not present):
        if present:
            check_class_names(root, subfolders(root))
            raise DataError(f"{present[0]} lies among class folders. Move those into {root / 'train'}.")
        return read_classes(root, cache_root) if name == "train" else None
    folder = split_folder(root, "test" if name == "predict" else name)
    if folder is None:
        return None
    if name in ("test", "predict") and not subfolders(folder):
        return read_unlabelled(folder, cache_root) if name == "predict" else None
    return None if name == "predict" else read_classes(folder, cache_root, subfolders(train or present[0]))


def flat_folder(root: Path) -> Path | None:
    """Return the folder of the training images if they lie directly in it, with no class folders."""
    folder = split_folder(root, "train") or root
    return folder if folder.is_dir() and not subfolders(folder) else None


def warn_of_unread_folders(root: Path, predict_dir: Path | None) -> None:
    """Name the folders beside `train/` that look like splits or classes, and are read as neither."""
    if not (train := split_folder(root, "train")) or not subfolders(train):
        return
    splits = [folder for split in _SPLIT_FOLDERS if (folder := split_folder(root, split))]
    used = {folder.resolve() for folder in (*splits, predict_dir) if folder}
    others = [root / name for name in subfolders(root) if (root / name).resolve() not in used]
    unread = [folder for folder in others if names_a_split(folder.name) and _has_images(folder, "**/[!.]*")]
    if not unread and len(splits) == 1 and len(like_classes := list(filter(_has_images, others))) > 1:
        unread = like_classes
    if unread:
        warnings.warn(
            f"Only train, val and test are read in {root}, and not {', '.join(f.name for f in unread[:9])}. Give a "
            "split one of those names, and put class folders inside them.",
            stacklevel=2,
        )


def _is_a_class(train: Path) -> bool:
    """Tell `train/` among `bus/` and `car/` from a split: it has no class folders, and several such neighbours."""
    others = [name for name in subfolders(train.parent) if name != train.name]
    return len(others) > 1 and not any(map(names_a_part, others)) and not subfolders(train)


def _has_images(folder: Path, pattern: str = "[!.]*") -> bool:
    return any(path.suffix.lower() in IMAGE_SUFFIXES for path in folder.glob(pattern))


def read_classes(folder: Path, cache_root: Path, classes: Sequence[str] | None = None) -> ImageFiles:
    """Label each image with its subfolder's index in `classes`, which defaults to the sorted subfolders."""
    names = subfolders(folder)
    if names_the_classes := classes is None or list(classes) == names:
        check_class_names(folder, names)
    listing = _listed(folder, cache_root)
    if names_the_classes:
        check_nesting(folder, listing.with_images)
    loose, counts = int(listing.counts[0]), listing.counts[1:]
    if not counts.any():
        raise DataError(
            f"{folder} has images but no class folders. Sort them into one for each class, or use `predict_dir`. "
            "To train without labels, set `views`."
            + " If it is itself a class, move it and the other classes into a new folder train."
            * (folder.name.lower() in _SPLIT_FOLDERS["train"])
        )
    if loose:
        warnings.warn(f"{loose} images lie outside the class folders of {folder}, and are left out.", stacklevel=2)
    classes = listing.subfolders if classes is None else classes
    # macOS and Linux can spell an accented name with different code points.
    numbers = {unicodedata.normalize("NFC", name): number for number, name in enumerate(classes)}
    labels = np.array([numbers.get(unicodedata.normalize("NFC", name), -1) for name in listing.subfolders])
    if (unknown := np.flatnonzero((labels < 0) & (counts > 0))).size:
        raise DataError(
            f"{folder / listing.subfolders[unknown[0]]} is not a class of the training data. Rename or remove it."
        )
    if folder.name.lower() not in _SPLIT_FOLDERS["val"] + _SPLIT_FOLDERS["test"] and not counts.all():
        raise DataError(
            f"The class folder {folder / listing.subfolders[counts.argmin()]} has no images. Fill or remove it."
        )
    first = listing.paths.bounds[loose]
    paths = Paths(listing.paths.text[first:], listing.paths.bounds[loose:] - first)
    return ImageFiles(folder, paths, np.repeat(labels, counts), list(classes))


def read_unlabelled(folder: Path, cache_root: Path) -> ImageFiles:
    """Return every image under a folder, without labels."""
    return ImageFiles(folder, _listed(folder, cache_root).paths)


def group_names(files: ImageFiles, pattern: str) -> list[str]:
    """Return each file's group: the pattern's first capture group in its relative path, or else the whole match."""
    search, names = re.compile(pattern).search, []
    for path in files.paths:
        if not (match := search(path)):
            raise OptionError(f"`groups` is {pattern!r}, which does not match {path} in {files.root}.")
        names.append(match[1] if match.re.groups else match[0])
    return names


def number_groups(names: list[str]) -> Ints:
    """Number groups in the order in which they first appear."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)


def _listed(folder: Path, cache_root: Path) -> Listing:
    if not folder.is_dir():
        raise MissingDataError(f"There is no folder or archive {folder.absolute()}. It should hold the images.")
    listing = list_images(folder, cache_root)
    if listing.unread:
        warnings.warn(
            f"{listing.unread} files in {folder} are in formats that are not read, such as HEIC.", stacklevel=2
        )
    if not len(listing.paths):
        raise MissingDataError(f"{folder.absolute()} has no JPEG, PNG, WebP, TIFF, BMP or GIF images.")
    return listing
