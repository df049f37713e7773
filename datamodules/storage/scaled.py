"""Follow the attributes by which an HDF5 data set packs its values and marks missing ones (the CF conventions)."""

from typing import Any

import numpy as np

from datamodules.errors import DataError

FILL_IN = "Fill it in, or remove that sample."
NETCDF_FILL_OF_FLOATS = 9.969209968386869e36
"""What netCDF leaves in a cell that was never written."""

_MARKS = "_FillValue", "missing_value", "FillValue", "fill_value", "MissingValue"
_NETCDF_FILLS = {"i2": -32767, "i4": -2147483647, "i8": -9223372036854775806, "u2": 65535, "u4": 4294967295}


class Packing:
    """What the stored numbers of an h5py data set mean. `what` names it in errors."""

    def __init__(self, dataset: Any, what: str) -> None:
        attributes, self._what = dataset.attrs, what
        self._stored = self._meant = dataset.dtype.newbyteorder("=")
        if self._stored.kind in "iu" and "_Unsigned" in attributes:
            unsigned = np.asarray(attributes["_Unsigned"]).astype(str).item().lower() == "true"
            self._meant = np.dtype(f"{'u' if unsigned else 'i'}{self._stored.itemsize}")
        self.scale = np.asarray(attributes.get("scale_factor", 1)).astype(float).item()
        self.offset = np.asarray(attributes.get("add_offset", 0)).astype(float).item()
        self._packed = (self.scale, self.offset) != (1, 0)
        self.dtype = np.dtype(float) if self._packed else self._meant

        marks = {f"its `{name}`": attributes[name] for name in _MARKS if name in attributes}
        default = NETCDF_FILL_OF_FLOATS if self._stored.kind == "f" else _NETCDF_FILLS.get(self._stored.str[1:])
        if dataset.fillvalue.item() == default:
            marks.setdefault("its `_FillValue`", dataset.fillvalue)  # netCDF's, for what was never written.
        # Each rule is a comparison that a missing value meets, the number to compare with, and the reason.
        self._rules: list[tuple[Any, Any, str]] = [
            (np.equal, number, f"which is {name}") for name, mark in marks.items() for number in self._numbers(mark)
        ]
        limits: dict[str, list[Any]] = {
            "valid_min": [np.less],
            "valid_max": [np.greater],
            "valid_range": [np.less, np.greater],
        }
        for name, comparisons in limits.items():
            for compare, number in zip(comparisons, self._numbers(attributes.get(name, ())), strict=False):
                self._rules.append((compare, number, f"which is outside its `{name}`"))
        self._rules = [rule for rule in self._rules if not np.isnan(rule[1])]
        self.marks_missing = bool(self._rules)
        self.is_plain = not self._rules and self.dtype == self._stored and not self._packed

    def rows(self, stored: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """Unpack all rows, or those that were read from these indices. A missing value is refused."""
        raw = stored.astype(self._meant, copy=False)
        values = raw.astype(float) * self.scale + self.offset if self._packed else raw
        for compare, number, reason in self._rules:
            # Limits of packed integers are in the unpacked unit if they are floats.
            unpacked = compare is not np.equal and number.dtype.kind == "f" and raw.dtype.kind != "f"
            compared = values if unpacked else raw
            margin = 0 if not (unpacked and self._packed) else abs(self.scale) / (-2 if compare is np.less else 2)
            if (missing := compare(compared, number + margin if margin else number)).any():
                place = [int(index) for index in np.unravel_index(missing.argmax(), missing.shape)]
                value = compared[tuple(place)]
                if indices is not None:
                    place[0] = int(indices[place[0]])
                raise DataError(f"{self._what} has a missing value at {place}: {value}, {reason}. {FILL_IN}")
        return values

    def _numbers(self, attribute: Any) -> np.ndarray:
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
