"""Read a published data set that is stored in class folders."""

from collections.abc import Sequence
from pathlib import Path

from datamodules.columns.image.photos import IMAGES, ImageFiles
from datamodules.rows.class_folders import read_classes, read_unlabelled
from datamodules.rows.split_folders import split_folders
from datamodules.storage.listing import subfolders


def photos_by_class(folder: Path, cache_root: Path, classes: Sequence[str] | None = None) -> ImageFiles:
    """Label each image with its subfolder's place in `classes`. By default those are the sorted subfolders."""
    files, targets = read_classes(folder, IMAGES, cache_root, classes)
    return ImageFiles(files, targets.values, targets.names)


def read_split(root: Path, name: str, cache_root: Path) -> ImageFiles | None:
    """Return a split's images, or None. A `test/` with no class folders is the data to predict on."""
    folders = split_folders(root)
    if (folder := folders.get("test" if name == "predict" else name)) is None:
        return None
    if name in ("test", "predict") and not subfolders(folder):
        return ImageFiles(read_unlabelled(folder, IMAGES, cache_root)) if name == "predict" else None
    classes = None if name == "train" else subfolders(next(iter(folders.values())))
    return None if name == "predict" else photos_by_class(folder, cache_root, classes)
