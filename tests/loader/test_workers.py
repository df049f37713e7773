import multiprocessing
import threading

import pytest
import torch
from lightning.pytorch import seed_everything

from datamodules import DatasetDataModule, DigitsDataModule, OptionError
from tests.support.datasets import Faulty, Noisy, Numbers
from tests.support.training import epoch_of, fit


def test_every_option_works_with_no_workers():
    options = {"prefetch_factor": 4, "persistent_workers": True, "timeout": 5, "pin_memory": True}
    module = DigitsDataModule(num_workers=0, multiprocessing_context="spawn", worker_init_fn=print, **options)
    assert epoch_of(module.train_dataloader()) == epoch_of(DigitsDataModule().train_dataloader())


@pytest.mark.parametrize("persistent", [True, False])
def test_a_datasets_draws_are_distinct_and_repeatable(persistent):
    def draws(workers):
        module = DatasetDataModule(train=Noisy(), batch_size=10, num_workers=workers, persistent_workers=persistent)
        loader = module.train_dataloader()
        return torch.cat([batch[0][:, 1:] for _ in range(2) for batch in loader])

    assert torch.equal(draws(2), draws(0))
    assert draws(2).unique().numel() == 2 * 90 * 3


def test_built_in_sources_reach_spawned_workers():
    loader = DigitsDataModule(num_workers=1, multiprocessing_context="spawn").train_dataloader()
    assert loader.worker_mode == "process"
    assert epoch_of(loader) == epoch_of(DigitsDataModule().train_dataloader())


def test_a_lambda_under_spawn_is_explained():
    module = DatasetDataModule(
        train=Numbers(), train_transform=lambda x: x, num_workers=1, multiprocessing_context="spawn"
    )
    with pytest.raises(OptionError, match="Replace a lambda"):
        epoch_of(module.train_dataloader())


def faulty_loader(fault, **options):
    return DatasetDataModule(
        train=Faulty(fault), val_split=0, sampler="sequential", batch_size=1, **options
    ).train_dataloader()


@pytest.mark.parametrize(("workers", "mode"), [(0, "thread"), (2, "thread"), (2, "process")])
def test_an_exception_names_its_sample(workers, mode):
    loader = faulty_loader("raise", num_workers=workers, worker_mode=mode)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="sample 17 of `train` raised KeyError: 'bad row'"):
            epoch_of(loader)


def test_a_workers_death_names_its_batch():
    with pytest.raises(RuntimeError, match="sample 17 of `train`"):
        list(faulty_loader("die", num_workers=1, prefetch_factor=1))


@pytest.mark.parametrize("mode", ["thread", "process"])
def test_a_stuck_worker_times_out(mode):
    # A worker that is not forked, as from Python 3.14, can use up the timeout on its imports.
    start = {"multiprocessing_context": "fork"} if mode == "process" else {}
    with pytest.raises(RuntimeError, match=r"timed out(.|\n)*sample 17 of `train`"):
        epoch_of(faulty_loader("hang", num_workers=1, worker_mode=mode, timeout=1.5, **start))


def test_workers_end_with_an_abandoned_pass():
    threads, children = set(threading.enumerate()), set(multiprocessing.active_children())
    batches = iter(DigitsDataModule(num_workers=2).train_dataloader())
    next(batches)
    assert len(set(threading.enumerate()) - threads) == 2
    del batches
    assert set(threading.enumerate()) <= threads
    batches = iter(DatasetDataModule(train=Numbers(), num_workers=2, persistent_workers=False).train_dataloader())
    next(batches)
    assert len(set(multiprocessing.active_children()) - children) == 2
    del batches
    assert set(multiprocessing.active_children()) <= children


def test_each_thread_calls_worker_init_fn():
    started = []
    assert DigitsDataModule(worker_init_fn=started.append).train_dataloader().worker_mode == "process"
    epoch_of(DigitsDataModule(num_workers=3, worker_mode="thread", worker_init_fn=started.append).train_dataloader())
    assert sorted(started) == [0, 1, 2]


def test_lightnings_worker_seeding_does_not_reseed_the_model_from_a_thread():
    def draws(workers):
        seed_everything(1, workers=True, verbose=False)
        return fit(DigitsDataModule(num_workers=workers), view=lambda batch: torch.rand(1).item(), max_epochs=2).trained

    assert draws(2) == draws(0)
