"""Label ImageNet's validation images in their original flat folder, without moving them into class folders."""

import io
import re
import tarfile
from pathlib import Path

import numpy as np

from datamodules.columns.image.photos import IMAGES, ImageFiles
from datamodules.errors import DataError
from datamodules.rows.class_folders import read_unlabelled
from datamodules.storage.files import parsing
from datamodules.vision.read.label_files import listed_files, read_lines, read_mat

_DEVKIT = "ILSVRC2012_devkit_t12"
_META, _TRUTH = f"{_DEVKIT}/data/meta.mat", f"{_DEVKIT}/data/ILSVRC2012_validation_ground_truth.txt"
_KAGGLE = "LOC_val_solution.csv"


def read_flat_val(folder: Path, root: Path, classes: list[str] | None, cache_root: Path) -> ImageFiles:
    """Take the labels from Kaggle's solution file or from the devkit, packed or not, in `root` or above it."""
    names = _KAGGLE, _DEVKIT, f"{_DEVKIT}.tar.gz"
    key = next(
        (place / name for place in (root, root.parent, folder) for name in names if (place / name).exists()), None
    )
    if key is None:
        raise DataError(
            f"{folder} is one flat folder, so its images have no labels. Put {_DEVKIT}.tar.gz, from "
            f"https://image-net.org/download-images, or Kaggle's {_KAGGLE} in {root}."
        )
    files = list(read_unlabelled(folder, IMAGES, cache_root).paths)
    with parsing(key):
        truth = _from_kaggle(key) if key.name == _KAGGLE else _from_devkit(key)
        wnids = [truth[Path(file).stem] for file in files]
    numbers = {wnid: number for number, wnid in enumerate(classes or sorted(set(truth.values())))}
    if unknown := sorted(set(wnids) - numbers.keys()):
        raise DataError(f"{folder} has images of {unknown[0]}, which is not a class of the training data.")
    return listed_files(folder, files, [numbers[wnid] for wnid in wnids], list(numbers))


def _from_kaggle(path: Path) -> dict[str, str]:
    """Map image names to WordNet ids (wnids). Any separator is accepted, in case a spreadsheet saved the file."""
    return dict(re.findall(r"(ILSVRC2012_val_\d+)[^\w\n]+(n\d+)", "\n".join(read_lines(path))))


def _from_devkit(path: Path) -> dict[str, str]:
    meta, truth = (_member(path, name) for name in (_META, _TRUTH))
    synsets = np.atleast_1d(read_mat(io.BytesIO(meta))["synsets"])
    wnids = {int(synset[0]): str(synset[1]) for synset in synsets}  # The first fields are the class's id and its wnid.
    return {f"ILSVRC2012_val_{number:08d}": wnids[int(label)] for number, label in enumerate(truth.split(), 1)}


def _member(devkit: Path, name: str) -> bytes:
    if devkit.is_dir():
        return (devkit.parent / name).read_bytes()
    try:
        with tarfile.open(devkit) as tar:
            return (tar.extractfile(name) or io.BytesIO()).read()
    except tarfile.TarError as error:
        raise ValueError("it is not a whole archive") from error
