"""Decode one image of any supported format to 8-bit RGB, rotated by its EXIF orientation."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

MAX_PIXELS = 89_000_000
_FORMATS = "JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM"


class Picture:
    """An image whose size is known. A subclass may put off decoding until it is known how much is needed."""

    def __init__(self, pixels: NDArray[np.uint8]) -> None:
        self._pixels = pixels
        self.height, self.width = pixels.shape[:2]

    def decode(self, shrink: float = 1, rows: int | None = None) -> tuple[NDArray[np.uint8], int]:
        """Return C-contiguous (height, width, 3) pixels, and the factor by which they were downscaled.

        That factor is at most `shrink`. If `rows` is given, anything below that row of the full-sized image may be left
        out.
        """
        return self._pixels, 1


def check_size(height: int, width: int) -> None:
    """Refuse a huge image from its header, before it can fill the memory."""
    if height * width > MAX_PIXELS:
        raise ValueError(f"its {width}x{height} pixels are over the limit of {MAX_PIXELS:,}")


def decode_with_pillow(content: bytes) -> NDArray[np.uint8]:
    """Detect the format from the bytes, and decode. As in torchvision, alpha is dropped and the first frame taken."""
    try:
        opened = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise ValueError(f"it is not a whole image in any of the formats {', '.join(_FORMATS)}") from None
    except Image.DecompressionBombError:
        raise ValueError(f"its pixels are over the limit of {MAX_PIXELS:,}") from None
    check_size(opened.height, opened.width)
    opened.load()
    image = ImageOps.exif_transpose(opened)
    if image.mode[0] in "IF":  # Pillow would clip these at 255.
        values, top = np.asarray(image, np.float32), 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= top):
            raise ValueError(f"its values run from {values.min()} to {values.max()}, and not within 0 to {top}")
        image = Image.fromarray(np.rint(values * (255 / top)).astype(np.uint8))
    return np.asarray((image.convert("RGBA") if image.mode == "P" else image).convert("RGB"))
