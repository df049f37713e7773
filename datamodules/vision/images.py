"""The base of all image DataModules, which serves images of one size as it is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from datamodules.core.splitting import Split
from datamodules.errors import DataError
from datamodules.loader.batches import Recipe
from datamodules.loader.ranks import running
from datamodules.storage.download import Archive, locate
from datamodules.vision.augment.mixing import Mixing
from datamodules.vision.augment.normalizing import CropAndNormalize
from datamodules.vision.augment.policy_tables import load_policy
from datamodules.vision.framing import Cropped, Framing, Resized, Transformed
from datamodules.vision.options import ImageOptions
from datamodules.vision.read.image_array import ImageArray
from datamodules.vision.recipe import ImageRecipe, finish_on_device


class ImageDataModule(ImageOptions):
    """Batches of `(float32 NCHW images, int64 labels)`. A data set states the facts below and opens an `ImageArray`."""

    image_shape: ClassVar[tuple[int, int, int]]
    """Channels, height and width."""
    pixel_mean: ClassVar[tuple[float, ...]]
    pixel_std: ClassVar[tuple[float, ...]]
    crop_padding: ClassVar[int] = 0
    """The black border from which the standard crop is taken."""
    mirrors_well: ClassVar[bool] = False
    """Whether a mirrored image keeps its class."""

    inapplicable: ClassVar[Mapping[str, str]] = dict.fromkeys(("cache", "on_bad_image"), "its images are in memory")
    most_useful_workers = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.augment_on_device:
            # Set only now: Lightning ignores a model's hook of this name whenever the DataModule has one.
            self.on_after_batch_transfer = self._finish_on_device  # type: ignore[method-assign]

    def check_options(self) -> None:
        super().check_options()
        self.check_channels(self.image_shape[0])

    def runs_user_code(self) -> bool:
        return super().runs_user_code() or self.train_transform is not None or self.eval_transform is not None

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """Channels, height and width. With a user's transform, one image is read to find out."""
        if self.train_transform is not None or self.eval_transform is not None:
            name = next(name for name in ("train", "val", "test", "predict") if self.has_split(name))
            return tuple(self.sample_batch(1, name)[0].shape[1:])
        channels, *sides = self.stored_shape()
        return channels, *([self.image_size] * 2 if self.image_size else sides)

    def stored_shape(self) -> tuple[int, int, int]:
        """Return the shape of an image when `image_size` is not given."""
        return self.image_shape

    def padding(self) -> int:
        """Return the standard crop's border at the size in use."""
        return round(self.crop_padding * (self.image_size or self.image_shape[2]) / self.image_shape[2])

    def statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Return the data set's mean and standard deviation."""
        return self.pixel_mean, self.pixel_std

    def normalisation(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return what is subtracted from each channel, and what it is then divided by."""
        mean, std = self.statistics()
        return self._per_channel(self.mean, mean, 0), self._per_channel(self.std, std, 1)

    def framing(self, split: Split, training: bool) -> Resized | Cropped:
        """Return what brings the split's images to one size."""
        if not isinstance(split.source, ImageArray) or split.source.pixels.shape[1:] != self.image_shape:
            raise DataError(
                f"{type(self).__name__}.open_source must return an ImageArray of {self.image_shape} images."
            )
        return Resized(split.source.read, self.image_size)

    def locate(self, archive: Archive, needed: list[str] | None = None, folder: str | Path = "") -> list[Path]:
        """Return the paths of an archive's members in a folder of `data_dir`, fetching it as the options allow."""
        needed = needed or list(archive.members)
        root = locate(
            archive, needed, self.data_root / folder, self.cache_root, download=self.download, mirror=self.mirror
        )
        return [root / member for member in needed]

    def recipe(self, split: Split, training: bool) -> Recipe:
        source, built_in, strengths = split.source, self.framing(split, training), self.jitter_strengths()
        policy = load_policy(self.policy) if training and self.policy is not None else None
        jitter = strengths if training and np.any(strengths) else None
        option = "train_transform" if training else "eval_transform"
        framing: Framing | np.ndarray = built_in
        if (transform := getattr(self, option)) is not None:
            framing = Transformed(source, built_in.whole, transform, option, self.image_size)
        elif (
            isinstance(source, ImageArray)
            and not (self.image_size or policy or self.augment_on_device)
            and jitter is None
        ):
            framing = source.pixels
        mixing = self._mixing() if training else None
        finish = self._finish(training)
        return ImageRecipe(source, split.source_labels, framing, finish, policy, jitter, mixing, self.augment_on_device)

    def sample_batch(self, size: int, split: str = "train", balanced: bool = False) -> Any:
        return self.on_after_batch_transfer(super().sample_batch(size, split, balanced), 0)

    def _finish(self, training: bool) -> CropAndNormalize:
        mean, std = self.normalisation()
        if not training:
            return CropAndNormalize(mean, std)
        standard = self.augment and self.train_transform is None
        crop_and_flip = self.padding() * standard, self.mirrors_well and standard
        return CropAndNormalize(mean, std, *crop_and_flip, self.cutout, self.random_erasing, self.lighting)

    def _mixing(self) -> Mixing | None:
        amounts = self.mixup_alpha, self.cutmix_alpha, self.label_smoothing
        return Mixing(self.num_classes or 0, *amounts) if any(amounts) else None

    def _per_channel(self, option: Any, default: tuple[float, ...], neutral: float) -> NDArray[np.float32]:
        values = neutral if not self.normalize else default if option is None else option
        return np.full(len(default), np.asarray(values), np.float32)

    def _finish_on_device(self, batch: Any, dataloader_idx: int = 0) -> Any:
        # Evaluation draws no shift, flip or box, so the training recipe serves both.
        batch = finish_on_device(batch, self._finish(training=True), self._mixing())
        trainer = running(self.trainer)
        return trainer.precision_plugin.convert_input(batch) if trainer else batch
