"""Checkpoints taken at any moment, as a signal handler takes them, and Lightning's counters."""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback, loops
from lightning.pytorch.loops.progress import _BatchProgress

from datamodules import CombinedDataModule, DataModuleError, DigitsDataModule
from tests.support.training import Recorder, SaveEverywhere, fit, flat, quiet_trainer, tensors_of

digits = partial(DigitsDataModule, max_samples=30, batch_size=8, eval_batch_size=64, num_workers=0)
LOOPS = Path(loops.__file__).parent
TRACED = {str(LOOPS / name) for name in ("fit_loop.py", "training_epoch_loop.py", "optimization/automatic.py")}


def combined():
    return CombinedDataModule(modules={"a": digits(), "b": digits(max_samples=20)})


class Learner(Recorder):
    """Its weight depends on every batch, and on the learning rate that each was given."""

    def __init__(self, interval="step"):
        super().__init__()
        self.interval = interval

    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx) + (self.weight * tensors_of(batch)[0][0].sum()).sum()

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": scheduler, "interval": self.interval}]


class ManualLearner(Learner):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.optimizers().zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        self.optimizers().step()


def train(model, module, ckpt_path=None, **options):
    trainer = quiet_trainer(**{"max_epochs": 2} | options)
    trainer.fit(model, datamodule=module, ckpt_path=ckpt_path)
    return model.trained, model.weight.item(), trainer.global_step


class SaveAfterEachStep(Callback):
    """Saves from a hook of the optimizer's, before Lightning has counted the step or the batch."""

    def __init__(self, folder):
        self.folder, self.saved = folder, []

    def on_train_start(self, trainer, model):
        def save(*_):
            self.saved.append((self.folder / f"{len(self.saved)}-stepped.ckpt", len(model.trained)))
            trainer.save_checkpoint(self.saved[-1][0])

        trainer.optimizers[0].register_step_post_hook(save)


@pytest.mark.parametrize(
    ("make_model", "make", "options"),
    [
        (Learner, digits, {}),
        (partial(Learner, "epoch"), digits, {"limit_train_batches": 3}),
        (Learner, digits, {"accumulate_grad_batches": 3}),
        (Learner, digits, {"max_epochs": -1, "max_steps": 6}),
        (Learner, combined, {}),
        (ManualLearner, digits, {"max_epochs": -1, "max_steps": 6}),
    ],
    ids=["plain", "rate by epoch", "accumulation", "max_steps", "combined", "manual"],
)
def test_a_checkpoint_just_after_the_optimizer_step_leads_to_the_same_weights(tmp_path, make_model, make, options):
    saver = SaveAfterEachStep(tmp_path)
    whole, weight, steps = train(make_model(), make(), callbacks=[saver], **options)
    assert len(saver.saved) == steps >= 4
    for path, done in saver.saved:
        assert train(make_model(), make(), path, **options) == (whole[done:], weight, steps), path.name


class ManualAccumulator(ManualLearner):
    def training_step(self, batch, batch_idx):
        self.manual_backward(Learner.training_step(self, batch, batch_idx))
        if batch_idx % 3 == 2 or self.trainer.is_last_batch:
            self.optimizers().step()
            self.optimizers().zero_grad()


def without_the_count(path):
    """Rewrite a checkpoint of `digits` as release 2 wrote it."""
    checkpoint = torch.load(path)
    state = checkpoint["DigitsDataModule"]
    state["position"] += 8 * state.pop("trainer_ahead", 0)
    del state["trained_version"]
    torch.save(checkpoint, path)


@pytest.mark.parametrize(
    ("make_model", "make", "options", "rewrite"),
    [
        (Learner, digits, {"accumulate_grad_batches": 3}, str),
        (Learner, digits, {"accumulate_grad_batches": 3}, without_the_count),
        (Learner, digits, {"accumulate_grad_batches": 3, "val_check_interval": 2}, str),
        (Learner, combined, {"accumulate_grad_batches": 3}, str),
        (ManualAccumulator, digits, {}, str),
    ],
    ids=["plain", "release 2", "validation inside", "combined", "manual"],
)
def test_a_checkpoint_inside_an_accumulation_leads_to_the_same_weights(tmp_path, make_model, make, options, rewrite):
    saver = SaveEverywhere(tmp_path, ["train_batch_end", "validation_end"])
    whole, weight, steps = train(make_model(), make(), callbacks=[saver], **options)
    for path, done in saver.saved:
        rewrite(path)
        stepped = done - done % 4 % 3  # An epoch has four batches.
        assert train(make_model(), make(), path, **options) == (whole[stepped:], weight, steps), path.name


@pytest.mark.parametrize("count", [1, 2])
def test_loaders_without_their_module_read_an_accumulation_again(tmp_path, count):
    def run(path=None, callbacks=None):
        model, loaders = Learner(), {str(seed): digits(seed=seed).train_dataloader() for seed in range(count)}
        quiet_trainer(max_epochs=2, accumulate_grad_batches=3, callbacks=callbacks).fit(model, loaders, ckpt_path=path)
        return model.trained, model.weight.item()

    saver = SaveEverywhere(tmp_path)
    whole, weight = run(callbacks=[saver])
    for path, done in saver.saved:
        assert run(path) == (whole[done - done % 4 % 3 :], weight), path.name


