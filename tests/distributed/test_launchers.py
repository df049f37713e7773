"""Processes that Lightning, torchrun and SLURM start."""

import os
import signal
from pathlib import Path

import pytest
import torch

from tests.distributed import engines, script
from tests.distributed.engines import Network, assert_as_one_process, digits, saved_ranks
from tests.support.processes import finish, free_port, run_ranks, start_python
from tests.support.training import fit, joined, quiet_trainer


@pytest.mark.parametrize("strategy", ["ddp", pytest.param("ddp_spawn", marks=pytest.mark.slow)])
def test_lightning_starts_the_processes(strategy):
    finish(start_python(script.__file__, strategy, 2))
    assert joined(saved_ranks(2)) == fit(script.make(workers=0), max_epochs=2).trained


@pytest.mark.slow
def test_torchrun_starts_two_nodes_that_resume():
    launcher = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    for node in [start_python(*launcher, f"--node-rank={rank}", "-m", engines.__name__) for rank in range(2)]:
        finish(node)
    assert_as_one_process(saved_ranks(2))


def like_srun(rank, ranks):
    """One task on each node."""
    job = {"JOB_ID": 41, "JOB_NAME": "train", "NTASKS": ranks, "NNODES": ranks, "NTASKS_PER_NODE": 1, "LOCALID": 0}
    return {f"SLURM_{name}": value for name, value in (job | {"PROCID": rank, "NODEID": rank}).items()}


class Requeued(Network):
    """Gets SLURM's signal just after its weights have learned from batch number `stop`, and then ends."""

    def __init__(self, stop):
        super().__init__()
        self.stop = stop

    def optimizer_step(self, *args):
        super().optimizer_step(*args)
        if len(self.trained) == self.stop:
            signal.raise_signal(signal.SIGUSR1)
            self.trainer.should_stop = True


def slurm_job(stop):
    os.environ["PATH"] = f"{Path.cwd()}:{os.environ['PATH']}"
    torch.manual_seed(0)
    trainer = quiet_trainer(strategy="ddp", devices=1, num_nodes=2, max_epochs=2)
    trainer.fit(model := Requeued(stop), datamodule=digits(seed=5))
    return model.trained, trainer.global_step, model.layers[0].weight.tolist()


def test_a_slurm_job_on_two_nodes_goes_on_after_each_requeue():
    Path("scontrol").write_text('#!/bin/sh\necho "$@" >> asked')
    Path("scontrol").chmod(0o755)
    whole, *jobs = (run_ranks(2, slurm_job, stop, launcher=like_srun) for stop in (None, 3, 2, None))
    assert Path("asked").read_text() == "requeue 41\n" * 2
    batches = [batch for job in jobs for batch in joined(trained for trained, *_ in job)]
    assert batches == fit(digits(seed=5), max_epochs=2).trained
    assert jobs[-1][0][1:] == whole[0][1:]
