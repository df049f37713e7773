"""The base of the DataModules whose targets follow the image: masks and boxes."""

import warnings
from collections.abc import Mapping
from typing import ClassVar

from datamodules.core import Split
from datamodules.errors import OptionError
from datamodules.generators.own import trial_runs
from datamodules.index import fixed_ticket
from datamodules.columns.image.augment.crops import Size
from datamodules.columns.image.fitting import Annotator, Fitted
from datamodules.columns.image.options import NOTHING_TO_DOWNLOAD
from datamodules.vision.own_photos import OwnPhotosDataModule
from datamodules.columns.image.photos import Photos

_ZOOM = 0.3, 1.5

NOT_ONE_CLASS = {
    **dict.fromkeys(("classes", "class_weights", "samples_per_class"), "an image has several classes"),
    **dict.fromkeys(("mixup_alpha", "cutmix_alpha", "label_smoothing"), "masks and boxes cannot be blended"),
    "views": "each view would need its own masks or boxes",
    "crop_pct": "evaluation keeps the whole image",
}
"""For `inapplicable`."""


class AnnotatedDataModule(OwnPhotosDataModule):
    """Evaluation fits each whole image into `image_size`, and pads it. Training zooms, crops and flips at random."""

    largest_crop = 16
    inapplicable: ClassVar[Mapping[str, str]] = NOT_ONE_CLASS | NOTHING_TO_DOWNLOAD

    def annotator(self, split: Split, training: bool) -> Annotator:
        """Return what reads and moves the split's masks or boxes."""
        raise NotImplementedError

    def check_options(self) -> None:
        super().check_options()
        self.require("sampler", self.sampler != "balanced", "another than `balanced`, as an image has several classes")

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Channels, height and width."""
        return 3, *self._centre.size

    def _size_predicted_at(self) -> Size:
        if self.eval_transform is not None:
            warnings.warn(
                "`eval_transform` is not undone. If it crops, pads or stretches an image, the predictions that are "
                "written for it do not fit the file.",
                stacklevel=2,
            )
        return self._centre.size

    def _first_step(self, split: Split, training: bool, needs_bytes: bool, needs_one_view: bool) -> Fitted:
        assert isinstance(split.source, Photos)
        transform = getattr(self, option := "train_transform" if training else "eval_transform")
        areas = (self.crop_areas() or _ZOOM) if training and self.augment and transform is None else None
        opener, annotator = self._opener(split, training), self.annotator(split, training)
        return Fitted(split.source, opener, annotator, self._centre.size, areas, self.resizing, transform, option)

    def _check_transforms(self, name: str) -> None:
        """Refuse a transform that moves the image and leaves its mask or boxes behind."""
        split = self.splits_named(name)[0]
        fitted = self._first_step(split, name == "train", True, True)
        if fitted.transform is not None:
            with warnings.catch_warnings(record=True) as caught, trial_runs(fitted) as run:
                warnings.simplefilter("always")
                run(0, fixed_ticket(split.indices, 0, 1))
            if left := [
                str(warning.message) for warning in caught if "moves the image's pixels" in str(warning.message)
            ]:
                raise OptionError(
                    f"{left[0].partition(', but')[0]}, but not its mask or boxes. Use torchvision's `transforms.v2`, "
                    "or a function of the image and its target."
                )
