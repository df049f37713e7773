"""WAV and RF64. Plain samples lie at known bytes, so a stretch is one read."""

import re
import struct

import numpy as np

from datamodules.columns.audio.read import mp3, sndfile
from datamodules.columns.audio.read.header import FIRST_PLAIN, Frames, Header, cut_off
from datamodules.storage.extents import Seekable

_PLAIN = {
    (1, 2): "PCM_16",
    (3, 4): "FLOAT",
    (1, 1): "PCM_U8",
    (1, 3): "PCM_24",
    (1, 4): "PCM_32",
    (3, 8): "DOUBLE",
    (6, 1): "ALAW",
    (7, 1): "ULAW",
}
"""By a format's tag and the bytes of a sample, what soundfile calls it."""
_KINDS = list(_PLAIN)
_MP3, _EXTENSIBLE = 0x55, 0xFFFE
_STREAMED = 0xFFFFFFFF, 0x7FFFFFFF, 0x80000000, 0x7FFFF000, 0x7FFF0000
"""The sizes that ffmpeg, LAME, arecord, SoX and GStreamer write when they cannot go back to put in the real one."""
_MOST_CHUNKS = 1000
_TRAILER = 4096
_NAME = re.compile(rb"\0?([ -~]{4}|ID3|TAG)")


def header(file: Seekable, start: int) -> Header:
    """Read the chunks up to the sound's. `start` is where the file's own header begins."""
    chunks, at = {}, start + 12
    for _ in range(_MOST_CHUNKS):
        if len(head := file.range(at, at + 8)) < 8:
            raise ValueError("it is cut off or damaged, and ends before its sound begins")
        (name, size), at = struct.unpack("<4sI", head), at + 8
        if name == b"data":
            break
        if name in (b"fmt ", b"ds64"):
            chunks[name] = file.range(at, at + min(size, 40)).ljust(40, b"\0")
        at += size
        at += size % 2 and not file.range(at, at + 1).isalpha()  # Some programs leave out the padding.
    if name != b"data" or b"fmt " not in chunks:
        raise ValueError("its header is damaged")
    tag, channels, rate, _, block, bits, extended = struct.unpack_from("<HHIIHH8xH", chunks[b"fmt "])
    if b"ds64" in chunks and size == _STREAMED[0]:
        size = struct.unpack_from("<8xQ", chunks[b"ds64"])[0]
    size = _real_size(file, at, size, max(block, 1))
    kind = extended if tag == _EXTENSIBLE else tag, -(-bits // 8)
    if kind in _PLAIN and (block == channels * kind[1] or not channels):
        return Header(FIRST_PLAIN + _KINDS.index(kind), rate, channels, size // max(block, 1), at)
    return mp3.header(file, at) if tag == _MP3 else sndfile.header(file)


def byte_range(header: Header, first: int, stop: int) -> tuple[int, int]:
    """Return where these frames lie."""
    block = header.channels * _KINDS[header.codec - FIRST_PLAIN][1]
    return header.start + first * block, header.start + stop * block


def decode(content: bytes, header: Header) -> Frames:
    """Return the frames in such a range."""
    kind, channels = _KINDS[header.codec - FIRST_PLAIN], header.channels
    count = len(content) // (channels * kind[1])
    if (subtype := _PLAIN[kind]) not in ("PCM_16", "FLOAT"):
        layout = {"samplerate": header.rate, "channels": channels, "subtype": subtype, "endian": "LITTLE"}
        return sndfile.decode_bytes(content, count, format="RAW", **layout)
    samples = np.frombuffer(content, "<f4" if subtype == "FLOAT" else "<i2", count * channels).reshape(count, channels)
    return samples.copy() if subtype == "FLOAT" else samples * np.float32(2**-15)


def holds_floats(header: Header) -> bool:
    """Whether plain samples may be NaN."""
    return _KINDS[header.codec - FIRST_PLAIN][0] == 3


def _real_size(file: Seekable, start: int, declared: int, block: int) -> int:
    rest = file.extent.size - start
    if declared // block > rest // block:
        if not any(declared in (mark, mark - mark % block) for mark in _STREAMED):
            raise cut_off(rest, declared, "bytes of sound")
        return rest
    if not declared:
        after = file.range(start, start + 8)
        is_chunk = after[:4] in (b"LIST", b"id3 ", b"ID3 ") and int.from_bytes(after[4:], "little") < rest
        return 0 if is_chunk else rest
    if rest - declared > max(declared, _TRAILER):
        after = file.range(start + declared, start + declared + _TRAILER)
        if any(after) and not _NAME.match(after):
            raise ValueError(f"its header is damaged, and counts only {declared:,} of its {rest:,} bytes of sound")
    return declared
