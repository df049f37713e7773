"""CIFAR's "python version": pickled dicts of flattened images and their labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.errors import DataError
from datamodules.sources.images import ImageArray
from datamodules.sources.pickles import load_pickle


def read_batches(paths: Sequence[Path], shape: tuple[int, int, int], classes: int) -> ImageArray:
    """Join batch files into one source."""
    batches = [_read_batch(path, shape, classes) for path in paths]
    labels = np.concatenate([batch.labels for batch in batches])
    pixels = np.empty((len(labels), *shape), np.uint8)
    # Each batch is freed once copied, so that the data is never in memory twice.
    stop = len(labels)
    while batches:
        start = stop - len(batches[-1])
        pixels[start:stop] = batches.pop().pixels
        stop = start
    return ImageArray(pixels, labels)


def _read_batch(path: Path, shape: tuple[int, int, int], classes: int) -> ImageArray:
    content = load_pickle(path)
    try:
        batch = ImageArray(content["data"].reshape(len(content["data"]), *shape), content["labels"])
        if batch.labels.max() >= classes:
            raise ValueError(f"it has the label {batch.labels.max()}")
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DataError(
            f"{path} is not a batch of {shape} uint8 `data` with `labels` under {classes} "
            f"({type(error).__name__}: {error}). Replace it with a good copy."
        ) from error
    return batch
