"""Give a stored array the type that batches have."""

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


def cast_for_batches(name: str, array: Array, source: ArraySource, plan: Plan, train: Schema | None) -> Array:
    """Cast an array for batches, unless arithmetic on it needs more digits: then note it in `source.precise`."""
    dtype = np.dtype(float) if plan.all_floats else array.dtype
    computed, what = plan.computes_on(name, array.dtype), f"{name!r} in {source.origin}"
    single, precise = not plan.precision.batches, False
    if has_more_digits(array.dtype) and (computed or dtype.kind == "f") and (single or array.dtype.kind in "iu"):
        rows = judged_rows(array)
        overflow = overflow_in(rows) if single else None
        if computed and single:
            precise = bool(overflow) or (is_blurred(rows) if train is None else name in train.precise)
        # Other data may well have a narrower spread than the model was trained on.
        if train is None and array.dtype.kind in "iu" and (loss := loss_in(rows, np.float64)):
            refuse(f"{what} does not fit float64, which {loss}. Subtract an offset from the stored values.")
        if single and not precise and (loss := overflow or (None if train else loss_in(rows, np.float32))):
            source.losses.append(single_fault(what, loss))
    if plan.all_floats:
        array = converted(array, dtype, array.shape)
    if precise:
        source.precise |= {name}
        if dtype.kind in "fc":
            return converted(array, np.dtype(float if dtype.kind == "f" else complex), array.shape)
    with np.errstate(over="ignore"):  # It is among the `losses`.
        return converted(array, batch_dtype(dtype, plan.precision.batches), array.shape)
