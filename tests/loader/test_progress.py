"""The seed and the place in training, whatever the order of loading, making loaders and calling `setup`."""

import copy
import queue
import threading
from functools import partial
from itertools import islice
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from lightning.fabric import Fabric
from lightning.pytorch import seed_everything
from lightning.pytorch.strategies import SingleDeviceStrategy

from datamodules import (
    ArrayDataModule,
    CombinedDataModule,
    CUDAPrefetcher,
    DataError,
    DigitsDataModule,
    LoaderWrapper,
    TimedLoader,
)
from tests.support.training import Recorder, SaveEverywhere, epoch_of, fit, quiet_trainer, rows_of

digits = partial(DigitsDataModule, max_samples=37, batch_size=8, num_workers=0)


def combined(max_samples=37, **options):
    modules = {"a": digits(max_samples=max_samples), "b": digits(max_samples=20, batch_size=6)}
    return CombinedDataModule(modules=modules, **options)


def states_and_batches(module, epochs=3):
    loader, states, batches = module.train_dataloader(), [], []
    for batch in (batch for _ in range(epochs) for batch in loader):
        batches.append(rows_of(batch))
        states.append(copy.deepcopy(module.state_dict()))
    return states, batches


@pytest.mark.parametrize("make", [digits, combined])
@pytest.mark.parametrize("passes_before", [0, 1, 4])
def test_fabrics_order_restores_the_seed_and_the_place(make, passes_before):
    states, whole = states_and_batches(make(seed=6), epochs=4)
    for done, state in enumerate(states[:11], 1):
        module = make()
        loader = Fabric(accelerator="cpu").setup_dataloaders(module.train_dataloader())
        for _ in range(passes_before):
            next(iter(loader))
        module.load_state_dict(state)
        assert module.state_dict() == state
        assert epoch_of(loader) + epoch_of(loader) == whole[done : done // 5 * 5 + 10]


@pytest.mark.parametrize("make", [digits, combined])
def test_a_late_state_is_checked_at_once_and_a_refused_one_changes_nothing(make):
    states, _ = states_and_batches(make(seed=6))
    module = make(max_samples=36)
    loader = module.train_dataloader()
    with pytest.raises(DataError, match="`max_samples` was 37 and is now 36"):
        module.load_state_dict(states[1])
    assert epoch_of(loader) == epoch_of(make(max_samples=36).train_dataloader())


class RestoresLate(SingleDeviceStrategy):
    """As FSDP, DeepSpeed and ModelParallelStrategy do."""

    restore_checkpoint_after_setup = True


class Scheduled(Recorder):
    def configure_optimizers(self):
        assert self.trainer.estimated_stepping_batches  # This makes the train loader.
        return super().configure_optimizers()


@pytest.mark.parametrize("make", [digits, combined])
def test_a_strategy_that_restores_after_the_loader_was_made(make, tmp_path):
    def resumed(module, path):
        model = Scheduled()
        quiet_trainer(strategy=RestoresLate(), max_epochs=2).fit(model, datamodule=module, ckpt_path=path)
        return model.trained

    saver = SaveEverywhere(tmp_path)
    whole = fit(make(seed=3), callbacks=[saver], max_epochs=2).trained
    assert not [path.name for path, done in saver.saved if resumed(make(), path) != whole[done:]]
    with pytest.raises(DataError, match="split differs"):
        resumed(make(max_samples=36), saver.saved[1][0])


def test_statistics_that_come_too_late_for_a_loader_are_refused():
    def make(scale):
        return ArrayDataModule(arrays={"x": scale * np.arange(30.0)}, standardize=True)

    (module := make(1)).val_dataloader()
    module.load_state_dict(make(1).state_dict())
    (module := make(3)).val_dataloader()
    with pytest.raises(DataError, match="hold other statistics than the checkpoint's"):
        module.load_state_dict(make(1).state_dict())


@pytest.mark.parametrize("make", [digits, combined])
@pytest.mark.parametrize("by_option", [True, False])
def test_a_seed_changed_before_another_setup_takes_effect(make, by_option):
    module = make(seed=1 if by_option else None)
    fit(module, max_epochs=1)
    if by_option:
        module.seed = 2
    else:
        seed_everything(2, verbose=False)
    module.setup()
    assert epoch_of(module.train_dataloader()) == epoch_of(make(seed=2).train_dataloader())


def test_a_parts_seed_changed_before_another_setup_takes_effect():
    module, expected = combined(timeout=9), combined()
    module.setup()
    module.modules["a"].seed = expected.modules["a"].seed = 2
    module.setup()
    assert epoch_of(module.train_dataloader()) == epoch_of(expected.train_dataloader())


def test_a_seed_changed_inside_a_run_is_named():
    module, model, trainer = digits(seed=1), Recorder(), quiet_trainer(max_steps=2)
    trainer.fit(model, datamodule=module)
    state, module.seed, trainer.fit_loop.epoch_loop.max_steps = module.state_dict(), 2, 4
    with pytest.warns(UserWarning, match="`seed` changed inside an epoch"):
        trainer.fit(model, datamodule=module)
    module = digits()
    module.load_state_dict(state)
    expected, module.seed = rows_of(next(iter(module.train_dataloader()))), 2
    module.setup()
    with pytest.warns(UserWarning, match="goes on with the checkpoint's 1"):
        assert epoch_of(module.train_dataloader())[0] == expected


def test_a_loaded_state_outlives_a_change_of_options():
    (states, whole), module = states_and_batches(combined(seed=6)), combined(timeout=9)
    module.load_state_dict(states[1])
    module.timeout = 5
    module.setup()
    assert epoch_of(module.train_dataloader()) == whole[2:5]


class TwoAhead(LoaderWrapper):
    def iterate(self, batches):
        held = list(islice(batches, 2))
        for batch in batches:
            held.append(batch)
            yield held.pop(0)
        yield from held


class InAThread(LoaderWrapper):
    def iterate(self, batches):
        ready = queue.SimpleQueue()
        reader = threading.Thread(target=lambda: [ready.put(batch) for batch in batches])
        reader.start()
        reader.join()
        while not ready.empty():
            yield ready.get()


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Let CUDAPrefetcher take its read-ahead path, with streams that do nothing."""
    for name in "Stream", "stream", "current_stream":
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr("datamodules.loader.cuda.send", lambda device, part: part)
    monkeypatch.setattr("datamodules.loader.cuda.pinned", lambda batch: batch)


@pytest.mark.parametrize("make", [digits, combined])
@pytest.mark.parametrize(
    "wrappers",
    [
        [TwoAhead],
        [InAThread],
        [TwoAhead, TimedLoader],
        [TimedLoader, TwoAhead],
        [partial(CUDAPrefetcher, device="cuda")],
    ],
    ids=["ahead", "thread", "inner", "outer", "cuda"],
)
def test_the_state_counts_only_batches_that_the_loop_has_had(make, wrappers, pretend_gpu):
    assert states_and_batches(make(loader_wrappers=wrappers)) == states_and_batches(make())


def test_a_wrapper_around_fabrics_loader_counts_right_too():
    module = digits()
    loader = TwoAhead(Fabric(accelerator="cpu").setup_dataloaders(module.train_dataloader()))
    assert [module.state_dict()["position"] for _ in loader] == [8, 16, 24, 32, 0]


@pytest.mark.parametrize(("section", "key"), [("data", "pixels"), ("split", "indices"), ("order", "sampler")])
def test_a_renamed_or_missing_digest_does_not_turn_the_check_off_in_silence(section, key):
    def resume(state):
        module = digits()
        module.load_state_dict(state)
        module.train_dataloader()

    state = states_and_batches(digits())[0][0]
    value = state["fingerprint"][section].pop(key)
    with pytest.warns(UserWarning, match=f"has a digest of {key}"):
        resume(state)
    state["fingerprint"][section]["renamed"] = value
    with pytest.raises(DataError, match=f"{section} differs"):
        resume(state)


@pytest.mark.parametrize("make", [digits, combined])
@pytest.mark.parametrize("late", [False, True])
def test_fabric_saves_and_loads_the_module_itself_and_not_a_copy(make, late):
    fabric, first, second = Fabric(accelerator="cpu"), make(seed=6), make()
    batches = iter(fabric.setup_dataloaders(first.train_dataloader()))
    next(batches)
    fabric.save("state.ckpt", {"data": first})
    loader = second.train_dataloader() if late else None
    fabric.load("state.ckpt", {"data": second})
    assert epoch_of(fabric.setup_dataloaders(loader or second.train_dataloader())) == epoch_of(batches)


def test_a_deep_copy_goes_its_own_way():
    module = digits()
    next(iter(module.train_dataloader()))
    other = copy.deepcopy(module)
    epoch_of(module.train_dataloader())
    assert (other.state_dict()["position"], module.state_dict()["epoch"]) == (8, 1)
