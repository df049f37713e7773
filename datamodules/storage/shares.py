"""Divide the work of preparing many files among the processes that a launcher has started."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from datamodules.storage.cache import writing_in
from datamodules.storage.ownership import make_own_folder

Item = TypeVar("Item")
_STEP = "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"
"""Only `srun` sets the second. A batch script has `SLURM_NTASKS` too, though it runs once."""
_VARIABLES = ("RANK", "WORLD_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE"), _STEP


def launched_as() -> tuple[int, int]:
    """Return this process's number, and how many there are, as far as the environment says."""
    return next(filter(None, map(_place, _VARIABLES)), (0, 1))


def others_do_their_shares() -> bool:
    """Whether torchrun or `srun` has started this same command in other processes.

    A script may export `RANK` by hand, `mpirun` passes on the step of its daemons, and under `srun --pty` only one task
    has a shell. A process that cannot count on others has to do all the work.
    """
    by_srun = launched_as() == _place(_STEP) and "SLURM_PTY_PORT" not in os.environ
    by_torchrun = launched_as() == _place(_VARIABLES[0]) and "TORCHELASTIC_RUN_ID" in os.environ
    return launched_as()[1] > 1 and (by_srun or by_torchrun)


def _place(names: tuple[str, str]) -> tuple[int, int] | None:
    with suppress(KeyError, ValueError):
        number, count = (int(os.environ[name]) for name in names)
        if 0 <= number < count:
            return number, count
    return None


def own_first(items: Sequence[Item]) -> list[Item]:
    """Put this process's share first. With one cache, the others have done the rest by the time that it gets there."""
    number, count = launched_as()
    return [
        item
        for turn in range(min(count, len(items)))
        for item in items[(number + turn) % min(count, len(items)) :: count]
    ]


def is_last_to_finish(marks: Path) -> bool:
    """Note in the folder `marks` that this process has done its share, and return whether all have."""
    number, count = launched_as()
    with writing_in(marks.parent):
        make_own_folder(marks)
        (marks / str(number)).touch()
    if not all((marks / str(other)).exists() for other in range(count)):
        return False
    for other in range(count):
        (marks / str(other)).unlink(missing_ok=True)
    return True
