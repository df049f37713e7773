"""The operations on uint8 images that policies and colour jitter are made of."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from datamodules.index import Floats


class Operation(IntEnum):
    """An operation on one image. The docstrings below say what its magnitude means.

    `apply_steps` takes a step as four floats: the operation, its magnitude, and two uniform numbers that place a
    cutout.
    """

    IDENTITY = 0
    SHEAR_X = 1
    """A shear coefficient, about the top left corner. Geometric operations are nearest-neighbour, with a black fill."""
    SHEAR_Y = 2
    TRANSLATE_X = 3
    """Pixels to the right."""
    TRANSLATE_Y = 4
    ROTATE = 5
    """Degrees anticlockwise."""
    BRIGHTNESS = 6
    """This and the next three take a factor; 1 changes nothing."""
    COLOR = 7
    CONTRAST = 8
    SHARPNESS = 9
    POSTERIZE = 10
    """Bits kept."""
    SOLARIZE = 11
    """Values at or above the magnitude are inverted."""
    AUTO_CONTRAST = 12
    EQUALIZE = 13
    INVERT = 14
    CUTOUT = 15
    """The side of a grey square, in pixels."""
    HUE = 16
    """A fraction of the colour circle."""


def apply_steps(images: NDArray[np.uint8], steps: Floats) -> None:
    """Run each NCHW image's steps on it, in place. `steps` has the shape (images, steps, 4)."""
    from datamodules.columns.image.augment.operation_kernels import run_steps

    run_steps(images, np.ascontiguousarray(steps))
