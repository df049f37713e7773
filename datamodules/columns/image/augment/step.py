"""The steps that an image recipe is a list of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from datamodules.columns.image.augment.operations import Operation, apply_steps
from datamodules.index import Floats, Ints, Keys

Fields = dict[str, Any]
"""A batch while it is being made: its `image` and its `targets`. If `rows` is there, `image` is the whole data set
and the batch is those rows of it. Masks or boxes are `annotations`, which become the targets."""


class Annotations(Protocol):
    """A batch's masks or boxes, while they still follow the images."""

    def flip(self, flipped: Ints, axis: int) -> None:
        """Mirror the rows (axis 0) or the columns (1) of the samples for which `flipped` is not 0."""

    def warp(self, sample: int, operation: int, magnitude: float) -> None:
        """Shear, shift or rotate one sample's, as that `Operation` does its image."""

    def targets(self) -> Any:
        """Return them as the batch holds them."""


class ImageStep(Protocol):
    """Drawing is apart from applying, so that a worker can draw what the model's device then applies."""

    def draw(self, keys: Keys, height: int, width: int) -> Any:
        """Return each sample's random parameters, from its key alone."""

    def apply(self, fields: Fields, draws: Any) -> None:
        """Change or replace the fields that this step affects."""

    def move(self, annotations: Annotations, draws: Any) -> None:
        """Make masks or boxes follow the pixels. By default, a step moves none."""
        return


@dataclass(frozen=True)
class PixelOperations:
    """Runs operations such as rotation or contrast on uint8 images, in place: a policy's, or colour jitter's."""

    draw: Callable[[Keys, int, int], Floats]

    def apply(self, fields: Fields, draws: Floats) -> None:
        """Run each image's operations on it."""
        apply_steps(fields["image"], draws)

    def move(self, annotations: Annotations, draws: Floats) -> None:
        """Make masks or boxes follow the operations that move pixels."""
        for sample, step in np.argwhere((draws[:, :, 0] > Operation.IDENTITY) & (draws[:, :, 0] <= Operation.ROTATE)):
            annotations.warp(sample, int(draws[sample, step, 0]), draws[sample, step, 1])
