"""Interleave corpora by weight. Any position can be looked up without computing those before it."""

from collections.abc import Iterator, Sequence

import numpy as np

from datamodules.index.vectors import Ints


class Blend:
    """An endless sequence of corpus numbers. In any stretch, each corpus's count is within 3 of its ideal share.

    The corpora form a binary tree, whose every fork splits them into two sides of about equal weight. A fork assigns
    its positions to its sides with an error under 1 in any stretch. A corpus inherits that error in proportion to its
    share of its side's weight. From the leaf up, those shares are at most 1, 1, 1/2, 1/4 and so on, which add up to
    less than 3.
    """

    def __init__(self, weights: Sequence[float], corpora: Sequence[int] | None = None) -> None:
        corpora = range(len(weights)) if corpora is None else corpora
        self._corpus, self._fork = corpora[0], None
        if len(corpora) > 1:
            sides: tuple[list[int], list[int]] = [], []
            loads = [0.0, 0.0]
            for corpus in sorted(corpora, key=lambda corpus: -weights[corpus]):
                side = int(loads[1] < loads[0])
                sides[side].append(corpus)
                loads[side] += weights[corpus]
            light = int(loads[1] <= loads[0])
            self._fork = loads[light] / sum(loads), Blend(weights, sides[light]), Blend(weights, sides[1 - light])

    def deal(self, positions: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """Assign positions to corpora.

        For each corpus that is drawn, yield its number, the indices into `positions` that draw it, and how often it was
        drawn before each of those positions.
        """
        return self._deal(np.arange(len(positions)), positions)

    def counts(self, length: int) -> dict[int, int]:
        """Return how often each corpus is drawn in the first `length` positions."""
        if self._fork is None:
            return {self._corpus: length}
        share, light, heavy = self._fork
        drawn = int(length * share + 0.5)
        return light.counts(drawn) | heavy.counts(length - drawn)

    def _deal(self, slots: Ints, counts: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        if not len(slots):
            return
        if self._fork is None:
            yield self._corpus, slots, counts
            return
        share, light, heavy = self._fork
        before = (counts * share + 0.5).astype(np.int64)
        turn = ((counts + 1) * share + 0.5).astype(np.int64) > before
        yield from light._deal(slots[turn], before[turn])
        yield from heavy._deal(slots[~turn], (counts - before)[~turn])
