"""MP3, which is a row of packets with no index.

libsndfile guesses the length of a file that does not state it, and stops there. Its seeks are not exact, and libmpg123
prints notes on them and on tags. So it is given only the packets of a stretch, as a file of their own.
"""

import re
import struct
from array import array
from functools import cache
from itertools import pairwise, product

import numpy as np

from datamodules.columns.audio.read import sndfile
from datamodules.columns.audio.read.header import MP3, Frames, Header, cut_off
from datamodules.index import Ints
from datamodules.storage.extents import Extent, Seekable

SYNC = re.compile(rb"\xff(?=[\xe2-\xe5\xf2-\xf5\xfa-\xfd])")
"""How a packet of layer II or III begins."""
_KILOBITS = {
    (True, True): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (True, False): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
}
"""By whether it is MPEG-1, and layer III."""
_LOW_KILOBITS = 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160
_DECODER_DELAY = 529
_RESERVOIR, _MOST_OVERHEAD = 511, 38
"""A packet's sound may begin so many bytes early, in those before it. Each also has some bytes that are not sound."""
_IN_PHASE = 8
"""Packets. A decoder that starts at a multiple of this rounds as one that starts at the first."""
_ID3V1 = 128
_SEARCHED, _WALKED_AT_ONCE = 1 << 16, 1 << 20


def header(file: Seekable, start: int) -> Header:
    """Take the length from a Xing or Info packet if that agrees with the file's size, and else count the packets."""
    head = file.range(start, start + 256).ljust(256, b"\0")
    if not (size := _sizes(head[:3]).get(head[:3])):
        raise ValueError("it is damaged, or is MP3 of a free bit rate, which is not read")
    channels, (rate, span) = 1 if head[3] >> 6 == 3 else 2, _timing(head)
    at = 4 + _side_size(head)
    packets = length = delay = padding = 0
    rest = file.extent.size - start
    if head[at : at + 4] in (b"Xing", b"Info"):
        start, flags, at = start + size, head[at + 7], at + 8
        fields = []
        for bit, width in enumerate((4, 4, 100, 4)):
            fields.append(head[at : (at := at + width * (flags >> bit & 1))])
        packets, length = (int.from_bytes(field, "big") for field in fields[:2])
        if packets and at + 24 <= size and head[at]:  # The encoder's name, and what it has added at each end.
            delay, padding = divmod(int.from_bytes(head[at + 21 : at + 24], "big"), 1 << 12)
        delay, padding = delay + _DECODER_DELAY * bool(packets), max(padding - _DECODER_DELAY, 0)
    if not (packets and rest - length in (0, _ID3V1)):
        packets = len(packet_starts(file.extent, start, packets)) - 1
        if head[36:40] == b"VBRI" and packets < (declared := struct.unpack_from(">I", head, 50)[0]):
            raise cut_off(packets, declared, "frames")
    return Header(MP3, rate, channels, packets * span - delay - padding, start, delay, packets, span)


def find(content: bytes) -> int | None:
    """Return where the first few packets in a row begin, which other bytes hardly ever look like."""
    for found in SYNC.finditer(content):
        at = found.start()
        sizes = _sizes(content[at : at + 3])
        for _ in range(4):
            at += (size := sizes.get(content[at : at + 3], 0))
            if size and at == len(content):
                break
        if size:
            return found.start()
    return None


def packet_starts(file: Extent, start: int, declared: int) -> Ints:
    """Return the first byte of each packet, and the end of the last. `declared` is their number, or 0."""
    starts, sizes = array("q"), None
    while True:
        block, at = file.read(min(start, file.size), min(start + _WALKED_AT_ONCE, file.size)), 0
        sizes = sizes or _sizes(block[:3])
        while size := sizes.get(block[at : at + 3]):
            starts.append(start + at)
            at += size
        if not at:
            break
        start += at
    whole = len(starts) - (start > file.size)
    if whole < declared:
        raise cut_off(whole, declared, "frames")
    if find(block[:_SEARCHED]) is not None or 0 < declared < whole - 1:
        raise ValueError("it is damaged, or is several files joined end to end")
    if not declared and (whole < len(starts) or (len(block) < 3 and block.startswith(b"\xff"))):
        raise ValueError("it is cut off in its last frame")
    starts.append(start)
    return np.frombuffer(starts, np.int64)[: (declared or whole) + 1]


