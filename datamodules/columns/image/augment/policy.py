"""AutoAugment-style policies. A policy is a list of sub-policies (sequences of steps) that images draw from.

The named ones are AutoAugment, RandAugment and TrivialAugment, with torchvision's magnitudes.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from datamodules.columns.image.augment.operations import Operation
from datamodules.index import Floats, Keys, uniform

NAMES = "autoaugment_cifar10, autoaugment_imagenet, autoaugment_svhn, randaugment, trivialaugment"

_DRAWN_FROM = [Operation(number) for number in range(Operation.INVERT)]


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


class _Range(NamedTuple):
    """The magnitude of each kind of operation at full strength."""

    shear: float = 0.3
    translate: float = 150 / 331
    rotate: float = 30
    enhance: float = 0.9
    bits_lost: int = 4
    translate_in_pixels: bool = False


_WIDE = _Range(0.99, 32, 135, 0.99, 6, True)


def named_policy(name: str) -> Policy | None:
    """Return the policy of this name, in any letter case and with any separators."""
    name = re.sub(r"^autoaug(ment)?", "", re.sub(r"[-_: ]", "", name.lower()))
    if name == "randaugment":
        return Policy([[_step(operation, 1, 9 / 30, _Range())] for operation in _DRAWN_FROM], rounds=2)
    if name in ("trivialaugment", "trivialaugmentwide"):
        return Policy([[_step(operation, 1, level / 30, _WIDE)] for operation in _DRAWN_FROM for level in range(31)])
    if name not in ("cifar10", "imagenet", "svhn"):
        return None
    from torchvision.transforms import AutoAugment, AutoAugmentPolicy

    operations = {operation.name.replace("_", ""): operation for operation in Operation}
    sub_policies = [
        [_step(operations[step.upper()], probability, (level or 0) / 9, _Range()) for step, probability, level in steps]
        for steps in AutoAugment(AutoAugmentPolicy(name)).policies
    ]
    return Policy(sub_policies)


def _step(operation: Operation, probability: float, strength: float, strongest: _Range) -> Step:
    if operation in (Operation.POSTERIZE, Operation.SOLARIZE):
        level = 8 - round(strength * strongest.bits_lost) if operation == Operation.POSTERIZE else 255 * (1 - strength)
        return Step(operation, probability, level, level)
    if operation in (Operation.TRANSLATE_X, Operation.TRANSLATE_Y):
        shift = int(strength * strongest.translate) if strongest.translate_in_pixels else strength * strongest.translate
        return Step(operation, probability, shift, -shift, of_side=not strongest.translate_in_pixels)
    if operation <= Operation.ROTATE:
        amount = strength * (strongest.rotate if operation == Operation.ROTATE else strongest.shear)
        return Step(operation, probability, amount, -amount)
    return Step(operation, probability, 1 + strength * strongest.enhance, 1 - strength * strongest.enhance)
