"""Where training stands under a Trainer. This is the only module that reaches into Lightning's loops."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

from lightning.pytorch import Trainer

from datamodules.index.schedule import Place, Schedule


class Mark(NamedTuple):
    """What a checkpoint keeps of a cursor."""

    place: Place
    global_batch: int
    label: int | None
    """Lightning's number for the epoch under way, which can differ from `place.epoch`. None outside a Trainer."""
    finished: bool
    """Whether Lightning's epoch has had all its batches, which `limit_train_batches` can make fewer than ours."""


def batches_done(trainer: Trainer) -> int:
    """Count the batches that the model has trained on. Prefetched ones do not count, and all ranks agree."""
    return _progress(trainer).total.processed


@dataclass
class Cursor:
    """Ties Lightning's count of batches to a place: batch number `first` starts at `start`.

    Only `enter_epoch` changes it. Iterating reads it, so a callback's peek at the loader moves nothing.
    """

    start: Place
    first: int
    end: int
    """The batch number at which Lightning's epoch ends."""
    label: int
    schedule: Schedule

    @classmethod
    def fresh(cls, trainer: Trainer, schedule: Schedule, label: int, start: Place) -> "Cursor":
        """Begin at `start`, which may lie inside an epoch."""
        done = batches_done(trainer)
        return cls(start, done, done + _steps_left(trainer, schedule, start), label, schedule)

    @classmethod
    def resumed(cls, trainer: Trainer, schedule: Schedule, label: int, mark: Mark) -> "Cursor":
        """Go on from a checkpoint, once Lightning has restored its loops."""
        cursor = cls.fresh(trainer, schedule, label if mark.label is None else mark.label, mark.place)
        if mark.finished:
            cursor.end = cursor.first
        if mark.global_batch != schedule.global_batch or mark.place.position == 0:
            _recount(trainer, cursor.end - cursor.first)
        return cursor

    @classmethod
    def adopted(cls, trainer: Trainer, schedule: Schedule, label: int) -> "Cursor":
        """Join a run that another DataModule began, at Lightning's epoch and batch."""
        warnings.warn(
            "This run began with another DataModule class, so the data cannot go on from where it stopped: samples "
            "may be repeated or skipped in this epoch. To fine-tune on other data, load only the model's weights.",
            stacklevel=2,
        )
        step = _progress(trainer).current.processed if trainer.fit_loop.epoch_loop.restarting else 0
        return cls.fresh(trainer, schedule, label, schedule.advance(Place(label), step % len(schedule)))

    def enter_epoch(self, trainer: Trainer, schedule: Schedule, label: int) -> "Cursor":
        """Return the cursor for the epoch that Lightning calls `label`: the rest of this one, or the next."""
        mark = self.mark(trainer)
        if label != self.label and mark.finished:
            start = Place(0 if trainer.overfit_batches else mark.place.epoch + 1)  # type: ignore[attr-defined]
            return Cursor.fresh(trainer, schedule, label, start)
        done = batches_done(trainer)
        return Cursor(mark.place, done, done if mark.finished else self.end, label, schedule)

    def mark(self, trainer: Trainer) -> Mark:
        """Return where training stands now."""
        done, current = batches_done(trainer), _progress(trainer).current
        cut_by_hook = done > self.first and current.processed > current.started  # on_train_batch_start returned -1.
        place = self.schedule.advance(self.start, done - self.first)
        return Mark(place, self.schedule.global_batch, self.label, done >= self.end or cut_by_hook)

    def upcoming(self, trainer: Trainer) -> tuple[Place, int]:
        """Return where the next batch starts, and how many more Lightning's epoch takes."""
        return self.schedule.rolled_over(self.mark(trainer).place), max(self.end - batches_done(trainer), 0)


def _progress(trainer: Trainer) -> Any:
    return trainer.fit_loop.epoch_loop.batch_progress


def _steps_left(trainer: Trainer, schedule: Schedule, place: Place) -> int:
    taken = len(schedule) - len(schedule.steps_from(place.position))
    # Beside an unsized loader in a CombinedLoader, Lightning's epoch has no known end.
    return max(int(min(trainer.num_training_batches, 2**62)) - taken, 0)


def _recount(trainer: Trainer, left: int) -> None:
    """Set Lightning's count within the epoch so that `left` batches remain.

    It would otherwise go on from a count in another batch size, and end the epoch early or skip its validation.
    """
    if trainer.num_training_batches != float("inf"):
        progress = _progress(trainer)
        progress.current.increment_by(int(trainer.num_training_batches) - left - progress.current.processed)
        progress.is_last_batch = left == 0
