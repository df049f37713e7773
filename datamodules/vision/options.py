"""The options of every image DataModule."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from datamodules.core import BaseDataModule, is_number, numbers_in
from datamodules.index import Floats
from datamodules.vision.augment.policy_tables import load_policy

NOTHING_TO_DOWNLOAD = {"mirror": "nothing is downloaded"}
"""For `inapplicable`."""


@dataclass(kw_only=True, eq=False, repr=False)
class ImageOptions(BaseDataModule):
    """Holds the image options as the user gave them, and refuses wrong ones."""

    download: bool = True
    """Download the data set if `data_dir` lacks it and it has a host."""
    mirror: str | None = None
    """The URL of a folder that holds the data set's archives, to try before the official host."""
    image_size: int | None = None
    """The side of the square images in a batch. By default, the data set's own size, or 224 for photographs."""
    normalize: bool = True
    """Subtract `mean` and divide by `std`. Otherwise pixels run from 0 to 1."""
    mean: list[float] | float | None = None
    """The mean of each channel, or of all, on the 0 to 1 scale. By default, the data set's."""
    std: list[float] | float | None = None
    """The standard deviation of each channel, or of all, on the 0 to 1 scale. By default, the data set's."""

    augment: bool = True
    """Apply the data set's standard random crop and flip in training."""
    policy: str | Path | list[Any] | None = None
    """An augmentation policy: `autoaugment_cifar10`, `autoaugment_imagenet`, `autoaugment_svhn`, `randaugment`,
    `trivialaugment`, or a list or JSON file of sub-policies, each a list of [operation, probability, level]."""
    color_jitter: list[float] | float = 0
    """How far brightness, contrast and saturation may change, with half of it for hue (0.4 is usual), or all four."""
    lighting: float = 0
    """The standard deviation of PCA lighting noise (0.1 is usual)."""
    cutout: int = 0
    """The side, in pixels, of a random square that is zeroed in each training image; 0 for none."""
    random_erasing: float = 0
    """The probability that a random rectangle of a training image is zeroed (0.25 is usual)."""
    mixup_alpha: float = 0
    """Blend each training image with another, by a weight from Beta(alpha, alpha). Labels become soft."""
    cutmix_alpha: float = 0
    """Paste a box of another image into each, with a share from Beta(alpha, alpha). Labels become soft."""
    label_smoothing: float = 0
    """The share of each training label that is spread over all classes. Labels become soft."""
    train_transform: Callable[..., Any] | None = None
    """A function of each whole Pillow image, in place of the standard crop and flip. A float tensor that it returns
    is taken as normalised; an image or uint8 array is normalised afterwards. A tuple gives several views.
    A transform of albumentations can be given as it is."""
    eval_transform: Callable[..., Any] | None = None
    """The same for validation, test and prediction, in place of the resize and centre crop."""
    augment_on_device: bool = False
    """Send uint8 to the device, and flip, normalise, erase and mix there. Outside Trainer, pass each batch through
    `on_after_batch_transfer` yourself."""

    cache: bool = False
    """Decode photographs once into a memory-mapped file in `cache_dir`, shrunk to the size that evaluation needs.
    A split with a transform reads the whole photographs instead."""
    on_bad_image: Literal["error", "skip"] = "error"
    """Stop with the name of an image that cannot be read, or check all images once and leave those out."""

    def check_options(self) -> None:
        super().check_options()
        self.require_whole(0, "cutout")
        self.require_whole(1, "image_size")
        self.require_callable("train_transform", "eval_transform")
        self.require("on_bad_image", self.on_bad_image in ("error", "skip"), "error or skip")
        self.require_url("mirror")
        for name in "lighting", "mixup_alpha", "cutmix_alpha":
            self.require(name, is_number(getattr(self, name)) and getattr(self, name) >= 0, "a number from 0 up")
        for name in "random_erasing", "label_smoothing":
            self.require(name, is_number(getattr(self, name)) and 0 <= getattr(self, name) <= 1, "a number from 0 to 1")
        jitter = self.jitter_strengths()
        holds = jitter is not None and len(jitter) == 4 and jitter.min() >= 0 and jitter[3] <= 0.5
        self.require("color_jitter", holds, "a number from 0 up, or four with the last, for hue, at most 0.5")
        if self.policy is not None:
            load_policy(self.policy)
        for name in ("mean", "std") * (not self.normalize):
            self.refuse(name, "`normalize` is off")
        if self.augment_on_device:
            self.refuse("collate_fn", "with `augment_on_device`, samples are not finished until they are on the device")

    def check_channels(self, channels: int) -> None:
        """Check the options that depend on whether the images have colour."""
        for name in "mean", "std":
            if (value := getattr(self, name)) is not None:
                numbers = numbers_in(np.atleast_1d(value))
                self.require(name, numbers is not None and len(numbers) in (1, channels), f"1 or {channels} numbers")
                self.require(name, name == "mean" or bool(np.all(np.asarray(numbers) > 0)), "above 0")
        if channels != 3:
            self.refuse("lighting", "its images are grey")

    def jitter_strengths(self) -> Floats | None:
        """Return the strengths for brightness, contrast, saturation and hue."""
        jitter: Any = self.color_jitter
        return numbers_in([jitter] * 3 + [min(jitter / 2, 0.5)] if is_number(jitter) else jitter)
