import copy
import os
import signal
from functools import partial

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.tuner import Tuner
from lightning.pytorch.utilities import CombinedLoader
from torch.utils.data import DataLoader

from datamodules import CombinedDataModule, DataError, DatasetDataModule, DigitsDataModule, OptionError, TimedLoader
from tests.loader.test_counters import Learner, train
from tests.support.datasets import Numbers, add_noise
from tests.support.processes import run_ranks
from tests.support.training import Recorder, SaveEverywhere, epoch_of, fit, flat, quiet_trainer, rows_of

HOOKS = "train_epoch_start", "train_batch_end", "validation_end", "train_epoch_end"

digits = partial(DigitsDataModule, max_samples=37, batch_size=8, eval_batch_size=64, num_workers=0)


def numbers(**options):
    defaults = {"train": Numbers(42), "train_transform": add_noise, "batch_size": 8, "num_workers": 0}
    return DatasetDataModule(**defaults | options)


SETUPS = {
    "plain": (digits, {}),
    "threads": (partial(digits, num_workers=2), {}),
    "processes": (partial(numbers, num_workers=2, eval_num_workers=0), {}),
    "wrapped": (partial(digits, loader_wrappers=[TimedLoader]), {}),
    "mid-epoch validation": (digits, {"val_check_interval": 2}),
    "validation across epochs": (digits, {"val_check_interval": 3, "check_val_every_n_epoch": None}),
    "no validation": (partial(digits, val_split=0), {}),
    "sanity check": (digits, {"num_sanity_val_steps": 2}),
    "accumulation": (digits, {"accumulate_grad_batches": 2}),
    "limit_train_batches": (digits, {"limit_train_batches": 3}),
    "max_steps": (digits, {"max_epochs": -1, "max_steps": 13}),
    "max_steps, accumulation": (digits, {"max_epochs": -1, "max_steps": 8, "accumulate_grad_batches": 2}),
    "reloading": (digits, {"reload_dataloaders_every_n_epochs": 1}),
    "overfit_batches": (digits, {"overfit_batches": 2}),
    "balanced, drop_last": (partial(digits, sampler="balanced", drop_last=True), {}),
}


@pytest.mark.parametrize("setup", SETUPS)
def test_every_checkpoint_gives_exactly_the_remaining_batches(setup, tmp_path, recwarn):
    make, options = SETUPS[setup]
    options = {"max_epochs": 3} | options
    saver = SaveEverywhere(tmp_path, HOOKS)
    whole = fit(make(seed=3), callbacks=[saver], **options).trained
    assert len(saver.saved) > len(whole) >= 6
    factor = options.get("accumulate_grad_batches", 1)  # An epoch that accumulates has five batches.
    stepped = [(path, done - done % 5 % factor) for path, done in saver.saved]
    wrong = [path.name for path, done in stepped if fit(make(), path, **options).trained != whole[done:]]
    assert not wrong
    assert not [warning for warning in recwarn if "resumable" in str(warning.message)]


def test_a_trainer_sees_what_a_bare_loop_sees():
    loader = digits().train_dataloader()
    epochs = [epoch_of(loader) for _ in range(3)]
    assert fit(digits(), max_epochs=3).trained == flat(epochs)
    assert fit(digits(), max_epochs=3, limit_train_batches=2).trained == flat(epoch[:2] for epoch in epochs)
    assert fit(digits(), max_epochs=3, overfit_batches=2).trained == epochs[0][:2] * 3
    assert fit(digits(), fast_dev_run=True).trained == epochs[0][:1]


def test_a_run_can_be_stopped_and_resumed_at_every_step(tmp_path):
    whole, seen, path = fit(digits(seed=1), max_steps=12).trained, [], None
    for steps in range(1, 13):
        saver = ModelCheckpoint(tmp_path / str(steps), save_last=True, every_n_train_steps=1)
        seen += fit(digits(seed=1), path, max_steps=steps, callbacks=[saver], enable_checkpointing=True).trained
        path = saver.last_model_path
    assert seen == whole


