"""Give a stored array the type that batches have."""

from typing import Any

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.precision import (
    has_more_digits,
    is_blurred,
    judged_rows,
    loss_in,
    overflow_in,
    single_fault,
)
from datamodules.columns.arrays.read.arrays import Array, batch_dtype, converted
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.schema import Schema
from datamodules.rules import refuse
from datamodules.storage.mapped_entries import let_go
from datamodules.storage.shelf import Shelf


def cast_for_batches(
    name: str, array: Array, shelf: Shelf, source: ArraySource, plan: Plan, train: Schema | None
) -> Array:
    """Cast an array for batches, unless arithmetic on it needs more digits: then note it in `source.precise`."""
    dtype = np.dtype(float) if plan.all_floats else array.dtype
    computed, what = plan.computes_on(name, array.dtype), f"{name!r} in {source.origin}"
    single, precise = not plan.precision.batches, False
    may_lose = plan.all_floats or has_more_digits(array.dtype)
    if may_lose and (computed or dtype.kind == "f") and (single or array.dtype.kind in "iu"):
        rows = judged_rows(array)
        overflow = overflow_in(rows) if single else None
        if computed and single:
            # One series may have a far narrower spread than all together.
            precise = plan.processing.by_series and plan.processing.standardizes(name, dtype.kind == "f")
            precise = precise or bool(overflow) or (is_blurred(rows) if train is None else name in train.precise)
        # Other data may well have a narrower spread than the model was trained on.
        if train is None and array.dtype.kind in "iu" and (loss := loss_in(rows, np.float64)):
            refuse(f"{what} does not fit float64, which {loss}. Subtract an offset from the stored values.")
        if single and not precise and (loss := overflow or (None if train else loss_in(rows, np.float32))):
            source.losses.append(single_fault(what, loss))
    if precise:
        source.precise |= {name}
    final = batch_dtype(dtype, plan.precision.batches or precise)

    def cast(rows: Any) -> Any:
        return converted(
            rows if rows.dtype.kind == dtype.kind else converted(rows, dtype, rows.shape), final, rows.shape
        )

    with np.errstate(over="ignore"):  # It is among the `losses`.
        is_copied = isinstance(array, np.ndarray) and array.dtype != final
        done = shelf.by_rows(cast, [array], "cast") if is_copied else cast(array)  # type: ignore[list-item]
    let_go(array)
    return done
