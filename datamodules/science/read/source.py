"""The source of `(inputs, labels, weights)`."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from datamodules.index import Ints
from datamodules.loader import Source
from datamodules.science.precision import Precision
from datamodules.science.read.arrays import Array, Arrays, batch_dtype
from datamodules.storage.digest import digest

_DIGESTED_BYTES = 1 << 22
_DIGESTED_ROWS = 256
_PACKED_AT_MOST = 1 << 30


@dataclass(eq=False)
class ArraySource(Source):
    """Reads `(inputs, labels, weights)`: three dicts of fresh arrays. A constant weight stays a single number."""

    inputs: Arrays
    outputs: Arrays
    """What a batch calls its labels. `Source.labels` are the classes alone."""
    weights: dict[str, Array | float]
    origin: str
    precision: Precision
    class_label: str | None = None
    """The label whose values are class numbers."""
    precise: frozenset[str] = frozenset()
    """The names for which float32 is not enough. Their floats are read as float64, for the recipe to cast."""
    _packed: np.ndarray | None = field(default=None, init=False)
    _columns: list[tuple[int, str, tuple[int, ...]]] = field(default_factory=list, init=False)

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def pack(self) -> None:
        """Join the arrays that have one float for each sample into a table, so that a row costs one cache miss."""
        parts: tuple[dict[str, Any], ...] = self.inputs, self.outputs, self.weights
        usual = batch_dtype(np.dtype(float), self.precision.batches)
        narrow = [(part, n, a) for part, arrays in enumerate(parts) for n, a in arrays.items() if _is_narrow(a, usual)]
        if len(narrow) < 2 or sum(array.nbytes for _, _, array in narrow) > _PACKED_AT_MOST:
            return
        self._packed = np.stack([array.reshape(-1) for _, _, array in narrow], axis=1)
        for column, (part, name, array) in zip(self._packed.T, narrow, strict=True):
            parts[part][name] = column.reshape(array.shape)  # A view, which frees a table's own copy.
            self._columns.append((part, name, (-1, *array.shape[1:])))

    def read(self, indices: Ints) -> tuple[dict[str, Any], ...]:
        parts: tuple[dict[str, Any], ...] = self.inputs, self.outputs, self.weights
        taken = {}
        if self._packed is not None:
            columns = zip(self._columns, self._packed.take(indices, 0).T, strict=True)
            taken = {(part, name): values.copy().reshape(shape) for (part, name, shape), values in columns}
        return tuple(
            {
                name: taken[part, name] if (part, name) in taken else a if isinstance(a, float) else a.take(indices, 0)
                for name, a in arrays.items()
            }
            for part, arrays in enumerate(parts)
        )

    def fingerprint(self) -> dict[str, str]:
        # Weights are left out: a restart may well rebalance the loss.
        parts = {"inputs": self.inputs, "targets": self.outputs}
        digests = {part: [_digest(a, self.precision.fingerprint) for a in parts[part].values()] for part in parts}
        return {part: digest(np.array(each, "S")) for part, each in digests.items()}

    def compared_rows(self, indices: Ints) -> dict[str, np.ndarray]:
        inputs, labels, _ = self.read(indices)
        return inputs | {f"{name} (label)" if name in inputs else name: rows for name, rows in labels.items()}

    def measured_rows(self, name: str, rows: np.ndarray) -> np.ndarray | None:
        return None if name == self.class_label else rows[None]

    def describe(self, index: int) -> str:
        return f"sample {index} of {self.origin}"


def _is_narrow(array: Any, usual: np.dtype) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == usual and math.prod(array.shape[1:]) == 1


def _digest(array: Array, double: bool) -> str:
    """Hash the values in this precision, even if they are held in a higher one."""
    dtype = batch_dtype(array.dtype, double)
    if not isinstance(array, np.ndarray):
        size = max(math.prod(array.shape[1:]) * dtype.itemsize, 1)
        count = min(max(_DIGESTED_BYTES // size, 2), _DIGESTED_ROWS)
        array = array.take(np.arange(count) * (len(array) - 1) // (count - 1), 0)
    with np.errstate(over="ignore"):
        return digest(array.astype(dtype, copy=False))
