"""Tell a pass that trains from a look at the data, in a loop that has no Trainer."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from datamodules.index import Place, Schedule
from datamodules.loader.loop_progress import LoopProgress
from datamodules.loader.progress import Progress


class Pass:
    """One pass over a train loader. It moves the DataModule's progress on, unless it turns out to be a look.

    A look takes one batch, and is dropped before any optimizer has stepped. A pass has finished once it has reached the
    epoch's end, or has been trained on and then dropped.

    Args:
        placed: Whether the loop has said where this loader starts, so that it is surely the one that trains.
        report: Called with the epoch when the pass has finished.
    """

    def __init__(
        self, progress: Progress, loop: LoopProgress, schedule: Schedule, placed: bool, report: Callable[[int], None]
    ) -> None:
        self._progress, self._loop, self._held, self._report = progress, loop, (loop, schedule), report
        self._before, self._restores = progress.in_loop, progress.restores
        self.start = loop.begin(schedule)
        self._batches, self._finished, self._steps = 0, False, optimizer_steps()
        self._length = len(schedule.steps_from(self.start.position))
        if placed or not self._before or self.start >= self._before[0].reached:
            progress.in_loop = self._held

    def count(self) -> None:
        """Note that the loop has had another batch."""
        self._batches += 1
        if self._batches > 1 and self._restores == self._progress.restores:
            self._progress.in_loop = self._held
            if self._batches == self._length:  # A loop that counts its steps never asks for more.
                self._finish()

    def close(self, exhausted: bool) -> None:
        """Note that the loop takes no more batches."""
        if self._restores != self._progress.restores:  # A checkpoint has been loaded since it began.
            return
        # Steps that were taken after another pass took over are that one's.
        holder = self._progress.in_loop and self._progress.in_loop[0]
        leads = holder is self._loop and self._loop.reached.epoch == self.start.epoch
        if exhausted or (leads and optimizer_steps() > self._steps):
            self._finish()
        elif self._batches <= 1:
            if leads and self._before:
                self._progress.in_loop = self._before
            self._loop.take_back(self.start)

    def _finish(self) -> None:
        if not self._finished:
            self._finished, self._progress.after_passes = True, Place(self.start.epoch + 1)
            self._report(self.start.epoch)


def optimizer_steps() -> int:
    """Count the steps of all of this process's optimizers, from the first call on."""
    return _counter()[0]


@cache
def _counter() -> list[int]:
    count = [0]

    @torch.compiler.disable
    def add_one(*_: Any) -> None:
        count[0] += 1

    register_optimizer_step_post_hook(add_one)
    return count
