"""Write a CSV file that a spreadsheet shows as it is meant."""

import csv
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datamodules.core import BaseDataModule, PredictionTable
from datamodules.errors import OptionError
from datamodules.storage.outputs import writing

TextColumns = dict[str, list[str]]

_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r", "\n"
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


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


def as_text(columns: PredictionTable) -> TextColumns:
    """Spell every cell. A number gets the fewest digits that give it back."""
    return {heading: _cells(values) for heading, values in columns.items()}


def stacked(tables: Sequence[TextColumns]) -> TextColumns:
    """Put tables under each other. A column that one of them lacks is empty there."""
    headings = dict.fromkeys(heading for table in tables for heading in table)
    return {h: [cell for table in tables for cell in table.get(h, [""] * len(table["index"]))] for h in headings}


def write_csv(path: Path, columns: TextColumns) -> None:
    """Write what `as_text` returned."""
    with (
        writing(path, "--output") as unfinished,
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
