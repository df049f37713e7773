"""Compute mean and standard deviation incrementally: measure chunks, and add the results."""

from dataclasses import dataclass

import numpy as np

from datamodules.index import Floats


@dataclass(frozen=True)
class Moments:
    """For each channel: the count of finite values, their mean, and `spread`, their sum of squared deviations."""

    count: Floats
    mean: Floats
    spread: Floats

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        """Measure an array of shape (channels, ...). Complex values count by their modulus."""
        rows = np.array(np.abs(values) if values.dtype.kind == "c" else values, np.float64, order="C")
        rows = rows.reshape(len(rows), -1)
        count = np.full(len(rows), float(rows.shape[1]))
        if values.dtype.kind in "fc" and (odd := ~np.isfinite(rows)).any():
            count -= odd.sum(axis=1)
            rows[odd] = 0
            mean = rows.sum(axis=1) / np.maximum(count, 1)
            return cls(count, mean, np.square(np.where(odd, 0, rows - mean[:, None])).sum(axis=1))
        mean = rows.sum(axis=1) / np.maximum(count, 1)
        rows -= mean[:, None]
        return cls(count, mean, np.einsum("ij,ij->i", rows, rows))

    @classmethod
    def of_bytes(cls, histograms: np.ndarray) -> "Moments":
        """Measure pixels, on the 0 to 1 scale, from each channel's 256-bin histogram."""
        levels, count = np.arange(256) / 255, histograms.sum(axis=1).astype(np.float64)
        mean = (histograms * levels).sum(axis=1) / count
        return cls(count, mean, (histograms * np.square(levels - mean[:, None])).sum(axis=1))

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return Moments(count, self.mean + gap * share, self.spread + other.spread + gap * gap * self.count * share)

    @property
    def std(self) -> Floats:
        """The population standard deviation."""
        return np.sqrt(self.spread / np.maximum(self.count, 1))
