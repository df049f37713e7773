"""Choose the number of workers from the cores that this rank has to itself."""

import bdb
import math
import os
import sys
from contextlib import suppress

import psutil
from lightning.pytorch import Trainer

from datamodules.loader.ranks import find_ranks, in_process_group, running


def automatic_workers(trainer: Trainer | None, at_most: int) -> int:
    """Share the usable cores, container limits included, among the ranks that can use them."""
    from joblib import cpu_count

    trainer = running(trainer)
    cores, sharing = cpu_count(), _local_ranks(trainer)
    world = trainer.world_size if trainer else find_ranks(None).total if in_process_group() else _number("WORLD_SIZE")
    tasks = _number("SLURM_NTASKS")
    if tasks and world and world % tasks == 0:  # Each task is one rank, or a launcher of several.
        cores, sharing = min(cores, _cores_of_task(tasks)), min(sharing, world // tasks)
    cores //= sharing
    return 0 if cores < 2 or debugger_attached() else min(cores, at_most)


def debugger_attached() -> bool:
    """Whether pdb, or the debugger of PyCharm or VS Code, is tracing. Coverage tools trace too, and do not count."""
    monitoring, pydevd = getattr(sys, "monitoring", None), sys.modules.get("pydevd")
    return (
        (pydevd is not None and pydevd.get_global_debugger() is not None)  # Every Jupyter kernel imports it.
        or isinstance(getattr(sys.gettrace(), "__self__", None), bdb.Bdb)
        or (monitoring is not None and monitoring.get_tool(monitoring.DEBUGGER_ID) is not None)
    )


def _local_ranks(trainer: Trainer | None) -> int:
    """Count the ranks on this machine."""
    if told := _number("LOCAL_WORLD_SIZE") or _number("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return told
    if trainer:
        return trainer.num_devices
    if "NODE_RANK" not in os.environ or "LOCAL_RANK" not in os.environ:
        return find_ranks(None).total
    # Fabric's launcher does not say. It runs a node's other ranks as children of the first.
    ranks = {"0", os.environ["LOCAL_RANK"]}
    for child in psutil.Process(os.getpid() if len(ranks) == 1 else os.getppid()).children():
        with suppress(psutil.Error):
            ranks.add(child.environ().get("LOCAL_RANK", "0"))
    return len(ranks)


def _cores_of_task(tasks: int) -> int:
    """Return a SLURM task's part of its node. A task that is not bound to that part sees the other tasks' cores too."""
    tasks_on_node = math.ceil(tasks / (_number("SLURM_NNODES") or 1))
    return _number("SLURM_CPUS_PER_TASK") or (_number("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1) // tasks_on_node


def _number(variable: str) -> int:
    return int(os.environ.get(variable) or 0)