def test_an_accumulation_is_read_again_at_another_batch_size(tmp_path):
    saver = SaveEverywhere(tmp_path, ["train_batch_end"])
    whole = flat(fit(digits(batch_size=4), callbacks=[saver], max_epochs=1, accumulate_grad_batches=4).trained)
    with pytest.warns(UserWarning, match="global batch was 4"):
        assert flat(fit(digits(), saver.saved[5][0], max_epochs=1, accumulate_grad_batches=2).trained) == whole[16:]


def test_a_run_that_is_stopped_inside_an_accumulation_learns_from_every_batch(tmp_path):
    class Stop(Callback):
        def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
            trainer.should_stop = batch_idx == 4

    class Counting(Recorder):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1797))

        def training_step(self, batch, batch_idx):
            return self.weight[batch[-1]].sum()

    make, model = partial(digits, batch_size=4, return_indices=True), Counting()
    trainer = quiet_trainer(max_steps=3, accumulate_grad_batches=3, callbacks=[Stop()])
    trainer.fit(Counting(), datamodule=make())
    trainer.save_checkpoint("stopped.ckpt")
    quiet_trainer(max_steps=3, accumulate_grad_batches=3).fit(model, datamodule=make(), ckpt_path="stopped.ckpt")
    torch.testing.assert_close(model.weight[make().split_indices("train")], torch.full((30,), -0.1 / 3))


def save_at_every_line(folder, model, module, **options):
    """Train, and save wherever Lightning's loops pass through a new state. Returns (path, steps taken) pairs."""
    trainer, saved, weights = quiet_trainer(max_epochs=2, **options), {}, [0.0]

    def trace(frame, event, arg):
        if frame.f_code.co_filename not in TRACED:
            return None
        if trainer.optimizers:
            if model.weight.item() != weights[-1]:
                weights.append(model.weight.item())
            state = str((trainer.fit_loop.state_dict(), weights))
            if state not in saved:
                saved[state] = folder / f"{len(saved)}-{frame.f_code.co_name}.ckpt", len(weights) - 1
                trainer.save_checkpoint(saved[state][0])
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        trainer.fit(model, datamodule=module)
    finally:
        sys.settrace(before)
    return saved.values()


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"val_check_interval": 1}, marks=pytest.mark.slow)],
    ids=["plain", "validation after each batch"],
)
def test_a_checkpoint_at_any_line_of_the_loop_goes_on_with_the_next_batch(tmp_path, options):
    make, model = partial(digits, max_samples=16), Recorder()
    saved = save_at_every_line(tmp_path, model, make(), **options)
    assert len(saved) > 10 * len(model.trained)
    resumed = {path.name: (fit(make(), path, max_epochs=2, **options).trained, done) for path, done in saved}
    assert not [name for name, (rest, done) in resumed.items() if rest != model.trained[done:]]


class SaveInsideSecondBatch(Callback):
    def on_before_backward(self, trainer, *args):
        if trainer.global_step == 1:
            trainer.save_checkpoint("inside.ckpt")


def test_a_restart_from_inside_a_batch_leaves_later_checkpoints_whole(tmp_path):
    fit(digits(), max_epochs=2, callbacks=[SaveInsideSecondBatch()])
    first, second = SaveEverywhere(tmp_path / "first"), SaveEverywhere(tmp_path / "second")
    fit(digits(), max_epochs=2, callbacks=[first])
    fit(digits(), "inside.ckpt", max_epochs=2, callbacks=[second])
    for (expected, _), (path, _) in zip(first.saved[1:], second.saved, strict=True):
        a, b = (fit(digits(), checkpoint, max_epochs=2) for checkpoint in (expected, path))
        assert (a.trained, a.validations) == (b.trained, b.validations), path.name


@pytest.mark.parametrize("change", ["renamed", "counted at another time"])
def test_a_lightning_with_other_counters_is_refused_before_training(monkeypatch, change):
    trainer, model = quiet_trainer(max_epochs=1), Recorder()
    if change == "renamed":
        loop = trainer.fit_loop.epoch_loop
        loop.batch_progress.total.__class__ = type("Renamed", (type(loop.batch_progress.total),), {})
        type(loop.batch_progress.total).processed = property(lambda self: self.trained_on, lambda self, value: None)
    else:
        monkeypatch.setattr(_BatchProgress, "increment_started", _BatchProgress.increment_processed)
    with pytest.raises(DataModuleError, match="does not count batches as this release"):
        trainer.fit(model, datamodule=digits())
    assert not model.trained


class Hidden(DigitsDataModule):
    def train_dataloader(self):
        return iter(super().train_dataloader())


def test_a_checkpoint_without_the_place_is_not_saved_in_silence(tmp_path):
    with pytest.warns(UserWarning, match="lacks the place in the data"):
        fit(Hidden(num_workers=0), max_steps=1, callbacks=[SaveEverywhere(tmp_path)])
