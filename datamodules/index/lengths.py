"""An order in which each step holds samples of similar length. It sorts one pool of steps at a time."""

from dataclasses import dataclass

import numpy as np

from datamodules.index.keys import derive, hashes
from datamodules.index.orders import EarlierBatches, Lookup, Order
from datamodules.index.permutation import shuffled
from datamodules.index.steps import plan_steps
from datamodules.index.strata import sort_by_class
from datamodules.index.vectors import Floats, Ints

POOL = 256
"""The most steps whose samples are sorted together."""
_LEAST_DRIFT, _PLACES_PER_DRIFT = 3, 48


@dataclass(eq=False)
class LengthOrder(Order):
    """Cuts another order into pools, and deals each pool's samples into its steps by length.

    It depends on the global batch, but neither on the ranks nor on `drop_last`. `lengths` has one for each sample of
    the source.
    """

    inner: Order
    lengths: Ints | Floats
    global_batch: int
    earlier_batches: EarlierBatches = ()

    def __len__(self) -> int:
        return len(self.inner)

    def arrange(self, seed: int, epoch: int) -> Lookup:
        lookup, start = self.inner.arrange(seed, epoch), 0
        earlier = [(end, batch) for when, end, batch in self.earlier_batches if when == epoch]
        # What was consumed at another batch size stays where it was, and only the rest is grouped again.
        for end, batch in *earlier, (len(self), self.global_batch):
            if start < len(self):
                key = derive(seed, epoch, "lengths", start)
                lookup = _Pools(lookup, self.lengths, start, len(self), batch, key).take
            start = end
        return lookup


class _Pools:
    """Groups the positions from `start` to `stop`. It keeps the pools that it was last asked about."""

    def __init__(self, inner: Lookup, lengths: Ints | Floats, start: int, stop: int, batch: int, key: int) -> None:
        self._inner, self._lengths, self._start, self._key = inner, lengths, start, key
        self._steps = plan_steps(stop - start, batch, 1, training=True)
        count = -(-len(self._steps) // POOL)
        self._first_steps = np.arange(count + 1) * len(self._steps) // count
        self._bounds = start + self._steps.bounds(self._first_steps)
        self._kept = 0, np.empty(0, np.int64)

    def take(self, positions: Ints) -> Ints:
        """Return the samples at these positions. Its cost is that of the pools from the first of them to the last."""
        if not len(positions):
            return positions
        low, high, (start, samples) = int(positions.min()), int(positions.max()), self._kept
        if not start <= low <= high < start + len(samples):
            start, samples = self._kept = self._around(low, high)
        return samples.take(positions - start)

    def _around(self, low: int, high: int) -> tuple[int, Ints]:
        first, last = (self._bounds.searchsorted([low, high], "right") - 1).tolist()
        start = low if first < 0 else int(self._bounds[first])
        samples = self._inner(np.arange(start, self._bounds[last + 1]))
        for pool in range(max(first, 0), last + 1):
            own = slice(*self._bounds[pool : pool + 2] - start)
            samples[own] = self._grouped(samples[own], pool)
        return start, samples

    def _grouped(self, samples: Ints, pool: int) -> Ints:
        key, steps = derive(self._key, pool), np.arange(self._first_steps[pool], self._first_steps[pool + 1] + 1)
        sizes, steps = np.diff(self._steps.bounds(steps)), steps[:-1]
        # The epoch's short last steps get neighbouring lengths, since `drop_last` or many ranks cut them otherwise.
        lots = hashes(derive(key, "steps"), np.minimum(steps, self._steps.full))
        turns = np.lexsort((hashes(derive(key, "last steps"), steps), lots))
        step_of = np.empty(len(samples), np.int64)
        step_of[_roughly_sorted(self._lengths[samples], derive(key, "drift"))] = turns.repeat(sizes[turns])
        mixed = shuffled(len(samples), key)  # So that each rank gets long and short ones of its step.
        return samples[mixed[sort_by_class(step_of[mixed])]]


def _roughly_sorted(lengths: Ints | Floats, key: int) -> Ints:
    """Return an argsort, longest first, in which each drifts some places, or the same samples would always meet.

    The drift grows with the place: the longest lie furthest apart, so mixing them would cost the most padding.
    """
    places = np.arange(len(lengths))
    draws = (hashes(key, places) >> np.uint64(48)).view(np.int64)
    drifted = (places * _PLACES_PER_DRIFT << 16) + draws * (places + _LEAST_DRIFT * _PLACES_PER_DRIFT)
    return np.argsort(lengths, kind="stable")[::-1][np.argsort(drifted, kind="stable")]
