"""Antialiased bilinear or bicubic resizing of part of an image, with Pillow's weights. Imported on first use."""

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from datamodules.index import Ints
from datamodules.loader.compiling import kernel
from datamodules.loader.intrinsics import blend_pixels

Axis = tuple[float, float, int, int]
"""One axis, in source pixels: where the first output pixel starts, the step, and the readable range (from, to)."""


@kernel()
def _weights(axis: Axis, outputs: int, cubic: bool) -> tuple[Ints, NDArray[np.float32]]:
    """Return each output pixel's first source pixel and its filter weights. All outputs get equally many weights."""
    start, step, low, high = axis
    unit = max(step, 1.0)
    reach = 2 * unit if cubic else unit
    taps = min(int(np.ceil(2 * reach)), high - low)
    firsts, weights = np.empty(outputs, np.int64), np.empty((outputs, taps), np.float32)
    for output in range(outputs):
        centre = start + (output + 0.5) * step
        first = firsts[output] = max(min(int(np.floor(centre - reach + 0.5)), high - taps), low)
        total = 0.0
        for tap in range(taps):
            x = abs(first + tap + 0.5 - centre) / unit
            if not cubic or x >= 2:
                weights[output, tap] = max(1 - x, 1e-9)
            else:
                weights[output, tap] = (1.5 * x - 2.5) * x * x + 1 if x < 1 else -0.5 * (((x - 5) * x + 8) * x - 4)
            total += weights[output, tap]
        for tap in range(taps):
            weights[output, tap] /= total
    return firsts, weights


@kernel(fastmath={"contract"})
def resample(image: NDArray[np.uint8], down: Axis, across: Axis, out: NDArray[np.uint8], cubic: bool) -> None:
    """Fill `out` (3, height, width) from a C-contiguous RGB `image` (height, width, 3)."""
    if min(down[2], across[2]) < 0 or down[3] > image.shape[0] or across[3] > image.shape[1] or image.shape[2] != 3:
        raise IndexError("The window lies outside the image.")
    _, height, width = out.shape
    first_rows, row_weights = _weights(down, height, cubic)
    first_columns, column_weights = _weights(across, width, cubic)
    taps, left = column_weights.shape[1], first_columns[0]
    span = uint64(3 * (first_columns[-1] + taps - left))
    source, target = image.reshape(-1), out.reshape(-1)
    line, blended = np.zeros(span + uint64(1), np.float32), np.empty(4 * width, np.float32)
    line_at, blended_at = np.int64(line.ctypes.data), np.int64(blended.ctypes.data)
    weights_at = np.int64(column_weights.ctypes.data)
    for y in range(height):
        # Resize vertically first: that runs over whole rows of bytes, and leaves the slower horizontal pass fewer rows.
        for tap in range(row_weights.shape[1]):
            weight, start = row_weights[y, tap], uint64(3 * ((first_rows[y] + tap) * image.shape[1] + left))
            if tap == 0:
                for i in range(span):
                    line[i] = weight * np.float32(source[start + i])
            elif abs(weight) > 1e-6:
                for i in range(span):
                    line[i] += weight * np.float32(source[start + i])
        for x in range(width):
            pixels_at, to = line_at + 12 * (first_columns[uint64(x)] - left), blended_at + 16 * x
            # Constant counts let LLVM unroll the usual cases.
            if taps == 2:
                blend_pixels(to, pixels_at, weights_at + 8 * x, 2)
            elif taps == 3:
                blend_pixels(to, pixels_at, weights_at + 12 * x, 3)
            elif taps == 4:
                blend_pixels(to, pixels_at, weights_at + 16 * x, 4)
            else:
                blend_pixels(to, pixels_at, weights_at + 4 * taps * x, taps)
        if cubic:  # It overshoots at edges.
            for i in range(uint64(4 * width)):
                blended[i] = min(max(blended[i], np.float32(0)), np.float32(255))
        red, green, blue = uint64(y * width), uint64((height + y) * width), uint64((2 * height + y) * width)
        for i in range(uint64(width)):
            target[red + i] = np.int32(blended[uint64(4) * i])
            target[green + i] = np.int32(blended[uint64(4) * i + uint64(1)])
            target[blue + i] = np.int32(blended[uint64(4) * i + uint64(2)])
    line[0] = column_weights[0, 0]  # Keeps both alive: only their addresses are used above, so numba would free them.
