"""Helpers for reading the label files of image data sets, with errors that name the faulty file."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from datamodules.columns.image.photos import IMAGES, ImageFiles
from datamodules.rows import FolderFiles
from datamodules.storage.path_array import Paths


def read_mat(path: Path | BinaryIO) -> dict[str, Any]:
    """Load a MATLAB file without its axes of length one."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        return loadmat(os.fspath(path) if isinstance(path, os.PathLike) else path, squeeze_me=True)
    except (MatReadError, NotImplementedError) as error:
        raise ValueError(str(error)) from error


def read_lines(path: Path) -> list[str]:
    """Return the lines that are not blank, stripped."""
    return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def listed_paths(folder: Path, names: Sequence[str]) -> Paths:
    """Return the paths that a label file lists, which must lie in the folder. Call it inside `parsing`."""
    names = [name.replace("\\", "/") for name in names]
    if outside := [
        name for name in names if name.startswith("/") or (".." in name and ".." in PurePosixPath(name).parts)
    ]:
        raise ValueError(f"it lists {outside[0]}, which lies outside {folder}")
    if not names:
        raise ValueError("it lists no images")
    return Paths.of(names)


def listed_files(folder: Path, names: Sequence[str], labels: ArrayLike, classes: Sequence[str]) -> ImageFiles:
    """Make a source of those files."""
    paths, numbers = listed_paths(folder, names), np.atleast_1d(labels).astype(np.int64)
    if len(numbers) != len(names) or numbers.min() < 0 or numbers.max() >= len(classes):
        raise ValueError(f"it does not give each of its {len(names)} images one of the {len(classes)} classes")
    return ImageFiles(FolderFiles(folder, paths, IMAGES), numbers, list(classes))
