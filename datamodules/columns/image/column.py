"""The column of images: it chooses the steps that its options and its data set's facts call for."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Protocol, cast

import numpy as np
import torch
from numpy.typing import NDArray

from datamodules.columns.column import Column
from datamodules.columns.image.augment.colour import jitter_steps
from datamodules.columns.image.augment.crops import Centre, Size
from datamodules.columns.image.augment.mixing import Mixing, OwnMixing
from datamodules.columns.image.augment.normalizing import CropAndNormalize
from datamodules.columns.image.augment.policy_tables import load_policy
from datamodules.columns.image.augment.step import ImageStep, PixelOperations
from datamodules.columns.image.framing import Cropped, Framing, Resized, Transformed
from datamodules.columns.image.image_array import ImageArray
from datamodules.columns.image.options import (
    ImageOptions,
    check_images,
    crop_areas,
    given_centre,
    given_size,
    jitter_strengths,
    of_model,
    resizing,
)
from datamodules.columns.image.photo_cache import PhotoCache
from datamodules.columns.image.photo_passes import PhotoPasses
from datamodules.columns.image.photos import IMAGES, Decoding, ImageFiles, Photos
from datamodules.columns.image.pictures import Picture
from datamodules.columns.image.recipe import ImageRecipe
from datamodules.columns.image.transform_checks import Output, complaints, own_output, transformed_output
from datamodules.columns.image.usual import ImageFacts, flip_of, photo_areas, photo_centre
from datamodules.index import Floats, Ints, Keys, as_array
from datamodules.loader import Source, Split, own_targets
from datamodules.rows import Files, WantedFiles
from datamodules.rules import refuse

SOFT_LABELS = "mixup_alpha", "cutmix_alpha", "label_smoothing"
"""The options that make class numbers into shares."""


class OneSize(Protocol):
    """A source whose images all have one shape."""

    def stacked(self, indices: Ints) -> NDArray[np.uint8]:
        """Return these images as one NCHW array."""


@dataclass(eq=False)
class ImageColumn(ImageOptions, Column):
    """Image files, as float32 NCHW. Training takes a random crop, and evaluation the whole image."""

    name: str | None = field(default=None, kw_only=False)
    """A table's column that names or holds the images. In folders and shards, their ending, such as `left.png`. By
    default, the only one that has images."""

    most_useful_workers: ClassVar[int] = 12
    # The audit is of the files themselves, and the pictures are of finished batches.
    inspected_with: ClassVar[Mapping[str, Any]] = {"cache": False, "on_bad_image": "error", "augment_on_device": False}

    facts = ImageFacts()

    def check_options(self) -> None:
        super().check_options()
        check_images(self)

    def check_beside_others(self) -> None:
        for name in "mixup_alpha", "cutmix_alpha", "mixup_fn":
            self.refuse(name, "it would mix the images, and not the other columns")

    def wanted(self) -> WantedFiles:
        return WantedFiles(self.name, IMAGES, "name", self.on_bad_image != "error")

    def open(self, field: Files, train: Source | None) -> ImageFiles:
        return ImageFiles(field)

    def runs_user_code(self) -> bool:
        return self.has_transform or self.mixup_fn is not None

    @property
    def has_transform(self) -> bool:
        """Whether the user has given one, for training or for evaluation."""
        return self.train_transform is not None or self.eval_transform is not None

    @property
    def shape(self) -> tuple[int, int, int]:
        """The channels, height and width that the built-in steps give."""
        return 3 if self.preprocessing else self.facts.shape[0], *(given_size(self) or self.facts.shape[1:])

    @property
    def normalizes(self) -> bool:
        """Whether `mean` and `std` apply."""
        return self.normalize

    @property
    def skipped(self) -> list[str]:
        """The images that `on_bad_image` has left out of the splits used so far."""
        return self._passes.skipped()

    def normalisation(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return what is subtracted from each channel, and what it is then divided by."""
        usual = of_model(self) or self.facts
        return self._per_channel(self.mean, usual.mean, 0), self._per_channel(self.std, usual.std, 1)

    def readable(self, split: Split, name: str) -> Split:
        self._set_decoding(split.source)
        needs_a_pass = self._caches or self.on_bad_image != "error"
        return self._passes.readable(split, name) if needs_a_pass else split

    def recipe(self, split: Split, training: bool) -> ImageRecipe:
        self._set_decoding(split.source)
        source, on_device, views = split.source, self.augment_on_device, self.views if training else None
        steps, normalize = self._pixel_operations() if training else [], self._crop_and_normalize(training)
        mixing = self._mixing(source) if training else []
        needs_bytes, needs_one_view = bool(steps or normalize.lighting or on_device), bool(mixing or on_device or views)
        framing: Framing | np.ndarray = self.first_step(split, training, needs_bytes, needs_one_view)
        needs_no_copy = isinstance(framing, Resized) and not (given_size(self) or steps or on_device)
        if needs_no_copy and isinstance(source, ImageArray):
            framing = source.pixels
        last = [normalize, *mixing]
        in_loader, later = (steps, last) if on_device else ([*steps, *last], [])
        recipe = ImageRecipe(source, split.source_labels, framing, in_loader, later, views)
        recipe.sample_bytes = 4 * math.prod(map(int, self.shape)) * (views or 1)
        if source.reads_remotely and isinstance(source, Photos):
            recipe.is_cached = self.stored(split, training) is not source
        return recipe

    def entries(self, key: str, batch: Any) -> dict[str, Any]:
        images, targets = batch
        changes_labels = self.mixup_fn is not None or any(map(self.is_given, SOFT_LABELS))
        return {key: images, "labels": targets} if changes_labels else {key: images}

    def first_step(self, split: Split, training: bool, needs_bytes: bool, needs_one_view: bool) -> Framing:
        """Return what brings the split's images to one size: the built-in framing, or the user's transform."""
        built_in, (option, transform) = self._framing(split, training), self.transform_of(training)
        if transform is None:
            return built_in
        needs = len(self.normalisation()[0]), needs_bytes, needs_one_view
        squash = isinstance(built_in, Cropped) and built_in.centre is None
        return Transformed(split.source, built_in.whole, transform, option, given_size(self), *needs, squash)

    def transform_of(self, training: bool) -> tuple[str, Callable[..., Any] | None]:
        """Return the option that holds the user's transform, and that transform."""
        return ("train_transform", self.train_transform) if training else ("eval_transform", self.eval_transform)

    def stored(self, split: Split, training: bool) -> Photos | PhotoCache:
        """Return what a split's photographs are opened from."""
        assert isinstance(split.source, Photos)
        if self.cache and self.transform_of(training)[1] is None:
            return self._passes.cache_of(split)
        return split.source if training else split.source.in_order(as_array(split.indices))

    def cached_size(self) -> int | Size:
        """Return what evaluation resizes a photograph to: a short side, or both sides if it is squashed."""
        centre = self._centre()
        return max(centre.resized) if centre else self.shape[1:]

    def check_split(self, split: Split, name: str, validates: bool) -> None:
        """Refuse transforms that contradict each other, or the options."""
        if not self.has_transform:
            return
        # A run that only tests, or only trains, has no other side to differ from.
        trains = name == "val" or True in self._outputs or self.train_transform is not None
        training = name == "train"
        sides = [True, False] if (validates if training else trains) else [training]
        for side in sides:
            if side not in self._outputs:
                self._outputs[side] = self._output(split, side)
        outputs = [output for side in sides if (output := self._outputs[side])]
        for complaint in complaints(outputs, self, self.normalisation()):
            if complaint.is_wrong:
                refuse(complaint.text, self.setting.fixed.is_old_so_far)
            else:
                warnings.warn(complaint.text, stacklevel=2)

    def shown(self, sample: Any) -> Any:
        """Undo our own normalisation. A user's is unknown, and of a transform's views only the first is drawn."""
        if isinstance(sample, torch.Tensor) and sample.ndim == 4:
            sample = torch.cat(list(sample[:2]), 2)
        if self.has_transform:
            return sample[0] if isinstance(sample, tuple) else sample
        mean, std = (torch.from_numpy(values)[:, None, None] for values in self.normalisation())
        return (sample * std + mean).clamp(0, 1)

    @cached_property
    def _passes(self) -> PhotoPasses:
        return PhotoPasses(
            self.cached_size() if self._caches else None, self.on_bad_image != "error", resizing(self), self.setting
        )

    @cached_property
    def _outputs(self) -> dict[bool, Output | None]:
        return {}

    @property
    def _caches(self) -> bool:
        return self.cache and (self.train_transform is None or self.eval_transform is None)

    def _set_decoding(self, source: Source) -> None:
        if isinstance(source, Photos):
            only_warns = self.facts.is_published or self.setting.fixed.is_old_so_far()
            source.decoding = Decoding(self.bit_depth and int(self.bit_depth), only_warns)

    def _centre(self) -> Centre | None:
        return photo_centre(self, self.facts, self.setting.fixed, self.shape[1:])

    def _framing(self, split: Split, training: bool) -> Resized | Cropped:
        source, size = split.source, self.shape[1:]
        if self.facts.least_area is not None:
            areas = photo_areas(self, self.facts, self.setting.fixed) if training else None
            return self._cropped(source, self.stored(split, training).open, areas, self._centre(), training)
        # Images of one shape are resized a batch at a time, unless an option needs more.
        resized = Resized(cast(OneSize, source).stacked, given_size(self))
        areas, centre = crop_areas(self.crop_scale) if training else None, given_centre(self, size)
        if not (areas or centre or (given_size(self) and resizing(self) != "bilinear")):
            return resized
        framing = self._cropped(source, resized.picture, areas, centre or Centre(size, size, squash=True), training)
        return replace(framing, channels=self.shape[0])

    def _cropped(
        self,
        source: Source,
        open_picture: Callable[[int], Picture],
        areas: tuple[float, float] | None,
        centre: Centre | None,
        training: bool,
    ) -> Cropped:
        views, (least, most) = (training and self.views) or 1, areas or (None, 1)
        return Cropped(source, open_picture, self.shape[1:], least, most, centre, resizing(self), views)

    def _output(self, split: Split, training: bool) -> Output | None:
        """Find what training or evaluation would make of the split's first image. No other split is opened."""
        option, transform = self.transform_of(training)
        if transform is None:
            return own_output(option, self.shape, self.normalisation())
        whole = self._framing(split, training).whole
        transformed = Transformed(split.source, whole, transform, option, given_size(self), self.shape[0], False, False)
        return transformed_output(transformed, int(split.indices[0]), self.normalisation())

    def _pixel_operations(self) -> list[ImageStep]:
        draws = [] if self.policy is None else [load_policy(self.setting.locations.of(self.policy)).draw]
        if (strengths := jitter_strengths(self)) is not None and strengths.any():
            draws.append(partial(_draw_jitter, strengths))
        return list(map(PixelOperations, draws))

    def _crop_and_normalize(self, training: bool) -> CropAndNormalize:
        mean, std = self.normalisation()
        if not training:
            return CropAndNormalize(mean, std)
        standard = self.augment and self.train_transform is None
        padding = self.facts.padding if standard and self.crop_scale is None else 0
        flip = flip_of(self, self.facts, self.setting.fixed)
        across, down = flip in ("horizontal", "both"), flip in ("vertical", "both")
        return CropAndNormalize(mean, std, padding, across, self.cutout, self.random_erasing, self.lighting, down)

    def _mixing(self, source: Source) -> list[ImageStep]:
        if self.mixup_fn is not None:
            return [OwnMixing(self.mixup_fn)]
        for name in SOFT_LABELS:
            if own_targets(source) is not None:
                self.refuse(name, "its `targets` are not classes")
            if source.labels is None:
                self.refuse(name, "its images have no single class")
        amounts = self.mixup_alpha, self.cutmix_alpha, self.label_smoothing
        return [Mixing(self.setting.num_classes() or 0, *amounts)] if any(amounts) else []

    def _per_channel(self, option: Any, default: tuple[float, ...], neutral: float) -> NDArray[np.float32]:
        values = neutral if not self.normalizes else default if option is None else option
        return np.full(len(default), np.asarray(values), np.float32)


def _draw_jitter(strengths: Floats, keys: Keys, height: int, width: int) -> Floats:
    return jitter_steps(keys, strengths)
