"""The samplers of our loaders. They yield a whole batch of indices at a time."""

from collections.abc import Callable, Iterator
from itertools import chain, count, islice

from lightning.pytorch import LightningDataModule
from torch.utils.data import DistributedSampler, SequentialSampler

from datamodules.index.arrays import Ints
from datamodules.index.schedule import Place, Schedule, Ticket
from datamodules.loader.loop_progress import Passes
from datamodules.loader.progress import Course
from datamodules.loader.ranks import in_process_group, running


class StepSampler(DistributedSampler, SequentialSampler):  # type: ignore[misc]
    """Goes through the same steps at every pass, as evaluation does.

    Lightning shards any sampler that is not a `DistributedSampler` a second time, and under
    `overfit_batches` replaces any that is not a `SequentialSampler`. Nothing else of either is used.
    """

    def __init__(self, plan: Callable[[], Schedule]) -> None:
        self._plan = plan
        self._schedule = plan()
        self._planned_in_group = in_process_group()

    @property
    def schedule(self) -> Schedule:
        """This rank's steps. A loader made before the processes were joined plans again afterwards."""
        if not self._planned_in_group and in_process_group():
            self._schedule, self._planned_in_group = self._plan(), True
        return self._schedule

    @property
    def rank(self) -> int:  # type: ignore[override]
        return self.schedule.rank

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        return self.schedule.ranks

    def __len__(self) -> int:
        return len(self.schedule)

    def __iter__(self) -> Iterator[Ints]:  # type: ignore[override]
        """Yield the indices that the loader's next pass will read, without counting as a pass."""
        for ticket in self.tickets(peek=True):
            yield ticket.indices.copy()

    def set_epoch(self, epoch: int) -> None:
        """Evaluation has no epochs."""

    def tickets(self, peek: bool = False) -> Iterator[Ticket]:
        """Start a pass."""
        return self.schedule.tickets(Place())

    def handed_out(self, ticket: Ticket) -> None:
        """Note that a batch has left the loader."""


class TrainSampler(StepSampler):
    """Follows the Trainer's count of batches once the Trainer calls `set_epoch`, and else counts its own passes."""

    def __init__(
        self, plan: Callable[[], Schedule], course: Course, module: LightningDataModule, consumed_samples: int
    ) -> None:
        super().__init__(plan)
        self._course, self._module, self._consumed_samples = course, module, consumed_samples
        self._passes: Passes | None = None
        self._follows_trainer = False
        self._cycle: tuple[Place, int] | None = None

    @property
    def passes(self) -> Passes:
        """This loader's own count."""
        if self._passes is None:
            self._passes = Passes(self._course.start(self.schedule, self._consumed_samples))
        return self._passes

    def restart_at(self, place: Place) -> None:
        """Start the next pass at `place`."""
        self._passes = Passes(place)

    def cycle_from(self, place: Place, steps: int) -> None:
        """Make passes take `steps` batches from `place`, on through as many epochs as that needs."""
        self._cycle = place, steps

    def set_epoch(self, epoch: int) -> None:
        """Name the epoch of the next pass."""
        trainer = running(self._module.trainer)
        if trainer and trainer.training:
            start = self._course.start(self.schedule, self._consumed_samples)
            self._course.enter_epoch(trainer, self.schedule, epoch, start)
            self._follows_trainer = True
        else:
            self.passes.set_epoch(epoch)

    def tickets(self, peek: bool = False) -> Iterator[Ticket]:
        if self._cycle:
            start, steps = self._cycle
            places = chain([start], map(Place, count(start.epoch + 1)))
            return islice(chain.from_iterable(map(self.schedule.tickets, places)), steps)
        trainer, cursor = running(self._module.trainer), self._course.cursor
        if self._follows_trainer and trainer and cursor:
            place, steps = cursor.upcoming(trainer)
            return islice(self.schedule.tickets(place), steps)
        if peek:
            return self.schedule.tickets(self.passes.upcoming(self.schedule))
        self._course.latest = self.passes, self.schedule
        return self.schedule.tickets(self.passes.begin(self.schedule))

    def handed_out(self, ticket: Ticket) -> None:
        if self._passes is not None:
            self._passes.reached = ticket.after
