"""Measure a workbook before it is read. The library takes memory for each place between a sheet's outermost cells."""

import io
import os
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat

from datamodules import limits

_AT_ONCE = 1 << 20
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,7})(\d{1,10})"[^<>]*(?<!/)>(?!</)')
_SHARED_TEXT = re.compile(rb't="s"[^<>]*><(?:\w+:)?v>(\d+)')
_TEXT_END = re.compile(rb"</(?:\w+:)?si>")
_ROW, _VALUES, _SHEET = 0, range(2, 12), 156
"""The kinds of record in `.xlsb` that start a row, hold a cell's value, and name a sheet."""
_WAY_OUT = "Save the table as CSV or Parquet."


@dataclass
class SheetSize:
    """The rectangle around a sheet's filled cells. Rows and columns count from 0."""

    top: int = 1 << 62
    left: int = 1 << 62
    bottom: int = -1
    right: int = -1
    filled: int = 0

    def add(self, top: int, left: int, bottom: int, right: int, filled: int = 1) -> None:
        """Take in some cells."""
        self.top, self.left = min(self.top, top), min(self.left, left)
        self.bottom, self.right, self.filled = max(self.bottom, bottom), max(self.right, right), self.filled + filled

    def check(self, path: Path, sheet: str) -> None:
        """Refuse a sheet that is over a limit."""
        cells = (self.bottom - self.top + 1) * (self.right - self.left + 1) if self.filled else 0
        reach = f"row {self.bottom + 1} and column {_letters(self.right)}"
        subject = f"The sheet {sheet!r} of {path}, which reaches to {reach},"
        if 100 * self.filled < cells:
            limits.SPARSE_SHEET.check(cells, subject, "Delete the stray cells there, or save the table by itself.")
        limits.SHEET.check(cells, subject, _WAY_OUT)


def check_workbook(path: Path) -> None:
    """Check what the library reads as it opens a workbook: all of an `.ods`, and the others' texts and styles."""
    if not zipfile.is_zipfile(os.fspath(path)):  # The sheets of an `.xls` have room for 17 million cells.
        return
    with zipfile.ZipFile(os.fspath(path)) as book:
        size = sum(own.file_size for own in book.infolist() if own.filename.endswith((".xml", ".bin", ".rels")))
        limits.WORKBOOK.check(size, f"{path}, which unpacks to {size:,} bytes,", _WAY_OUT)
        if "content.xml" in book.namelist():
            for name, extent in _ods_extents(_pieces(book, "content.xml", path)).items():
                extent.check(path, name)
        elif size > limits.CELL.most:
            _text_sizes(book, path)


def check_sheets(path: Path, names: Collection[str]) -> None:
    """Check these sheets of an `.xlsx` or `.xlsb`, which the library reads only when they are asked for."""
    if not zipfile.is_zipfile(os.fspath(path)):
        return
    with zipfile.ZipFile(os.fspath(path)) as book:
        for name, member in sheet_members(book).items():
            if name in names and member.endswith(".bin"):
                with book.open(member) as stored:
                    _xlsb_extent(stored).check(path, name)
            elif name in names:
                (extent := _xlsx_extent(_pieces(book, member, path))).check(path, name)
                _check_shared_texts(book, member, extent.filled, path)


def sheet_members(book: zipfile.ZipFile) -> dict[str, str]:
    """Return the file that holds each sheet of an `.xlsx` or `.xlsb`."""
    keys: dict[str, str] = {}
    spelled = {name.lower(): name for name in book.namelist()}
    if about := spelled.get("xl/workbook.xml"):
        for entry in ElementTree.fromstring(book.read(about)).findall(".//{*}sheet"):
            keys |= {value: entry.attrib["name"] for name, value in entry.attrib.items() if name.endswith("}id")}
    elif about := spelled.get("xl/workbook.bin"):
        with book.open(about) as stored:
            for content in (content for kind, content in _records(stored) if kind == _SHEET):
                end = 12 + 2 * int.from_bytes(content[8:12], "little")
                keys[content[12:end].decode("utf-16-le")] = content[end + 4 :].decode("utf-16-le")
    else:
        return {}
    members = {}
    for relation in ElementTree.fromstring(book.read(spelled[f"xl/_rels/workbook{about[-4:].lower()}.rels"])):
        target = relation.get("Target", "").lower().lstrip("/").removeprefix("xl/")
        if relation.get("Id") in keys and f"xl/{target}" in spelled:
            members[keys[relation.attrib["Id"]]] = spelled[f"xl/{target}"]
    return members


