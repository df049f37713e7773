"""Reshape loss weights so that they broadcast against their label's element-wise loss."""

from typing import Any

import numpy as np

from datamodules.errors import DataError
from datamodules.science.read.arrays import Array, batch_dtype, converted


def fitted_weights(weights: Array, label: str, label_shape: tuple[int, ...]) -> Any:
    """Return floats with as many axes as the label. Left alone, (N,) times (N, 1) would broadcast to (N, N)."""
    shape = weights.shape
    while len(shape) > len(label_shape) and shape[-1] == 1:
        shape = shape[:-1]
    shape += (1,) * (len(label_shape) - len(shape))
    fits = len(shape) == len(label_shape) and all(a in (1, b) for a, b in zip(shape, label_shape, strict=True))
    if not fits or shape[0] != label_shape[0] or weights.dtype.kind not in "biuf":
        raise DataError(
            f"`weights` for {label!r} must be real numbers that fit its shape {label_shape}, not {weights.dtype} of "
            f"shape {weights.shape}."
        )
    if isinstance(weights, np.ndarray) and not np.isfinite(weights).all():
        raise DataError(f"`weights` for {label!r} has NaN or infinite values.")
    return converted(weights, batch_dtype(np.dtype(float)), shape)
