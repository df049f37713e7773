"""Choose the part of a photograph that becomes the model's input, as torchvision's and timm's transforms do."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

_TRIES = 10
_WIDEST = 4 / 3
CROP_DRAWS = 2 * _TRIES + 2

Size = tuple[int, int]
"""Height and width."""


def as_size(size: int | Sequence[int]) -> Size:
    """Take a square's side, or a height and a width."""
    return (int(size[0]), int(size[1])) if isinstance(size, Sequence) else (int(size), int(size))


class CropBox(NamedTuple):
    """A box in pixels. With `cut_first` it is cropped before it is resized, so no pixel outside it bleeds in."""

    top: float
    left: float
    height: float
    width: float
    cut_first: bool


def random_crop(
    height: int, width: int, least_area: float, draws: Sequence[float], most_area: float = 1, aspect: float = 1
) -> CropBox:
    """`RandomResizedCrop`'s box, from `CROP_DRAWS` uniform numbers. Its width over its height varies about `aspect`."""
    for attempt in range(_TRIES):
        area = height * width * (least_area + (most_area - least_area) * draws[2 * attempt])
        ratio = aspect * _WIDEST ** (2 * draws[2 * attempt + 1] - 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            return CropBox(
                int(draws[-2] * (height - rows + 1)), int(draws[-1] * (width - columns + 1)), rows, columns, True
            )
    rows = min(height, max(round(width * _WIDEST / aspect), 1))
    columns = min(width, max(round(height * _WIDEST * aspect), 1))
    return CropBox((height - rows) // 2, (width - columns) // 2, rows, columns, True)


def scaled_crop(height: int, width: int, least_area: float, draws: Sequence[float], most_area: float = 1) -> CropBox:
    """A random box with the image's own proportions, so that resizing it squashes as resizing the whole image does."""
    share = math.sqrt(least_area + (most_area - least_area) * draws[0])
    rows, columns = math.ceil(height * share), math.ceil(width * share)
    return CropBox(int(draws[-2] * (height - rows + 1)), int(draws[-1] * (width - columns + 1)), rows, columns, True)


def short_side(size: int) -> int:
    """The length that evaluation resizes the short side to before it crops to `size`: 256 for 224."""
    return round(size * 8 / 7)


class Window(NamedTuple):
    """An image is resized to `rows` by `columns`, and the model's input starts at `top` and `left` of that."""

    rows: int
    columns: int
    top: int
    left: int

    def shown(self, size: Size) -> Size:
        """Return how much of an input of this size the image fills. The rest, below and to the right, is padding."""
        return min(self.rows - self.top, size[0]), min(self.columns - self.left, size[1])


class Centre(NamedTuple):
    """Evaluation's view: resize an image until it just covers `resized`, and keep the middle."""

    size: Size
    resized: Size
    squash: bool = False
    """Resize to exactly `resized`, whatever the image's shape."""
    rounds_down: bool = False
    """Halve an odd margin as transformers does. torchvision rounds it to an even number."""

    @classmethod
    def keeping(cls, share: float | Fraction, size: Size) -> "Centre":
        """Return the one that keeps this share of the short side, rounded as in timm."""
        return cls(size, (math.floor(size[0] / share), math.floor(size[1] / share)))

    def window(self, height: int, width: int) -> Window:
        """Return the window for an image of this size."""
        rows, columns = self.resized
        if not self.squash and rows == columns:
            rows, columns = max(rows, int(rows * height / width)), max(rows, int(rows * width / height))
        elif not self.squash:
            ratio = min(height / rows, width / columns)
            rows, columns = round(height / ratio), round(width / ratio)
        halve = math.floor if self.rounds_down else round
        return Window(rows, columns, halve((rows - self.size[0]) / 2), halve((columns - self.size[1]) / 2))


def fitted_window(height: int, width: int, size: Size, area: float = 1, place: Sequence[float] = (0, 0)) -> Window:
    """Scale an image to just fit in `size`, and then zoom until the input shows `area` times as much.

    `place` is two uniform numbers, which choose the part of an image that is then too large.
    """
    scale = min(size[0] / height, size[1] / width) / math.sqrt(area)
    rows, columns = max(round(height * scale), 1), max(round(width * scale), 1)
    top, left = int(place[0] * max(rows - size[0] + 1, 0)), int(place[1] * max(columns - size[1] + 1, 0))
    return Window(rows, columns, top, left)
