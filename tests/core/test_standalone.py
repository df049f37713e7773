"""A model and a Trainer from `pytorch_lightning`. Importing it changes our base class, so tests start a process."""

from pathlib import Path

import pytest
import torch

from datamodules import CombinedDataModule, DataModuleError, DigitsDataModule
from tests.support.processes import run_ranks
from tests.support.training import epoch_of, rows_of

QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def digits(**options):
    return DigitsDataModule(max_samples=50, batch_size=10, test_split=20, **options)


MODULES = {
    "plain": digits,
    "on the device": lambda: digits(augment_on_device=True, cutout=3),
    "combined": lambda: CombinedDataModule(modules={"a": digits(), "b": digits(seed=3)}),
}


def model_of(pl):
    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight, self.seen, self.moved = torch.nn.Parameter(torch.zeros(1)), [], 0

        def on_before_batch_transfer(self, batch, dataloader_idx):
            self.moved += 1
            return batch

        def training_step(self, batch, batch_idx, dataloader_idx=0):
            self.seen.append(rows_of(batch))
            return self.weight.sum()

        test_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    return Model()


def train_resume_and_test(package, name):
    pl, make = pytest.importorskip(package), MODULES[name]
    saver = pl.callbacks.ModelCheckpoint(package, "{step}", every_n_train_steps=3, save_top_k=-1)
    pl.Trainer(max_epochs=2, callbacks=[saver], **QUIET).fit(whole := model_of(pl), datamodule=make())
    trainer = pl.Trainer(max_epochs=2, **QUIET)
    trainer.fit(resumed := model_of(pl), datamodule=make(), ckpt_path=Path(package, "step=3.ckpt"))
    trainer.test(tested := model_of(pl), datamodule=make(), verbose=False)
    return whole.seen, resumed.seen, tested.seen, whole.moved


@pytest.mark.sampled
@pytest.mark.parametrize("name", MODULES)
def test_it_trains_resumes_and_tests_as_lightning_does(name):
    ((whole, resumed, *rest),) = run_ranks(1, train_resume_and_test, "pytorch_lightning", name)
    assert (len(whole), resumed) == (10, whole[3:])
    assert (whole, resumed, *rest) == train_resume_and_test("lightning.pytorch", name)


def with_another_version():
    import pytorch_lightning as pl

    pl.__version__ = "2.1.0"
    assert epoch_of(digits().train_dataloader())
    with pytest.raises(DataModuleError) as raised:
        pl.Trainer(max_epochs=1, **QUIET).fit(model_of(pl), datamodule=digits())
    return str(raised.value)


def test_another_version_of_it_is_told_what_to_change():
    assert "pip install pytorch-lightning==" in run_ranks(1, with_another_version)[0]
