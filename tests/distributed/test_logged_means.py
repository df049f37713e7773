"""A user's `self.log(..., sync_dist=True)` on ranks with unequal slices."""

import importlib

import pytest
import torch
from torch.utils.data import TensorDataset

from datamodules import DatasetDataModule
from tests.support.processes import run_ranks

VALUES = torch.arange(25.0) ** 2


def logged(package, whole_module, precision):
    lightning = importlib.import_module(package)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.steps = torch.nn.Parameter(torch.zeros(1)), []

        def training_step(self, batch):
            self.log("step", VALUES[batch[0]].mean(), sync_dist=True)
            self.log("both", VALUES[batch[0]].mean(), sync_dist=True, on_epoch=True)
            return self.weight.sum()

        def on_train_batch_end(self, *args):
            self.steps.append([self.trainer.callback_metrics[name].item() for name in ("step", "both_step")])

        def validation_step(self, batch):
            values = VALUES[batch[0]]
            self.log_dict({"one": 1.0, "mean": values.mean()}, sync_dist=True)
            self.log("sized", values.mean(), sync_dist=True, batch_size=len(values) * 1001)
            self.log("sum", values.sum(), sync_dist=True, reduce_fx="sum")

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    (train, val), model = (TensorDataset(torch.arange(25)) for _ in range(2)), Model()
    data = DatasetDataModule(train=train, val=val, global_batch_size=9, sampler="sequential", num_workers=0)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=2, precision=precision, **quiet)
    if whole_module:
        trainer.fit(model, datamodule=data)
    else:
        trainer.fit(model, data.train_dataloader(), data.val_dataloader())
    return model.steps, {name: value.item() for name, value in trainer.callback_metrics.items()}


@pytest.mark.parametrize(
    ("package", "whole_module", "precision"),
    [("lightning.pytorch", True, "bf16-true"), ("pytorch_lightning", False, "32-true")],
)
def test_means_are_those_of_one_process(package, whole_module, precision):
    steps, mean = [[part.mean().item()] * 2 for part in VALUES.split(9)], VALUES.mean().item()
    expected = {"one": 1, "mean": mean, "sized": mean, "both_epoch": mean, "sum": VALUES.sum().item()}
    for seen, metrics in run_ranks(2, logged, package, whole_module, precision):
        torch.testing.assert_close(seen, steps * 2, rtol=1e-6, atol=0)
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-6)