def test_a_checkpoint_saved_after_fit_goes_on_and_so_does_the_trainer(tmp_path):
    whole, model, module = fit(digits(), max_steps=12).trained, Recorder(), digits()
    trainer = quiet_trainer(max_steps=7)
    trainer.fit(model, datamodule=module)
    trainer.validate(model, datamodule=module)
    trainer.save_checkpoint(tmp_path / "after.ckpt")
    assert fit(digits(), tmp_path / "after.ckpt", max_steps=12).trained == whole[7:]
    trainer.fit_loop.epoch_loop.max_steps = 12
    trainer.fit(model, datamodule=module)
    assert model.trained == whole
    assert fit(module, max_steps=12).trained == whole


class StopAt(Callback):
    def __init__(self, batches):
        self.batches = batches

    def on_train_batch_end(self, trainer, model, *args):
        trainer.should_stop = len(model.trained) == self.batches


@pytest.mark.parametrize("factor", [1, 2])
@pytest.mark.parametrize("stop", [1, 4, 5, 7, 13])
def test_a_run_that_was_stopped_inside_an_epoch_still_gets_all_its_epochs(tmp_path, stop, factor):
    options, saver = {"max_epochs": 3, "accumulate_grad_batches": factor}, ModelCheckpoint(tmp_path)
    whole, weight, steps = train(Learner("epoch"), digits(), **options)
    train(Learner("epoch"), digits(), callbacks=[saver, StopAt(stop)], enable_checkpointing=True, **options)
    if saver.best_model_path:  # Lightning saves nothing before the first step.
        rest = whole[stop - stop % 5 % factor :]
        assert train(Learner("epoch"), digits(), saver.best_model_path, **options) == (rest, weight, steps)
    else:
        assert stop < factor


class KillAt(Callback):
    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step == 8:
            os.kill(os.getpid(), signal.SIGKILL)


def train_until_killed(folder):
    saver = ModelCheckpoint(folder, filename="saved", every_n_train_steps=3, enable_version_counter=False)
    fit(numbers(seed=4, num_workers=2), max_epochs=3, callbacks=[saver, KillAt()], enable_checkpointing=True)


def test_a_killed_run_goes_on_from_its_last_checkpoint(tmp_path):
    run_ranks(1, train_until_killed, tmp_path, exit_code=-signal.SIGKILL)
    assert (
        fit(numbers(), tmp_path / "saved.ckpt", max_epochs=3).trained == fit(numbers(seed=4), max_epochs=3).trained[6:]
    )


@pytest.mark.parametrize(("batch_size", "accumulation"), [(4, 2), (16, 1), (5, 1)])
def test_another_global_batch_goes_on_from_the_samples_consumed(tmp_path, batch_size, accumulation):
    saver = SaveEverywhere(tmp_path)
    whole = fit(digits(), max_epochs=2, callbacks=[saver]).trained
    for path, done in saver.saved[:-3]:
        with pytest.warns(UserWarning, match=f"global batch was 8 and is now {batch_size}"):
            resumed = fit(digits(batch_size=batch_size), path, max_epochs=2, accumulate_grad_batches=accumulation)
        assert flat(resumed.trained) == flat(whole[done:]), path.name
        assert resumed.validations >= 1 + (done < 5), path.name


@pytest.fixture
def checkpoint(tmp_path):
    saver = SaveEverywhere(tmp_path, ["train_batch_end"])
    fit(numbers(seed=1), max_steps=2, callbacks=[saver])
    return saver.saved[-1][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": Numbers(43)}, "data differs.*had 42 samples and now has 43"),
        ({"train": Numbers(42, offset=1)}, "data differs.*train.values"),
        ({"train": Numbers(42, classes=3)}, "data differs.*labels"),
        ({"split_seed": 1}, "split differs.*`split_seed` was 0 and is now 1"),
        ({"val_split": 0.2}, "split differs.*`val_split` was None and is now 0.2"),
        ({"sampler": "shuffle"}, "order differs.*stratified"),
    ],
)
def test_a_change_is_named(checkpoint, change, message):
    with pytest.raises(DataError, match=message):
        fit(numbers(**change), checkpoint, max_epochs=1)


