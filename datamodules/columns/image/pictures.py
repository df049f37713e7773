"""An image whose size is known, the formats that it may have, and its EXIF orientation."""

import io
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datamodules import limits

ORIENTATION = 0x0112
UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}
"""For each EXIF orientation: whether to transpose, then the step along rows and along columns."""

HAS_AVIF = find_spec("PIL._avif") is not None
# TGA has no signature, so it is tried last.
_FORMATS = "JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", *["AVIF"] * HAS_AVIF, "JPEG2000", "QOI", "PCX", "TGA"


class Picture:
    """An image whose size is known. A subclass may put off decoding until it is known how much is needed."""

    doubts: Sequence[str] = ()
    """Why the pixels may not be what the file's owner expects. `doubts.py` lists them."""
    uses_16_bits = False
    """Whether it has 16 bits, and uses more than 14 of them."""
    orientation = 1
    """The EXIF orientation by which the stored pixels were turned upright."""

    def __init__(self, pixels: NDArray[np.uint8], doubts: Sequence[str] = ()) -> None:
        self._pixels, self.doubts = pixels, doubts
        self.height, self.width = pixels.shape[:2]
        self.full_size = self.height, self.width
        """The upright size in the file. A cached picture may be smaller."""

    def decode(self, shrink: float = 1, rows: int | None = None) -> tuple[NDArray[np.uint8], int]:
        """Return C-contiguous (height, width, 3) pixels, and the factor by which they were downscaled.

        That factor is at most `shrink`. If `rows` is given, anything below that row of the full-sized image may be left
        out.
        """
        return self._pixels, 1


def check_size(height: int, width: int) -> None:
    """Refuse an empty or huge image from its header, before it can fill the memory."""
    if not height or not width:
        raise ValueError(f"its header gives it {width}x{height} pixels")
    if height * width > limits.IMAGE.most:
        raise ValueError(f"its {width}x{height} pixels are over the limit of {limits.IMAGE.most:,}")


def orientation_of(opened: Image.Image) -> int:
    """Return an image's EXIF orientation, which is 1 if it is upright."""
    return stated if (stated := opened.getexif().get(ORIENTATION)) in UPRIGHT else 1


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of stored rows and columns, as they are meant to be seen."""
    transposed, down, across = UPRIGHT.get(orientation, (0, 1, 1))
    return (pixels.swapaxes(0, 1) if transposed else pixels)[::down, ::across]


def open_image(content: bytes) -> Any:
    """Have Pillow read an image's header, and check its format and size."""
    try:
        opened = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise ValueError(f"it is not a whole image in any of the formats {', '.join(_FORMATS)}") from None
    except RuntimeError as error:  # AVIF's.
        raise ValueError(str(error)) from error
    except Image.DecompressionBombError:
        raise ValueError(f"its pixels are over the limit of {limits.IMAGE.most:,}") from None
    check_size(opened.height, opened.width)
    return opened
