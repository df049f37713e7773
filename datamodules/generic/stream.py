"""Share an IterableDataset among ranks. It has no indices, so it is read from its start in every epoch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data._utils import worker

from datamodules.errors import DataError, OptionError
from datamodules.generators import seeded
from datamodules.generators.own import own_seeding
from datamodules.index import Steps, derive, hashes, plan_steps, rank_slices
from datamodules.loader import (
    Collate,
    Loader,
    Pass,
    Progress,
    Ranks,
    SizedBatches,
    Transform,
    explaining_pickling,
    start_worker,
    transform_each,
)

_STEPS_HELD_BACK = 3  # Read ahead, so that a short last step can still be evened out with the steps before it.


@dataclass(eq=False)
class SharedStream(IterableDataset):
    """Every rank reads the whole stream under the same seeds, and keeps its slice of each global batch."""

    stream: IterableDataset
    global_batch: int
    ranks: Ranks
    seed: int
    training: bool
    drop_last: bool
    transform: Transform | None
    collate: Collate
    is_old: bool
    epoch: torch.Tensor = field(default_factory=lambda: torch.tensor(0).share_memory_())
    """In shared memory, so that a persistent worker sees it change."""

    def __len__(self) -> int:
        return len(self._plan(len(self.stream)))  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        key = derive(self.seed, int(self.epoch), "stream")
        for start, samples in self._slices(key):
            yield self._batch(samples, start, key)

    def _batch(self, samples: list[Any], start: int, key: int) -> Any:
        keys = hashes(key, np.arange(start, start + len(samples)))
        if self.transform:
            samples = transform_each(
                samples, keys, self.transform, lambda slot: f"item {start + slot} of the stream", self.is_old
            )
        with seeded(derive(int(keys[0]), "collate")):
            return self.collate(samples)

    def _slices(self, key: int) -> Iterator[tuple[int, list[Any]]]:
        held: list[Any] = []
        passed, full = 0, _STEPS_HELD_BACK * self.global_batch
        for chunk in self._chunks(key):
            held += chunk
            if len(held) == full:
                yield from self._own(held, Steps(self.global_batch, 1), passed)
                held, passed = held[self.global_batch :], passed + self.global_batch
        steps = self._plan(len(held))
        if not passed and not len(steps):
            raise DataError(
                f"The stream gave {len(held)} samples, too few for one step on {self.ranks.total} ranks. Its "
                "`__iter__` must start again at every call."
            )
        yield from self._own(held, steps, passed)

    def _chunks(self, key: int) -> Iterator[list[Any]]:
        samples, own_seeded = None, own_seeding(self.stream) or nullcontext
        for number in count():
            with seeded(derive(key, number)), own_seeded(derive(key, number)), _as_if_in_no_worker():
                samples = iter(self.stream) if samples is None else samples
                chunk = list(islice(samples, self.global_batch))
            if not chunk:
                return
            yield chunk

    def _own(self, held: list[Any], steps: Steps, passed: int) -> Iterator[tuple[int, list[Any]]]:
        starts, lengths = rank_slices(steps.bounds(np.arange(len(steps) + 1)), *self.ranks)
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            yield passed + start, held[start : start + length]

    def _plan(self, size: int) -> Steps:
        return plan_steps(size, self.global_batch, self.ranks.total, training=self.training, drop_last=self.drop_last)


@contextmanager
def _as_if_in_no_worker() -> Iterator[None]:
    """Hide the one worker from the stream, since Hugging Face's shuffle in another order when they find one."""
    info, worker._worker_info = worker._worker_info, None
    try:
        yield
    finally:
        worker._worker_info = info


