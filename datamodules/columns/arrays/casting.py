"""Give a stored array the type that batches have."""

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.precision import has_more_digits, is_blurred, loss_in, warn_of_loss
from datamodules.columns.arrays.read.arrays import Array, batch_dtype, converted
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.schema import Schema


def cast_for_batches(name: str, array: Array, source: ArraySource, plan: Plan, train: Schema | None) -> Array:
    """Cast an array for batches, unless arithmetic on it needs more digits: then note it in `source.precise`."""
    dtype = np.dtype(float) if plan.all_floats else array.dtype
    computed, what = plan.computes_on(name, array.dtype), f"{name!r} in {source.origin}"
    single, precise = not plan.precision.batches, False
    if has_more_digits(array.dtype) and (computed or dtype.kind == "f"):
        loss = loss_in(array, np.float32) if single else None
        if computed and single:
            precise = bool(loss) or (is_blurred(array) if train is None else name in train.precise)
        if loss and not precise:
            warn_of_loss(what, loss, np.float32)
        elif loss := loss_in(array, np.float64):
            warn_of_loss(what, loss, np.float64)
    if plan.all_floats:
        array = converted(array, dtype, array.shape)
    if precise:
        source.precise |= {name}
        if dtype.kind in "fc":
            return converted(array, np.dtype(float if dtype.kind == "f" else complex), array.shape)
    with np.errstate(over="ignore"):  # It has been warned of by name.
        return converted(array, batch_dtype(dtype, plan.precision.batches), array.shape)
