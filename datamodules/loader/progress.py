"""A DataModule's way through its training data: its seed, and the place that it has reached."""

import os

from lightning.pytorch import Trainer

from datamodules.index.schedule import Place, Schedule
from datamodules.loader.loop_progress import Passes
from datamodules.loader.ranks import in_process_group, rank_zero_value, running
from datamodules.loader.trainer_progress import Cursor, Mark, batches_done


class Course:
    """The state that a DataModule's train loaders share, and that its checkpoints hold."""

    def __init__(self) -> None:
        self.cursor: Cursor | None = None
        """Set once a Trainer trains."""
        self.restored: Mark | None = None
        """A checkpoint's mark, until a Trainer takes it up."""
        self.latest: tuple[Passes, Schedule] | None = None
        """The loader that last began a pass by its own count."""
        self._settled_seed: int | None = None

    def restore(self, seed: int, mark: Mark) -> None:
        """Go on from a checkpoint."""
        self.cursor, self.latest, self.restored, self._settled_seed = None, None, mark, seed

    def seed(self, option: int | None, trainer: Trainer | None) -> int:
        """Return the seed of all ranks. They agree on it once, so that one rank alone can ask again."""
        if self._settled_seed is None and (running(trainer) or in_process_group()):
            self._settled_seed = rank_zero_value(self.known_seed(option), trainer)
        return self.known_seed(option)

    def known_seed(self, option: int | None) -> int:
        """Return the seed without talking to other ranks: the settled one, the option, Lightning's, or 0."""
        if self._settled_seed is not None:
            return self._settled_seed
        return int(os.environ.get("PL_GLOBAL_SEED", 0) if option is None else option)

    def start(self, schedule: Schedule, consumed_samples: int) -> Place:
        """Return where a new loader starts."""
        return self.restored.place if self.restored else Place(*divmod(consumed_samples, schedule.epoch_samples))

    def enter_epoch(self, trainer: Trainer, schedule: Schedule, label: int, start: Place) -> Cursor:
        """Follow the Trainer into the epoch that it calls `label`."""
        if batches_done(trainer) == 0:
            cursor = Cursor.fresh(trainer, schedule, label, start)
        elif self.restored:
            cursor = Cursor.resumed(trainer, schedule, label, self.restored).enter_epoch(trainer, schedule, label)
        elif self.cursor:
            cursor = self.cursor.enter_epoch(trainer, schedule, label)
        else:
            cursor = Cursor.adopted(trainer, schedule, label)
        self.cursor, self.restored = cursor, None
        return cursor

    def mark(self, trainer: Trainer | None) -> tuple[int, Mark] | None:
        """Return the seed and the place to save, or None if training has not begun."""
        if self.cursor and trainer and batches_done(trainer) >= self.cursor.first:  # Or it is another Trainer.
            return self.cursor.schedule.seed, self.cursor.mark(trainer)
        if self.latest and not running(trainer):
            passes, schedule = self.latest
            return schedule.seed, Mark(schedule.rolled_over(passes.reached), schedule.global_batch, None, False)
        if self.restored and self._settled_seed is not None:
            return self._settled_seed, self.restored
        return None
