"""The column of images whose masks or boxes move with them."""

from collections.abc import Callable

from datamodules.columns.image.augment.crops import Size
from datamodules.columns.image.column import ImageColumn
from datamodules.columns.image.letterbox import Annotator, Fitted
from datamodules.columns.image.options import crop_areas, given_centre, resizing
from datamodules.columns.image.photos import Photos
from datamodules.columns.image.usual import usual_centre
from datamodules.generators.own import trial_runs
from datamodules.index import fixed_ticket
from datamodules.loader import Split

_ZOOM = 0.3, 1.5


class AnnotatedColumn(ImageColumn):
    """Evaluation fits each whole image into `image_size`, and pads it. Training zooms and crops at random."""

    annotator: Callable[[Split, bool], Annotator]
    """Returns what reads and moves a split's masks or boxes, for training or not."""

    def cached_size(self) -> int | Size:
        return max((given_centre(self, self.shape[1:]) or usual_centre(self.shape[1:])).resized)

    def first_step(self, split: Split, training: bool, needs_bytes: bool, needs_one_view: bool) -> Fitted:
        assert isinstance(split.source, Photos)
        option, transform = self.transform_of(training)
        areas = (crop_areas(self.crop_scale) or _ZOOM) if training and self.augment and transform is None else None
        opener, annotator = self.stored(split, training).open, self.annotator(split, training)
        return Fitted(split.source, opener, annotator, self.shape[1:], areas, resizing(self), transform, option)

    def check_split(self, split: Split, name: str, validates: bool) -> None:
        """Refuse a transform that moves the image and leaves its mask or boxes behind."""
        if self.transform_of(name == "train")[1] is None:
            return
        fitted = self.first_step(split, name == "train", True, True)
        with trial_runs(fitted) as run:
            run(0, fixed_ticket(split.indices, 0, 1))


class BoxedColumn(AnnotatedColumn):
    """Detectors normalise their own input, so by default pixels run from 0 to 1."""

    @property
    def normalizes(self) -> bool:
        given: bool | None = self.normalize
        if given is None and any(value is not None for value in (self.preprocessing, self.mean, self.std)):
            given = True
        return self.setting.fixed.default("normalize", given, bool)
