"""Pretrained baselines, and one with an unused parameter, go on from release 2's checkpoints.

`python -m tests.models.test_stored` wrote the fixture with the package of commit 3ca62e7. Never write it again.
"""

import os
import tempfile
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

from tests.models.cases import make
from tests.support.training import quiet_trainer

FIXTURE = Path(__file__).resolve().with_name("release2.pt")
NAMES = "efficientnet", "resnet", "node_numbers"


class SaveFirstEpoch(Callback):
    def on_train_epoch_end(self, trainer, model):
        if trainer.current_epoch == 0:
            trainer.save_checkpoint("first.ckpt")


def outputs_after_training(name, callbacks=(), **resuming):
    model, loader = make(name)
    if resuming:
        for parameter in model.parameters():
            torch.nn.init.zeros_(parameter)
    quiet_trainer(max_epochs=2, callbacks=list(callbacks)).fit(model, loader, **resuming)
    return model.eval().predict_step(next(iter(loader)), 0).detach()


@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_of_release_2_trains_on_to_the_same_outputs(name):
    checkpoint, outputs = torch.load(FIXTURE, weights_only=True)[name]
    torch.save(checkpoint, "first.ckpt")
    torch.testing.assert_close(outputs_after_training(name, ckpt_path="first.ckpt"), outputs, rtol=0, atol=1e-5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        stored = {}
        for case in NAMES:
            final = outputs_after_training(case, [SaveFirstEpoch()])
            stored[case] = torch.load("first.ckpt", weights_only=True), final
        torch.save(stored, FIXTURE)
