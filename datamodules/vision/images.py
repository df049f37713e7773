"""The base of all image DataModules. By itself, it serves images of one size that are held in memory."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from datamodules.core import Split
from datamodules.errors import DataError
from datamodules.index import Floats, Ints, Keys
from datamodules.loader import Recipe, Source, own_targets
from datamodules.storage.download import Archive, locate
from datamodules.storage.virtual import joined
from datamodules.columns.image.augment.colour import jitter_steps
from datamodules.columns.image.augment.crops import Centre, as_size
from datamodules.columns.image.augment.mixing import Mixing, OwnMixing
from datamodules.columns.image.augment.normalizing import CropAndNormalize
from datamodules.columns.image.augment.policy_tables import load_policy
from datamodules.columns.image.augment.step import ImageStep, PixelOperations
from datamodules.columns.image.framing import Cropped, Framing, Resized, Transformed
from datamodules.columns.image.options import ImageOptions
from datamodules.columns.image.image_array import ImageArray
from datamodules.columns.image.pictures import Picture
from datamodules.columns.image.recipe import ImageRecipe
from datamodules.columns.image.transform_checks import Output, complaints, own_output, transformed_output


class ImageDataModule(ImageOptions):
    """Batches of `(float32 NCHW images, int64 labels)`. A data set states the facts below and opens an `ImageArray`."""

    image_shape: ClassVar[tuple[int, int, int]]
    """Channels, height and width."""
    pixel_mean: ClassVar[tuple[float, ...]]
    """Each channel's mean on the 0 to 1 scale: the default of `mean`."""
    pixel_std: ClassVar[tuple[float, ...]]
    """Each channel's standard deviation: the default of `std`."""
    crop_padding: ClassVar[int] = 0
    """The black border from which the standard crop is taken."""
    horizontal_flip: ClassVar[bool] = False
    """Whether the standard augmentation flips images, which is right if a mirrored image keeps its class."""

    inapplicable: ClassVar[Mapping[str, str]] = dict.fromkeys(("cache", "on_bad_image"), "its images are in memory")
    most_useful_workers = 2
    set_by_pretrained = "preprocessing"
    # The audit is of the files themselves, and the pictures are of finished batches.
    inspected_with: ClassVar[Mapping[str, Any]] = {"cache": False, "on_bad_image": "error", "augment_on_device": False}

    def apply_options(self) -> None:
        super().apply_options()
        self._outputs: dict[bool, Output | None] = {}
        self._made_train_loader = False
        if self.augment_on_device:
            self.device_hook.install()

    def check_options(self) -> None:
        super().check_options()
        self.check_channels(self.image_shape[0])

    def runs_user_code(self) -> bool:
        functions = self.train_transform, self.eval_transform, self.mixup_fn
        return super().runs_user_code() or any(function is not None for function in functions)

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """Channels, height and width. With a user's transform, one image is read to find out."""
        if self.train_transform is not None or self.eval_transform is not None:
            name = next(name for name in ("train", "val", "test", "predict") if self.has_split(name))
            images = self.sample_batch(1, name)[0]
            return tuple((images[0] if isinstance(images, tuple) else images).shape[-3:])
        return self._channels, *(self.given_size or self.stored_shape()[1:])

    @property
    def _channels(self) -> int:
        return 3 if self.preprocessing else self.stored_shape()[0]

    def stored_shape(self) -> tuple[int, int, int]:
        """Return the shape of an image when `image_size` is not given."""
        return self.image_shape

    def padding(self) -> int:
        """Return the standard crop's border at the size in use."""
        return round(self.crop_padding * min(self.given_size or self.image_shape[2:]) / self.image_shape[2])

    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Return the data set's mean and standard deviation."""
        return self.pixel_mean, self.pixel_std

    def normalisation(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return what is subtracted from each channel, and what it is then divided by."""
        mean, std = (self.of_model.mean, self.of_model.std) if self.of_model else self.statistics()
        return self._per_channel(self.mean, mean, 0), self._per_channel(self.std, std, 1)

    def framing(self, split: Split, training: bool) -> Resized | Cropped:
        """Return what brings the split's images to one size."""
        if not isinstance(split.source, ImageArray) or split.source.pixels.shape[1:] != self.image_shape:
            raise DataError(
                f"{type(self).__name__}.open_source must return an ImageArray of {self.image_shape} images."
            )
        return self._of_one_size(split.source, split.source.read, training)

    def _of_one_size(self, source: Source, read: Callable[[Ints], np.ndarray], training: bool) -> Resized | Cropped:
        """Frame images that have one shape. They are resized a batch at a time, unless an option needs more."""
        resized, areas = Resized(read, self.given_size), self.crop_areas() if training else None
        size = self.given_size or as_size(self.stored_shape()[1:])
        centre = self.given_centre(size)
        if not (areas or centre or (self.given_size and self.resizing != "bilinear")):
            return resized
        centre = centre or Centre(size, size, squash=True)
        framing = self._cropped(source, resized.picture, areas, centre, training)
        return replace(framing, channels=self._channels)

    def _cropped(
        self,
        source: Source,
        open_picture: Callable[[int], Picture],
        areas: tuple[float, float] | None,
        centre: Centre,
        training: bool,
    ) -> Cropped:
        views, (least, most) = (training and self.views) or 1, areas or (None, 1)
        return Cropped(source, open_picture, centre.size, least, most, centre, self.resizing, views)

    def locate(self, archive: Archive, needed: list[str] | None = None, folder: str | Path = "") -> list[Path]:
        """Return the paths of an archive's members in a folder of `data_dir`, fetching it as the options allow."""
        needed = needed or list(archive.members)
        root = locate(
            archive, needed, joined(self.data_root, folder), self.cache_root, download=self.download, mirror=self.mirror
        )
        return [root / member for member in needed]

    def recipe(self, split: Split, training: bool) -> Recipe:
        source, on_device, views = split.source, self.augment_on_device, self.views if training else None
        steps, normalize = self._pixel_operations() if training else [], self._crop_and_normalize(training)
        mixing = self._mixing(source) if training else []
        needs_bytes, needs_one_view = bool(steps or normalize.lighting or on_device), bool(mixing or on_device or views)
        framing: Framing | np.ndarray = self._first_step(split, training, needs_bytes, needs_one_view)
        if (
            isinstance(framing, Resized)
            and isinstance(source, ImageArray)
            and not (self.given_size or steps or on_device)
        ):
            framing = source.pixels
        last = [normalize, *mixing]
        in_loader, later = (steps, last) if on_device else ([*steps, *last], [])
        return ImageRecipe(source, split.source_labels, framing, in_loader, later, views)

    def _first_step(self, split: Split, training: bool, needs_bytes: bool, needs_one_view: bool) -> Framing:
        """Return the built-in framing, or the user's transform in its place."""
        built_in, option = self.framing(split, training), "train_transform" if training else "eval_transform"
        if (transform := getattr(self, option)) is None:
            return built_in
        needs = len(self.normalisation()[0]), needs_bytes, needs_one_view
        return Transformed(split.source, built_in.whole, transform, option, self.given_size, *needs)

    def loaders(self, name: str) -> list[DataLoader]:
        loaders = super().loaders(name)
        if loaders and (self.train_transform is not None or self.eval_transform is not None):
            self._check_transforms(name)
        return loaders

    def _check_transforms(self, name: str) -> None:
        """Warn here, and not in a worker process, whose warnings are easily lost."""
        split, training = self.splits_named(name)[0], name == "train"
        self._made_train_loader |= training
        # A run that only tests, or only trains, has no other side to differ from.
        trains = name == "val" or self._made_train_loader or self.train_transform is not None
        sides = [True, False] if (self.val_split != 0 if training else trains) else [training]
        for side in sides:
            if side not in self._outputs:
                self._outputs[side] = self._output(split, side)
        outputs = [output for side in sides if (output := self._outputs[side])]
        for complaint in complaints(outputs, self, self.normalisation()):
            warnings.warn(complaint, stacklevel=2)

    def _output(self, split: Split, training: bool) -> Output | None:
        """Find what training or evaluation would make of the split's first image. No other split is opened."""
        framing, option = self.framing(split, training), "train_transform" if training else "eval_transform"
        if (transform := getattr(self, option)) is None:
            size = as_size(getattr(framing, "size", None) or self.stored_shape()[1:])
            return own_output(option, (self._channels, *size), self.normalisation())
        transformed = Transformed(
            split.source, framing.whole, transform, option, self.given_size, self._channels, False, False
        )
        return transformed_output(transformed, int(split.indices[0]), self.normalisation())

    def sample_batch(self, size: int, split: str = "train", balanced: bool = False) -> Any:
        return type(self).on_after_batch_transfer(self, super().sample_batch(size, split, balanced), 0)

    def shown_sample(self, split: Split, sample: Any) -> Any:
        """Undo our own normalisation. A user's is unknown, and of a transform's views only the first is drawn."""
        image, *others = sample
        if isinstance(image, torch.Tensor) and image.ndim == 4:
            image = torch.cat(list(image[:2]), 2)
        if self.train_transform is not None or self.eval_transform is not None:
            return image[0] if isinstance(image, tuple) else image, *others
        mean, std = (torch.from_numpy(values)[:, None, None] for values in self.normalisation())
        return (image * std + mean).clamp(0, 1), *others

    def _pixel_operations(self) -> list[ImageStep]:
        draws = [] if self.policy is None else [load_policy(self.locations.of(self.policy)).draw]
        strengths: Any = self.jitter_strengths()
        return list(map(PixelOperations, draws + [partial(_draw_jitter, strengths)] * bool(strengths.any())))

    def _crop_and_normalize(self, training: bool) -> CropAndNormalize:
        mean, std = self.normalisation()
        if not training:
            return CropAndNormalize(mean, std)
        standard = self.augment and self.train_transform is None
        crop_and_flip = self.padding() * (standard and self.crop_scale is None), self.horizontal_flip and standard
        return CropAndNormalize(mean, std, *crop_and_flip, self.cutout, self.random_erasing, self.lighting)

    def _mixing(self, source: Source) -> list[ImageStep]:
        if self.mixup_fn is not None:
            return [OwnMixing(self.mixup_fn)]
        names = "mixup_alpha", "cutmix_alpha", "label_smoothing"
        for name in names * (own_targets(source) is not None):
            self.refuse(name, "its `targets` are not classes")
        for name in names * (source.labels is None):
            self.refuse(name, "its images have no single class")
        amounts = [getattr(self, name) for name in names]
        return [Mixing(self.num_classes or 0, *amounts)] if any(amounts) else []

    def _per_channel(self, option: Any, default: tuple[float, ...], neutral: float) -> NDArray[np.float32]:
        values = neutral if not self.normalize else default if option is None else option
        return np.full(len(default), np.asarray(values), np.float32)


def _draw_jitter(strengths: Floats, keys: Keys, height: int, width: int) -> Floats:
    return jitter_steps(keys, strengths)
