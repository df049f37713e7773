"""Tell whether a type of float rounds numbers by a noticeable share of their spread."""

import numpy as np

NOISE = 2.0**-48
"""Values whose deviation is under this share of their size differ only by float64's own rounding."""

_NOTICEABLE = 0.01, 0.001
_MOST_FEATURES = 32


def noticeable_rounding(rows: np.ndarray, dtype: type[np.floating]) -> str | None:
    """Say how a cast to this type would blur some entry of the rows, if it would. NaN and infinity are passed over."""
    rows = rows.reshape(len(rows), -1)
    if rows.dtype.kind == "c":
        rows = np.hstack([rows.real, rows.imag])
    with np.errstate(all="ignore"):
        cast = rows.astype(dtype)
        if rows.dtype.kind == "f":
            return blur(rows, np.abs(rows - cast), *_NOTICEABLE)
        steps = np.spacing(np.abs(cast)).astype(float)  # No float holds all of int64, so this bounds the error.
        return blur((rows - rows.min(0)).astype(float), np.where(steps > 1, steps / 2, 0), *_NOTICEABLE)


def blur(rows: np.ndarray, errors: np.ndarray, share: float, share_of_wholes: float) -> str | None:
    """Say by how much an entry of these (samples, entries) is off, if that is over a share of its spread.

    The second share applies where the error is so large that whole numbers merge.
    """
    if not (finite := np.isfinite(errors)).any():
        return None
    if not finite.all():
        kept = finite.any(0)
        rows, errors = np.where(finite, rows, np.nan)[:, kept], np.where(finite, errors, 0)[:, kept]
    deviation = np.std if finite.all() else np.nanstd
    # A long sum of one value is not exact, and would give a constant entry a spread.
    error, spread = errors.max(0), deviation(rows - np.fmax.reduce(rows), axis=0)
    size = np.fmax.reduce(np.abs(rows))
    if rows.shape[1] > _MOST_FEATURES:  # A field's edge may be all but constant, and is judged with the rest.
        spread = np.where(error >= 1, spread, deviation(rows))
    allowed = np.where(error >= 1, share_of_wholes, share) * spread
    if not (blurred := (error > allowed) & (spread > NOISE * size)).any():
        return None
    entry = blurred.argmax()
    return f"rounds it by up to {error[entry]:.3g}, and its standard deviation is {spread[entry]:.3g}"
