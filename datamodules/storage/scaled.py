"""Unpack scaled numbers and find missing ones, by the attributes of the CF conventions: in HDF5, NetCDF and Zarr."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from datamodules.errors import DataError

FILL_IN = "Fill it in, or remove that sample."
NETCDF_FILL_OF_FLOATS = 9.969209968386869e36
"""What netCDF leaves in a cell that was never written."""

_CF_MARKS = "_FillValue", "missing_value"
_MARKS = *_CF_MARKS, "FillValue", "fill_value", "MissingValue"
_LIMITS: dict[str, list[np.ufunc]] = {
    "valid_min": [np.less],
    "valid_max": [np.greater],
    "valid_range": [np.less, np.greater],
}
_NETCDF_FILLS = {"i2": -32767, "i4": -2147483647, "i8": -9223372036854775806, "u2": 65535, "u4": 4294967295}


class ScaledNumbers:
    """What numbers of the type `stored` stand for: `_Unsigned`, `scale_factor` and `add_offset` apply in turn."""

    def __init__(self, attributes: Mapping[str, Any], stored: np.dtype) -> None:
        self._stored = self._meant = stored.newbyteorder("=")
        if stored.kind in "iu" and "_Unsigned" in attributes:
            unsigned = np.asarray(attributes["_Unsigned"]).astype(str).item().lower() == "true"
            self._meant = np.dtype(f"{'u' if unsigned else 'i'}{stored.itemsize}")
        self.scale, self.offset = (_factor(attributes.get(name)) for name in ("scale_factor", "add_offset"))
        fills = [number for name in _CF_MARKS for number in self._numbers(attributes.get(name, ()))]
        self._fills = [number for number in fills if not np.isnan(number)]

    def unpacked(self, stored: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Return the values in this type. Missing ones are treated like any other."""
        raw = stored.astype(self._meant, copy=False)
        if self.scale is None and self.offset is None:
            return raw.astype(dtype, copy=False)
        values = raw.astype(dtype if dtype.kind == "f" else float)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values.astype(dtype, copy=False)

    def with_nan(self, stored: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Return the same with NaN for each `_FillValue` and `missing_value`."""
        values, raw = self.unpacked(stored, dtype), stored.astype(self._meant, copy=False)
        for fill in self._fills:
            if (missing := raw == fill).any():
                values = np.where(missing, np.array(np.nan, dtype), values)
        return values

    def _numbers(self, attribute: Any) -> np.ndarray:
        """Return an attribute's numbers as they compare with the stored ones."""
        numbers = np.ravel(attribute)
        if numbers.dtype.kind not in "iuf":
            try:
                numbers = numbers.astype(float)
            except (TypeError, ValueError):  # Such as "none", which no number equals.
                return np.empty(0)
        if self._stored.kind == "f" or numbers.dtype.newbyteorder("=") == self._stored:
            with np.errstate(over="ignore"):
                return numbers.astype(self._meant)
        return numbers


class CheckedNumbers(ScaledNumbers):
    """The numbers of an h5py data set, in which a missing value is an error. `what` names it in errors."""

    def __init__(self, dataset: Any, what: str) -> None:
        super().__init__(attributes := dataset.attrs, dataset.dtype)
        factors = 1.0 if self.scale is None else self.scale, self.offset or 0.0
        self.is_scaled, self._what = factors != (1, 0), what
        self.scale, self.offset = factors if self.is_scaled else (None, None)
        self.dtype = np.dtype(float) if self.is_scaled else self._meant

        marks = {name: attributes[name] for name in _MARKS if name in attributes}
        default = NETCDF_FILL_OF_FLOATS if self._stored.kind == "f" else _NETCDF_FILLS.get(self._stored.str[1:])
        if dataset.fillvalue.item() == default:
            marks.setdefault("_FillValue", dataset.fillvalue)  # netCDF's, for what was never written.
        # Each rule is a comparison that a missing value meets, the number to compare with, and the reason.
        self._rules: list[tuple[np.ufunc, np.number, str]] = [
            (np.equal, number, f"its `{name}`") for name, mark in marks.items() for number in self._numbers(mark)
        ]
        for name, comparisons in _LIMITS.items():
            limits = zip(comparisons, self._numbers(attributes.get(name, ())), strict=False)
            self._rules += [(compare, number, f"outside its `{name}`") for compare, number in limits]
        self._rules = [rule for rule in self._rules if not np.isnan(rule[1])]
        self.marks_missing = bool(self._rules)
        self.is_plain = not self._rules and self.dtype == self._stored and not self.is_scaled

    def rows(self, stored: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """Unpack all rows, or those that were read from these indices. A missing value is refused."""
        values, raw = self.unpacked(stored, self.dtype), stored.astype(self._meant, copy=False)
        for compare, number, reason in self._rules:
            # Limits of packed integers are in the unpacked unit if they are floats.
            unpacked = compare is not np.equal and number.dtype.kind == "f" and raw.dtype.kind != "f"
            compared = values if unpacked else raw
            margin = abs(float(self.scale)) / (-2 if compare is np.less else 2) if unpacked and self.scale else 0
            if (missing := compare(compared, number + margin if margin else number)).any():
                place = [int(index) for index in np.unravel_index(missing.argmax(), missing.shape)]
                value = compared[tuple(place)]
                if indices is not None:
                    place[0] = int(indices[place[0]])
                raise DataError(f"{self._what} has a missing value at {place}: {value}, which is {reason}. {FILL_IN}")
        return values


def _factor(attribute: Any) -> float | np.floating | None:
    """A NumPy float keeps its type, which decides how float32 values are rounded, as it does in xarray."""
    if attribute is None or isinstance(attribute, np.floating):
        return attribute
    return np.asarray(attribute).astype(float).item()
