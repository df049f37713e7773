"""Our decoder of plain PNGs gives Pillow's pixels, and leaves all others to it."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from datamodules.columns.image.jpeg import open_picture
from datamodules.columns.image.png import decode_plain_png


def png(rows):
    """Store rows that start with their filter's number, in two chunks."""
    header, packed = struct.pack(">II5B", rows.shape[1] // 3, len(rows), 8, 2, 0, 0, 0), zlib.compress(rows.tobytes())
    chunks = b"IHDR" + header, b"IDAT" + packed[:7], b"IDAT" + packed[7:], b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=12), st.integers(1, 40), st.sampled_from([2, 256]))
def test_every_filter_gives_pillows_pixels(filters, width, values):
    rows = np.random.default_rng(width).integers(0, values, (len(filters), 3 * width + 1), np.uint8)
    rows[:, 0] = filters
    np.testing.assert_array_equal(decode_plain_png(png(rows)).decode()[0], Image.open(io.BytesIO(png(rows))))


def test_real_photographs_give_pillows_pixels(real_data):
    for path in sorted(real_data.glob("camvid/val/images/*.png"))[:3]:
        np.testing.assert_array_equal(decode_plain_png(path.read_bytes()).decode()[0], Image.open(path))


def test_an_orientation_in_any_chunk_is_followed():
    exif, raw, xmp = Image.Exif(), PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    exif[0x0112] = 6
    raw.add_text("Raw profile type exif", f"\nexif\n{len(exif.tobytes())}\n{exif.tobytes().hex()}", zip=True)
    xmp.add_itxt("XML:com.adobe.xmp", '<rdf:Description tiff:Orientation="6"/>')
    for options in {"exif": exif}, {"pnginfo": raw}, {"pnginfo": xmp}:
        Image.new("RGB", (5, 3)).save(file := io.BytesIO(), "PNG", **options)
        assert open_picture(file.getvalue()).full_size == (5, 3)


def test_a_damaged_file_is_left_to_pillow():
    rows = np.random.default_rng(0).integers(0, 5, (30, 61), np.uint8)
    whole = png(rows)
    flipped = (whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :] for place in (19, 23, 200))
    for content in whole[:300], png(rows + 5), *flipped:
        assert decode_plain_png(content) is None
    with pytest.raises(OSError, match="truncated"):
        open_picture(whole[:300])
