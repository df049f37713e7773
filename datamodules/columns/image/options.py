"""The options of images, their checks, and what follows from them alone."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from datamodules import limits
from datamodules.checks import Checked, as_list, declared, is_number, numbers_in
from datamodules.columns.image.augment.crops import Centre, Size, as_size
from datamodules.columns.image.augment.policy_tables import load_policy
from datamodules.columns.image.preprocessing import Preprocessing, find_preprocessing
from datamodules.columns.image.resizing import Interpolation
from datamodules.errors import OptionError
from datamodules.index import Floats
from datamodules.storage.urls import parse_url

Flip = Literal["none", "horizontal", "vertical", "both"]


@dataclass(kw_only=True, eq=False, repr=False)
class ImageOptions(Checked):
    """The options that image DataModules and `ImageColumn` share."""

    preprocessing: str | None = None
    """A pretrained model of timm or Hugging Face, such as `timm/resnet18.a1_in1k`. Its `image_size`, `mean`, `std`,
    `interpolation` and `crop_pct` hold unless you give them. Grey images get three channels."""
    image_size: int | tuple[int, int] | None = None
    """The side of the images in a batch, or their height and width. By default, the data set's own size, or 224 for
    photographs."""
    interpolation: Interpolation | None = None
    """How images are resized: `bilinear` (the default), `bicubic`, `lanczos` or `nearest`."""
    crop_pct: float | None = None
    """Evaluate on the centre, which has this share of the short side, and train on crops that keep their proportions.
    By default your own images are squashed whole, and published photographs and `views` take 0.875."""
    bit_depth: int | None = None
    """The bits that 16-bit image files really use, such as 12. Their largest value is then white in every image."""
    normalize: bool = True
    """Subtract `mean` and divide by `std`. Otherwise pixels run from 0 to 1."""
    mean: list[float] | float | None = None
    """The mean of each channel, or of all, on the 0 to 1 scale. By default, the data set's."""
    std: list[float] | float | None = None
    """The standard deviation of each channel, or of all, on the 0 to 1 scale. By default, the data set's."""

    augment: bool = True
    """Apply the random crop and `flip` in training."""
    flip: Flip | None = None
    """Mirror half of the training images: `none`, `horizontal`, `vertical`, or `both`, each at even odds. By default
    `none`, but `horizontal` with `views`, and for a published data set whose usual recipe has it."""
    crop_scale: tuple[float, float] | float | None = None
    """The least and the most of an image's area that a training crop keeps, or the least alone. By default 0.75,
    0.08 with `views`, or a published data set's usual one. Small images then get such a crop in place of their padded
    one."""
    views: int | None = None
    """Augment each training image this many times, independently. Its batches are then (batch, views, C, H, W)."""
    policy: str | Path | list[Any] | None = declared(None, own_check=True)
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
    mixup_fn: Callable[..., Any] | None = declared(None, missed="in training")
    """Your own mixing, such as torchvision's `MixUp`: a function from a training batch's finished images and labels
    to new ones. The global generators are seeded for each batch, which holds unless `worker_mode` is thread."""
    train_transform: Callable[..., Any] | None = declared(None, missed="in training")
    """A function of each whole Pillow image, in place of the standard crop and flip. A float tensor that it returns
    is taken as normalised; an image or uint8 array is normalised afterwards. A tuple gives several views.
    A transform of albumentations can be given as it is."""
    eval_transform: Callable[..., Any] | None = None
    """The same for validation, test and prediction, in place of the built-in resize."""
    augment_on_device: bool = False
    """Send uint8 to the device, and flip, normalise, erase and mix there. Outside Trainer, pass each batch through
    `on_after_batch_transfer` yourself."""

    cache: bool = False
    """Decode photographs once into a memory-mapped file in `cache_dir`, shrunk to the size that evaluation needs.
    A split with a transform reads the whole photographs instead."""
    on_bad_image: Literal["error", "skip", "drop"] = "error"
    """Stop with the name of an image that cannot be read, or with `skip` check all images once and leave those out.
    `drop` is the same, as other families spell it."""


