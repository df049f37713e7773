"""Decode one image of any supported format to 8-bit RGB on white, and note whatever that loses."""

import io
import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, TiffImagePlugin

from datamodules.columns.image import doubts
from datamodules.columns.image.doubts import Unsupported
from datamodules.columns.image.pictures import Picture, open_image, orientation_of

_PNG_BITS = 24  # Where a PNG's header gives the bits of a sample.
_CODE_STREAM, _CODE_STREAM_BITS = b"\xff\x4f\xff\x51", 42  # The same for JPEG 2000, from where its stream starts.
_PAGE_KIND, _STRIPS, _TILES = 254, 273, 324
_TAGS = _BITS, _PHOTOMETRIC, _CHANNELS, _PLANES, _EXTRA, _SAMPLE_FORMAT, _NO_DATA = 258, 262, 277, 284, 338, 339, 42113
_OPAQUE = 250
_DIM = 2**14 + 256  # Pillow may round a high byte up.


def decode_with_pillow(content: bytes, bit_depth: int | None = None) -> Picture:
    """Detect the format from the bytes, and decode the first frame. `bit_depth` is for files that state 16 or more."""
    opened = _opened(content)
    orientation = orientation_of(opened)  # Loading a TIFF turns it, and removes the tag.
    stated = getattr(opened, "tag_v2", None)
    tags = {} if stated is None else {tag: stated[tag] for tag in _TAGS if tag in stated}
    bits = _bits_of(opened, tags, content)
    is_in_planes = tags.get(_PLANES) == 2 and tags.get(_CHANNELS, 1) > 1
    if is_in_planes and bits == 16 and (bit_depth or opened.tile[0][0] == "raw"):
        raise Unsupported("stores its 16-bit bands one after another. Save it with the bands interleaved, or as PNG")
    image = stored = _upright(opened)
    found = _tiff_doubts(stored, tags) if tags else []
    if stored.mode[0] in "IF":  # Pillow would clip these at 255.
        image = _grey_bytes(stored, bits, bit_depth, inverted=tags.get(_PHOTOMETRIC) == 0)
    elif bits == 16 and bit_depth not in (None, 16):
        image = _colour_bytes(stored, bit_depth or 16, content)
    if opened.format == "PNG" and stored.mode != "P" and "transparency" in stored.info:
        image = image.convert("RGB")
        image.putalpha(Image.fromarray(~_has_colour_key(stored, bits, content)))
    elif image.has_transparency_data and (not tags or _EXTRA in tags):
        if image.mode != "RGBA":
            image = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
    elif image.mode != "RGB":
        image = image.convert("RGB")
    if image.mode == "RGBA" and image.getchannel("A").getextrema() != (255, 255):
        shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        if stored.mode != "P" and _is_a_band(np.asarray(image), opened.format in ("TIFF", "JPEG2000")):
            found.append(doubts.BAND_AS_ALPHA)
        elif np.asarray(shown).min() >= 250 and np.ptp(np.asarray(image), axis=(0, 1)).any():
            found.append(doubts.BLANK)
        image = shown
    picture = Picture(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), found)
    picture.orientation = orientation
    if bits >= 16 and stored.mode != "F" and bit_depth is None:
        peak = _peak(stored)
        picture.uses_16_bits = peak >= _DIM
        found += [doubts.DARK] * (0 < peak < _DIM)
    if has_more_frames(opened):  # Last, since it turns the pages.
        found.append(doubts.PAGES if tags else doubts.ANIMATED)
    return picture


def has_more_frames(opened: Any) -> bool:
    """A camera's preview (MPO) does not count, nor does a TIFF page that is a smaller copy or a mask."""
    try:
        if opened.format == "MPO" or not getattr(opened, "is_animated", False):
            return False
        if opened.format != "TIFF":
            return True
        for page in range(1, opened.n_frames):
            opened.seek(page)
            if not opened.tag_v2.get(_PAGE_KIND, 0) & 0b101:
                return True
    except Exception:  # A damaged later frame can raise nearly anything, and leaves the first one good.
        return True
    return False


def _opened(content: bytes) -> Any:
    """Tell a sound TIFF whose bands Pillow has no mode for from a damaged file."""
    try:
        return open_image(content)
    except ValueError as error:
        if isinstance(error.__context__, Image.UnidentifiedImageError) and (bands := _tiff_bands(content)) > 1:
            raise Unsupported(f"has {bands} bands, which are not 8-bit or 16-bit RGB. {doubts.KEEP_BANDS}") from None
        raise


def _tiff_bands(content: bytes) -> int:
    try:
        tags: Any = TiffImagePlugin.ImageFileDirectory_v2(content[: 16 if 43 in content[2:4] else 8])
        (file := io.BytesIO(content)).seek(tags.next)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tags.load(file)
        return int(tags.get(_CHANNELS, 1)) if _STRIPS in tags or _TILES in tags else 0
    except Exception:  # It is no TIFF, or a damaged one.
        return 0


def _bits_of(opened: Any, tags: dict[int, Any], content: bytes) -> int:
    if opened.format == "PNG":
        return content[_PNG_BITS]
    if opened.format == "JPEG2000":
        return (content[content.index(_CODE_STREAM) + _CODE_STREAM_BITS] & 127) + 1
    if opened.format == "PPM":  # Pillow scales by the header's largest value, and names that unless it is the default.
        return 16 if (how := opened.tile[0][3]) == "I;16B" or "I;16B" in how[:1] or how[-1] == 65535 else 8
    return int(max(tags.get(_BITS, [8])))


