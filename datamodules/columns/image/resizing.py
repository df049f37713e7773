"""Resize parts of one picture into a batch's uint8 planes."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datamodules.columns.image.augment.crops import CropBox, Window
from datamodules.columns.image.pictures import Picture

Interpolation = Literal["bilinear", "bicubic", "lanczos", "nearest"]
Planes = NDArray[np.uint8]
"""One image, as (3, height, width)."""


def cut_crops(picture: Picture, boxes: Sequence[CropBox], outs: Planes, interpolation: Interpolation) -> None:
    """Decode once, at the lowest resolution that serves all the training crops, and resize each into its `outs`."""
    height, width = outs.shape[2:]
    shrink = min(min(box.height / height, box.width / width) for box in boxes)
    pixels, factor = picture.decode(shrink, math.ceil(max(box.top + box.height for box in boxes)))
    for box, out in zip(boxes, outs, strict=True):
        _resize(pixels, factor, box, out, interpolation)


def cut_window(picture: Picture, window: Window, out: Planes, interpolation: Interpolation, exact: bool) -> None:
    """Fill `out` from a window, with black where the image ends. Unless `exact`, it may be decoded smaller."""
    (rows, columns), down, across = (
        window.shown(out.shape[1:]),
        picture.height / window.rows,
        picture.width / window.columns,
    )
    shown = out if (rows, columns) == out.shape[1:] else np.empty((3, rows, columns), np.uint8)
    box = CropBox(window.top * down, window.left * across, rows * down, columns * across, False)
    if not exact:
        cut_crops(picture, [box], shown[None], interpolation)
    elif interpolation == "bilinear":
        _resize(*picture.decode(), box, shown, interpolation)
    else:
        # Pillow clips a filter's overshoot between its two passes, so no other order of work stays within one level.
        resized = pillow_resize(picture.decode()[0], window.rows, window.columns, interpolation)
        shown[:] = resized[window.top :, window.left :][:rows, :columns].transpose(2, 0, 1)
    if shown is not out:
        out[:, :rows, :columns], out[:, rows:], out[:, :rows, columns:] = shown, 0, 0


def pillow_resize(pixels: NDArray[np.uint8], rows: int, columns: int, interpolation: str) -> NDArray[np.uint8]:
    """Resize a whole image whose channels come last."""
    if pixels.shape[:2] == (rows, columns):
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((columns, rows), Image.Resampling[interpolation.upper()]))


def _resize(pixels: NDArray[np.uint8], factor: int, box: CropBox, out: Planes, interpolation: Interpolation) -> None:
    from datamodules.columns.image.augment.resample import resample

    def axis(start: float, length: float, limit: int, outputs: int) -> tuple[float, float, int, int]:
        start, length = start / factor, length / factor
        low, high = (int(start), min(math.ceil(start + length), limit)) if box.cut_first else (0, limit)
        return start, length / outputs, low, high

    (height, width), (rows, columns) = pixels.shape[:2], out.shape[1:]
    down, across = axis(box.top, box.height, height, rows), axis(box.left, box.width, width, columns)
    if interpolation in ("bilinear", "bicubic"):
        frozen = pixels.view()
        frozen.flags.writeable = False  # Or numba would compile once for read-only arrays and once for others.
        resample(frozen, down, across, out, interpolation == "bicubic")
    else:
        part = pixels[down[2] : down[3], across[2] : across[3]]
        top, left = down[0] - down[2], across[0] - across[2]
        edges = left, top, min(left + across[1] * columns, part.shape[1]), min(top + down[1] * rows, len(part))
        resized = Image.fromarray(part).resize((columns, rows), Image.Resampling[interpolation.upper()], edges)
        out[:] = np.asarray(resized).transpose(2, 0, 1)
