"""A user's training script: `script.py STRATEGY DEVICES` writes each rank's batches to a file."""

import json
import sys
from pathlib import Path

from datamodules import DatasetDataModule
from tests.support.datasets import Numbers, add_noise
from tests.support.training import Recorder, quiet_trainer


class Writer(Recorder):
    def on_train_end(self):
        Path(f"rank{self.global_rank}.json").write_text(json.dumps(self.trained))


def make(workers):
    return DatasetDataModule(train=Numbers(115), train_transform=add_noise, global_batch_size=24, num_workers=workers)


if __name__ == "__main__":
    strategy, devices = sys.argv[1], int(sys.argv[2])
    trainer = quiet_trainer(strategy=strategy, devices=devices, max_epochs=2)
    trainer.fit(Writer(), datamodule=make(workers=int(strategy == "ddp")))