def column_number(letters: bytes) -> int:
    """Count from 0, for A."""
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters))) - 1


def _letters(column: int) -> str:
    return "" if column < 0 else _letters(column // 26 - 1) + chr(65 + column % 26)


def _pieces(book: zipfile.ZipFile, member: str, path: Path) -> Iterator[bytes]:
    """Yield some XML in pieces that end with a whole cell or text, unless none is near."""
    with book.open(member) as stored:
        held: list[bytes] = []
        for chunk in iter(partial(stored.read, _AT_ONCE), b""):
            if (start := chunk.rfind(b"<")) >= 0:
                ends = (found + len(tag) for tag in (b"c>", b"si>") if (found := chunk.rfind(tag)) >= 0)
                yield b"".join([*held, chunk[: (end := max(ends, default=start))]])
                held, chunk = [], chunk[end:]
            elif len(held) == limits.CELL.most // _AT_ONCE + 1:
                limits.CELL.check(len(held) * _AT_ONCE, f"A cell of {path}", "Shorten it.")
            held.append(chunk)
        yield b"".join(held)


def _xlsx_extent(pieces: Iterator[bytes]) -> SheetSize:
    extent = SheetSize()
    for cells in filter(None, map(_FILLED_CELL.findall, pieces)):
        columns = list(map(column_number, {column for column, _ in cells}))
        rows = list(map(int, {row for _, row in cells}))
        extent.add(min(rows) - 1, min(columns), max(rows) - 1, max(columns), len(cells))
    return extent


def _text_sizes(book: zipfile.ZipFile, path: Path) -> list[int]:
    """Return the bytes of each text that an `.xlsx` holds once for all its cells."""
    sizes = [0]
    for piece in _pieces(book, "xl/sharedStrings.xml", path) if "xl/sharedStrings.xml" in book.namelist() else ():
        first, *others = map(len, _TEXT_END.split(piece))
        sizes[-1:] = sizes[-1] + first, *others
    return sizes


def _check_shared_texts(book: zipfile.ZipFile, member: str, filled: int, path: Path) -> None:
    """The library gives each cell a copy of its text."""
    if max(sizes := _text_sizes(book, path)) * filled > limits.WORKBOOK.most:
        numbers = (int(found) for piece in _pieces(book, member, path) for found in _SHARED_TEXT.findall(piece))
        size = sum(sizes[number] for number in numbers if number < len(sizes))
        limits.WORKBOOK.check(size, f"{path}, whose cells hold {size:,} bytes of text,", _WAY_OUT)


def _xlsb_extent(stored: IO[bytes]) -> SheetSize:
    extent, row = SheetSize(), 0
    for kind, content in _records(stored):
        if kind == _ROW:
            row = int.from_bytes(content[:4], "little")
        elif kind in _VALUES:
            column = int.from_bytes(content[:4], "little")
            extent.add(row, column, row, column)
    return extent


def _records(stored: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """A record of `.xlsb` starts with its kind and its length, each in groups of seven bits."""
    read = io.BufferedReader(stored).read  # type: ignore[type-var]

    def number() -> int:
        value = 0
        for shift in range(0, 28, 7):
            if not (byte := read(1)):
                return -1
            value |= (byte[0] & 127) << shift
            if byte[0] < 128:
                break
        return value

    while (kind := number()) >= 0:
        yield kind, read(number())


def _ods_extents(pieces: Iterator[bytes]) -> dict[str, SheetSize]:
    """A row or a cell may say that it is repeated. It then counts as filled only once."""
    extents, extent = dict[str, SheetSize](), SheetSize()
    row = next_row = column = 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal extent, row, next_row, column
        if tag in ("table:table-cell", "table:covered-table-cell"):
            first, column = column, column + int(attributes.get("table:number-columns-repeated", 1))
            if "office:value-type" in attributes:
                extent.add(row, first, next_row - 1, column - 1)
        elif tag == "table:table-row":
            row, next_row, column = next_row, next_row + int(attributes.get("table:number-rows-repeated", 1)), 0
        elif tag == "table:table":
            extent, next_row = extents.setdefault(attributes.get("table:name", ""), SheetSize()), 0

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    with suppress(expat.ExpatError):  # The library says what is wrong, as with an encrypted file.
        for piece in pieces:
            parser.Parse(piece)
    return extents
