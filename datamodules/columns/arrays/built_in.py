"""The base of the transforms in `datamodules.science.transforms`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch

from datamodules.columns.arrays.batch import Batch
from datamodules.errors import DataError, OptionError


class BuiltIn(ABC):
    """The base of the built-in transforms, which run on a whole batch with no loop over samples."""

    _kinds: ClassVar[dict[str, type["BuiltIn"]]] = {}
    _arguments: dict[str, Any]
    """What the constructor was given, as plain values or tensors."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("datamodules.") and not cls.__name__.startswith("_"):
            cls._kinds[cls.__name__] = cls

    def to_state(self) -> dict[str, Any] | None:
        """Return the transform as plain values, or None for a user's subclass, which a checkpoint cannot hold."""
        name = type(self).__name__
        return {"name": name, "arguments": _listed(self._arguments)} if self._kinds.get(name) is type(self) else None

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "BuiltIn":
        """Make the transform again. Only those of this package can be named, so a checkpoint runs no code."""
        try:
            return cls._kinds[state["name"]](**state["arguments"])
        except (KeyError, TypeError):
            raise DataError(
                f"The checkpoint has the transform {state!r:.80}, which this release lacks. Upgrade datamodules."
            ) from None

    def __call__(self, inputs: Mapping[str, Any], labels: Mapping[str, Any], weights: Any = None) -> Batch:
        parts = ({name: torch.as_tensor(v)[None] for name, v in (p or {}).items()} for p in (inputs, labels, weights))
        return Batch(*({name: rows[0] for name, rows in part.items()} for part in self.on_batch(Batch(*parts))))

    @abstractmethod
    def on_batch(self, batch: Batch) -> Batch:
        """Transform every sample of a batch."""

    def computes_on(self, part: str, name: str) -> bool:
        """Whether the transform does arithmetic on this input or label, which makes floats of it."""
        return False

    def _numbers(self, name: str, value: Any, nonzero: bool = False) -> torch.Tensor:
        try:
            numbers = torch.as_tensor(value, dtype=torch.float64).clone()
        except (TypeError, ValueError, RuntimeError):
            numbers = torch.tensor(torch.nan)
        if not numbers.isfinite().all() or (nonzero and not numbers.all()):
            allowed = "finite numbers" + (" other than 0" if nonzero else "")
            raise OptionError(f"{type(self).__name__}'s `{name}` must be {allowed}, not {value!r}.")
        return numbers

    def _combine(
        self, operation: Callable[..., torch.Tensor], name: str, rows: torch.Tensor, numbers: torch.Tensor
    ) -> torch.Tensor:
        sample = rows.shape[1:]
        sizes = zip(reversed(numbers.shape), reversed(sample), strict=False)
        if numbers.ndim > len(sample) or any(own not in (1, size) for own, size in sizes):
            raise DataError(
                f"{type(self).__name__}'s numbers have the shape {tuple(numbers.shape)}, which does not fit a sample "
                f"of {name!r}, of shape {tuple(sample)}."
            )
        dtype = torch.result_type(rows, 1.0)
        return operation(rows.to(dtype), numbers.to(rows.device, dtype))


def _listed(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _listed(own) for name, own in value.items()}
    return value.tolist() if isinstance(value, torch.Tensor) else value
