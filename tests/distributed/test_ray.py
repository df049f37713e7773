"""Ray Train, on a real cluster of two workers."""

import json
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
from lightning.pytorch import Callback

from tests.distributed.engines import EPOCHS, Network, digits
from tests.support.processes import ROOT
from tests.support.training import fit, joined, quiet_trainer

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    """Keep Ray on loopback. Without a cluster's config file, it would ask each cloud's address which one it is in."""
    local = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo"}
    # pytest's own folders are too deep for the path of a socket.
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, local, HOME=home, PYTHONPATH=str(ROOT)):
        import ray

        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        with ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=10**8, _temp_dir=home):
            yield


class DiesOnce(Callback):
    """Logs each batch, reports a checkpoint after the third, and then loses a worker."""

    def __init__(self, folder):
        self.folder = folder

    def on_train_batch_end(self, trainer, model, *args):
        from ray.train import Checkpoint, report

        with (self.folder / f"rank{trainer.global_rank}.jsonl").open("a") as log:
            print(json.dumps(model.trained[-1]), file=log)
        if trainer.global_step == 3:
            trainer.save_checkpoint(self.folder / "saved/last.ckpt")
            report({}, Checkpoint.from_directory(self.folder / "saved") if trainer.is_global_zero else None)

    def on_train_batch_start(self, trainer, *args):
        from ray.train import get_all_reported_checkpoints

        if trainer.global_step == 3 and not trainer.ckpt_path and get_all_reported_checkpoints():
            if trainer.global_rank == 1:
                os._exit(1)
            trainer.strategy.barrier()


def train(config):
    from ray.train import get_checkpoint
    from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment, prepare_trainer

    engine = {"strategy": RayDDPStrategy(), "plugins": [RayLightningEnvironment()]}
    trainer = prepare_trainer(quiet_trainer(max_epochs=EPOCHS, callbacks=[DiesOnce(config["folder"])], **engine))
    path = Path(checkpoint.to_directory(), "last.ckpt") if (checkpoint := get_checkpoint()) else None
    trainer.fit(model := Network(), datamodule=digits() if path else digits(seed=5), ckpt_path=path)
    (config["folder"] / f"rank{trainer.global_rank}.steps").write_text(str(len(model.trained)))


def test_two_workers_give_the_batches_of_one_process_across_a_workers_death(cluster, tmp_path):
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    run = RunConfig(storage_path=str(tmp_path), failure_config=FailureConfig(max_failures=1))
    two = ScalingConfig(num_workers=2)
    TorchTrainer(train, train_loop_config={"folder": tmp_path}, scaling_config=two, run_config=run).fit()
    ranks = [map(json.loads, Path(f"rank{rank}.jsonl").read_text().splitlines()) for rank in range(2)]
    assert joined(ranks) == fit(digits(seed=5), max_epochs=EPOCHS).trained
    assert Path("rank0.steps").read_text() == "7"


def test_the_example_learns(cluster):
    from examples import ray_train

    assert ray_train.main(["--epochs=3"]) > 0.8
