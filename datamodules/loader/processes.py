"""Prefetch batches in torch's worker processes. Each is made from a `Ticket`: its sample indices and random keys."""

import os
import pickle
import signal
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from datamodules.errors import OptionError
from datamodules.index import Ticket
from datamodules.loader.batches import Batches

_IDLE = -1


class _Feed:
    """The inner DataLoader's sampler. It is empty until `fetch` gives it tickets, and tracks those still pending."""

    def __init__(self) -> None:
        self.tickets: Iterator[Ticket] = iter(())
        self.pending: dict[int, Ticket] = {}

    def __iter__(self) -> Iterator[tuple[int, Ticket]]:
        for number, ticket in enumerate(self.tickets):
            self.pending[number] = ticket
            yield number, ticket


class _Watched(Dataset):
    """Records in shared memory which batch each worker is making, so that a crash or timeout can name the batch."""

    def __init__(self, batches: Batches, workers: int) -> None:
        self.batches = batches
        self.making = torch.full((workers,), _IDLE).share_memory_()

    def __getitem__(self, item: tuple[int, Ticket]) -> Any:
        worker = get_worker_info()
        assert worker is not None
        self.making[worker.id], ticket = item
        try:
            return self.batches[ticket]
        finally:
            self.making[worker.id] = _IDLE


def start_worker(init: Callable[[int], Any] | None, number: int) -> None:
    """Ignore Ctrl-C, which reaches the whole process group. A worker that ended would fail a notebook's next pass."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if init:
        init(number)


def unchanged(batch: Any) -> Any:
    """The `collate_fn` of a Dataset that yields finished batches."""
    return batch


@contextmanager
def explaining_pickling() -> Iterator[None]:
    """Turn a pickling error from starting worker processes into an `OptionError` that says how to fix it."""
    try:
        yield
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        if not isinstance(error, pickle.PicklingError) and not any(s in str(error) for s in ("pickle", "local object")):
            raise
        raise OptionError(
            f"The worker processes cannot be sent their work: {error}. Unless they are forked, the data and every "
            "function given as an option must pickle. Replace a lambda or local function by a top-level one, open "
            "files on first use, or set `multiprocessing_context='fork'` or `num_workers=0`."
        ) from error


_inherited: list[DataLoader] = []


def _release(held: list[DataLoader], owner: int) -> None:
    if os.getpid() != owner:
        _inherited.extend(held)  # A forked process must not try to end its parent's workers.
    held.clear()


class ProcessPool:
    """Worker processes that start at once and get their tickets later. They exit when the pool is garbage-collected.

    Lightning calls `iter()` before it sets the epoch, so the tickets are not known at that point. The workers cannot
    wait for them, since forking later, from inside a step, can hang under DDP.
    """

    def __init__(self, batches: Batches, worker_init_fn: Callable[[int], Any] | None, **options: Any) -> None:
        self.busy, self.pins = False, options["pin_memory"]
        self._feed = _Feed()
        self._watched = _Watched(batches, options["num_workers"])
        loader = DataLoader(
            self._watched,
            sampler=self._feed,
            batch_size=None,
            collate_fn=unchanged,
            persistent_workers=True,
            worker_init_fn=partial(start_worker, worker_init_fn),
            generator=torch.Generator(),  # Or torch would draw the workers' seed from the model's generator.
            **options,
        )
        with explaining_pickling():
            iter(loader)
        # The finalizer keeps the loader alive. If it were garbage-collected in one reference cycle with a Trainer, its
        # queues could close before the workers were told to exit, and joining each would then take five seconds.
        self._held = [loader]
        weakref.finalize(self, _release, self._held, os.getpid()).atexit = False

    @property
    def broken(self) -> bool:
        """Whether a `fetch` failed, which shuts the workers down."""
        return not self._held

    def fetch(self, tickets: Iterator[Ticket]) -> Generator[tuple[Ticket, Any], None, None]:
        """Yield each ticket with its batch, in order."""
        self.busy, self._feed.tickets, self._feed.pending = True, tickets, {}
        try:
            for number, batch in enumerate(self._held[0]):
                yield self._feed.pending.pop(number), batch
        except (Exception, KeyboardInterrupt) as error:  # An interrupt can leave half a batch in a queue.
            self._held.clear()
            making = [self._feed.pending[n] for n in self._watched.making.tolist() if n in self._feed.pending]
            if making and str(error).startswith(("DataLoader worker", "DataLoader timed out")):
                names = "; ".join(map(self._watched.batches.describe, making))
                raise RuntimeError(f"{error}\nThe workers were making {names}.") from error
            raise
        finally:
            self.busy = False
