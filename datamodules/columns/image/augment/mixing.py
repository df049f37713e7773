"""Mixup, CutMix and label smoothing, and a user's own mixing."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from datamodules.columns.image.augment.boxes import square_boxes, within
from datamodules.columns.image.augment.step import Fields, ImageStep
from datamodules.errors import OptionError
from datamodules.generators import seeded
from datamodules.generators.own import own_seeding
from datamodules.index import Keys, derive, uniform
from datamodules.loader import BufferPool


class MixDraws(NamedTuple):
    """A row for each sample, as arrays or as tensors."""

    own: Any
    """The weight of the sample's own pixels outside its box."""
    boxes: Any
    """Where the partner's pixels replace its own."""


@dataclass(frozen=True)
class Mixing(ImageStep):
    """Each sample draws its own weight, and is paired with the batch reversed.

    With both alphas set, each gets mixup or CutMix at even odds.
    """

    num_classes: int
    mixup_alpha: float = 0
    cutmix_alpha: float = 0
    smoothing: float = 0
    _buffers: BufferPool = field(default_factory=BufferPool, init=False, repr=False, compare=False)

    def draw(self, keys: Keys, height: int, width: int) -> MixDraws:
        """Return the parameters for each key."""
        from scipy.special import betaincinv

        coin, quantile, *centre = uniform(keys, "mixing", 4)
        cut = coin < (0.5 if self.mixup_alpha and self.cutmix_alpha else bool(self.cutmix_alpha))
        alpha = np.where(cut, self.cutmix_alpha, self.mixup_alpha)
        weight = betaincinv(alpha, alpha, quantile) if alpha.all() else np.ones(len(keys))
        sides = (np.sqrt(1 - weight) * cut * [[height], [width]]).astype(np.int64)
        boxes = square_boxes(np.array(centre), sides, height, width)
        return MixDraws(np.where(cut, 1, weight).astype(np.float32), boxes.T.copy())

    def apply(self, fields: Fields, draws: Sequence[Any]) -> None:
        """Replace the images by mixed ones, and the class numbers by soft labels."""
        tensors = MixDraws(*map(torch.as_tensor, draws))
        fields["image"], fields["targets"] = self.mix(fields["image"], fields["targets"], tensors)

    def mix(self, images: torch.Tensor, labels: torch.Tensor, draws: MixDraws) -> tuple[torch.Tensor, torch.Tensor]:
        """Return mixed images and soft labels. The labels follow the pixels that were really swapped."""
        if self.mixup_alpha or self.cutmix_alpha:
            weights = draws.own[:, None, None, None].to(images.dtype)
            if self.cutmix_alpha:
                weights = weights * ~within(draws.boxes, images)
            images = self._reversed(images).lerp_(images, weights)
        top, bottom, left, right = draws.boxes.T
        own = draws.own * (1 - ((bottom - top) * (right - left)).float() / images[0, 0].numel())
        targets = torch.nn.functional.one_hot(labels, self.num_classes).float() * (1.0 - self.smoothing)
        targets += self.smoothing / self.num_classes
        return images, targets.flip(0).lerp_(targets, own[:, None].to(targets.dtype))

    def _reversed(self, images: torch.Tensor) -> torch.Tensor:
        if not images.is_cpu or images.dtype != torch.float32:
            return images.flip(0)
        out = self._buffers.take(images.shape)
        out[:] = images.numpy()[::-1]
        return torch.from_numpy(out)


@dataclass(frozen=True)
class OwnMixing(ImageStep):
    """Calls `mixup_fn` with the random generators seeded for this batch."""

    function: Callable[..., Any]

    def draw(self, keys: Keys, height: int, width: int) -> int:
        """Return the batch's seed."""
        return derive(int(keys[0]), "mixup_fn")

    def apply(self, fields: Fields, draws: int) -> None:
        """Replace the images and the targets by what the function returns."""
        with seeded(draws), (own_seeding(self.function) or nullcontext)(draws):
            try:
                mixed = self.function(fields["image"], fields["targets"])
            except AssertionError as error:
                if len(fields["image"]) % 2 == 0:
                    raise
                raise OptionError(
                    f"`mixup_fn` fails on a batch of {len(fields['image'])} ({error}). If it needs an even number, as "
                    "timm's does, set `drop_last` and an even batch size."
                ) from error
        if not isinstance(mixed, tuple | list) or len(mixed) != 2:
            raise OptionError(f"`mixup_fn` must return the images and the labels, not {repr(mixed)[:60]}.")
        fields["image"], fields["targets"] = mixed
