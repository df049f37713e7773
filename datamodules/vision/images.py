"""What all image DataModules share: their options, and the recipe for images in memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from datamodules.augment.finish import Finish
from datamodules.base import BaseDataModule
from datamodules.checks import numbers_in
from datamodules.errors import DataError
from datamodules.index.arrays import Ints
from datamodules.index.schedule import Ticket
from datamodules.loader.batches import Recipe
from datamodules.sources.download import Archive, locate
from datamodules.sources.images import ImageArray
from datamodules.splitting import Split


@dataclass(kw_only=True, eq=False, repr=False)
class ImageDataModule(BaseDataModule):
    """Batches of `(float32 NCHW images, int64 labels)`. A data set states the facts below and opens its files."""

    download: bool = True
    """Download the data set if `data_dir` lacks it."""
    mirror: str | None = None
    """The URL of a folder that holds the data set's archives, to try before the official host."""
    normalize: bool = True
    """Subtract `mean` and divide by `std`. Otherwise pixels run from 0 to 1."""
    mean: list[float] | float | None = None
    """The mean of each channel, or of all, on the 0 to 1 scale. By default, the data set's."""
    std: list[float] | float | None = None
    """The standard deviation of each channel, or of all, on the 0 to 1 scale. By default, the data set's."""
    augment: bool = True
    """Apply the data set's standard random crop and flip in training."""
    cutout: int = 0
    """The side, in pixels, of a random square that is zeroed in each training image; 0 for none."""
    augment_on_device: bool = False
    """Send uint8 to the device, and augment and normalise there. Outside Trainer, pass each batch through
    `on_after_batch_transfer` yourself."""

    image_shape: ClassVar[tuple[int, int, int]]
    """Channels, height and width."""
    pixel_mean: ClassVar[tuple[float, ...]]
    pixel_std: ClassVar[tuple[float, ...]]
    crop_padding: ClassVar[int] = 0
    """The black border from which the standard crop is taken."""
    mirrors_well: ClassVar[bool] = False
    """Whether a mirrored image keeps its class."""

    most_useful_workers = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.augment_on_device:
            # Set only now: Lightning ignores a model's hook of this name whenever the DataModule has one.
            self.on_after_batch_transfer = self._finish_on_device  # type: ignore[method-assign]

    def check_options(self) -> None:
        super().check_options()
        self.require_whole(0, "cutout")
        is_url = isinstance(self.mirror, str) and self.mirror.startswith(("http://", "https://"))
        self.require("mirror", self.mirror is None or is_url, "an http:// or https:// URL")
        channels = self.image_shape[0]
        for name in "mean", "std":
            if not self.normalize:
                self.refuse(name, "`normalize` is off")
            elif (value := getattr(self, name)) is not None:
                numbers = numbers_in(np.atleast_1d(value))
                self.require(name, numbers is not None and len(numbers) in (1, channels), f"1 or {channels} numbers")
                self.require(name, name == "mean" or bool(np.all(np.asarray(numbers) > 0)), "above 0")
        if self.augment_on_device:
            self.refuse("collate_fn", "with `augment_on_device`, samples are not finished until they are on the device")

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Channels, height and width."""
        return self.image_shape

    def locate(self, archive: Archive, needed: list[str]) -> list[Path]:
        """Return the paths of these members of an archive, fetching it as the options allow."""
        data_dir = Path(self.data_dir).expanduser()
        root = locate(archive, needed, data_dir, self.cache_root, download=self.download, mirror=self.mirror)
        return [root / member for member in needed]

    def recipe(self, split: Split, training: bool) -> Recipe:
        source = split.source
        if not isinstance(source, ImageArray) or source.pixels.shape[1:] != self.image_shape:
            raise DataError(
                f"{type(self).__name__}.open_source must return an ImageArray of {self.image_shape} images."
            )
        assert split.source_labels is not None
        return _InMemory(source, split.source_labels, self._finish(training), self.augment_on_device)

    def sample_batch(self, size: int, split: str = "train", balanced: bool = False) -> Any:
        return self.on_after_batch_transfer(super().sample_batch(size, split, balanced), 0)

    def _finish(self, training: bool) -> Finish:
        mean, std = self._per_channel(self.mean, self.pixel_mean, 0), self._per_channel(self.std, self.pixel_std, 1)
        standard = training and self.augment
        return Finish(mean, std, self.crop_padding * standard, self.mirrors_well and standard, self.cutout * training)

    def _per_channel(self, option: Any, default: tuple[float, ...], neutral: float) -> NDArray[np.float32]:
        values = neutral if not self.normalize else default if option is None else option
        return np.full(self.image_shape[0], np.asarray(values), np.float32)

    def _finish_on_device(self, batch: Any, dataloader_idx: int = 0) -> Any:
        images, labels, draws, *indices = batch
        # Evaluation's draws are all 0, so the training recipe serves both.
        return self._finish(training=True).on_device(images, draws), labels, *indices


class _InMemory(Recipe):
    source: ImageArray
    labels: Ints

    def __init__(self, source: ImageArray, labels: Ints, finish: Finish, on_device: bool) -> None:
        super().__init__(source, labels)
        self._finish, self._on_device = finish, on_device

    def batch(self, ticket: Ticket) -> Any:
        pixels = self.source.pixels
        draws = self._finish.draw(ticket.keys, *pixels.shape[2:])
        labels = torch.from_numpy(self.labels.take(ticket.indices))
        if self._on_device:
            return torch.from_numpy(self.source.read(ticket.indices)), labels, torch.from_numpy(draws)
        return self._finish.fused(pixels, ticket.indices, draws), labels
