"""Divide an epoch's order into steps (global batches), and each step among the ranks, with no padding."""

from dataclasses import dataclass, replace

import numpy as np

from datamodules.index.vectors import Ints


@dataclass(frozen=True)
class Steps:
    """The steps of an epoch, from position `start` on.

    First come `full` steps of `batch` samples. The last `rest` samples are divided evenly among `shared` more steps.
    Both are multiples of `run`, and so is every step.
    """

    batch: int
    full: int
    shared: int = 0
    rest: int = 0
    start: int = 0
    run: int = 1

    def __len__(self) -> int:
        return self.full + self.shared

    def bounds(self, steps: Ints) -> Ints:
        """Return the position where each step starts; step `len(self)` starts where the last one ends."""
        late = np.maximum(steps - self.full, 0)
        shared = _even_bound(self.rest // self.run, max(self.shared, 1), late) * self.run
        return self.start + (steps - late) * self.batch + shared

    def bound(self, step: int) -> int:
        """Return the position where one step starts."""
        return int(self.bounds(np.array([step]))[0])

    def starting_at(self, position: int) -> "Steps | None":
        """Return the steps left at `position`, or None if it lies inside a step."""
        done, inside = divmod(position - self.start, self.batch)
        if done < self.full:
            return None if inside else replace(self, full=self.full - done, start=position)
        late = self.bounds(np.arange(self.full, len(self) + 1)).tolist()
        if position not in late:
            return None
        return Steps(self.batch, 0, self.shared - late.index(position), late[-1] - position, position, self.run)


def plan_steps(
    size: int, global_batch: int, ranks: int, *, training: bool, drop_last: bool = False, run: int = 1
) -> Steps:
    """Divide `size` samples into steps that leave no rank empty. There are no steps if `size` is under `ranks`.

    A last step of under half a batch is evened out with the step before. If the batch size per rank is four or more,
    that alone gives each rank two samples, so the steps do not depend on the number of ranks.

    With a `run`, that many consecutive samples stay together, and count as one in all of this.
    """
    if run > 1:
        runs = plan_steps(size // run, global_batch // run, ranks, training=False, drop_last=drop_last)
        return Steps(global_batch, runs.full, runs.shared, runs.rest * run, run=run)
    if drop_last or size % global_batch == 0:
        return Steps(global_batch, size // global_batch)
    if size < ranks:
        return Steps(global_batch, 0)
    # BatchNorm cannot train on one sample.
    least = 2 * ranks if training and min(global_batch, size) >= 2 * ranks else ranks
    count = -(-size // global_batch)
    if count * least > size:
        count = size // least
        shared = 1 if global_batch == least else count
    else:
        lacking = count * global_batch - size
        shared = max(-(-lacking // (global_batch - least)), min(count, 2 if 2 * lacking > global_batch else 1))
    return Steps(global_batch, count - shared, shared, size - (count - shared) * global_batch)


def rank_slices(bounds: Ints, rank: int, ranks: int, run: int = 1) -> tuple[Ints, Ints]:
    """Return the start and length of a rank's consecutive slice of each step between `bounds`, in whole runs."""
    sizes = np.diff(bounds) // run
    before = _even_bound(sizes, ranks, rank)
    return bounds[:-1] + before * run, (_even_bound(sizes, ranks, rank + 1) - before) * run


def _even_bound(total: Ints | int, parts: int, part: Ints | int) -> Ints:
    """Where `part` starts when `total` is cut evenly; the first parts take the remainder."""
    return part * (total // parts) + np.minimum(part, total % parts)
