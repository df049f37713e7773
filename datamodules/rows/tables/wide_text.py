"""Cut the rows of a wide text table into columns. DuckDB would take hundreds of kilobytes for each column.

Only tidy rows are read here: one line each, with all their cells. DuckDB reads a file with any other, and judges it.
"""

import mmap
import re
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, TextIO

import numpy as np

from datamodules.extras import optional
from datamodules.rows.tables.head import Head
from datamodules.rows.tables.reader import Direct
from datamodules.rows.tables.totals import mentions_totals

WIDE = 200
"""With fewer columns, DuckDB does as well."""

_LETTERS_AT_ONCE = 1 << 21
_BLOCKS_AT_ONCE = 32
_LONGEST_LINE = 1 << 22
_MARK = "\x01"
"""Stands for the separators that part cells."""


class _UntidyError(Exception):
    pass


def tidy_columns(file: TextIO, head: Head, places: Mapping[str, int]) -> Direct | None:
    """Return the columns at these places as text, mapped from a temporary file. `file` is at the first row."""
    pyarrow, split = optional("pyarrow", "tables"), optional("pyarrow.compute", "tables").split_pattern
    wanted, schema = np.array(list(places.values())), pyarrow.schema({"cells": "large_string"})
    with tempfile.TemporaryFile() as stored:
        try:
            with pyarrow.ipc.new_stream(stored, schema) as writer:
                for lines in _blocks(file, head):  # Each is stored as one array, a column after the other.
                    cells = split(pyarrow.array(lines, "large_string"), _MARK).flatten()
                    order = wanted[:, None] + np.arange(0, len(cells), len(head.names))
                    writer.write_batch(pyarrow.record_batch([cells.take(order.ravel())], schema=schema))
        except _UntidyError:
            return None
        stored.flush()
        mapped = pyarrow.py_buffer(mmap.mmap(stored.fileno(), 0, access=mmap.ACCESS_READ))
    blocks = [(batch.column(0), len(batch) // len(places)) for batch in pyarrow.ipc.open_stream(mapped)]
    numbers = {name: number for number, name in enumerate(places)}

    def parts(names: list[str]) -> Iterator[Any]:
        for some in (blocks[n : n + _BLOCKS_AT_ONCE] for n in range(0, len(blocks), _BLOCKS_AT_ONCE)):
            pieces = ([cells.slice(numbers[name] * rows, rows) for cells, rows in some] for name in names)
            yield pyarrow.RecordBatch.from_arrays(list(map(pyarrow.concat_arrays, pieces)), names=names)

    return Direct(dict.fromkeys(places, "VARCHAR"), sum(rows for _, rows in blocks), parts) if blocks else None


def _blocks(file: TextIO, head: Head) -> Iterator[list[str]]:
    """Yield some rows at a time, with `_MARK` between their cells and without the quotes around those."""
    separator = re.escape(head.separator)
    quoted = re.compile(rf'"(?<![^{separator}]")([^"]*(?:""[^"]*)*)"(?![^{separator}])')
    lines, size = [], 0
    for whole in iter(partial(file.readline, _LONGEST_LINE), ""):
        if not (line := whole.removesuffix("\n")):
            continue
        if len(line) == _LONGEST_LINE or any(odd in line for odd in (_MARK, "\0", "\r")) or mentions_totals(line):
            raise _UntidyError
        pieces = quoted.split(line) if head.quoted else [line]
        if head.quoted and any('"' in bare for bare in pieces[::2]):
            raise _UntidyError
        pieces[::2] = [bare.replace(head.separator, _MARK) for bare in pieces[::2]]
        pieces[1::2] = [cell.replace('""', '"') for cell in pieces[1::2]]
        line = "".join(pieces)
        if line.count(_MARK) != len(head.names) - 1 or not line.strip(f"{_MARK} \t\u00a0"):
            raise _UntidyError
        lines.append(line)
        if (size := size + len(line)) > _LETTERS_AT_ONCE:
            yield lines
            lines, size = [], 0
    if lines:
        yield lines
