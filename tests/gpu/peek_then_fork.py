"""Look at a batch as a notebook does, then train in a forked process. The argument is the `worker_mode`."""

import sys
from pathlib import Path

import torch

from datamodules import DigitsDataModule
from tests.support.training import Recorder, quiet_trainer


def note_device(batch):
    Path("trained on").write_text(batch[0].device.type)


if __name__ == "__main__":
    module = DigitsDataModule(seed=0, num_workers=2, worker_mode=sys.argv[1])
    next(iter(module.train_dataloader()))
    module.sample_batch(4)
    assert not torch.cuda.is_initialized()
    trainer = quiet_trainer(accelerator="cuda", devices=1, strategy="ddp_fork", max_steps=2)
    trainer.fit(Recorder(note_device), datamodule=module)
