"""Find the sizes that an Arrow file declares. pyarrow tells them only by unpacking the data.

The headers are FlatBuffers, whose fields are numbered in the format's `File.fbs` and `Message.fbs`.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_MAGIC = b"ARROW1"
_DICTIONARY, _BATCH = 2, 3
_DAMAGED = "it is cut short, or is not an Arrow file"


class _Table(NamedTuple):
    """A table of a FlatBuffer."""

    content: bytes
    start: int

    def number(self, field: int, form: str) -> int:
        return self._at(place, form) if (place := self._place(field)) else 0

    def table(self, field: int) -> "_Table | None":
        return _Table(self.content, place + self._at(place, "<I")) if (place := self._place(field)) else None

    def structs(self, field: int, form: str) -> Iterator[tuple[int, ...]]:
        start = found.start + 4 if (found := self.table(field)) else 0
        size = self._at(start - 4, "<I") * struct.calcsize(form) if start else 0
        return struct.iter_unpack(form, self.content[start : start + size])

    def _place(self, field: int) -> int:
        places = self.start - self._at(self.start, "<i")
        offset = self._at(places + 4 + 2 * field, "<H") if 4 + 2 * field < self._at(places, "<H") else 0
        return offset and self.start + offset

    def _at(self, place: int, form: str) -> int:
        return struct.unpack_from(form, self.content, place)[0]


def is_stream(stored: BinaryIO) -> bool:
    """Tell the two formats apart. Either may have any ending."""
    stored.seek(0)
    if (start := stored.read(len(_MAGIC))).startswith(b"FEA1"):
        raise ValueError("it has version 1 of Feather, which is not Arrow's format. Save it again, as version 2")
    return start != _MAGIC


class DeclaredSizes(NamedTuple):
    """What a file's headers declare."""

    rows: int
    column: int
    """The most bytes that a column of one batch unpacks to, at the least."""
    batch: int
    """The most bytes that a batch takes in the file."""
    is_compressed: bool


def declared_sizes(stored: BinaryIO, size: int) -> DeclaredSizes:
    """Read them from a file of `size` bytes."""
    rows, largest, longest, is_compressed = 0, 0, 0, False
    try:
        for message, body in _messages(stored, size):
            kind, header = message.number(1, "B"), message.table(2)
            batch = header if kind == _BATCH else header.table(1) if header and kind == _DICTIONARY else None
            if batch is None:
                continue
            rows += batch.number(0, "<q") * (kind == _BATCH)
            longest, is_compressed = max(longest, message.number(3, "<q")), is_compressed or bool(batch.table(3))
            largest = max([largest, *(values for values, _ in batch.structs(1, "<qq"))])
            # Each compressed buffer starts with its plain size.
            for offset, length in batch.structs(2, "<qq") if batch.table(3) else ():
                largest = max(largest, _number(stored, body + offset, "<q") if length else 0)
    except struct.error:
        raise ValueError(_DAMAGED) from None
    return DeclaredSizes(rows, largest, longest, is_compressed)


def _messages(stored: BinaryIO, size: int) -> Iterator[tuple[_Table, int]]:
    """Yield each message's header, and where its body starts."""
    if is_stream(stored):
        place = 0
        while place < size and (found := _message(stored, place, size)):
            yield found
            place = found[1] + found[0].number(3, "<q")
        return
    stored.seek(end := size - len(_MAGIC))
    if stored.read() != _MAGIC or not 0 < (length := _number(stored, end - 4, "<i")) < end - 4:
        raise ValueError(_DAMAGED)
    stored.seek(end - 4 - length)
    footer = _root(stored.read(length))
    for place, *_ in *footer.structs(2, "<qqq"), *footer.structs(3, "<qqq"):
        if found := _message(stored, place, size):
            yield found


def _message(stored: BinaryIO, place: int, size: int) -> tuple[_Table, int] | None:
    if (length := _number(stored, place, "<i")) == -1:
        length = _number(stored, place + 4, "<i")
    if not length:
        return None
    if not 0 < length <= size - stored.tell():
        raise ValueError(_DAMAGED)
    message = _root(stored.read(length))
    if not 0 <= message.number(3, "<q") <= size - stored.tell():
        raise ValueError(_DAMAGED)
    return message, stored.tell()


def _root(content: bytes) -> _Table:
    return _Table(content, struct.unpack_from("<I", content)[0])


def _number(stored: BinaryIO, place: int, form: str) -> int:
    stored.seek(place)
    return struct.unpack(form, stored.read(struct.calcsize(form)))[0]
