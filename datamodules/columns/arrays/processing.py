"""The steps that run on a batch once it is read: the transforms and `standardize`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np

from datamodules.checks import as_list
from datamodules.columns.arrays.built_in import BuiltIn
from datamodules.columns.arrays.options import ValueOptions
from datamodules.columns.arrays.precision import judged_rows, loss_in, overflow_in, probed_rows, single_fault
from datamodules.columns.arrays.read.arrays import Array, row_bytes, steps_of
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.recipe import ArrayRecipe, Transform
from datamodules.index import fixed_ticket


@dataclass(frozen=True)
class Processing:
    """The fields are in the order in which the steps run."""

    transforms: Sequence[Transform]
    train_transforms: Sequence[Transform]
    standardize: bool | Sequence[str]
    pools_entries: bool
    """Whether all the entries of a name share one mean and one deviation."""
    by_series: bool
    """Whether each series has means and deviations of its own."""
    batch_transforms: Sequence[Transform]

    @classmethod
    def of(cls, options: ValueOptions) -> "Processing":
        """Take the steps from the options."""
        return cls(
            as_list(options.transforms),
            as_list(options.train_transform),
            options.standardize,
            options.standardize_over == "name",
            options.standardize_over == "series",
            as_list(options.batch_transforms),
        )

    def standardizes(self, name: str, is_float: bool) -> bool:
        """Whether `standardize` applies to an array."""
        return (self.standardize and is_float) if isinstance(self.standardize, bool) else name in self._standardized

    @cached_property
    def _standardized(self) -> frozenset[str]:
        return frozenset(() if isinstance(self.standardize, bool) else self.standardize)

    def before_cast(self) -> list[BuiltIn]:
        """Return the built-in transforms that run before the cast to float32. A user's batch transform comes after."""
        leading = takewhile(lambda transform: isinstance(transform, BuiltIn), self.batch_transforms)
        return [transform for transform in (*self.transforms, *leading) if isinstance(transform, BuiltIn)]

    def note_losses(self, source: ArraySource) -> None:
        """Add to the source's `losses` what the built-in transforms leave, and the cast to float32 still spoils."""
        arrays = source.outputs | source.inputs
        names = [name for name in sorted(source.precise) if not self.standardizes(name, True)]
        names = [name for name in names if _loss_in_single(steps_of(arrays[name]))]
        if not names or not are_built_in(self.transforms):
            return
        indices = probed_rows(len(source), sum(map(row_bytes, arrays.values())))
        recipe = ArrayRecipe(
            source,
            None,
            self.before_cast(),
            class_label=source.class_label,
            precise=source.precise,
            categorical=frozenset(source.spellings),
        )
        batch = recipe.transformed(fixed_ticket(indices, 0, len(indices)))
        for name in names:
            floats = [part[name] for part in batch[:2] if name in part and part[name].is_floating_point()]
            if loss := next(filter(None, (_loss_in_single(rows.numpy()) for rows in floats)), None):
                source.losses.append(single_fault(f"Even after the transforms, {name!r} in {source.origin}", loss))


def _loss_in_single(array: Array) -> str | None:
    return overflow_in(rows := judged_rows(array)) or loss_in(rows, np.float32)


def are_built_in(transforms: Sequence[Transform]) -> bool:
    """Whether none of these is a user's function."""
    return all(isinstance(transform, BuiltIn) for transform in transforms)
