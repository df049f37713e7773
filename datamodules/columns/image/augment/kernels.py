"""The fused numba kernel that crops, flips, normalises and erases a batch of images in one pass.

Importing numba is slow, so this module is imported on first use.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from datamodules.index import Ints, Keys
from datamodules.loader.compiled_keys import unit
from datamodules.loader.compiling import kernel
from datamodules.loader.intrinsics import LANES, fill_lanes, normalise_lanes, prefetch


@kernel(nogil=False)
def draw_crops(keys: Keys, salts: Keys, padding: int, flip: bool, mean: NDArray[np.float32]) -> tuple[Ints, np.ndarray]:
    """Return `Draws` with each sample's shifts and flip, empty boxes, and the plain mean."""
    geometry, means = np.zeros((len(keys), 11), np.int64), np.empty((len(keys), len(mean)), np.float32)
    for sample, key in enumerate(keys):
        geometry[sample, 0] = int(unit(key ^ salts[0]) * (2 * padding + 1)) - padding
        geometry[sample, 1] = int(unit(key ^ salts[1]) * (2 * padding + 1)) - padding
        geometry[sample, 2] = int(unit(key ^ salts[2]) * (1 + flip))
        for channel in range(len(mean)):
            means[sample, channel] = mean[channel]
    return geometry, means


@kernel(error_model="numpy")
def finish_images(
    pixels: NDArray[np.uint8],
    rows: Ints,
    draws: Ints,
    mean: NDArray[np.float32],
    std: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """Fill `out` as `CropAndNormalize.fused` describes. Both image arrays must be C-contiguous."""
    count, channels, height, width = out.shape
    if mean.shape != (count, channels) or len(std) != channels or rows.min() < 0 or rows.max() >= len(pixels):
        raise IndexError("The rows or the statistics do not fit the pixels.")
    plane = height * width
    source, target = pixels.reshape(-1), out.reshape(-1)
    source_address, target_address = np.int64(pixels.ctypes.data), np.int64(out.ctypes.data)
    for sample in range(count):
        down, across, flipped, upturned = draws[sample, 0], draws[sample, 1], draws[sample, 2] & 1, draws[sample, 2] & 2
        # Output rows top..bottom and columns low..high come from the image; the rest is padding.
        shift, drop = -across if flipped else across, -down if upturned else down
        low, high = min(max(-shift, 0), width), max(min(width - shift, width), 0)
        top, bottom = min(max(-drop, 0), height), max(min(height - drop, height), 0)
        first_column = (width - 1 - low if flipped else low) + across
        first_row, row_step = (height - 1 + down, -width) if upturned else (down, width)
        for channel in range(channels):
            centre, spread = mean[sample, channel], std[channel]
            black = (np.float32(0) - centre) / spread
            read = (rows[sample] * channels + channel) * plane + first_row * width + first_column
            write = (sample * channels + channel) * plane
            # Shuffled images are never in the CPU cache, so prefetch one row of the next image for each row written.
            ahead = source_address + (rows[min(sample + 1, count - 1)] * channels + channel) * plane
            _fill(target, write, top * width, black)
            _fill(target, write + bottom * width, (height - bottom) * width, black)
            if high - low < LANES or width - (high - low) > LANES:
                for y in range(top, bottom):
                    _fill(target, write + y * width, width, black)
            edge = write + (0 if low else width - LANES)
            for y in range(top, bottom):
                prefetch(ahead + y * width)
                start, to = read + y * row_step, write + y * width + low
                if high - low < LANES:
                    for x in range(high - low):
                        byte = source[start - x if flipped else start + x]
                        target[to + x] = (np.float32(byte) / np.float32(255) - centre) / spread
                    continue
                fill_lanes(target_address + 4 * (edge + y * width), black)  # The padding, and pixels written next.
                _normalise_row(target_address + 4 * to, source_address + start, high - low, centre, spread, flipped)
            for box in range(3, draws.shape[1], 4):
                left, right = draws[sample, box + 2], draws[sample, box + 3]
                for y in range(draws[sample, box], draws[sample, box + 1]):
                    _fill(target, write + y * width + left, right - left, np.float32(0))


@numba.njit(inline="always")
def _normalise_row(target: int, source: int, length: int, mean: np.float32, std: np.float32, flipped: int) -> None:
    """Normalise a row, `LANES` pixels at a time. The last group overlaps the one before, to avoid a scalar tail."""
    x, last = 0, length - LANES
    if flipped:
        while x < last:
            normalise_lanes(target + 4 * x, source - x - (LANES - 1), mean, std, True)
            x += LANES
        normalise_lanes(target + 4 * last, source - length + 1, mean, std, True)
    else:
        while x < last:
            normalise_lanes(target + 4 * x, source + x, mean, std, False)
            x += LANES
        normalise_lanes(target + 4 * last, source + last, mean, std, False)


@numba.njit(inline="always")
def _fill(target: NDArray[np.float32], start: int, length: int, value: np.float32) -> None:
    # Unsigned offsets skip numba's check for negative indices, which would keep the loop scalar.
    for offset in range(np.uint64(length)):
        target[np.uint64(start) + offset] = value
