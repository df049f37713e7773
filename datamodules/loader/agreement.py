"""Keep the ranks to one seed and one epoch, in a loop that has no Trainer.

A broadcast would hang if rank 0 looked at a batch alone, or pair up with another collective. So values go through
the process group's store, where one rank can leave them for the others.
"""

import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch.distributed as dist

from datamodules.errors import DataError

_PATIENCE_OF_RANK_ZERO = 3
"""Seconds. Rank 0 may host the store, so it does not run to a short script's end before the others have asked."""
_PATIENCE_OF_OTHERS = 30


def rank_zero_seed(seed: int, name: str) -> int:
    """Return what rank 0 passed. Each rank's n-th call with one `name` is matched with rank 0's n-th."""
    if dist.get_backend() == dist.Backend.MPI:  # It has no store.
        dist.broadcast_object_list(shared := [seed])
        return shared[0]
    (store, key), rank = _next_entry(name), dist.get_rank()
    if rank == 0:
        store.set(key, str(seed))
        _wait(lambda: store.add(f"{key}/readers", 0) == dist.get_world_size() - 1, _PATIENCE_OF_RANK_ZERO)
        return seed
    if not _wait(lambda: store.check([key]), _PATIENCE_OF_OTHERS):
        warnings.warn(
            f"Rank {rank} is waiting for rank 0 to make a train loader of its {name}, to learn its seed. To look at "
            "a batch on this rank alone, use `sample_batch`.",
            stacklevel=2,
        )
    agreed = int(store.get(key))
    store.add(f"{key}/readers", 1)
    if agreed != seed:
        warnings.warn(
            f"The {name} of rank {rank} has seed {seed}, and takes rank 0's, {agreed}. That is right unless rank 0 "
            f"took it from a {name} that it alone made: make each DataModule on all ranks.",
            stacklevel=2,
        )
    return agreed


def check_epoch(epoch: int, name: str, nth_pass: int) -> None:
    """Raise if another rank's loader was in another epoch on this pass. Nobody waits: the later rank compares."""
    if dist.get_backend() == dist.Backend.MPI:
        return
    with suppress(RuntimeError):  # The rank that hosts the store may have ended.
        store, key = _next_entry(f"{name}/pass {nth_pass}")
        if (other := int(store.compare_set(key, "", str(epoch)))) != epoch:
            raise DataError(
                f"Rank {dist.get_rank()} is in epoch {epoch} of its {name} and another rank in epoch {other}, so "
                "samples would be repeated and skipped. A look at a batch counts as a pass over that loader. Look "
                "with `sample_batch` or a loader of its own, or call `loader.sampler.set_epoch` before each epoch."
            )


def report_finished(epoch: int, name: str) -> None:
    """Tell the other ranks that this one has been through a whole epoch."""
    if dist.get_backend() != dist.Backend.MPI:
        with suppress(RuntimeError):
            _store().add(f"datamodules/{name}/finished {epoch}", 1)


def await_ranks(epoch: int, name: str, ranks: int) -> None:
    """Wait until all ranks have finished this epoch, so that a new loader never goes on past it on one rank alone."""
    if dist.get_backend() == dist.Backend.MPI:
        return
    cause = (
        f"Rank {dist.get_rank()} has been through epoch {epoch} of its {name}, and some other rank has not. Make each "
        "whole pass on all ranks, or name the next epoch with `loader.sampler.set_epoch`."
    )

    def all_finished() -> bool:
        return _store().add(f"datamodules/{name}/finished {epoch}", 0) >= ranks

    with suppress(RuntimeError):
        if not _wait(all_finished, _PATIENCE_OF_OTHERS):
            warnings.warn(f"{cause} This rank is waiting.", stacklevel=2)
            if not _wait(all_finished, _store().timeout.total_seconds()):
                raise DataError(cause)


def _store() -> Any:
    return dist.group.WORLD.get_group_store()  # type: ignore[union-attr]


def _next_entry(name: str) -> tuple[Any, str]:
    """Return the store, and a key that is the same at each rank's n-th call with this name."""
    store = _store()
    return store, f"datamodules/{name}/{store.add(f'datamodules/{name}/calls of {dist.get_rank()}', 1)}"


def _wait(happened: Callable[[], bool], seconds: float) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.001
    while not (done := happened()) and time.monotonic() < deadline:
        time.sleep(pause := min(2 * pause, 0.25))
    return done
