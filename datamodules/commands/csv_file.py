"""Write a CSV file that a spreadsheet shows as it is meant."""

import csv
import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datamodules.core import Columns
from datamodules.errors import OptionError
from datamodules.storage.files import replacing

TextColumns = dict[str, list[str]]

_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r", "\n"
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def check_output(output: Path, inputs: Iterable[Any]) -> None:
    """Refuse an `--output` that cannot be written, or that is one of the files that are read."""
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise OptionError(f"`--output` must name a file that ends in .csv, not {output}.")
    if any(os.path.isfile(path) and output.is_file() and output.samefile(path) for path in inputs):
        raise OptionError(f"`--output` is {output}, which the data is read from. Choose another name.")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
    except OSError as error:
        raise OptionError(f"`--output` is {output}, whose folder cannot be written in: {error.strerror}.") from error


def as_text(columns: Columns) -> TextColumns:
    """Spell every cell. A number gets the fewest digits that give it back."""
    return {heading: _cells(values) for heading, values in columns.items()}


def stacked(tables: Sequence[TextColumns]) -> TextColumns:
    """Put tables under each other. A column that one of them lacks is empty there."""
    headings = dict.fromkeys(heading for table in tables for heading in table)
    return {h: [cell for table in tables for cell in table.get(h, [""] * len(table["index"]))] for h in headings}


def write_csv(path: Path, columns: TextColumns) -> None:
    """Write what `as_text` returned."""
    with (
        replacing(path) as unfinished,
        unfinished.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows(zip(*columns.values(), strict=True))


def _cells(values: Any) -> list[str]:
    values = values.numpy(force=True) if isinstance(values, torch.Tensor) else values
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
        return values.astype(str).tolist()
    return list(map(_cell, values))


def _cell(value: Any) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = "" if value is None else str(value.item() if isinstance(value, torch.Tensor) else value)
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) and not _NEGATIVE_NUMBER.fullmatch(text) else text
