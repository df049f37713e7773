"""Read CIFAR's "python version": pickled dicts of flattened images and their labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.errors import DataError
from datamodules.vision.read.image_array import ImageArray, join_images
from datamodules.vision.read.pickles import load_pickle


def read_batches(paths: Sequence[Path], shape: tuple[int, int, int], classes: range, key: str = "labels") -> ImageArray:
    """Concatenate batch files. Their labels, under `key`, must lie in `classes`, and are shifted to start at 0."""
    return join_images([_read_batch(path, shape, classes, key) for path in paths])


def _read_batch(path: Path, shape: tuple[int, int, int], classes: range, key: str) -> ImageArray:
    content = load_pickle(path)
    try:
        if strays := set(content[key]) - set(classes):
            raise ValueError(f"it has the label {strays.pop()}")
        pixels = content["data"].reshape(len(content["data"]), *shape)
        return ImageArray(pixels, np.array(content[key]) - classes.start)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DataError(
            f"{path} is not a batch of {shape} uint8 `data` with `{key}` in {classes} "
            f"({type(error).__name__}: {error}). Replace it with a good copy."
        ) from error
