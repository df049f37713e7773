"""What one rank reads at each step: a pure function of (seed, epoch, position)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from datamodules.index.arrays import Ints, Keys, ranges
from datamodules.index.keys import derive, hashes
from datamodules.index.orders import Order
from datamodules.index.steps import Steps, plan_steps, rank_slices

_SAMPLES_AT_ONCE = 16384  # Looked up and hashed together, which spares each batch NumPy's cost a call.


class Place(NamedTuple):
    """A point in training: `position` samples of the epoch's global order are consumed."""

    epoch: int = 0
    position: int = 0


class Ticket(NamedTuple):
    """All that is needed to make one rank's batch, in any thread or process."""

    indices: Ints
    """The samples, as their source numbers them."""
    keys: Keys
    """A key for each sample's random draws."""
    after: Place
    """The place reached once every rank has had this step."""


@dataclass(frozen=True)
class Schedule:
    """One rank's share of an order."""

    order: Order
    global_batch: int
    seed: int = 0
    rank: int = 0
    ranks: int = 1
    training: bool = False
    drop_last: bool = False

    def __len__(self) -> int:
        return len(self._whole_epoch)

    @property
    def epoch_samples(self) -> int:
        """How many samples all ranks consume in an epoch."""
        return self._whole_epoch.bound(len(self))

    def steps_from(self, position: int) -> Steps:
        """Return the steps left in an epoch. They are cut anew if another batch size led to `position`."""
        steps = self._whole_epoch.starting_at(position) if position else self._whole_epoch
        return replace(self._plan(max(len(self.order) - position, 0)), start=position) if steps is None else steps

    def advance(self, place: Place, count: int) -> Place:
        """Return the place `count` steps on. An epoch's last step ends at its end, not at the next one's start."""
        left = self.steps_from(place.position)
        if count <= len(left):
            return Place(place.epoch, left.bound(count))
        cycles, step = divmod(count - len(left) - 1, len(self))
        return Place(place.epoch + 1 + cycles, self._whole_epoch.bound(step + 1))

    def rolled_over(self, place: Place) -> Place:
        """Return `place`, or the next epoch's start if no step is left there."""
        return place if len(self.steps_from(place.position)) else Place(place.epoch + 1)

    def tickets(self, place: Place) -> Iterator[Ticket]:
        """Yield this rank's batches from `place` to the end of its epoch."""
        steps = self.steps_from(place.position)
        lookup = self.order.arrange(self.seed, place.epoch)
        key = derive(self.seed, place.epoch, "samples")
        stride = max(_SAMPLES_AT_ONCE * self.ranks // self.global_batch, 1)
        for first in range(0, len(steps), stride):
            bounds = steps.bounds(np.arange(first, min(first + stride, len(steps)) + 1))
            starts, lengths = rank_slices(bounds, self.rank, self.ranks)
            positions = ranges(starts, lengths)
            indices, keys = lookup(positions), hashes(key, positions)
            low = 0
            for high, reached in zip(np.cumsum(lengths).tolist(), bounds[1:].tolist(), strict=True):
                yield Ticket(indices[low:high], keys[low:high], Place(place.epoch, reached))
                low = high

    @cached_property
    def _whole_epoch(self) -> Steps:
        return self._plan(len(self.order))

    def _plan(self, size: int) -> Steps:
        return plan_steps(size, self.global_batch, self.ranks, training=self.training, drop_last=self.drop_last)
