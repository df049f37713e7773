"""Follow the attributes by which HDF5 says that the stored numbers of images or labels are not their values."""

from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import DataError
from datamodules.storage.hdf5 import check_read
from datamodules.storage.scaled import CheckedNumbers


def unpacked_labels(stored: Any, path: Path) -> np.ndarray:
    """Read labels as a flat array, scaled and shifted as their attributes say. A missing one is refused."""
    check_read(stored, whole=True)
    labels = np.ravel(stored)
    if not len(stored.attrs) or labels.dtype.kind not in "iuf":
        return labels
    numbers = CheckedNumbers(stored, f"{stored.name} in {path}")
    values = numbers.rows(labels)
    if not numbers.is_scaled:
        return values
    # A scale such as 0.1 is itself rounded.
    return np.where(np.isclose(values, values.round(), rtol=1e-6, atol=1e-6), values.round(), values)


def check_pixels(stored: Any) -> bool:
    """Refuse bytes that do not stand for black to white. Return whether any of them may be marked as missing."""
    if not len(stored.attrs):
        return False
    numbers = CheckedNumbers(stored, stored.name)
    if numbers.scale is not None and (numbers.offset or not np.isclose(numbers.scale, [1, 1 / 255], rtol=1e-4).any()):
        raise ValueError(
            f"{stored.name} has the `scale_factor` {numbers.scale:g} and the `add_offset` {numbers.offset:g}, so its "
            "bytes are not pixels. Store it as plain uint8 from 0 to 255, or read it with `ArrayDataModule`"
        )
    if "PALETTE" in stored.attrs or np.any(stored.attrs.get("IMAGE_WHITE_IS_ZERO", 0)):
        raise ValueError(f"{stored.name} has a `PALETTE` or `IMAGE_WHITE_IS_ZERO`. Store it as plain grey or RGB")
    return numbers.marks_missing


def refuse_missing(stored: Any, image: np.ndarray) -> None:
    """Fail as a decoder would if any pixel is marked as missing, so that the image is named, or skipped."""
    try:
        CheckedNumbers(stored, "it").rows(image)
    except DataError as error:
        raise ValueError(str(error).removesuffix(".")) from None