def decode(file: Extent, header: Header, starts: Ints, first: int, stop: int) -> Frames:
    """Return these frames. The decoder's filters need the two packets before them, and those need their reservoir."""
    span, first, stop = header.span, first + header.delay, stop + header.delay
    lead = needed = max(first // span - 2, 0)
    held, last = 0, -(-stop // span)
    while lead and (held < _RESERVOIR or lead % _IN_PHASE):
        lead -= 1
        held += max(int(starts[lead + 1] - starts[lead]) - _MOST_OVERHEAD, 1)
    content = bytearray(file.read(int(starts[lead]), int(starts[last])))
    if content[1] & 2:
        _silence(content, (starts[lead : last + 1] - starts[lead]).tolist(), needed - lead)
    # A further header, which a lone packet needs, and zeros until the guess of the length is no longer too low.
    room = (last - lead + 1) * int(starts[lead + 1] - starts[lead] + 1)
    content += content[:4] + bytes(max(room - len(content), 2048))
    return sndfile.decode_bytes(content, stop - lead * span)[first - lead * span :]


def _silence(content: bytearray, starts: list[int], count: int) -> None:
    """Make so many packets of layer III only pass on their reservoir, and any more that lack their own.

    libmpg123 would make silence of those too, and complain.
    """
    held = 0
    for number, (start, end) in enumerate(pairwise(starts)):
        head = content[start : start + 4]
        at, size, shift = start + (4 if head[1] & 1 else 6), _side_size(head), 7 if _is_mpeg1(head) else 8
        if (early := int.from_bytes(content[at : at + 2], "big") >> shift) <= held and number >= count:
            return
        early = min(early, held)
        content[at : at + size] = (early << shift).to_bytes(2, "big").ljust(size, b"\0")
        held = early + end - at - size


def _side_size(head: bytes | bytearray) -> int:
    """Return the bytes after a header that say how the packet's sound is laid out."""
    return ((17, 9), (32, 17))[_is_mpeg1(head)][head[3] >> 6 == 3]


def _is_mpeg1(head: bytes | bytearray) -> bool:
    return head[1] >> 3 & 3 == 3


def _timing(head: bytes) -> tuple[int, int]:
    """Return the rate, and the frames in a packet."""
    rate = (44100, 48000, 32000)[head[2] >> 2 & 3] // (4, 0, 2, 1)[head[1] >> 3 & 3]
    return rate, 576 if head[1] & 2 and not _is_mpeg1(head) else 1152


def _sizes(head: bytes) -> dict[bytes, int]:
    """Return a packet's size by its first three bytes, for all that may be in one file with this one."""
    is_packet = len(head) == 3 and SYNC.match(head) and head[2] & 12 != 12
    return _sizes_of(head[1] & ~1, head[2] & 12) if is_packet else {}


@cache
def _sizes_of(kind: int, rate_bits: int) -> dict[bytes, int]:
    head = bytes([255, kind, rate_bits])
    (rate, span), kilobits = _timing(head), _KILOBITS.get((_is_mpeg1(head), bool(kind & 2)), _LOW_KILOBITS)
    sizes = {}
    for (number, bits), unchecked, padded, private in product(enumerate(kilobits, 1), (0, 1), (0, 1), (0, 1)):
        head = bytes([255, kind | unchecked, number << 4 | rate_bits | padded << 1 | private])
        sizes[head] = 125 * span * bits // rate + padded
    return sizes
