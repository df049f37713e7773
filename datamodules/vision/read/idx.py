"""Read MNIST's IDX files, gzipped or not."""

import math
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from datamodules import limits
from datamodules.storage.files import parsing
from datamodules.storage.text_files import decompressed


def read_idx(path: Path, item_shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Read an array of bytes whose items have this shape."""
    axes = 1 + len(item_shape)
    with parsing(path), path.open("rb") as stored, decompressed(path, stored) as file:
        magic, count, *shape = struct.unpack(f">{1 + axes}I", file.read(4 + 4 * axes).ljust(4 + 4 * axes, b"\xff"))
        size = count * math.prod(item_shape)
        if magic != 0x800 + axes or tuple(shape) != item_shape or size > limits.LOADED_ARRAY.most:
            raise ValueError(f"it is not an IDX file of at most {limits.LOADED_ARRAY} with items of shape {item_shape}")
        limits.check_unpacked(size, path.stat().st_size, str(path))
        content = file.read(size + 1)
        if len(content) != size:
            raise ValueError(f"its length does not fit the {count} items in its header")
        return np.frombuffer(content, np.uint8).reshape(count, *item_shape).copy()