class StreamLoader(Loader):
    """A plain DataLoader that advances a training `SharedStream` by one epoch each time it is iterated.

    Args:
        first_epoch: The epoch of the first pass.
        progress: Where to note a finished pass, for a later loader to go on from.
        find_ranks: Returns the ranks, which must stay as they were when the loader was made.
    """

    pins_with_cuda = False
    """Whether to turn `pin_memory` on at the first pass after something else has started CUDA."""

    def __init__(
        self,
        dataset: IterableDataset,
        first_epoch: int = 0,
        progress: Progress | None = None,
        find_ranks: Callable[[], Ranks] = Ranks,
        **kwargs: Any,
    ) -> None:
        super().__init__(dataset, **kwargs)
        self.worker_init_fn = partial(start_worker, self.worker_init_fn)
        self.first_epoch, self.train_progress, self.find_ranks = first_epoch, progress, find_ranks
        self._follows_others = True
        """Whether the next pass goes on after those of other loaders: until it has made one, or been told its epoch."""
        self._epoch, self._ranks = first_epoch, find_ranks()
        if isinstance(dataset, SharedStream) and dataset.training:
            vars(self)["batch_sampler"] = SizedBatches(self.sampler, -(-dataset.global_batch // dataset.ranks.total))

    @property
    def _auto_collation(self) -> bool:
        """Whether torch is to make the batches. It would take any `batch_sampler` to mean so."""
        return self.batch_size is not None

    def set_epoch(self, epoch: int) -> None:
        """Name the epoch of the next pass, to the user's stream too if that has a `set_epoch`."""
        self._epoch, self._follows_others = epoch, False
        stream = self.dataset.stream if isinstance(self.dataset, SharedStream) else self.dataset
        if hasattr(stream, "set_epoch"):
            stream.set_epoch(epoch)

    def begin_pass(self) -> Iterator[Any]:
        if (ranks := self.find_ranks().total) != self._ranks.total:
            raise OptionError(
                f"This stream's loader was made for {self._ranks.total} rank, and there are now {ranks}. Make it after "
                "the processes have started, or give the Trainer the DataModule itself."
            )
        follows, self._follows_others = self._follows_others, False
        if follows:
            self._epoch = self._epoch_after_others()
        epoch, batches = self._start()
        return self._counted(epoch, batches, self.train_progress, follows) if self.train_progress else batches

    def _epoch_after_others(self) -> int:
        after = self.train_progress and self.train_progress.after_passes
        return after.epoch if after else self.first_epoch

    def _start(self) -> tuple[int, Iterator[Any]]:
        """Start the workers on the next epoch, and return its number and its batches."""
        epoch = self._epoch
        if self._prepared:  # Accelerate's own loaders tell a stream the epoch of each pass.
            self.set_epoch(epoch)
        if isinstance(self.dataset, SharedStream) and self.dataset.training:
            self.dataset.epoch.fill_(epoch)
        self._epoch += 1
        if self.pins_with_cuda and not self.pin_memory and torch.cuda.is_initialized():
            self.pin_memory, self._iterator = True, None  # Persistent workers would go on without pinning.
        with explaining_pickling():
            return epoch, DataLoader.__iter__(self)

    def _counted(self, epoch: int, batches: Iterator[Any], progress: Progress, follows: bool) -> Iterator[Any]:
        if follows and epoch != self._epoch_after_others():  # The loop still held an earlier pass at `iter()`.
            self._epoch = self._epoch_after_others()
            epoch, batches = self._start()
        own, exhausted = Pass(progress, epoch), False
        try:
            yield from batches
            exhausted = True
        finally:
            own.close(exhausted)


def transform_then_collate(transform: Transform | None, collate: Collate, is_old: bool, samples: list[Any]) -> Any:
    """Make a batch of a stream that shards itself.

    Its samples have no position in a global order to derive seeds from, so the transform's seeds come from torch's
    global generator.
    """
    if transform:
        keys = torch.randint(2**62, (len(samples),)).numpy().view(np.uint64)
        samples = transform_each(samples, keys, transform, lambda slot: "an item of the stream", is_old)
    return collate(samples)
