"""Keep each fold's rows of the table in a file, and merge those into sample order a few rows at a time."""

import heapq
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.commands.csv_file import header_of, lines_of, quoted, write_lines
from datamodules.core import PredictionTable
from datamodules.core.upgrade import cells_in_result
from datamodules.errors import DataError
from datamodules.storage.files import replacing
from datamodules.storage.outputs import writing

_FILE = "rows.csv"
_CELL = re.compile(r'((?:"[^"]*")+|[^,\r]*)(?:,|\r\n)')
_READ_AT_ONCE = 1 << 16


def save_rows(folder: Path, table: PredictionTable) -> dict[str, Any]:
    """Write a fold's rows in sample order, and return what its result must say of them."""
    with replacing(folder / _FILE) as unfinished:
        order = np.argsort(table["index"], kind="stable")
        write_lines(unfinished, header_of(table), lines_of(table, table, order))
    return {"headings": list(table), "bytes": (folder / _FILE).stat().st_size}


def join_rows(results: Mapping[Path, Mapping[str, Any]], output: Path) -> bool:
    """Write the rows of the folds in these folders as one table. Return False if a fold has none."""
    own = [list(cells_in_result(result) or result.get("headings", ())) for result in results.values()]
    if not all(own):
        return False
    headings = list(dict.fromkeys(heading for each in own for heading in each))
    folds = [
        _numbered(_stored(folder, result), each, headings)
        for (folder, result), each in zip(results.items(), own, strict=True)
    ]
    with writing(output, "--output") as unfinished:
        write_lines(unfinished, header_of(headings), map(itemgetter(1), heapq.merge(*folds, key=itemgetter(0))))
    return True


def _stored(folder: Path, result: Mapping[str, Any]) -> Iterator[str]:
    if cells := cells_in_result(result):
        rows = sorted(zip(*cells.values(), strict=True), key=lambda row: int(row[1]))
        return (",".join(map(quoted, row)) + "\r\n" for row in rows)
    if not (path := folder / _FILE).is_file() or path.stat().st_size != result["bytes"]:
        raise DataError(f"{path} is missing, or has changed. Delete result.json beside it, and run the command again.")
    return islice(_records(path), 1, None)


def _records(path: Path) -> Iterator[str]:
    """Yield a CSV file's rows as they are. It is open only now and then, since there may be thousands of folds."""
    place, lines, quotes = 0, [], 0
    while True:
        with path.open("rb") as file:
            file.seek(place)
            read, place = file.readlines(_READ_AT_ONCE), file.tell()
        if not read:
            return
        for line in read:
            lines.append(line)
            if (quotes := quotes + line.count(b'"')) % 2 == 0:
                yield b"".join(lines).decode(errors="surrogateescape")
                lines.clear()


def _numbered(rows: Iterator[str], own: Sequence[str], headings: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield each row with its `index`, which is its second cell. A column that the fold lacks is empty."""
    has_all = own == headings
    for row in rows:
        _, index = islice(_CELL.finditer(row), 2)
        if not has_all:
            cells = dict(zip(own, _CELL.findall(row), strict=True))
            row = ",".join(cells.get(heading, "") for heading in headings) + "\r\n"
        yield int(index[1]), row
