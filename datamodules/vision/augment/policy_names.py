"""The named policies: AutoAugment, RandAugment and TrivialAugment, with torchvision's magnitudes."""

import re
from typing import NamedTuple

from datamodules.vision.augment.operations import Operation
from datamodules.vision.augment.policy import Policy, Step

NAMES = "autoaugment_cifar10, autoaugment_imagenet, autoaugment_svhn, randaugment, trivialaugment"

_DRAWN_FROM = [Operation(number) for number in range(Operation.INVERT)]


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
    return Policy(
        [
            [
                _step(operations[step.upper()], probability, (level or 0) / 9, _Range())
                for step, probability, level in steps
            ]
            for steps in AutoAugment(AutoAugmentPolicy(name)).policies
        ]
    )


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
