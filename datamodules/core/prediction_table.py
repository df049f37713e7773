"""Lay predictions out as the columns of a table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from datamodules.core.spill import row_blocks
from datamodules.errors import DataError
from datamodules.index import Ints
from datamodules.index.texts import is_text

Predictions = torch.Tensor | list[Any]
"""What a model predicted for a split, in sample order: a tensor, or a list with an entry for each sample."""
PredictionTable = dict[str, Any]
"""A sequence or a one-dimensional array under each heading, all of one length."""

_TAKEN = "name", "index", "class", "label", "fold", "loader", "node"


class ComputedColumn(Sequence[Any]):
    """A column whose cells are made when they are read. `cells_at` returns those of some rows."""

    def __init__(self, length: int, cells_at: Callable[[Ints], list[Any]]) -> None:
        self._rows, self.cells_at = range(length), cells_at

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Any) -> Any:
        cells = self.cells_at(np.array(self._rows[key], np.int64, ndmin=1))
        return cells if isinstance(key, slice) else cells[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | ComputedColumn) and list(self) == list(other)


def default_columns(predictions: Predictions, classes: Sequence[str] | None) -> PredictionTable:
    """Read predictions as classes if they fit these, and otherwise as values. Dicts give columns for each key."""
    if isinstance(predictions, list) and isinstance(predictions[0], Mapping):
        parts = [value_columns(str(key), [entry[key] for entry in predictions]) for key in predictions[0]]
        return {heading: cells for part in parts for heading, cells in part.items()}
    values = _as_array(predictions)
    if classes and values.dtype.kind == "f" and values.shape[1:] == (len(classes),):
        return class_columns(classes, values)
    if classes and values.dtype.kind in "iu" and values.ndim == 1 and 0 <= values.min() <= values.max() < len(classes):
        return {"class": [str(classes[number]) for number in values.tolist()]}
    return value_columns("prediction", values)


def task_columns(predictions: Predictions, names: Sequence[str], tag_separator: str | None) -> PredictionTable:
    """Name a column after each target. With a `tag_separator`, `class` lists the tags with a probability over 0.5."""
    if not isinstance(predictions, torch.Tensor) or predictions[0].numel() != len(names):
        return default_columns(predictions, None)
    values = predictions.reshape(len(predictions), -1)
    if tag_separator is None:
        return named_columns(names, values)
    spelled = np.array(names, object)

    def tags_at(rows: Ints) -> list[str]:
        return [tag_separator.join(spelled[row].tolist()) for row in (values[rows] > 0.5).numpy(force=True)]

    return {"class": ComputedColumn(len(values), tags_at), **named_columns(names, values)}


def class_columns(classes: Sequence[str], probabilities: Any) -> PredictionTable:
    """Return the likeliest `class` of each row, and a column of probabilities for each class."""
    values, names = _as_array(probabilities), list(map(str, classes))
    spelled, likeliest = np.array(names, object), list[str]()
    for block in map(values.__getitem__, row_blocks(len(values), len(names))):
        likeliest += np.where(np.isnan(block).any(1), "", spelled[block.argmax(1)]).tolist()
    return {"class": likeliest, **named_columns(names, values)}


def named_columns(names: Sequence[str], rows: Any) -> PredictionTable:
    """Return a column under each name. A name that the table needs for something else gets an underscore."""
    columns: PredictionTable = {}
    for name, cells in zip(names, _as_array(rows).T, strict=True):
        while name in columns or name in _TAKEN:
            name += "_"
        columns[name] = cells
    return columns


def value_columns(name: str, rows: Any) -> PredictionTable:
    """Return one column of this name, or `name_0`, `name_1` and so on if a row holds several values."""
    values = _as_array(rows)
    values = values.reshape(len(values), -1)
    if values.shape[1] == 1:
        return {name + "_" * (name in _TAKEN): values[:, 0]}
    return {f"{name}_{number}": cells for number, cells in enumerate(values.T)}


def _as_array(rows: Any) -> np.ndarray:
    if isinstance(rows, torch.Tensor):
        return (rows.float() if rows.dtype == torch.bfloat16 else rows).numpy(force=True)
    if isinstance(rows, list):
        rows = [_as_array(row) for row in rows]
        if len({row.shape for row in rows}) > 1:
            raise DataError("The predictions differ in shape from sample to sample, so they do not fit in a table.")
    if (values := np.asarray(rows)).dtype == object and not is_text(values):
        raise DataError("Only numbers and text fit in a table. Return a tensor from the model's `predict_step`.")
    return values