def test_the_checkpoints_seed_wins_with_a_warning(checkpoint):
    with pytest.warns(UserWarning, match="checkpoint's 1"):
        assert fit(numbers(seed=2), checkpoint, max_epochs=1).trained == fit(numbers(seed=1), max_epochs=1).trained[2:]


def test_other_data_can_be_tested_predicted_and_fine_tuned_on(checkpoint):
    other = partial(numbers, train=Numbers(60), test=Numbers(9))
    model = Recorder()
    quiet_trainer().test(model, datamodule=other(), ckpt_path=checkpoint)
    assert len(flat(model.validated)) == 9
    assert len(flat(quiet_trainer().predict(model, datamodule=other(), ckpt_path=checkpoint))) == 9
    model = Recorder.load_from_checkpoint(checkpoint)
    quiet_trainer(max_epochs=1).fit(
        model, datamodule=DatasetDataModule.load_from_checkpoint(checkpoint, train=Numbers(60))
    )
    assert len(flat(model.trained)) == 54


def test_evaluating_on_another_cut_of_the_same_data_is_refused(checkpoint):
    with pytest.raises(DataError, match="9 of the 9 test samples were trained on"):
        quiet_trainer().test(Recorder(), datamodule=numbers(test_split=0.2), ckpt_path=checkpoint)


def test_resuming_another_classs_run_warns(checkpoint):
    with pytest.warns(UserWarning, match="another DataModule"):
        assert len(fit(digits(), checkpoint, max_steps=5).trained) == 3


def test_a_restart_reads_nothing_that_it_skips(checkpoint):
    data = Numbers(42)
    resumed = fit(numbers(train=data), checkpoint, max_epochs=1, limit_val_batches=0)
    assert len(data._reads) == len(flat(resumed.trained)) == 37 - 16


def test_a_newer_format_is_refused():
    with pytest.raises(DataError, match="version 2"):
        digits().load_state_dict({"version": 2})


class Peek(Callback):
    def on_train_batch_end(self, trainer, *args):
        next(iter(trainer.train_dataloader), None)
        next(iter(trainer.datamodule.train_dataloader()))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_callbacks_peek_moves_nothing(workers):
    assert (
        fit(numbers(num_workers=workers), max_epochs=2, callbacks=[Peek()]).trained
        == fit(numbers(), max_epochs=2).trained
    )


def test_a_hook_that_ends_an_epoch_leads_to_the_next(monkeypatch):
    loader = digits().train_dataloader()
    expected = flat(epoch_of(loader)[:2] for _ in range(3))
    monkeypatch.setattr(Recorder, "on_train_batch_start", lambda self, batch, batch_idx: -1 if batch_idx == 2 else None)
    assert fit(digits(), max_epochs=3).trained == expected


class BesideALongerLoader(DigitsDataModule):
    def train_dataloader(self):
        return CombinedLoader([super().train_dataloader(), DataLoader(range(12))], "max_size_cycle")


def test_cycling_beside_a_longer_loader_gives_new_epochs():
    loader = digits().train_dataloader()
    epochs = [epoch_of(loader) for _ in range(4)]
    trained = fit(BesideALongerLoader(**digits.keywords), view=lambda batch: rows_of(batch[0]), max_steps=14).trained
    assert trained == flat(epochs)[:12] + epochs[3][:2]


