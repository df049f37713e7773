"""Lay the forecasts of `predict_on: future` out with a row for each series and step ahead."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from datamodules.columns.arrays.future import FutureSource
from datamodules.errors import DataError
from datamodules.index import Ints

_TAKEN = "index", "loader"


def forecast_table(
    source: FutureSource, indices: Ints, predictions: Any, label_shapes: Mapping[str, Sequence[int]]
) -> dict[str, Any]:
    """Return the columns. `predictions` are a tensor with a row for each of these windows, or a list of those rows."""
    assert source.timeline
    windows = source.timeline.bounds.searchsorted(indices)
    ahead = {heading: cells[windows] for heading, cells in source.steps_ahead.items()}
    times, *ids = ahead.values()
    horizon = times.shape[1]
    names = np.array([source.describe(index) for index in indices.tolist()], object).repeat(horizon)
    names = np.where(ids[0].ravel() == "", names, ids[0].ravel()) if ids else names
    columns = [(by, own.repeat(horizon)) for by, own in source.timeline.series_of(indices).items()]
    columns += [(heading, cells.ravel()) for heading, cells in ahead.items()]
    for name, values in _by_name("", predictions, label_shapes, horizon):
        if len(values) != len(indices):
            raise DataError(
                f"There are {len(values):,} predictions for {len(indices):,} series. For a table, the model's "
                "`predict_step` must return a row for each sample."
            )
        each = values.reshape(len(values) * horizon, -1).T
        columns += [(name, each[0])] if len(each) == 1 else [(f"{name}_{n}", own) for n, own in enumerate(each)]
    table: dict[str, Any] = {}
    for heading, cells in columns:
        while heading in table or heading in _TAKEN:
            heading += "_"
        table[heading] = cells
    return {"name": names, "index": indices.repeat(horizon)} | table


def _by_name(
    name: str, predictions: Any, shapes: Mapping[str, Sequence[int]], horizon: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield arrays whose values go by window, and then by step. Dicts name them by their keys."""
    if isinstance(predictions, list) and isinstance(predictions[0], Mapping):
        for key in predictions[0]:
            yield from _by_name(f"{name}_{key}" if name else str(key), [e[key] for e in predictions], shapes, horizon)
        return
    rows = predictions if isinstance(predictions, torch.Tensor) else torch.stack(list(map(_tensor, predictions)))
    values = (rows.float() if rows.dtype == torch.bfloat16 else rows).numpy(force=True)
    sizes, shape = [math.prod(shape) for shape in shapes.values()], values.shape[1:]
    has_steps = shape[:1] == (horizon,) or horizon == 1
    are_labels = math.prod(shape) == sum(sizes) and not any(size % horizon for size in sizes)
    if are_labels and not name:
        # Labels stand side by side in each step, or else each one is whole, after the other.
        steps = horizon if has_steps else 1
        parts = np.split(values.reshape(len(values), steps, -1), np.cumsum(sizes)[:-1] // steps, 2)
        yield from zip(shapes, parts, strict=True)
    elif has_steps or (name in shapes and shape == (math.prod(shapes[name]),) and not shape[0] % horizon):
        if not name and len(shapes) > 1 and shape[:2] == (horizon, len(shapes)):
            yield from zip(shapes, np.moveaxis(values, 2, 0), strict=True)
        else:
            yield name or (next(iter(shapes)) if len(shapes) == 1 else "prediction"), values
    else:
        what = f"{name!r} with " if name else ""
        raise DataError(
            f"The model's `predict_step` returns {what}the shape {shape} for each series. For a row for each date, "
            f"its first axis after the batch must be the {horizon:,} steps of `horizon`."
        )


def _tensor(row: Any) -> torch.Tensor:
    try:
        return torch.as_tensor(row)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError("For a table of forecasts, return a tensor, or a dict of them, from `predict_step`.") from error
