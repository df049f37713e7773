"""What is known of a sound file before any of it is decoded."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Frames = NDArray[np.float32]
"""A row for each moment, and a column for each channel."""

UNREAD, OTHER, VORBIS, OPUS, MP3, FIRST_PLAIN = range(6)
"""The codecs. `OTHER` is whatever libsndfile reads unaided, and from `FIRST_PLAIN` on come WAV's plain samples."""


class Header(NamedTuple):
    """All are whole numbers, so that the headers of many files make one array."""

    codec: int
    rate: int
    channels: int
    frames: int
    """The samples in each channel."""
    start: int = 0
    """The byte at which the sound of a WAV or an MP3 begins."""
    delay: int = 0
    """The frames that an MP3's encoder put before the sound."""
    packets: int = 0
    """How many an MP3 has. Its standard calls them frames too."""
    span: int = 0
    """The frames in each of those."""
    last_seek: int = 0
    """The last frame that libsndfile can seek to exactly."""
    size: int = 0
    changed_at: int = 0
    """With `size`, that of the file's `Extent`."""


def cut_off(has: float, declared: float, unit: str) -> ValueError:
    """Return the error for a file that holds less than it says."""
    return ValueError(f"it is cut off or damaged, and has {has:,} of its {declared:,} {unit}")