def check_images(options: ImageOptions, channels: int = 3, largest_crop: float = 1) -> None:
    """Refuse a wrong option. `largest_crop` is the limit of `crop_scale`."""
    options.require_whole(0, "cutout")
    options.require("bit_depth", options.bit_depth is None or 1 <= options.bit_depth <= 16, "from 1 to 16")
    _check_framing(options, largest_crop)
    for name in "mixup_alpha", "cutmix_alpha", "label_smoothing", "augment_on_device":
        if options.mixup_fn is not None:
            options.refuse(name, "`mixup_fn` mixes finished images and plain labels in the loader")
    if options.views:
        for name in "mixup_alpha", "cutmix_alpha", "mixup_fn":
            options.refuse(name, "`views` must each show one image")
    for name in "lighting", "mixup_alpha", "cutmix_alpha":
        options.require(name, getattr(options, name) >= 0, "a number from 0 up")
    for name in "random_erasing", "label_smoothing":
        options.require(name, 0 <= getattr(options, name) <= 1, "a number from 0 to 1")
    jitter = jitter_strengths(options)
    holds = jitter is not None and len(jitter) == 4 and jitter.min() >= 0 and jitter[3] <= 0.5
    options.require("color_jitter", holds, "a number from 0 up, or four with the last, for hue, at most 0.5")
    if options.policy is not None and not parse_url(options.policy):
        load_policy(options.policy)
    if options.normalize is False:
        for name in "mean", "std":
            options.refuse(name, "`normalize` is off")
    check_channels(options, channels)
    if options.cache and options.train_transform is not None and options.eval_transform is not None:
        warnings.warn(
            "`cache` is ignored: it holds shrunk images, and `train_transform` and `eval_transform` get whole "
            "ones. Turn it off, or use the built-in crops.",
            stacklevel=2,
        )


def _check_framing(options: ImageOptions, largest_crop: float) -> None:
    options.require_whole(1, "views")
    holds = all(side > 0 for side in as_list(options.image_size))
    options.require("image_size", holds, "a whole number from 1 up, or two for the height and the width")
    pixels = math.prod(map(int, as_size(options.image_size))) if options.image_size else 0
    options.require("image_size", pixels <= limits.IMAGE.most, f"at most {limits.IMAGE} in all")
    share = options.crop_pct
    options.require("crop_pct", share is None or 0 < share <= 1, "above 0 and at most 1")
    if options.crop_scale is not None:
        areas = numbers_in([options.crop_scale, 1] if is_number(options.crop_scale) else options.crop_scale)
        holds = areas is not None and len(areas) == 2 and 0 < areas[0] <= areas[1] <= largest_crop
        options.require("crop_scale", holds, f"the least and the most area, above 0 and up to {largest_crop:g}")
    if not options.augment or options.train_transform is not None:
        reason = "`train_transform` takes the place of the crop and flip" if options.augment else "`augment` is off"
        options.refuse("crop_scale", reason)
        if options.flip != "none":
            options.refuse("flip", reason)
    if options.eval_transform is not None and options.crop_scale is None:  # With that, it shapes the training crop.
        options.refuse("crop_pct", "`eval_transform` takes the crop's place")
    if (model := of_model(options)) and any(getattr(options, name) is None for name in model.needs):
        raise OptionError(
            f"`preprocessing` is {options.preprocessing!r}, whose own steps ours are not known to match. Give "
            f"{' and '.join(f'`{name}`' for name in model.needs)}: a function from a Pillow image to the model's "
            "pixels, such as `processor(image, return_tensors='pt').pixel_values[0]`. On the command line, where "
            "`--model.pretrained` sets `preprocessing`, name it as in `--data.eval_transform my_module.pixels`."
        )


def of_model(options: ImageOptions) -> Preprocessing | None:
    """Return the defaults that `preprocessing` gives."""
    return None if options.preprocessing is None else find_preprocessing(options.preprocessing)


def given_size(options: ImageOptions) -> Size | None:
    """Return the height and width that `image_size` or `preprocessing` asks for."""
    model = of_model(options)
    return as_size(options.image_size) if options.image_size else model and model.image_size


def resizing(options: ImageOptions) -> Interpolation:
    """Return the interpolation in use."""
    return options.interpolation or (model.interpolation if (model := of_model(options)) else "bilinear")


def crop_areas(scale: Any) -> tuple[float, float] | None:
    """Return a `crop_scale` as the least and the most area."""
    return None if scale is None else (float(scale[0]), float(scale[1])) if np.ndim(scale) else (scale, 1)


def given_centre(options: ImageOptions, size: Size) -> Centre | None:
    """Return evaluation's crop, if `crop_pct` or `preprocessing` asks for one."""
    model = of_model(options)
    if (share := options.crop_pct or (model and model.crop_pct)) is None:
        return None
    centre = Centre.keeping(share, size)
    return centre._replace(squash=model.squash, rounds_down=model.rounds_down) if model else centre


def check_channels(options: ImageOptions, channels: int) -> None:
    """Check the options that depend on whether the images have colour."""
    channels = 3 if options.preprocessing else channels
    for name in "mean", "std":
        if (value := getattr(options, name)) is not None:
            numbers = numbers_in(np.atleast_1d(value))
            options.require(name, numbers is not None and len(numbers) in (1, channels), f"1 or {channels} numbers")
            options.require(name, name == "mean" or bool(np.all(np.asarray(numbers) > 0)), "above 0")
    if channels != 3:
        options.refuse("lighting", "its images are grey")


def jitter_strengths(options: ImageOptions) -> Floats | None:
    """Return the strengths for brightness, contrast, saturation and hue."""
    jitter: Any = options.color_jitter
    return numbers_in([jitter] * 3 + [min(jitter / 2, 0.5)] if is_number(jitter) else jitter)
