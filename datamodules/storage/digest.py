"""Short, stable digests of arrays."""

import hashlib

import numpy as np

_READ_AT_MOST = 1 << 28


def digest(array: np.ndarray) -> str:
    """Hash an array's type, shape and values. Past 256 MiB, evenly spaced rows stand for the rest."""
    summary = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    rows = array[:: -(-array.nbytes // _READ_AT_MOST) or 1]
    summary.update(np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data)
    return summary.hexdigest()[:16]
