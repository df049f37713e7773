"""Copy windows out of a token file. Importing numba is slow, so this module is imported on first use."""

from typing import Any

import numba
import numpy as np

from datamodules.index import Ints
from datamodules.loader.compiling import kernel
from datamodules.loader.intrinsics import prefetch

_CACHE_LINE = 64
_ROWS_AHEAD = 2


@kernel()
def copy_windows(
    tokens: np.ndarray, origins: Ints, bounds: Ints, width: int, run: int, runs: Ints, samples: Ints, out: Ints
) -> tuple[int, int]:
    """The kernel of `TokenWindows.fill`. Each window is prefetched, since it is never in the CPU cache."""
    length, address, size = out.shape[2], np.int64(tokens.ctypes.data), tokens.itemsize
    rows = np.flatnonzero(runs == run)
    starts, pieces, target = samples[rows] * length, np.zeros(len(rows), np.int64), out.reshape(-1)
    span = len(origins)
    while span > 1:  # Binary search for all rows in lockstep, so that their cache misses overlap.
        half = span // 2
        for turn in range(len(rows)):
            pieces[turn] += half * (bounds[pieces[turn] + half] <= starts[turn])
        span -= half
    for turn, piece in enumerate(pieces):
        prefetch(address + size * (origins[piece] + starts[turn] - bounds[piece]))
    lowest = highest = np.int64(0)
    for turn in range(-_ROWS_AHEAD, len(rows)):
        if turn + _ROWS_AHEAD < len(rows):
            piece, start, filled = pieces[turn + _ROWS_AHEAD], starts[turn + _ROWS_AHEAD], 0
            while filled < width:
                origin, count = _part(origins, bounds, piece, start + filled, width - filled)
                for offset in range(0, count * size + _CACHE_LINE, _CACHE_LINE):
                    prefetch(address + size * origin + offset)
                piece, filled = piece + 1, filled + count
        if turn < 0:
            continue
        piece, filled = pieces[turn], 0
        while filled < width:
            origin, count = _part(origins, bounds, piece, starts[turn] + filled, width - filled)
            low, high = _extremes(tokens, origin, count)
            lowest, highest = min(lowest, np.int64(low)), max(highest, np.int64(high))
            for plane in range(len(out)):
                skipped = 0 if plane else width - length
                first, stop = max(filled, skipped), min(filled + count, skipped + length)
                to = (plane * out.shape[1] + rows[turn]) * length + first - skipped
                _widen(tokens, origin + first - filled, target, to, max(stop - first, 0))
            piece, filled = piece + 1, filled + count
    return lowest, highest  # type: ignore[return-value]


@numba.njit(inline="always")
def _part(origins: Ints, bounds: Ints, piece: int, start: int, wanted: int) -> tuple[int, int]:
    return origins[piece] + start - bounds[piece], min(bounds[piece + 1] - start, wanted)


@numba.njit(inline="always")
def _extremes(tokens: np.ndarray, start: int, count: int) -> tuple[Any, Any]:
    lowest = highest = tokens.dtype.type(0)
    for place in range(np.uint64(start), np.uint64(start + count)):
        lowest, highest = min(lowest, tokens[place]), max(highest, tokens[place])
    return lowest, highest


@numba.njit(inline="always")
def _widen(tokens: np.ndarray, start: int, target: Ints, to: int, count: int) -> None:
    # Unsigned offsets keep the loop vectorised, which numba's own assignment of slices is not.
    for place in range(np.uint64(count)):
        target[np.uint64(to) + place] = tokens[np.uint64(start) + place]
