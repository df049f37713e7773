"""The steps that an image recipe is a list of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from datamodules.index import Floats, Keys
from datamodules.vision.augment.operations import apply_steps

Fields = dict[str, Any]
"""A batch while it is being made: its `image` and its `targets`. If `rows` is there, `image` is the whole data set
and the batch is those rows of it."""


class ImageStep(Protocol):
    """Drawing is apart from applying, so that a worker can draw what the model's device then applies."""

    def draw(self, keys: Keys, height: int, width: int) -> Any:
        """Return each sample's random parameters, from its key alone."""

    def apply(self, fields: Fields, draws: Any) -> None:
        """Change or replace the fields that this step affects."""


@dataclass(frozen=True)
class PixelOperations:
    """Runs operations such as rotation or contrast on uint8 images, in place: a policy's, or colour jitter's."""

    draw: Callable[[Keys, int, int], Floats]

    def apply(self, fields: Fields, draws: Floats) -> None:
        """Run each image's operations on it."""
        apply_steps(fields["image"], draws)
