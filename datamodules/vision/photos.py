"""The facts and options that the DataModules of photographs share."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from datamodules.checks import declared
from datamodules.columns.image.column import ImageColumn
from datamodules.columns.image.options import ImageOptions
from datamodules.columns.image.photos import IMAGES, ImageFiles
from datamodules.columns.image.usual import ImageFacts
from datamodules.core import BaseDataModule
from datamodules.rows.class_folders import read_unlabelled

NOTHING_TO_DOWNLOAD = {"mirror": "nothing is downloaded"}
"""For `inapplicable`."""

NOT_ONE_CLASS = {
    **dict.fromkeys(("classes", "class_weights", "samples_per_class"), "an image has several classes"),
    **dict.fromkeys(("mixup_alpha", "cutmix_alpha", "label_smoothing"), "masks and boxes cannot be blended"),
    "views": "each view would need its own masks or boxes",
    "crop_pct": "evaluation keeps the whole image",
}
"""For the `inapplicable` of images with masks or boxes."""


class PhotoFacts:
    """An `ImageDataModule`'s facts for photographs of which nothing is known."""

    image_shape: ClassVar[tuple[int, int, int]] = ImageFacts().shape
    pixel_mean: ClassVar[tuple[float, ...]] = ImageFacts().mean
    pixel_std: ClassVar[tuple[float, ...]] = ImageFacts().std
    horizontal_flip: ClassVar[bool | None] = ImageFacts().flips
    least_crop_area: ClassVar[float | None] = ImageFacts().least_area
    inapplicable: ClassVar[Mapping[str, str]] = {}
    most_useful_workers: ClassVar[int] = ImageColumn.most_useful_workers


@dataclass(kw_only=True, eq=False, repr=False)
class OwnPhotoOptions(PhotoFacts):
    """What a user's own photographs add."""

    predict_dir: str | Path | None = declared(None, replaces=("predict_on",))
    """A folder, zip or tar of unlabelled images to predict on, in place of the test split."""

    inapplicable: ClassVar[Mapping[str, str]] = NOTHING_TO_DOWNLOAD
    reads_archives: ClassVar[bool] = True
    may_have_blocks: ClassVar[bool] = True


def photos_in(folder: str | Path, module: BaseDataModule) -> ImageFiles:
    """Return all images under a folder, which may be a URL or an archive, without labels."""
    skips = module.on_bad_image != "error" if isinstance(module, ImageOptions) else None
    return ImageFiles(read_unlabelled(module.locations.folder(folder), IMAGES, module.cache_root, skips))
