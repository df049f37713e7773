"""Short, stable hashes of arrays, for detecting that data has changed."""

import hashlib
import math
from typing import Any

import numpy as np

_READ_AT_MOST = 1 << 28
_READ_AT_ONCE = 1 << 22


def content_key(content: Any) -> int:
    """Hash a file's bytes to 64 bits, alike in every container. An empty file gives 0."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little") if content else 0


def octets(array: np.ndarray) -> memoryview:
    """Return an array's bytes, with no copy if they lie in order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def digest(array: Any, dtype: np.dtype | None = None) -> str:
    """Hash an array's dtype, shape and values, as if cast to `dtype`. Above 256 MiB, only evenly spaced rows count."""
    if array.dtype.hasobject:  # Text counts as NumPy's own, in which all is as wide as the longest.
        dtype = np.dtype(f"U{max(map(len, map(str, array.flat)), default=0) or 1}")
    dtype = array.dtype if dtype is None else dtype
    summary, size = hashlib.sha256(f"{dtype.str}{array.shape}".encode()), math.prod(array.shape) * dtype.itemsize
    gap = -(-size // _READ_AT_MOST) or 1
    step = gap * max(_READ_AT_ONCE * len(array) // max(size, 1), 1)
    for start in range(0, len(array), step):
        summary.update(octets(np.asarray(array[start : start + step : gap], dtype)))
    return summary.hexdigest()[:16]
