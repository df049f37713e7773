"""Decode one image of any supported format to 8-bit RGB on white, rotated by its EXIF orientation."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

MAX_PIXELS = 89_000_000
ORIENTATION = 0x0112
UPRIGHT = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}
"""For each EXIF orientation: whether to transpose, then the step along rows and along columns."""

_FORMATS = "JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM"
_PNG_BITS = 24  # Where a PNG's header gives the bits of a sample.
_PAGE_KIND = 254
_TAGS = _BITS, _PHOTOMETRIC, _CHANNELS, _EXTRA, _SAMPLE_FORMAT, _NO_DATA = 258, 262, 277, 338, 339, 42113

_DARK = (
    "has 16 bits or more but uses at most 12, so it comes out nearly black. Scale its values to 0..65535, or save it "
    "with 8 bits"
)
_BLANK = "comes out blank, since what is transparent is made white. Save it on a background that shows it"
_FRAMES = "has several pages or frames, and only the first is read. Save each as a file of its own"
_MISSING = "marks some pixels as missing (GDAL_NODATA), and they are read as colours. Fill them, and remove the mark"
EXTRA_CHANNEL = (
    "has a further channel, which is left out because nothing says that it is alpha. Save it as RGB, on a background "
    "if it is transparent"
)


class Picture:
    """An image whose size is known. A subclass may put off decoding until it is known how much is needed."""

    doubts: Sequence[str] = ()
    """Why the pixels may not be what the file's owner expects. Each follows the image's name in a warning."""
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
    if height * width > MAX_PIXELS:
        raise ValueError(f"its {width}x{height} pixels are over the limit of {MAX_PIXELS:,}")


def decode_with_pillow(content: bytes) -> Picture:
    """Detect the format from the bytes, and decode the first frame."""
    opened = open_image(content)
    orientation = orientation_of(opened)  # Loading a TIFF turns it, and removes the tag.
    stated = getattr(opened, "tag_v2", None)
    tags = {} if stated is None else {tag: stated[tag] for tag in _TAGS if tag in stated}
    bits = content[_PNG_BITS] if opened.format == "PNG" else max(tags.get(_BITS, [8]))
    if opened.format == "PPM" and opened.tile[0][3][-1] == 65535:  # The header's largest value.
        bits = 16
    opened.load()
    image = stored = opened if orientation_of(opened) == 1 else ImageOps.exif_transpose(opened)
    doubts = _tiff_doubts(stored, tags) if tags else []
    if stored.mode[0] in "IF":  # Pillow would clip these at 255.
        image = _grey_bytes(stored, bits, inverted=tags.get(_PHOTOMETRIC) == 0)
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
        if np.asarray(shown).min() >= 250 and np.ptp(np.asarray(image), axis=(0, 1)).any():
            doubts.append(_BLANK)
        image = shown
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    # Pillow keeps only the high byte of 16-bit colour, so there black may hide an 8-bit picture.
    if (stored.mode[0] == "I" or bits == 16) and bits != 12 and pixels.max() <= 16:
        doubts += [_DARK] * (stored.mode[0] != "I" or bool(np.asarray(stored).any()))
    picture = Picture(pixels, doubts + [_FRAMES] * _has_more_frames(opened))
    picture.orientation = orientation
    return picture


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
    except Image.DecompressionBombError:
        raise ValueError(f"its pixels are over the limit of {MAX_PIXELS:,}") from None
    check_size(opened.height, opened.width)
    return opened


def _grey_bytes(image: Image.Image, bits: int, inverted: bool) -> Image.Image:
    values, top = np.asarray(image, np.float32), 1 if image.mode == "F" else 4095 if bits == 12 else 65535
    if not (values.min() >= 0 and values.max() <= top):
        raise ValueError(f"its values run from {values.min()} to {values.max()}, and not within 0 to {top}")
    return Image.fromarray(np.rint((top - values if inverted else values) * (255 / top)).astype(np.uint8))


def _has_colour_key(image: Image.Image, bits: int, content: bytes) -> NDArray[np.bool_]:
    """Find a PNG's transparent colour. The key has the file's own depth, which Pillow's pixels do not keep."""
    key, values = np.array(image.info["transparency"]), np.asarray(image.convert("L") if bits == 1 else image)
    if bits < 8 and key < 2**bits:
        key = key * (255 // (2**bits - 1))
    if bits == 16 and image.mode == "RGB":
        low = open_image(content)
        low.tile = [(*low.tile[0][:3], "RGB;16L")]  # In the wrong byte order, Pillow keeps the low bytes.
        values = values.astype(np.uint16) << 8 | np.asarray(ImageOps.exif_transpose(low))
    return np.asarray((np.atleast_3d(values) == key).all(axis=2))


def _tiff_doubts(image: Image.Image, tags: dict[int, Any]) -> list[str]:
    if image.mode == "L" and np.max(tags.get(_SAMPLE_FORMAT, 1)) == 2 and np.asarray(image).max() > 127:
        raise ValueError("it has negative values")
    unnamed = image.mode == "RGBA" and _EXTRA not in tags and image.getchannel("A").getextrema() != (255, 255)
    doubts = [EXTRA_CHANNEL] * (unnamed or tags.get(_CHANNELS, 1) > len(image.getbands()))
    if _NO_DATA in tags and (np.atleast_3d(np.asarray(image)) == float(tags[_NO_DATA])).all(axis=2).any():
        doubts.append(_MISSING)
    return doubts


def _has_more_frames(opened: Any) -> bool:
    """A camera's preview (MPO) does not count, nor does a TIFF page that is a smaller copy or a mask."""
    try:
        if opened.format == "MPO" or not getattr(opened, "is_animated", False):
            return False
        if opened.format != "TIFF":
            return True
        opened.seek(1)
        return not opened.tag_v2.get(_PAGE_KIND, 0) & 0b101
    except Exception:  # A damaged later frame can raise nearly anything, and leaves the first one good.
        return True
