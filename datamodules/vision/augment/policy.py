"""AutoAugment-style policies. A policy is a list of sub-policies (sequences of steps) that images draw from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datamodules.index import Floats, Keys, uniform
from datamodules.vision.augment.operations import Operation


class Step(NamedTuple):
    """An operation that runs with some probability, at one of two equally likely magnitudes."""

    operation: Operation
    probability: float = 1
    magnitude: float = 0
    opposite: float = 0
    of_side: bool = False
    """Whether the magnitudes are fractions of the image's side, to be converted to whole pixels."""


class Policy:
    """Each image draws a sub-policy `rounds` times, and runs its steps in order."""

    def __init__(self, sub_policies: Sequence[Sequence[Step]], rounds: int = 1) -> None:
        longest = max(map(len, sub_policies))
        filled = [[*steps, *[Step(Operation.IDENTITY)] * (longest - len(steps))] for steps in sub_policies]
        self._table, self._rounds = np.array(filled, np.float64), rounds

    def draw(self, keys: Keys, height: int, width: int) -> Floats:
        """Return each sample's steps, for `apply_steps`."""
        chosen = (uniform(keys, "sub-policy", self._rounds).T * len(self._table)).astype(np.int64)
        operation, probability, magnitude, opposite, of_side = self._table[chosen].reshape(len(keys), -1, 5).T
        chance, coin, *place = uniform(keys, "policy", 4 * len(operation)).reshape(4, *operation.shape)
        magnitude = np.where(coin < 0.5, magnitude, opposite)
        pixels = np.trunc(magnitude * np.where(operation == Operation.TRANSLATE_Y, height, width))
        return np.array([operation * (chance < probability), np.where(of_side, pixels, magnitude), *place]).T