def test_a_loader_passed_without_its_module_restarts_too(tmp_path):
    saver, model = SaveEverywhere(tmp_path), Recorder()
    quiet_trainer(max_epochs=2, callbacks=[saver]).fit(model, digits().train_dataloader())
    for path, done in saver.saved:
        resumed = Recorder()
        quiet_trainer(max_epochs=2).fit(resumed, digits().train_dataloader(), ckpt_path=path)
        assert resumed.trained == model.trained[done:], path.name


def test_state_dict_serves_a_bare_loop():
    module = digits(seed=6, num_workers=2)
    loader, whole, states = module.train_dataloader(), [], []
    for batch in (batch for _ in range(3) for batch in loader):
        whole.append(rows_of(batch))
        states.append(copy.deepcopy(module.state_dict()))
    for done, state in enumerate(states[:-1], 1):
        resumed = digits()
        resumed.load_state_dict(state)
        assert epoch_of(resumed.train_dataloader()) == whole[done : done // 5 * 5 + 5]


@pytest.mark.parametrize("numbers_given", [(0, 1), (2, 3)], ids=["counted from 0", "absolute"])
def test_set_epoch_respects_consumed_samples(numbers_given):
    loader = digits().train_dataloader()
    whole = flat(epoch_of(loader) for _ in range(4))
    loader, seen = digits(consumed_samples=2 * 37 + 8).train_dataloader(), []
    for epoch in numbers_given:
        loader.sampler.set_epoch(epoch)
        seen += epoch_of(loader)
    assert seen == whole[11:]


def test_the_tuner_scales_the_batch_and_training_then_starts_at_the_start():
    module, model, trainer = digits(max_samples=200), Recorder(), quiet_trainer(max_epochs=1)
    found = Tuner(trainer).scale_batch_size(model, datamodule=module, max_trials=4)
    assert found == module.batch_size > 8
    model.trained.clear()
    trainer.fit(model, datamodule=module)
    assert model.trained == epoch_of(digits(max_samples=200, batch_size=found).train_dataloader())


def test_the_tuner_is_refused_a_batch_size_that_has_no_effect():
    def tune(module, **options):
        return Tuner(quiet_trainer(max_epochs=1)).scale_batch_size(Recorder(), datamodule=module, **options)

    with pytest.raises(OptionError, match="batch_arg_name='global_batch_size'"):
        tune(digits(global_batch_size=4))
    with pytest.raises(OptionError, match="batch_arg_name='eval_batch_size'"):
        tune(digits(), method="validate")
    with pytest.raises(OptionError, match="each part has its own"):
        tune(CombinedDataModule(modules={"a": digits()}))
    module = digits(max_samples=200, global_batch_size=4)
    found = tune(module, batch_arg_name="global_batch_size", max_trials=4)
    assert found == len(next(iter(module.train_dataloader()))[1]) > 4


@pytest.mark.parametrize("stored", [True, False], ids=["today", "release 2"])
def test_consumed_samples_beside_a_checkpoint_must_be_where_its_run_began_or_stands(tmp_path, stored):
    saver = SaveEverywhere(tmp_path, ["train_batch_end"])
    whole, path = fit(digits(consumed_samples=8), max_epochs=2, callbacks=[saver]).trained, saver.saved[1][0]
    if not stored:
        state = (content := torch.load(path))["DigitsDataModule"]
        del state["consumed_samples"], state["trained_version"]
        torch.save(content, path)
    for given in 0, 8, 24:
        assert fit(digits(consumed_samples=given), path, max_epochs=2).trained == whole[2:]
    for given in 16, 32:
        with pytest.raises(OptionError, match=f"`consumed_samples` is {given}, but the checkpoint goes on after 24"):
            fit(digits(consumed_samples=given), path, max_epochs=2)


def test_a_checkpoint_holds_no_dataset(checkpoint):
    options = torch.load(checkpoint, weights_only=True)["datamodule_hyper_parameters"]
    assert options["batch_size"] == 8
    assert not {"train", "train_transform"} & options.keys()
