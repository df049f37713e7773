"""The fused kernel. Importing numba is slow, so this module is imported on first use."""

import numba
import numpy as np
from numpy.typing import NDArray

from datamodules.augment.intrinsics import LANES, normalise_lanes, prefetch
from datamodules.index.arrays import Ints

_CACHE_LINE = 64
_PREFETCHED = 4096  # Past this many bytes in a row, the CPU prefetches by itself.


@numba.njit(nogil=True, cache=True, error_model="numpy")
def finish_images(
    pixels: NDArray[np.uint8],
    rows: Ints,
    draws: Ints,
    mean: NDArray[np.float32],
    std: NDArray[np.float32],
    out: NDArray[np.float32],
) -> None:
    """Fill `out` as `Finish.fused` describes. Both image arrays must be C-contiguous."""
    count, channels, height, width = out.shape
    if mean.shape != (count, channels) or len(std) != channels or rows.min() < 0 or rows.max() >= len(pixels):
        raise IndexError("The rows or the statistics do not fit the pixels.")
    plane = height * width
    source, target = pixels.reshape(-1), out.reshape(-1)
    source_address, target_address = np.int64(pixels.ctypes.data), np.int64(out.ctypes.data)
    for sample in range(count):
        down, across, flipped = draws[sample, 0], draws[sample, 1], draws[sample, 2]
        # Output columns low..high come from the image; the others are padding.
        shift = -across if flipped else across
        low, high = min(max(-shift, 0), width), max(min(width - shift, width), 0)
        first_column = (width - 1 - low if flipped else low) + across
        for channel in range(channels):
            # A shuffled image is never in the cache, so ask for the next one now.
            ahead = source_address + (rows[min(sample + 1, count - 1)] * channels + channel) * plane
            for offset in range(0, min(plane, _PREFETCHED), _CACHE_LINE):
                prefetch(ahead + offset)
            centre, spread = mean[sample, channel], std[channel]
            read = (rows[sample] * channels + channel) * plane + down * width + first_column
            write = (sample * channels + channel) * plane
            if down or across:
                _fill(target, write, plane, (np.float32(0) - centre) / spread)
            for y in range(max(-down, 0), min(height - down, height)):
                start, to = read + y * width, write + y * width + low
                if high - low < LANES:
                    for x in range(high - low):
                        byte = source[start - x if flipped else start + x]
                        target[to + x] = (np.float32(byte) / np.float32(255) - centre) / spread
                    continue
                for step in range(0, high - low, LANES):
                    x = min(step, high - low - LANES)  # The last run overlaps the one before.
                    lanes = start - x - (LANES - 1) if flipped else start + x
                    normalise_lanes(target_address + 4 * (to + x), source_address + lanes, centre, spread, flipped != 0)
            for box in range(3, draws.shape[1], 4):
                left, right = draws[sample, box + 2], draws[sample, box + 3]
                for y in range(draws[sample, box], draws[sample, box + 1]):
                    _fill(target, write + y * width + left, right - left, np.float32(0))


@numba.njit(inline="always")
def _fill(target: NDArray[np.float32], start: int, length: int, value: np.float32) -> None:
    # Unsigned offsets spare numba's test for negative indices, which would keep the loop scalar.
    for offset in range(np.uint64(length)):
        target[np.uint64(start) + offset] = value
