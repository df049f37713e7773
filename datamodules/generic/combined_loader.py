"""A loader that takes one batch from each of several at every step.

Its own epochs are counted like any loader's, as a schedule of one "sample" a step. An `Alignment` turns a place in
those into a place for each part.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from datamodules.errors import DataError, OptionError
from datamodules.index.orders import SequentialOrder
from datamodules.index.schedule import Place, Schedule
from datamodules.loader.loader import BatchLoader
from datamodules.loader.progress import Course
from datamodules.loader.ranks import running
from datamodules.loader.sampler import TrainSampler
from datamodules.loader.trainer_progress import Mark, batches_done


@dataclass(frozen=True)
class Alignment:
    """At `place` in epochs of `steps`, the parts stand at `places` in their own schedules."""

    place: Place
    steps: int
    schedules: Mapping[str, Schedule]
    places: Mapping[str, Place]

    def at(self, place: Place) -> dict[str, Place]:
        """Return where the parts stand at another place. An earlier one is counted from their very start."""
        step, known = (p.epoch * self.steps + min(p.position, self.steps) for p in (place, self.place))
        if step < known:
            return {name: schedule.advance(Place(), step) for name, schedule in self.schedules.items()}
        return {name: schedule.advance(self.places[name], step - known) for name, schedule in self.schedules.items()}


class CombinedCourse(Course):
    """A course that also knows where the parts stand, once training has begun."""

    alignment: Alignment | None = None

    def restore(self, seed: int, mark: Mark) -> None:
        super().restore(seed, mark)
        self.alignment = None


class CombinedSampler(TrainSampler):
    """Counts the steps, and leads the samplers of the parts that have indices."""

    _course: CombinedCourse

    def __init__(
        self, loaders: Mapping[str, DataLoader], steps: int | None, course: CombinedCourse, module: LightningDataModule
    ) -> None:
        self._parts = {name: s for name, loader in loaders.items() if isinstance(s := loader.sampler, TrainSampler)}
        self._steps = steps
        if steps is None and len(self._parts) < len(loaders):
            raise OptionError("`steps_per_epoch` must be set when a part is a stream, which need not have a length.")
        super().__init__(self._plan_steps, course, module, consumed_samples=0)

    def set_epoch(self, epoch: int) -> None:
        trainer, course = running(self._module.trainer), self._course
        if not (trainer and trainer.training):
            super().set_epoch(epoch)
            return
        places = self._origin.places
        if course.cursor and course.alignment and batches_done(trainer):
            places = course.alignment.at(course.cursor.mark(trainer).place)
        super().set_epoch(epoch)
        assert course.cursor is not None
        # Aligned anew in each epoch, so that the parts skip nothing when the Trainer cuts one short.
        repeats = trainer.overfit_batches  # type: ignore[attr-defined]
        course.alignment = self._origin if repeats else self._aligned(course.cursor.start, places)

    def lead_parts(self, place: Place) -> None:
        """Make each part's next pass the rest of the epoch from `place`."""
        alignment = self._course.alignment if self._follows_trainer else None
        if self._course.cursor is None:
            self._course.alignment = self._origin
        for name, start in (alignment or self._origin).at(place).items():
            self._parts[name].cycle_from(start, len(self) - place.position)

    @cached_property
    def _origin(self) -> Alignment:
        places = {name: sampler.passes.reached for name, sampler in self._parts.items()}
        return self._aligned(self._course.start(self.schedule, 0), places)

    def _aligned(self, place: Place, places: Mapping[str, Place]) -> Alignment:
        return Alignment(place, len(self), {name: sampler.schedule for name, sampler in self._parts.items()}, places)

    def _plan_steps(self) -> Schedule:
        return Schedule(SequentialOrder(range(self._steps or max(map(len, self._parts.values())))), global_batch=1)


class CombinedLoader(BatchLoader):
    """Yields a dict of one batch from each loader. Those keep their own workers and wrappers."""

    sampler: CombinedSampler

    def __init__(self, loaders: Mapping[str, DataLoader], sampler: CombinedSampler) -> None:
        datasets: Any = {name: loader.dataset for name, loader in loaders.items()}
        workers = sum(loader.num_workers for loader in loaders.values())
        super().__init__(datasets, sampler=sampler, batch_size=None, num_workers=workers)
        self._loaders = loaders
        self._streams: dict[str, Iterator[Any]] = {}

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # Every part forks its workers here, before any has started a thread.
        for name, loader in self._loaders.items():
            if name not in self._streams and not isinstance(loader.sampler, TrainSampler):
                self._streams[name] = _endless(name, loader, iter(loader))
        return self._steps({name: self._streams.get(name) or iter(loader) for name, loader in self._loaders.items()})

    def _steps(self, passes: Mapping[str, Iterator[Any]]) -> Iterator[dict[str, Any]]:
        try:
            for step, ticket in enumerate(self.sampler.tickets()):
                if step == 0:
                    self.sampler.lead_parts(Place(ticket.after.epoch, ticket.after.position - 1))
                batch = {name: next(batches) for name, batches in passes.items()}
                self.sampler.handed_out(ticket)
                yield batch
        finally:
            for name, batches in passes.items():
                if name not in self._streams and hasattr(batches, "close"):
                    batches.close()


def _endless(name: str, loader: DataLoader, batches: Iterator[Any]) -> Iterator[Any]:
    while True:
        empty = True
        for batch in batches:
            empty = False
            yield batch
        if empty:
            raise DataError(
                f"The stream of part `{name}` gave no batch. Its `__iter__` must start again at every call."
            )
        batches = iter(loader)
