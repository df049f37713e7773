"""Numba kernels that run each `Operation` on a CHW image, with Pillow's arithmetic. Imported on first use."""

import math

import numba
import numpy as np
from numpy.typing import NDArray

from datamodules.columns.image.augment.operations import Operation
from datamodules.index import Floats
from datamodules.loader.compiling import kernel

Image = NDArray[np.uint8]

_kernel = kernel(error_model="numpy")
_CUTOUT_FILL = (125, 123, 114)


@_kernel
def warp(image: np.ndarray, spare: np.ndarray, operation: int, magnitude: float, fill: int) -> None:
    """Shear, shift or rotate an image or a mask in place, by nearest neighbour."""
    channels, height, width = image.shape
    a, b, c, d, e, f = affine_of(operation, magnitude, height, width)
    for y in range(height):
        for x in range(width):
            column, row = a * (x + 0.5) + b * (y + 0.5) + c, d * (x + 0.5) + e * (y + 0.5) + f
            inside = 0 <= column < width and 0 <= row < height
            for channel in range(channels):
                spare[channel, y, x] = image[channel, int(row), int(column)] if inside else fill
    source, target = spare.reshape(-1), image.reshape(-1)
    for i in range(target.size):
        target[i] = source[i]


@_kernel
def affine_of(operation: int, magnitude: float, height: int, width: int) -> tuple[float, ...]:
    """Return a to f, where pixel (x, y) comes from (ax + by + c, dx + ey + f)."""
    a, b, c, d, e, f = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0
    if operation == Operation.SHEAR_X:
        b = magnitude
    elif operation == Operation.SHEAR_Y:
        d = magnitude
    elif operation == Operation.TRANSLATE_X:
        c = -magnitude
    elif operation == Operation.TRANSLATE_Y:
        f = -magnitude
    else:
        a = e = math.cos(math.radians(magnitude))
        d = math.sin(math.radians(magnitude))
        b, y, x = -d, height / 2, width / 2
        c, f = x - a * x - b * y, y - d * x - e * y
    return a, b, c, d, e, f


@_kernel
def _enhance(image: Image, spare: Image, operation: int, factor: float) -> None:
    """Blend by `factor` with a baseline, as Pillow's ImageEnhance does: black, greyscale, the mean grey or a blur."""
    channels, height, width = image.shape
    pixels, dull = image.reshape(channels, -1), spare.reshape(channels, -1)
    if operation == Operation.SHARPNESS:
        for channel in range(channels):
            plane, blur = pixels[channel], dull[channel]
            for i in range(plane.size):
                blur[i] = plane[i]
            for y in range(1, height - 1):
                for i in range(y * width + 1, (y + 1) * width - 1):
                    total = 4 * np.int64(plane[i])
                    for j in (i - width, i, i + width):
                        total += np.int64(plane[j - 1]) + np.int64(plane[j]) + np.int64(plane[j + 1])
                    blur[i] = (total + 6) // 13
    else:
        red, green, blue, grey, total = pixels[0], pixels[channels // 2], pixels[channels - 1], dull[0], np.int64(0)
        for i in range(grey.size):
            grey[i] = (19595 * np.int64(red[i]) + 38470 * np.int64(green[i]) + 7471 * np.int64(blue[i]) + 32768) >> 16
            total += np.int64(grey[i])
        if operation != Operation.COLOR:
            grey[:] = int(total / grey.size + 0.5) if operation == Operation.CONTRAST else 0
    for channel in range(channels):
        plane, base = pixels[channel], dull[channel if operation == Operation.SHARPNESS else 0]
        for i in range(plane.size):
            value = np.float32(base[i]) + np.float32(factor) * (np.float32(plane[i]) - np.float32(base[i]))
            plane[i] = np.int32(min(max(value, np.float32(0)), np.float32(255)))


@_kernel
def _map_levels(plane: Image, operation: int, magnitude: float) -> None:
    """Apply posterize, solarize, invert, auto-contrast or equalize to one channel, through a 256-entry lookup table."""
    table, counts, low, high = np.empty(256, np.uint8), np.zeros(256, np.int64), 255, 0
    if operation in (Operation.AUTO_CONTRAST.value, Operation.EQUALIZE.value):
        for i in range(plane.size):
            counts[plane[i]] += 1
        for level in range(256):
            if counts[level]:
                low, high = min(low, level), level
    step, below = (plane.size - counts[high]) // 255, 0
    for level in range(256):
        value = level
        if operation == Operation.POSTERIZE:
            value = level & ~((1 << (8 - int(magnitude))) - 1)
        elif operation == Operation.INVERT or (operation == Operation.SOLARIZE and level >= magnitude):
            value = 255 - level
        elif operation == Operation.AUTO_CONTRAST and high > low:
            value = int(level * (255 / (high - low)) - low * (255 / (high - low)))
        elif operation == Operation.EQUALIZE and step:
            value = (below + step // 2) // step
        table[level] = min(max(value, 0), 255)
        below += counts[level]
    for i in range(plane.size):
        plane[i] = table[plane[i]]


@_kernel
def _turn_hue(image: Image, turn: float) -> None:
    pixels, f32 = image.reshape(3, -1), np.float32
    red, green, blue, shift = pixels[0], pixels[1], pixels[2], f32(6 * turn + 12)
    for i in range(red.size):
        r, g, b = f32(red[i]), f32(green[i]), f32(blue[i])
        top = max(r, g, b)
        chroma = top - min(r, g, b)
        along = g - b if top == r else b - r + f32(2) * chroma if top == g else r - g + f32(4) * chroma
        sextant = along / max(chroma, f32(1)) + shift
        red[i] = _channel(sextant + f32(5), top, chroma)
        green[i] = _channel(sextant + f32(3), top, chroma)
        blue[i] = _channel(sextant + f32(1), top, chroma)


@numba.njit(inline="always")
def _channel(sextant: np.float32, top: np.float32, chroma: np.float32) -> np.int32:
    f32 = np.float32
    place = sextant - f32(6) * np.floor(sextant * f32(1 / 6))
    return np.int32(top - chroma * min(max(min(place, f32(4) - place), f32(0)), f32(1)) + f32(0.5))


@_kernel
def run_steps(images: Image, steps: Floats) -> None:
    """See `apply_steps`."""
    count, channels, height, width = images.shape
    spare = np.empty((channels, height, width), np.uint8)
    for sample in range(count):
        image = images[sample]
        for number in range(steps.shape[1]):
            step = steps[sample, number]
            operation, magnitude = int(step[0]), step[1]
            if operation == Operation.IDENTITY:
                continue
            if operation <= Operation.ROTATE:
                warp(image, spare, operation, magnitude, 0)
            elif operation <= Operation.SHARPNESS:
                _enhance(image, spare, operation, magnitude)
            elif operation <= Operation.INVERT:
                for channel in range(channels):
                    _map_levels(image[channel].reshape(-1), operation, magnitude)
            elif operation == Operation.CUTOUT:
                side = int(magnitude)
                top, left = int(step[2] * height) - side // 2, int(step[3] * width) - side // 2
                for channel in range(channels):
                    image[channel, max(top, 0) : top + side, max(left, 0) : left + side] = _CUTOUT_FILL[channel]
            elif channels == 3:
                _turn_hue(image, magnitude)
