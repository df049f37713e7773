"""The column of images whose masks or boxes move with them."""

from collections.abc import Callable

from datamodules.columns.image.column import ImageColumn
from datamodules.columns.image.letterbox import Annotator, Fitted
from datamodules.columns.image.options import crop_areas, resizing
from datamodules.columns.image.photos import Photos
from datamodules.generators.own import trial_runs
from datamodules.index import fixed_ticket
from datamodules.loader import Split

_ZOOM = 0.3, 1.5


class AnnotatedColumn(ImageColumn):
    """Evaluation fits each whole image into `image_size`, and pads it. Training zooms, crops and flips at random."""

    annotator: Callable[[Split, bool], Annotator]
    """Returns what reads and moves a split's masks or boxes, for training or not."""

    def first_step(self, split: Split, training: bool, needs_bytes: bool, needs_one_view: bool) -> Fitted:
        assert isinstance(split.source, Photos)
        option, transform = self.transform_of(training)
        areas = (crop_areas(self) or _ZOOM) if training and self.augment and transform is None else None
        opener, annotator = self.stored(split, training).open, self.annotator(split, training)
        return Fitted(split.source, opener, annotator, self.shape[1:], areas, resizing(self), transform, option)

    def check_split(self, split: Split, name: str, validates: bool) -> None:
        """Refuse a transform that moves the image and leaves its mask or boxes behind."""
        if self.transform_of(name == "train")[1] is None:
            return
        fitted = self.first_step(split, name == "train", True, True)
        with trial_runs(fitted) as run:
            run(0, fixed_ticket(split.indices, 0, 1))
