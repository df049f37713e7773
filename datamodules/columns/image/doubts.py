"""What an image may lose as 8-bit RGB. Each sentence follows the image's name in a message."""

KEEP_BANDS = "Save the three that you need as RGB, or read them all with a `FileColumn` in `RecordsDataModule`"

DARK = (
    "has 16 bits or more but uses at most 14, so it would come out dim or black. Set `bit_depth` to the bits that your "
    "files use, such as 12, or to 16 if they are meant to be dark. If they differ in depth, save them all at one"
)
EXTRA_BAND = f"has a further band, which would be left out because nothing says that it is alpha. {KEEP_BANDS}"
BAND_AS_ALPHA = (
    "has a last band that is marked as alpha but is hardly anywhere opaque, as an infrared band would be. As "
    f"transparency it would whiten the image. {KEEP_BANDS}. If it is alpha, save the image on a background"
)
PAGES = (
    "has several pages, of which only the first would be read. Save each as a file of its own, or read them all with a "
    "`FileColumn` in `RecordsDataModule`"
)
GAPS = "marks some pixels as missing (GDAL_NODATA), which would be read as colours. Fill them, and remove the mark"

ANIMATED = "is an animation, of which only the first frame would be read. Save the frames that you need as files"
BLANK = "comes out blank, since what is transparent is made white. Save it on a background that shows it"
STRAYS = ANIMATED, BLANK
"""These befall single images, which `on_bad_image` may skip. The others are a sign of another kind of data."""

PLAIN_GAPS = "marks some pixels as missing (GDAL_NODATA), and they stay black or white as they are stored"
"""Only a warning, since no value is wrong."""


class Unsupported(ValueError):
    """A sound image cannot be decoded, for a reason that is such a sentence."""
