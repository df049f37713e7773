"""Train on the bundled digits with Ray Train. If a worker dies, Ray starts all again from the last checkpoint.

Run `pip install "ray[train]"`, and then `python examples/ray_train.py`. On a cluster, give `--storage` a folder that
all nodes share. The same holds for your own data, whose paths must be absolute.
"""

import argparse
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import ray.train
from lightning.pytorch import Trainer
from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment, RayTrainReportCallback, prepare_trainer
from ray.train.torch import TorchTrainer

from datamodules import DigitsDataModule
from datamodules.models import Classifier


def train(config: dict[str, Any]) -> None:
    """Run in each worker."""
    data = DigitsDataModule(global_batch_size=64)  # The same batches for any number of workers.
    model = Classifier(data.num_classes, data.input_shape)
    trainer = Trainer(
        max_epochs=config["epochs"],
        accelerator="gpu" if config["gpu"] else "cpu",
        strategy=RayDDPStrategy(),
        plugins=[RayLightningEnvironment()],
        callbacks=[RayTrainReportCallback()],
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    checkpoint = ray.train.get_checkpoint()
    with checkpoint.as_directory() if checkpoint else nullcontext() as folder:
        path = Path(folder, RayTrainReportCallback.CHECKPOINT_NAME) if folder else None
        prepare_trainer(trainer).fit(model, datamodule=data, ckpt_path=path)


def main(arguments: list[str] | None = None) -> float:
    """Train, and return the last validation accuracy."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--gpu", action="store_true", help="give each worker a GPU")
    parser.add_argument("--storage", type=Path, default=Path("ray_results"), help="where checkpoints go")
    options = parser.parse_args(arguments)
    result = TorchTrainer(
        train,
        train_loop_config={"epochs": options.epochs, "gpu": options.gpu},
        scaling_config=ray.train.ScalingConfig(num_workers=options.workers, use_gpu=options.gpu),
        run_config=ray.train.RunConfig(
            storage_path=str(options.storage.resolve()), failure_config=ray.train.FailureConfig(max_failures=3)
        ),
    ).fit()
    return float((result.metrics or {})["val_acc"])


if __name__ == "__main__":
    print(f"Validation accuracy: {main():.3f}")