def _upright(opened: Any) -> Image.Image:
    try:
        opened.load()
    except (RuntimeError, IndexError) as error:  # As the decoders of AVIF and QOI report damage.
        raise ValueError(str(error)) from error
    return opened if orientation_of(opened) == 1 else ImageOps.exif_transpose(opened)


def _peak(stored: Image.Image) -> int:
    """Pillow keeps only the high byte of 16-bit colour, so there black may hide an 8-bit picture."""
    values = np.asarray(stored)
    return int(values.max()) if stored.mode[0] == "I" else int(np.atleast_3d(values)[:, :, :3].max()) << 8 | 255


def _grey_bytes(image: Any, bits: int, bit_depth: int | None, inverted: bool) -> Image.Image:
    values, top = np.asarray(image, np.float32), 65535
    if image.mode == "F":
        top = 1
    elif bits == 12 and image.format != "JPEG2000":  # Pillow has scaled that.
        top = 4095
    elif bits >= 16 and bit_depth:
        top = _white_of(values, bit_depth)
    if not (values.min() >= 0 and values.max() <= top):
        raise ValueError(f"its values run from {values.min()} to {values.max()}, and not within 0 to {top}")
    return Image.fromarray(np.rint((top - values if inverted else values) * (255 / top)).astype(np.uint8))


def _colour_bytes(image: Image.Image, bit_depth: int, content: bytes) -> Image.Image:
    values = _all_bits(image, content).astype(np.float32)
    white = np.full(values.shape[2], _white_of(values[:, :, :3], bit_depth))
    if values.max() > white[0]:  # Alpha may use all 16 bits.
        white[3:] = 65535
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _white_of(values: np.ndarray, bit_depth: int) -> int:
    if (peak := int(values.max())) >= 2**bit_depth:
        raise Unsupported(f"has the value {peak}, which is too large for a `bit_depth` of {bit_depth}. Raise that")
    return int(2**bit_depth - 1)


def _all_bits(image: Image.Image, content: bytes) -> NDArray[np.uint16]:
    """Return 16-bit colour, of which Pillow keeps the high bytes. In the wrong byte order, it keeps the low ones."""
    again = open_image(content)
    decoder, _, start, how = again.tile[0]
    if decoder == "ppm":
        return np.frombuffer(content, ">u2", 3 * image.width * image.height, start).reshape(image.height, -1, 3)
    layout = how if isinstance(how, str) else str(how[0])
    if not re.fullmatch("(RGB[AX]?|LA);16[BLN]", layout):
        raise Unsupported("holds 16-bit colour of which only the upper 8 bits can be read. Save it as PNG")
    other = "RGBA" if layout[0] == "L" else layout[:-1] + ("L" if layout[-1] == "B" else "B")
    tiles = [(tile, other if isinstance(how, str) else (other, *tile[3][1:])) for tile in again.tile]
    again.tile = [tile._replace(args=new) if hasattr(tile, "args") else (*tile[:3], new) for tile, new in tiles]
    low = np.asarray(_upright(again))
    return np.asarray(image, np.uint16) << 8 | (low[:, :, [1, 1, 1, 3]] if layout[0] == "L" else low)


def _has_colour_key(image: Image.Image, bits: int, content: bytes) -> NDArray[np.bool_]:
    """Find a PNG's transparent colour. The key has the file's own depth, which Pillow's pixels do not keep."""
    key, values = np.array(image.info["transparency"]), np.asarray(image.convert("L") if bits == 1 else image)
    if bits < 8 and key < 2**bits:
        key = key * (255 // (2**bits - 1))
    if bits == 16 and image.mode == "RGB":
        values = _all_bits(image, content)
    return np.asarray((np.atleast_3d(values) == key).all(axis=2))


def _is_a_band(pixels: NDArray[np.uint8], holds_bands: bool) -> bool:
    """Alpha is mostly opaque or clear. In a format that seldom holds other bands, one such pixel is enough."""
    alpha = pixels[:, :, 3]
    opaque, clear = np.count_nonzero(alpha >= _OPAQUE), np.count_nonzero(alpha == 0)
    if not holds_bands:
        return not (opaque or clear) and bool(np.ptp(alpha))
    is_ink = opaque and not np.ptp(pixels[:, :, :3], axis=(0, 1)).any()
    return bool(alpha.size - opaque - clear > opaque and not is_ink)


def _tiff_doubts(image: Image.Image, tags: dict[int, Any]) -> list[str]:
    if image.mode == "L" and np.max(tags.get(_SAMPLE_FORMAT, 1)) == 2 and np.asarray(image).max() > 127:
        raise ValueError("it has negative values")
    unnamed = image.mode == "RGBA" and _EXTRA not in tags and image.getchannel("A").getextrema() != (255, 255)
    found = [doubts.EXTRA_BAND] * (unnamed or tags.get(_CHANNELS, 1) > len(image.getbands()))
    if _NO_DATA in tags and (np.atleast_3d(np.asarray(image)) == (mark := float(tags[_NO_DATA]))).all(axis=2).any():
        is_plain = mark in (0, 65535) or (mark == 255 and image.mode[0] not in "IF")
        found.append(doubts.PLAIN_GAPS if is_plain else doubts.GAPS)
    return found
