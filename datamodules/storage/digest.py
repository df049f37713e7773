"""Short, stable hashes of arrays, for detecting that data has changed."""

import hashlib
from typing import Any

import numpy as np

_READ_AT_MOST = 1 << 28


def content_key(content: Any) -> int:
    """Hash a file's bytes to 64 bits, alike in every container. An empty file gives 0."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little") if content else 0


def digest(array: np.ndarray) -> str:
    """Hash an array's dtype, shape and values. Above 256 MiB, only evenly spaced rows are hashed."""
    array = array.astype(str) if array.dtype.hasobject else array  # Such as the text in a pandas column.
    summary = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    rows = array[:: -(-array.nbytes // _READ_AT_MOST) or 1]
    summary.update(np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data)
    return summary.hexdigest()[:16]
