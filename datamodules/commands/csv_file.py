"""Write a CSV file that a spreadsheet shows as it is meant."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

from datamodules.core import BaseDataModule, PredictionTable
from datamodules.core.prediction_table import ComputedColumn
from datamodules.core.spill import row_blocks
from datamodules.errors import OptionError
from datamodules.index import Ints
from datamodules.storage.outputs import writing

_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r", "\n"
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NEEDS_QUOTES = re.compile('[",\r\n]')
_TEXT_COST = 4
"""A cell that is a string of its own takes the memory of so many in a row of numbers."""
_WORTH_COMPILING = 1 << 19
"""NumPy spells fewer numbers than this sooner than numba loads."""


def check_output(output: Path, module: Any) -> None:
    """Refuse an `--output` that is no place for a table of this DataModule's samples."""
    if not isinstance(module, BaseDataModule):
        raise OptionError(
            f"`--data` is {type(module).__name__}, and `--output` needs a subclass of BaseDataModule. Give its "
            "Datasets to DatasetDataModule instead."
        )
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise OptionError(f"`--output` must name a file that ends in .csv, not {output}.")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
    except OSError as error:
        raise OptionError(f"`--output` is {output}, whose folder cannot be written in: {error.strerror}.") from error


def write_csv(path: Path, tables: Sequence[PredictionTable]) -> None:
    """Write tables under each other. A column that one of them lacks is empty there."""
    headings = dict.fromkeys(heading for table in tables for heading in table)
    with writing(path, "--output") as unfinished:
        write_lines(unfinished, header_of(headings), (line for table in tables for line in lines_of(table, headings)))


def write_lines(path: Path, header: str, lines: Iterable[str]) -> None:
    """Write a file of what `header_of` and `lines_of` return."""
    with path.open("w", 1 << 20, "utf-8", "surrogateescape", newline="") as file:
        file.write(header)
        file.writelines(lines)


def header_of(headings: Iterable[str]) -> str:
    """Return the first line."""
    return ",".join(quoted(_cell(heading)) for heading in headings) + "\r\n"


def lines_of(table: PredictionTable, headings: Iterable[str], order: Ints | None = None) -> Iterator[str]:
    """Spell these columns of a table, a block of rows at a time. A number gets the fewest digits that give it back."""
    (count,) = set(map(len, table.values()))
    blank = ComputedColumn(count, lambda rows: [""] * len(rows))
    columns = [_indexable(table.get(heading, blank)) for heading in headings]
    parts = list(_side_by_side(columns))
    for rows in row_blocks(count, len(columns) + _TEXT_COST * len(parts)):
        for cells in zip(*(_spelled(part, rows if order is None else order[rows]) for part in parts), strict=True):
            yield ",".join(cells) + "\r\n"


def quoted(text: str) -> str:
    """Put a cell in quotes if it needs them."""
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _indexable(values: Any) -> Any:
    if isinstance(values, torch.Tensor):
        return values.numpy(force=True)
    return values if isinstance(values, list | ComputedColumn) or type(values) is np.ndarray else list(values)


def _are_numbers(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "biuf"


def _side_by_side(columns: list[Any]) -> Iterator[Any]:
    """Yield the columns. Numbers come as tables, which join again the columns that were cut from one array."""

    def origin(number: int) -> object:
        if not (_are_numbers(values := columns[number]) and values.ndim == 1):
            return None
        return values.dtype, values.strides, values.__array_interface__["data"][0] - number * values.itemsize

    for shared, numbers in groupby(range(len(columns)), origin):
        first, *others = map(columns.__getitem__, numbers)
        if shared is None:
            yield from (own.tolist() if _are_numbers(own) else own for own in (first, *others))
        else:
            yield as_strided(first, (len(first), 1 + len(others)), (*first.strides, first.itemsize), writeable=False)


def _spelled(part: Any, rows: Ints) -> list[str]:
    if not _are_numbers(part):
        cells = part.cells_at(rows) if isinstance(part, ComputedColumn) else map(part.__getitem__, rows.tolist())
        return [quoted(_cell(value)) for value in cells]
    if part.dtype == np.float32 and part.size >= _WORTH_COMPILING:
        from datamodules.commands.digits import spelled_rows

        return spelled_rows(part[rows])
    return list(map(",".join, part[rows].astype(str).tolist()))


def _cell(value: Any) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = "" if value is None else str(value.item() if isinstance(value, torch.Tensor) else value)
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) and not _NEGATIVE_NUMBER.fullmatch(text) else text
