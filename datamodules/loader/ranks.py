"""Find this process's data-parallel rank, as set by Lightning's strategy or the user's launcher."""

import sys
from typing import NamedTuple

import torch.distributed as dist
from lightning.pytorch import Trainer

from datamodules.errors import OptionError


class Ranks(NamedTuple):
    """A data-parallel rank and the number of ranks. Processes that hold parts of one model replica share a rank."""

    rank: int = 0
    total: int = 1

    @classmethod
    def checked(cls, rank: int | None, num_replicas: int | None) -> "Ranks":
        """Validate a rank and a number of replicas that the user gave."""
        if rank is None or num_replicas is None or not 0 <= rank < num_replicas:
            raise OptionError(f"`rank` must be from 0 to under `num_replicas`, not {rank} of {num_replicas}.")
        return cls(rank, num_replicas)


def in_process_group() -> bool:
    """Whether `torch.distributed` is running."""
    return dist.is_available() and dist.is_initialized()


def running(trainer: Trainer | None) -> Trainer | None:
    """Return the Trainer unless it has stopped; it stays attached to a DataModule after its run."""
    return None if trainer is None or trainer.state.stopped else trainer


def find_ranks(trainer: Trainer | None) -> Ranks:
    """Get the ranks from the Trainer's strategy, else from `torch.distributed`, else assume a single process."""
    if trainer is not None and (running(trainer) or in_process_group()):
        kwargs = getattr(trainer.strategy, "distributed_sampler_kwargs", None)
        return Ranks(kwargs["rank"], kwargs["num_replicas"]) if kwargs else Ranks()
    if not in_process_group():
        return Ranks()
    size = _processes_in_replica()
    return Ranks(dist.get_rank() // size, dist.get_world_size() // size)


def _processes_in_replica() -> int:
    """Count the neighbouring processes that need the same batch under Accelerate's tensor or context parallelism."""
    accelerate = sys.modules.get("accelerate.state")
    config = accelerate.AcceleratorState._shared_state.get("parallelism_config") if accelerate else None
    return config.tp_size * config.cp_size if config else 1
