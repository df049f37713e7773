"""Ogg's pages, of which the last says whether the file is whole."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from datamodules.columns.audio.read import sndfile
from datamodules.columns.audio.read.header import OPUS, VORBIS, Header
from datamodules.storage.extents import Seekable

_MARK, _FIRST_MARK = b"OggS\0", b"OggS\0\2"
_PAGE = struct.Struct("<5xBqI8xB")
_ENDS_STREAM = 4
_TAILS = 1 << 16, 1 << 18
"""The bytes to look for the last two pages in. libsndfile reads the first amount anyway."""
_JOINED = "it is several files joined end to end, of which only the first would be read"


class _Page(NamedTuple):
    flags: int
    position: int
    """The frames up to its end, or -1 if no packet ends in it."""
    stream: int
    is_whole: bool


def header(file: Seekable) -> Header:
    """Check the last page, and ask libsndfile for the rest."""
    size, head = file.extent.size, file.range(0, 64)
    for tail in _TAILS:
        pages = list(_pages(file.range(max(size - tail, 0), size)))
        if len(ends := [page.position for page in pages if page.position >= 0]) > 1:
            break
    if not (pages and pages[-1].is_whole and pages[-1].flags & _ENDS_STREAM):
        raise ValueError("it is cut off, and lacks the page that ends it")
    if pages[-1].stream != next(_pages(head)).stream:
        raise ValueError(_JOINED)
    with sndfile.opened(file) as sound:
        codec, frames = OPUS if sound.subtype == "OPUS" else VORBIS, sound.frames
        # A seek into Vorbis's last page lands late, by as much as the encoder has trimmed from the end.
        in_last_page = 0 if codec == OPUS else ends[-1] - ends[-2] if len(ends) > 1 else frames
        # If the stream was cut from a longer one, its pages may count from before its start. Then all seeks are off.
        last_seek = 0 if "nonsensical" in sound.extra_info else max(frames - in_last_page, 0)
        return Header(codec, sound.samplerate, sound.channels, frames, last_seek=last_seek)


def check_one_stream(content: bytes) -> None:
    """Refuse joined files that `header` takes for one, since their streams have the same number."""
    if content.find(_FIRST_MARK, 1) > 0:
        raise ValueError(_JOINED)


def _pages(content: bytes) -> Iterator[_Page]:
    at = 0
    while 0 <= (at := content.find(_MARK, at)) <= len(content) - _PAGE.size:
        *fields, segments = _PAGE.unpack_from(content, at)
        at += _PAGE.size
        at += segments + sum(content[at : at + segments])
        yield _Page._make([*fields, at <= len(content)])
