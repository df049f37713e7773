"""The lengths of a split's clips, which `inspect` reports."""

from typing import Any, NamedTuple

import numpy as np

from datamodules.index import Floats, Ints


class Durations(NamedTuple):
    """What the headers say of each clip of a split. One that cannot be read lasts 0 s."""

    seconds: Floats
    rates: Ints
    channels: Ints
    """With `rates`, those of its file."""
    taken: float | None
    """The seconds that `duration` takes of each."""
    longest: float | None
    """The most seconds that the model takes, to which it pads all clips."""

    @property
    def too_long(self) -> np.ndarray:
        """Marks the clips that the model cannot take."""
        return self.seconds > (np.inf if self.taken or not self.longest else self.longest)

    def padding(self, batch_size: int) -> float:
        """Return the share of it in batches that take the clips in this order."""
        served = self.seconds[(self.seconds > 0) & ~self.too_long].clip(max=self.taken or np.inf)
        return padded_share(served, batch_size, self.longest or self.taken)

    def figures(self) -> dict[str, Any]:
        """Sum up those that can be read."""
        if not len(seconds := self.seconds[known := self.seconds > 0]):
            return {}
        return {
            "total_seconds": float(seconds.sum()),
            "least_seconds": float(seconds.min()),
            "median_seconds": float(np.median(seconds)),
            "longest_seconds": float(seconds.max()),
            "sample_rates": _counted(self.rates[known]),
            "channels": _counted(self.channels[known]),
        }


def padded_share(lengths: Ints | Floats, batch_size: int, width: float | None = None) -> float:
    """Return how much of the batches is padding, if they take these in order and pad to `width` or to their longest."""
    if not len(lengths):
        return 0.0
    starts = np.arange(0, len(lengths), batch_size)
    widths = np.full(len(starts), width) if width else np.maximum.reduceat(lengths, starts)
    return max(1 - float(lengths.sum()) / float(widths @ np.diff(starts, append=len(lengths))), 0.0)


def _counted(values: Ints) -> dict[str, int]:
    distinct, counts = np.unique(values, return_counts=True)
    return {str(distinct[place]): int(counts[place]) for place in np.argsort(-counts, kind="stable")}
