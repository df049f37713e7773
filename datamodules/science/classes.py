"""Take the one value that each sample has in an array, such as its class."""

import numpy as np

from datamodules.errors import DataError
from datamodules.science.read.arrays import Array, in_memory


def one_each(array: Array, what: str) -> np.ndarray:
    """Flatten an array that must have one real number or string per sample. `what` names it in errors."""
    if any(size != 1 for size in array.shape[1:]) or array.dtype.kind == "c":
        raise DataError(f"{what} needs one real value for each sample, not {array.dtype} of shape {array.shape}.")
    values = in_memory(array, what).reshape(-1)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise DataError(f"{what} is NaN or infinite at sample {np.isfinite(values).argmin()}.")
    return values
