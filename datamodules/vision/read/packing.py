"""The attributes by which an HDF5 array says that its stored numbers are not its values (the CF conventions)."""

from typing import Any

import numpy as np

_MISSING = "_FillValue", "missing_value", "valid_min", "valid_max", "valid_range"


def unpacked_labels(stored: Any) -> np.ndarray:
    """Read labels as a flat array, scaled and shifted as their attributes say. A missing one is refused."""
    labels = np.ravel(stored)
    if not len(stored.attrs) or labels.dtype.kind not in "iuf":
        return labels
    refuse_missing(stored, labels)
    scale, offset = _packing(stored)
    if (scale, offset) == (1, 0):
        return labels
    values = labels.astype(np.float64) * scale + offset
    # A scale such as 0.1 is itself rounded.
    return np.where(np.isclose(values, values.round(), rtol=1e-6, atol=1e-6), values.round(), values)


def check_pixels(stored: Any) -> bool:
    """Refuse bytes that do not stand for black to white. Return whether any of them may be marked as missing."""
    names = set(stored.attrs)
    if not names:
        return False
    scale, offset = _packing(stored)
    if offset or not np.isclose(scale, [1, 1 / 255], rtol=1e-4).any():
        raise ValueError(
            f"{stored.name} has the `scale_factor` {scale:g} and the `add_offset` {offset:g}, so its bytes are not "
            "pixels. Store it as plain uint8 from 0 to 255, or read it with `ArrayDataModule`"
        )
    if "PALETTE" in names or np.any(stored.attrs.get("IMAGE_WHITE_IS_ZERO", 0)):
        raise ValueError(f"{stored.name} has a `PALETTE` or `IMAGE_WHITE_IS_ZERO`. Store it as plain grey or RGB")
    return not names.isdisjoint(_MISSING)


def refuse_missing(stored: Any, values: np.ndarray) -> None:
    """Refuse `values`, which were read from `stored`, if its attributes mark any of them as missing."""
    for name in filter(stored.attrs.__contains__, _MISSING):
        mark = np.ravel(stored.attrs[name]).astype(values.dtype if values.dtype.kind == "f" else np.float64)
        low = mark[0] if name in ("valid_min", "valid_range") else -np.inf
        high = mark[-1] if name in ("valid_max", "valid_range") else np.inf
        missing = (values < low) | (values > high) if name.startswith("valid") else np.isin(values, mark)
        if missing.any():
            raise ValueError(
                f"{stored.name} holds {values[missing][0]}, which its `{name}` marks as missing. Fill in or remove "
                "those samples, or delete the attribute if the value is real"
            )


def _packing(stored: Any) -> tuple[float, float]:
    scale, offset = stored.attrs.get("scale_factor", 1), stored.attrs.get("add_offset", 0)
    return float(np.ravel(scale).item()), float(np.ravel(offset).item())
