"""Decode JPEGs with libjpeg-turbo, at a lower resolution and only down to the last row that a crop needs."""

import struct

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from datamodules.columns.image.decoding import decode_with_pillow
from datamodules.columns.image.pictures import ORIENTATION, UPRIGHT, Picture, check_size, turn_upright
from datamodules.columns.image.png import decode_plain_png

_FRAME_MARKERS = 0xC0, 0xC1, 0xC2
_EXIF, _SCAN = 0xE1, 0xDA
_MARGIN = 16  # Extra rows to decode below a crop, since chroma is interpolated from them.


def open_picture(content: bytes, bit_depth: int | None = None) -> Picture:
    """Return a `Picture`. An ordinary JPEG is decoded later; anything else, such as CMYK or PNG, is decoded now."""
    frame, exif, place = 0, b"", 2
    while content.startswith(b"\xff\xd8") and place + 10 < len(content) and content[place] == 0xFF:
        marker, length = struct.unpack_from(">BH", content, place + 1)
        if marker == _SCAN and frame:
            return _Jpeg(content, frame, exif)
        if marker in _FRAME_MARKERS and content[place + 4] == 8 and content[place + 9] in (1, 3):
            frame = place
        elif marker == _EXIF and content.startswith(b"Exif\0\0", place + 4):
            exif = exif or content[place + 4 : place + 2 + length]
        place += 2 + length
    return decode_plain_png(content) or decode_with_pillow(content, bit_depth)


class _Jpeg(Picture):
    def __init__(self, content: bytes, frame: int, exif: bytes) -> None:
        self._content, self._height_at = content, frame + 5
        self._stored: tuple[int, int] = struct.unpack_from(">HH", content, self._height_at)
        check_size(*self._stored)
        self.orientation = _orientation(exif) if exif else 1
        self._turn = UPRIGHT.get(self.orientation)
        self.height, self.width = self.full_size = self._stored[::-1] if self._turn and self._turn[0] else self._stored

    def decode(self, shrink: float = 1, rows: int | None = None) -> tuple[NDArray[np.uint8], int]:
        factor = next(factor for factor in (8, 4, 2, 1) if factor <= max(shrink, 1))  # The scales with SIMD code.
        (height, width), content = self._stored, self._content
        # Given a smaller height in the header, libjpeg stops there, and then only complains of bytes left over.
        stops_early = rows is not None and not self._turn and rows + _MARGIN < height
        if rows is not None and stops_early:
            height, whole = rows + _MARGIN, memoryview(content)
            content = b"".join([whole[: self._height_at], struct.pack(">H", height), whole[self._height_at + 2 :]])
        pixels = np.empty((-(-height // factor), -(-width // factor), 3), np.uint8)
        try:
            simplejpeg.decode_jpeg(content, min_height=len(pixels), min_width=pixels.shape[1], buffer=pixels)
        except ValueError as error:
            if not (stops_early and "extraneous bytes before marker" in str(error) and self._is_whole()):
                # Pillow reads on past harmless flaws, and raises for a file that is cut off.
                return decode_with_pillow(self._content).decode()
        if self._turn:
            pixels = np.ascontiguousarray(turn_upright(pixels, self.orientation))
        return pixels, factor

    def _is_whole(self) -> bool:
        return self._content.rfind(b"\xff\xd9") > self._height_at


def _orientation(block: bytes) -> int:
    exif = Image.Exif()
    try:
        exif.load(block)
        return int(exif.get(ORIENTATION, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # Broken metadata does not make a broken picture.
        return 1
