"""Find the arrays whose values float32 cannot tell apart, such as Unix times."""

import warnings
from collections.abc import Mapping

import numpy as np
import torch

from datamodules.columns.arrays.read.arrays import Array, row_bytes
from datamodules.errors import Float32Warning
from datamodules.index import Ints

TOLERANCE = 2.0**-12
"""The largest rounding error that does not matter, in standard deviations."""
NOISE = 2.0**-48
"""Values whose deviation is under this share of their size differ only by float64's own rounding."""

HALVES = {"bf16-true": torch.bfloat16, "16-true": torch.float16}
"""The Trainer's precisions under which it casts batches to half precision."""

_HALF_TOLERANCE = 0.1
_WHOLE_IN_FLOAT32 = 2**24
_WHOLE_IN_FLOAT64 = 2**53
_LARGEST = float(np.finfo(np.float32).max)
_SCANNED_AT_MOST = 1 << 22
_RUN_BYTES = 1 << 20
_RUN_ROWS = 4096


def probed_rows(count: int, bytes_each: int) -> Ints:
    """Return some first, middle and last rows. Neighbours show the finest steps, and the ends the spread."""
    run = min(max(_RUN_BYTES // bytes_each, 2), _RUN_ROWS)
    if count <= 3 * run:
        return np.arange(count)
    return np.add.outer([0, (count - run) // 2, count - run], np.arange(run)).ravel()


def has_more_digits(dtype: np.dtype) -> bool:
    """Whether the type has values that float32, or complex64, would round."""
    return dtype.itemsize > {"i": 2, "u": 2, "f": 4, "c": 8}.get(dtype.kind, dtype.itemsize)


def is_blurred(array: Array) -> bool:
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


def loss_in(array: Array, dtype: type[np.floating]) -> str | None:
    """Say which values a cast would merge or make infinite, if any. A large array is judged by some rows.

    Measurements may round to the same float by chance, so fractions count only if much of their spread is lost.
    """
    exact = 2 ** (np.finfo(dtype).nmant + 1)
    if array.dtype.kind == "c" or (array.dtype.kind == "f" and dtype is np.float64):
        return None
    rows = array if isinstance(array, np.ndarray) and array.size <= _SCANNED_AT_MOST else _probe(array)
    if not rows.size or -exact <= rows.min().item() <= rows.max().item() <= exact:
        return None
    rows = array if isinstance(array, np.ndarray) and array.size == len(array) else rows
    rows = rows.reshape(len(rows), -1)
    sizes = np.fmax(np.fmax.reduce(rows).astype(float), -np.fmin.reduce(rows).astype(float))
    large = np.flatnonzero(sizes >= exact)
    # Sorting every entry of a large field would take longer than loading it.
    for entry in large[np.argsort(-sizes[large])][: max(_RUN_BYTES // len(rows), 16)][:256]:
        values = np.unique(rows[np.isfinite(rows[:, entry]), entry])
        size = np.abs(values.astype(float)).max(initial=0)
        if dtype is np.float32 and size > _LARGEST:
            return f"{size:g} becomes infinite"
        cast = values.astype(dtype)
        if (merged := np.flatnonzero(cast[1:] == cast[:-1])).size:
            whole = values.dtype.kind != "f" or (size <= _WHOLE_IN_FLOAT64 and (values == np.round(values)).all())
            if whole or NOISE * size < values.std() < 100 * size / exact:
                first, second = (str(value).removesuffix(".0") for value in values[merged[0] :][:2].tolist())
                return f"{first} and {second} become one number"
    return None


def warn_of_loss(what: str, loss: str, dtype: type[np.floating]) -> None:
    """Warn that a batch cannot hold an array's values."""
    advice = "Subtract an offset from the stored values."
    if dtype is np.float32:
        advice = (
            "Name it in `standardize`, subtract an offset with the transform Translate, or train with "
            "precision='64-true' (without a Trainer, call torch.set_default_dtype(torch.float64))."
        )
    category = Float32Warning if dtype is np.float32 else UserWarning
    warnings.warn(f"{what} is cast to {dtype.__name__}, in which {loss}. {advice}", category, stacklevel=2)


def warn_of_halving(tensors: Mapping[str, torch.Tensor], precision: str) -> None:
    """Warn of a batch's values that Lightning will blur when it casts them for a model in half precision."""
    for name, rows in tensors.items():
        if rows.is_floating_point() and rows.numel() > 1:
            columns = rows.reshape(-1, rows.shape[-1] if rows.ndim > 1 else 1).double()
            error, spread = (columns - columns.to(HALVES[precision])).abs().amax(0), columns.std(0, correction=0)
            if (blurred := (error > _HALF_TOLERANCE * spread) & (spread > 0)).any():
                warnings.warn(
                    f"Under `{precision}`, Lightning rounds {name!r} by up to {error[blurred].max():.3g}, which blurs "
                    "its values. Name it in `standardize`, or use a `-mixed` precision.",
                    stacklevel=2,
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
    indices = probed_rows(len(array), row_bytes(array))
    return array[indices] if isinstance(array, np.ndarray) else array.take(indices, 0)  # `take` may copy it all.
