"""The global order of an epoch: one sequence of sample indices, whatever the number of ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from datamodules.index.arrays import Floats, Indices, Ints, pick
from datamodules.index.keys import derive, hashes, to_unit
from datamodules.index.permutation import Permutation
from datamodules.index.strata import apportion, draw_from_classes, interleave, shuffle_each_class, sort_by_class

Lookup = Callable[[Ints], Ints]
"""Maps positions in an epoch to the indices of the samples there."""


class Order(ABC):
    """Arranges samples for each epoch, as a pure function of the seed and the epoch."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of positions, which is the same in every epoch."""

    @abstractmethod
    def arrange(self, seed: int, epoch: int) -> Lookup:
        """Return the epoch's order."""


@dataclass(eq=False)
class SequentialOrder(Order):
    """Index order."""

    indices: Indices

    def __len__(self) -> int:
        return len(self.indices)

    def arrange(self, seed: int, epoch: int) -> Lookup:
        return partial(pick, self.indices)


class ShuffledOrder(SequentialOrder):
    """Each sample once, by a keyed bijection that lists nothing."""

    def arrange(self, seed: int, epoch: int) -> Lookup:
        permutation = Permutation(len(self), derive(seed, epoch, "order"))
        return lambda positions: pick(self.indices, permutation.take(positions))


@dataclass(eq=False)
class StratifiedOrder(SequentialOrder):
    """Each sample once, with every window near the class shares."""

    labels: Ints

    def arrange(self, seed: int, epoch: int) -> Lookup:
        key = derive(seed, epoch, "order")
        spread = interleave(np.bincount(self.labels), key)
        return pick(self.indices, shuffle_each_class(self.labels, key)[spread]).take


@dataclass(eq=False)
class ClassShareOrder(Order):
    """`size` draws, with every window near `shares`. A class goes through all its samples before any repeats."""

    indices: Indices
    labels: Ints
    shares: Floats
    size: int

    @classmethod
    def balanced(cls, indices: Indices, labels: Ints, size: int) -> "ClassShareOrder":
        """Give equal shares to the classes that have samples."""
        return cls(indices, labels, (np.bincount(labels) > 0).astype(np.float64), size)

    def __len__(self) -> int:
        return self.size

    def arrange(self, seed: int, epoch: int) -> Lookup:
        key = derive(seed, epoch, "order")
        quotas = apportion(self.size, self.shares, key)
        return pick(self.indices, draw_from_classes(self.labels, quotas, key)[interleave(quotas, key)]).take


@dataclass(eq=False)
class SampleWeightOrder(StratifiedOrder):
    """Each sample as often as its weight earns, rounded up or down at random, with its repeats spread out."""

    weights: Floats

    def arrange(self, seed: int, epoch: int) -> Lookup:
        key, size = derive(seed, epoch, "order"), len(self)
        # Systematic sampling: evenly spaced marks on the summed weights. Each class is one stretch of
        # the line, so its total is right to within one draw too.
        line = shuffle_each_class(self.labels, key)
        reach = np.cumsum(self.weights[line])
        offset = to_unit(hashes(derive(key, "offset"), np.arange(1)))
        marks = np.minimum(reach / reach[-1] * size + offset, size).astype(np.int64)
        copies = np.diff(marks, prepend=0)
        drawn = np.repeat(line, copies)[interleave(copies, derive(key, "copies"))]
        labels = self.labels[drawn]
        return pick(self.indices, drawn[sort_by_class(labels)][interleave(np.bincount(labels), key)]).take


@dataclass(eq=False)
class MixedOrder(Order):
    """As many draws as all parts hold, with every window near `shares`. Each part cycles through its own order."""

    parts: Sequence[Order]
    shares: Floats

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def arrange(self, seed: int, epoch: int) -> Lookup:
        key = derive(seed, epoch, "mix")
        quotas = apportion(len(self), self.shares, key)
        drawn = [
            part.arrange(derive(key, number), cycle)(np.arange(min(len(part), quota - start)))
            for number, (part, quota) in enumerate(zip(self.parts, quotas.tolist(), strict=True))
            if quota
            for cycle, start in enumerate(range(0, quota, len(part)))
        ]
        return np.concatenate(drawn)[interleave(quotas, key)].take
