"""The automatic number of workers."""

import bdb
import json
import os
import sys
from pathlib import Path

import pytest
from lightning.fabric import Fabric

from datamodules import DatasetDataModule
from datamodules.loader import automatic_workers
from tests.support.datasets import Numbers
from tests.support.processes import finish, free_port, start_python


def test_ranks_share_the_cores_and_a_debugger_gets_no_workers(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 12)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    module = DatasetDataModule(train=Numbers(), eval_num_workers=1)
    assert (module.train_dataloader().num_workers, module.val_dataloader().num_workers) == (3, 1)
    monkeypatch.setattr(sys, "gettrace", lambda: bdb.Bdb().trace_dispatch)
    assert module.train_dataloader().num_workers == 0


class FourOnEachOfTwoNodes:
    """What is asked of a Trainer."""

    world_size, num_devices = 8, 4


SRUN = {"SLURM_NTASKS": 8, "SLURM_NNODES": 2, "SLURM_CPUS_ON_NODE": 24}
SRUN_TORCHRUN = SRUN | {"SLURM_NTASKS": 2, "SLURM_CPUS_PER_TASK": 24, "WORLD_SIZE": 8, "LOCAL_WORLD_SIZE": 4}


@pytest.mark.parametrize(
    ("visible", "variables"),
    [
        (24, {}),
        (6, SRUN | {"SLURM_CPUS_PER_TASK": 6}),
        (24, SRUN | {"SLURM_CPUS_PER_TASK": 6}),
        (6, SRUN),
        (24, SRUN),
        (24, SRUN_TORCHRUN),
        (64, SRUN_TORCHRUN),
        (24, {"OMPI_COMM_WORLD_LOCAL_SIZE": 4}),
    ],
    ids=["plain", "bound", "unbound", "bound, no count", "unbound, no count", "torchrun", "torchrun unbound", "mpirun"],
)
def test_four_ranks_on_24_cores_get_six_each(monkeypatch, visible, variables):
    monkeypatch.setattr("joblib.cpu_count", lambda: visible)
    monkeypatch.setattr("datamodules.loader.cores.running", lambda trainer: trainer)
    os.environ.update({name: str(value) for name, value in variables.items()})
    assert automatic_workers(FourOnEachOfTwoNodes(), 99) == 6


@pytest.mark.slow
def test_fabric_on_two_nodes_shares_a_nodes_cores_among_its_own_ranks():
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    nodes = []
    for node in "01":
        os.environ["NODE_RANK"] = node
        nodes.append(start_python(__file__))
    for node in nodes:
        finish(node)
    assert json.loads(Path("workers.json").read_text()) == [3] * 4


if __name__ == "__main__":
    import joblib

    joblib.cpu_count = lambda: 6
    fabric = Fabric(accelerator="cpu", strategy="ddp", devices=2, num_nodes=2)
    fabric.launch()
    workers = fabric.all_gather(DatasetDataModule(train=Numbers()).train_dataloader().num_workers).tolist()
    if fabric.is_global_zero:
        Path("workers.json").write_text(json.dumps(workers))
