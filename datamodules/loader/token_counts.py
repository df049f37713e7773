"""The lengths of a split's texts, which `inspect` reports."""

from typing import NamedTuple

import numpy as np

from datamodules.index import Ints, Permutation, best_fit
from datamodules.loader.durations import padded_share


class TokenCounts(NamedTuple):
    """The tokens in each sample of a split."""

    whole: Ints
    served: Ints
    """How many of them reach the model."""
    scored: Ints | None
    """How many of those carry loss, if the samples are conversations."""
    limit: int

    def figures(self, batch_size: int) -> dict[str, float]:
        """Sum them up. Shares are from 0 to 1, and the padding is that of batches in a random order."""
        served = self.served[self.served > 0]
        shuffled, total = served[Permutation(len(served), 0).take(np.arange(len(served)))], int(served.sum())
        figures = {
            "median": float(np.median(self.whole)),
            "longest": int(self.whole.max()),
            "samples_cut": int(((self.served > 0) & (self.served < self.whole)).sum()),
            "samples_left_out": len(self.served) - len(served),
            "share_lost": 1 - total / int(self.whole.sum()),
            "share_padded": padded_share(shuffled, batch_size),
        }
        if self.scored is None:
            return figures
        rows = int(best_fit(served, self.limit).max()) + 1
        return figures | {
            "share_padded_if_packed": 1 - total / (rows * self.limit),
            "share_scored": int(self.scored.sum()) / total,
        }
