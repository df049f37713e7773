"""Draw the random parameters of colour jitter and PCA lighting noise."""

import numpy as np
from numpy.typing import NDArray

from datamodules.columns.image.augment.operations import Operation
from datamodules.index import Floats, Keys, uniform

_JITTERED = Operation.BRIGHTNESS, Operation.CONTRAST, Operation.COLOR, Operation.HUE

# The principal components of ImageNet's RGB values, a column each.
_EIGENVALUES = np.array([0.2175, 0.0188, 0.0045])
_EIGENVECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])


def jitter_steps(keys: Keys, strengths: Floats) -> Floats:
    """Return steps for `apply_steps` that act as `ColorJitter` does, in a random order for each image.

    `strengths` is for brightness, contrast, saturation and hue.
    """
    neutral = np.array([1, 1, 1, 0])
    low, high = np.maximum(neutral - strengths, [0, 0, 0, -0.5]), neutral + strengths
    steps = np.zeros((len(keys), 4, 4))
    steps[:, :, 0] = np.where(strengths > 0, _JITTERED, Operation.IDENTITY)
    steps[:, :, 1] = low + (high - low) * uniform(keys, "jitter", 4).T
    return np.take_along_axis(steps, uniform(keys, "jitter order", 4).T.argsort(axis=1)[:, :, None], axis=1)


def lighting_offsets(keys: Keys, std: float) -> NDArray[np.float32]:
    """Return the RGB amount, on the 0 to 1 scale, to add to every pixel of each image."""
    radius, angle = uniform(keys, "lighting", 6).reshape(2, 3, -1)
    weights = std * np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle) * _EIGENVALUES[:, None]
    # Not a matrix product: BLAS rounds differently with the batch's size.
    return (_EIGENVECTORS[:, :, None] * weights).sum(axis=1).T.astype(np.float32)
