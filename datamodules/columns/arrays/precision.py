"""Find the arrays whose values float32 cannot tell apart, such as Unix times."""

import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from datamodules.columns.arrays.read.arrays import Array, row_bytes
from datamodules.index import Ints
from datamodules.rows.tables.rounding import NOISE, blur, noticeable_rounding

TOLERANCE = 2.0**-12
"""The largest rounding error that does not matter, in standard deviations."""

HALVES = {"bf16-true": torch.bfloat16, "16-true": torch.float16}
"""The Trainer's precisions under which it casts batches to half precision."""

_HALF_TOLERANCE = 0.1
_FEWEST_HALVED = 16
_WHOLE_IN_FLOAT32 = 2**24
_LARGEST = float(np.finfo(np.float32).max)
_RUN_BYTES = 1 << 20
_RUN_ROWS = 4096
_MOST_ENTRIES = 1024


def probed_rows(count: int, bytes_each: int) -> Ints:
    """Return some first, middle and last rows. Neighbours show the finest steps, and the ends the spread."""
    run = min(max(_RUN_BYTES // bytes_each, 2), _RUN_ROWS)
    if count <= 3 * run:
        return np.arange(count)
    return np.add.outer([0, (count - run) // 2, count - run], np.arange(run)).ravel()


def has_more_digits(dtype: np.dtype) -> bool:
    """Whether the type has values that float32, or complex64, would round."""
    return dtype.itemsize > {"i": 2, "u": 2, "f": 4, "c": 8}.get(dtype.kind, dtype.itemsize)


def is_blurred(array: np.ndarray) -> bool:
    """Whether float32 rounds some entry of the samples by a noticeable share of that entry's spread."""
    rows = _probe(array)
    rows = rows.astype(np.result_type(rows, np.float64), copy=False)
    if rows.dtype.kind == "f" and (absent := np.isnan(rows)).any():
        rows = np.where(absent, np.fmax.reduce(rows), rows)
    with np.errstate(all="ignore"):
        error = np.abs(rows - rows.astype(np.complex64 if rows.dtype.kind == "c" else np.float32)).max(0)
        size, spread = np.abs(rows[0]), rows.std(0)
    # A large constant may be one sample of the data that a checkpoint's statistics come from.
    return bool(((error > TOLERANCE * spread) & ((spread > NOISE * size) | (size > _WHOLE_IN_FLOAT32))).any())


def judged_rows(array: Array) -> np.ndarray:
    """Return an array that is in memory as it is, and some rows of one that stays in its file."""
    return array if isinstance(array, np.ndarray) else _probe(array)


def loss_in(rows: np.ndarray, dtype: type[np.floating]) -> str | None:
    """Say how a cast would blur the values, if it would. Some rows and entries are tried first."""
    some = _probe(rows)
    some = some.reshape(len(some), -1)
    loss = noticeable_rounding(some[:, :: some.shape[1] // _MOST_ENTRIES + 1], dtype)
    return noticeable_rounding(rows, dtype) if loss and rows.size == len(rows) else loss


def overflow_in(rows: np.ndarray) -> str | None:
    """Say which value float32 would make infinite, if any."""
    if rows.dtype.kind not in "fc":
        return None
    for part in (rows.real, rows.imag) if rows.dtype.kind == "c" else (rows,):
        if not part.size or -_LARGEST <= np.fmin.reduce(part, None) <= np.fmax.reduce(part, None) <= _LARGEST:
            continue
        if (size := np.abs(part[np.isfinite(part)]).max(initial=0)) > _LARGEST:
            return f"makes {size:g} infinite"
    return None


def single_fault(what: str, loss: str) -> str:
    """Return the message for an array that batches in single precision cannot hold."""
    return (
        f"{what} does not fit float32, which {loss}. Name it in `standardize`, use the transform Translate or Scale, "
        "or train with precision='64-true' (without a Trainer, call torch.set_default_dtype(torch.float64))."
    )


def halving_faults(tensors: Mapping[str, torch.Tensor], precision: str) -> Iterator[str]:
    """Yield a message for each of a batch's tensors that Lightning spoils for a model in half precision."""
    for name, given in tensors.items():
        if isinstance(given, torch.Tensor) and given.is_floating_point() and given.ndim and given.numel():
            rows = given.reshape(len(given), -1).double()
            halved, loss = rows.to(HALVES[precision]), None
            if (lost := halved.isinf() & rows.isfinite()).any():
                loss = f"makes {rows[lost].abs().max():g} infinite"
            elif len(rows) >= _FEWEST_HALVED:
                loss = blur(rows.numpy(), (rows - halved).abs().numpy(), _HALF_TOLERANCE, _HALF_TOLERANCE)
            if loss:
                yield (
                    f"{name!r} does not fit `{precision}`, which {loss}. Name it in `standardize`, or use a `-mixed` "
                    "precision."
                )


def warn_of_rounded_ids(values: np.ndarray, what: str) -> None:
    """Warn of ids or classes that are stored as floats too large to tell one whole number from the next."""
    if are_rounded(values):
        warnings.warn(
            f"{what} holds {values.dtype} values up to {np.abs(values).max():g}, too large to be exact, so different "
            "ids may have become one. Store them as integers or text.",
            stacklevel=2,
        )


def are_rounded(values: Array) -> bool:
    """Whether these are floats in memory, some so large that their type skips whole numbers."""
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
        return False
    return bool(np.abs(values).max(initial=0) >= 2.0 ** (np.finfo(values.dtype).nmant + 1))


def _probe(array: Array) -> np.ndarray:
    indices = probed_rows(len(array), max(row_bytes(array), getattr(array, "least_read", 0)))
    if not isinstance(array, np.ndarray):
        return array.take(indices, 0)
    return array if len(indices) == len(array) else array[indices]  # `take` may copy it all.
