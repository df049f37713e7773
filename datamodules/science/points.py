"""Sources that draw collocation points at random, and the recipe that labels them."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from datamodules.columns.arrays.batch import Batch
from datamodules.columns.arrays.read.arrays import batch_dtype
from datamodules.columns.arrays.recipe import ArrayRecipe
from datamodules.columns.arrays.reshaping import fitted_weights
from datamodules.errors import OptionError
from datamodules.generators import seeded
from datamodules.index import Ints, Ticket, derive, epoch_key, salts, sobol_tables
from datamodules.loader import Source, as_numpy

_FEWEST_VALUES = 1000

Drawn = tuple[dict[str, np.ndarray], ...]
Rules = Mapping[str, Any]
"""A number, or a function of the inputs, for each name."""


class Points(Source):
    """A sequence of `count` points for each random key. Evaluation reads those of the source's own fixed key.

    `twins` counts the earlier parts of a CombinedDataModule that would otherwise draw the same random numbers.
    """

    def __init__(self, count: int, key: int, twins: int, double: bool) -> None:
        self._count, self._key, self._double = count, key, double
        self._salt = ("twin", twins) if twins else ()

    def __len__(self) -> int:
        return self._count

    def read(self, indices: Ints) -> Drawn:
        return self.draw(indices, self._key)

    @abstractmethod
    def draw(self, indices: Ints, key: int) -> Drawn:
        """Return the `(inputs, labels, weights)` at these places of the key's sequence."""

    def describe(self, index: int) -> str:
        return f"point {index}"


class BoxPoints(Points):
    """Uniform or Sobol points between bounds."""

    def __init__(self, count: int, key: int, twins: int, double: bool, bounds: Mapping[str, Any], method: str) -> None:
        super().__init__(count, key, twins, double)
        self._names, self._dtype = list(bounds), batch_dtype(np.dtype(float), double)
        ends = np.array([np.broadcast_to(np.asarray(pair, np.float64), 2) for pair in bounds.values()])
        self._method, self._spans = method, np.stack([ends[:, 0], ends[:, 1] - ends[:, 0]], axis=1)
        self.losses = [
            f"{self._dtype} has few values between the `bounds` of {name!r}, {low} and {high}, so points would repeat. "
            "Shift the range to start near 0."
            for name, (low, high) in zip(self._names, ends.tolist(), strict=True)
            if 0 < high - low < _FEWEST_VALUES * np.finfo(self._dtype).eps * max(abs(low), abs(high))
        ]
        """As those of arrays, they stop a loader, since a Trainer may yet ask for double precision."""
        # Part of every key, so that two boxes under one seed do not draw the same numbers.
        self._box = derive(*self._names, *map(float.hex, ends.ravel().tolist()))
        self._constants: np.ndarray = salts("box", len(ends))
        if method == "sobol":
            self._constants = sobol_tables(torch.quasirandom.SobolEngine(len(ends)).sobolstate.numpy())

    def draw(self, indices: Ints, key: int) -> Drawn:
        out = np.empty((len(self._names), len(indices), 1), self._dtype)
        key = derive(key, self._box, *self._salt)
        _kernel(self._method)(indices, np.uint64(key), self._constants, self._spans, out)
        return {name: out[axis] for axis, name in enumerate(self._names)}, {}, {}

    def fingerprint(self) -> dict[str, str]:
        return {"bounds": f"{self._box:016x}", "method": self._method}


@cache
def _kernel(method: str) -> Any:
    from datamodules.science.point_kernels import sobol_points, uniform_points

    return sobol_points if method == "sobol" else uniform_points


class UserPoints(Points):
    """A user's function, asked for `block` points at a time. Each rank keeps its own rows of a block."""

    def __init__(
        self, count: int, key: int, twins: int, double: bool, sample_fn: Callable[..., Any], block: int
    ) -> None:
        super().__init__(count, key, twins, double)
        self._sample_fn, self._block = sample_fn, block

    def draw(self, indices: Ints, key: int) -> Drawn:
        blocks, rows = np.divmod(indices, self._block)
        needed, places = np.unique(blocks, return_inverse=True)
        drawn = [self._call(derive(key, "block", self._block, block, *self._salt)) for block in needed.tolist()]
        rows += places * self._block
        return tuple(
            {name: np.concatenate([block[name] for block in part]).take(rows, 0) for name in part[0]}
            for part in zip(*drawn, strict=True)
        )

    def fingerprint(self) -> dict[str, str]:
        return {"method": "a function"}

    def _call(self, key: int) -> Drawn:
        with seeded(derive(key, "global")):
            result = self._sample_fn(self._block, torch.Generator().manual_seed(key))
        parts: list[Any] = [*result, {}, {}][:3] if isinstance(result, tuple) and len(result) <= 3 else [result, {}, {}]
        if not all(isinstance(part, Mapping | None) for part in parts) or not parts[0]:
            raise OptionError(
                f"`sample_fn` must return a dict of inputs, or (inputs, labels, weights), not {repr(result)[:80]}."
            )
        return tuple(
            {name: _rows(value, self._block, "sample_fn", name, self._double) for name, value in (part or {}).items()}
            for part in parts
        )


@dataclass(eq=False)
class PointRecipe(ArrayRecipe):
    """Draws new points for each epoch of training, then works out the labels and weights."""

    source: Points
    _: KW_ONLY
    fresh: bool
    label_rules: Rules
    weight_rules: Rules

    def read(self, ticket: Ticket) -> Batch:
        indices, first_key = ticket.indices, int(ticket.keys[0])
        if self.fresh:
            # A ticket that belongs to no pass has no epoch to draw by.
            key = epoch_key(ticket.seed, ticket.epoch) if ticket.after.position else first_key
            inputs, labels, weights = self.source.draw(indices, key)
        else:
            inputs, labels, weights = self.source.read(indices)
        for option, rules, part in ("labels", self.label_rules, labels), ("weights", self.weight_rules, weights):
            for name, rule in rules.items():
                value = _called(rule, inputs, derive(first_key, option, name)) if callable(rule) else float(rule)
                part[name] = _rows(value, len(indices), option, name, self.double)
        weights |= {n: fitted_weights(w, n, labels[n].shape, self.double) for n, w in weights.items() if n in labels}
        return Batch(*({name: torch.from_numpy(rows) for name, rows in p.items()} for p in (inputs, labels, weights)))


def _called(rule: Callable[..., Any], inputs: dict[str, np.ndarray], key: int) -> Any:
    with seeded(key):
        return rule({name: torch.tensor(rows) for name, rows in inputs.items()})


def _rows(value: Any, count: int, option: str, name: str, double: bool) -> np.ndarray:
    """Return a copy with a row for each point. One number fills a column."""
    array = as_numpy(value)
    if array.dtype.kind not in "biufc" or array.shape[:1] not in ((), (count,)):
        raise OptionError(
            f"`{option}` must give {name!r} a number for each of {count} points, not {array.dtype} of shape "
            f"{array.shape}."
        )
    return (array if array.ndim else np.full((count, 1), array)).astype(batch_dtype(array.dtype, double), order="C")
