"""Find a workbook's formulas that no program has computed. The library that reads it gives only their saved values."""

import os
import re
import zipfile
from collections import defaultdict
from pathlib import Path

from datamodules.rows.tables.sheet_sizes import column_number, sheet_members

_STALE = re.compile(rb'<(\w+:)?calcPr [^>]*(fullCalcOnLoad="(1|true)"|calcOnSave="(0|false)")')
_FORMULA = re.compile(
    rb"<(?:\w+:)?c ([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?",
)
_ANY_FORMULA = re.compile(rb"[<:]f[ >]")
_PLACE = re.compile(rb'\br="(([A-Z]+)(\d+))"')


def uncomputed_cells(path: Path, sheet: str, first_row: int) -> dict[int, str]:
    """Return such a cell, from this row on, for each column that has one. Columns and rows count from 0.

    openpyxl saves no value. XlsxWriter saves 0, unless it is given one, and asks for all to be computed anew.
    """
    if not zipfile.is_zipfile(os.fspath(path)):
        return {}
    with zipfile.ZipFile(os.fspath(path)) as book:
        if "xl/workbook.xml" not in book.namelist():
            return {}
        about = book.read("xl/workbook.xml")
        cells = book.read(sheet_members(book)[sheet])
    formulas: dict[int, list[tuple[str, bytes | None]]] = defaultdict(list)
    for attributes, value in _FORMULA.findall(cells) if _ANY_FORMULA.search(cells) else ():
        if (place := _PLACE.search(attributes)) and int(place[3]) > first_row:
            column = column_number(place[2])
            formulas[column].append((place[1].decode(), value if value or b't="str"' in attributes else None))
    is_stale, found = bool(_STALE.search(about)), {}
    for column, own in formulas.items():
        if empty := [name for name, value in own if value is None]:
            found[column] = empty[0]
        elif is_stale and all(value == b"0" for _, value in own):
            found[column] = own[0][0]
    return found
