"""Undo PNG's filters, which store each byte as its difference from a guess. Imported on first use."""

import numpy as np
from numba import int32, uint64
from numpy.typing import NDArray

from datamodules.loader.compiling import kernel


@kernel(inline="always")
def _paeth(left: int, up: int, corner: int) -> int:
    """Return the neighbour that is nearest to `left + up - corner`."""
    from_left, from_up, from_corner = abs(up - corner), abs(left - corner), abs(left + up - 2 * corner)
    other = up if from_up <= from_corner else corner
    return left if from_left <= min(from_up, from_corner) else other


@kernel()
def unfilter(rows: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
    """Each row is its filter's number and then RGB bytes. `out` has a row of zeros, and then one for each."""
    for row in range(len(rows)):
        kind, given, above, own = rows[row, 0], rows[row, 1:], out[row], out[row + 1]
        if kind in (0, 2):
            for place in range(len(own)):
                own[place] = given[place] + above[place] * (kind == 2)
            continue
        # The three channels do not depend on each other, so the processor works on them side by side.
        red = green = blue = red_corner = green_corner = blue_corner = 0
        for pixel in range(len(own) // 3):
            r, g, b = uint64(3 * pixel), uint64(3 * pixel + 1), uint64(3 * pixel + 2)
            red_up, green_up, blue_up = int32(above[r]), int32(above[g]), int32(above[b])
            if kind == 3:
                red, green, blue = (red + red_up) >> 1, (green + green_up) >> 1, (blue + blue_up) >> 1
            elif kind == 4:
                red = _paeth(red, red_up, red_corner)
                green = _paeth(green, green_up, green_corner)
                blue = _paeth(blue, blue_up, blue_corner)
            red, green, blue = (red + given[r]) & 255, (green + given[g]) & 255, (blue + given[b]) & 255
            own[r], own[g], own[b] = red, green, blue
            red_corner, green_corner, blue_corner = red_up, green_up, blue_up
