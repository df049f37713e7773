"""Choose the part of a photograph that becomes the model's square input, as torchvision's transforms do."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_TRIES = 10
_WIDEST = 4 / 3
CROP_DRAWS = 2 * _TRIES + 2


class CropBox(NamedTuple):
    """A box in pixels. With `cut_first` it is cropped before it is resized, so no pixel outside it bleeds in."""

    top: float
    left: float
    height: float
    width: float
    cut_first: bool


def random_crop(height: int, width: int, least_area: float, draws: Sequence[float]) -> CropBox:
    """`RandomResizedCrop`'s box, from `CROP_DRAWS` uniform numbers."""
    for attempt in range(_TRIES):
        area = height * width * (least_area + (1 - least_area) * draws[2 * attempt])
        ratio = _WIDEST ** (2 * draws[2 * attempt + 1] - 1)
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            return CropBox(
                int(draws[-2] * (height - rows + 1)), int(draws[-1] * (width - columns + 1)), rows, columns, True
            )
    rows, columns = min(height, round(width * _WIDEST)), min(width, round(height * _WIDEST))
    return CropBox((height - rows) // 2, (width - columns) // 2, rows, columns, True)


def short_side(size: int) -> int:
    """The length that evaluation resizes the short side to before it crops to `size`: 256 for 224."""
    return round(size * 8 / 7)


def resized_shape(height: int, width: int, short: int) -> tuple[int, int]:
    """The shape that `Resize(short)` gives."""
    return (short, int(short * width / height)) if height <= width else (int(short * height / width), short)


def centre_crop(height: int, width: int, size: int, short: int) -> CropBox:
    """The box that `Resize(short)` and `CenterCrop(size)` keep."""
    rows, columns = resized_shape(height, width, short)
    down, across = height / rows, width / columns
    return CropBox(
        round((rows - size) / 2) * down, round((columns - size) / 2) * across, size * down, size * across, False
    )
