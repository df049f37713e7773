"""Decode the commonest kind of PNG, 8-bit RGB: faster than Pillow does, and unlike pyspng without holding the GIL."""

import struct
import zlib

import numpy as np

from datamodules.columns.image.pictures import Picture, check_size

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PLAIN_RGB = bytes([8, 2, 0, 0, 0])  # Bits, colour type, compression, filtering and interlacing.
_TEXT = b"tEXt", b"zTXt", b"iTXt"
_IGNORED = b"IHDR", b"bKGD", b"cHRM", b"gAMA", b"iCCP", b"pHYs", b"sBIT", b"sRGB", b"tIME"


def decode_plain_png(content: bytes) -> Picture | None:
    """Return None for any other image, and for one that is damaged or may be turned, transparent or animated."""
    if not content.startswith(_START) or content[24:29] != _PLAIN_RGB or not (packed := _image_data(content)):
        return None
    from datamodules.columns.image.png_kernel import unfilter

    width, height = struct.unpack_from(">II", content, 16)
    check_size(height, width)
    size, inflater = height * (3 * width + 1), zlib.decompressobj()
    try:
        filtered = inflater.decompress(packed, size + 1)
    except zlib.error:
        return None
    if len(filtered) != size or not inflater.eof:
        return None
    rows, pixels = np.frombuffer(filtered, np.uint8).reshape(height, -1), np.zeros((height + 1, 3 * width), np.uint8)
    if rows[:, 0].max() > 4:
        return None
    unfilter(rows, pixels)
    return Picture(pixels[1:].reshape(height, width, 3))


def _image_data(content: bytes) -> bytes | None:
    whole, place = memoryview(content), 8
    parts: list[memoryview] = []
    while place + 12 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, place)
        body, end = whole[place + 8 : place + 8 + length], place + 12 + length
        if kind == b"IEND":
            return b"".join(parts)
        if kind == b"IDAT":  # Its stream has a checksum of its own.
            parts.append(body)
        elif not _is_harmless(kind, bytes(body), bytes(whole[end - 4 : end])):
            return None
        place = end
    return None


def _is_harmless(kind: bytes, body: bytes, checksum: bytes) -> bool:
    may_turn = kind in _TEXT and body.startswith((b"Raw profile", b"XML:", b"exif"))
    return kind in _IGNORED + _TEXT and not may_turn and zlib.crc32(kind + body).to_bytes(4, "big") == checksum
