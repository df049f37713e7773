"""Loops with no Trainer that make a new loader for each epoch, or take a loader's `dataset` elsewhere."""

from functools import partial
from itertools import islice

import pytest
import torch
from lightning.fabric import Fabric
from torch.utils.data import DataLoader

from datamodules import CollocationDataModule, CombinedDataModule, DataError, DatasetDataModule, DigitsDataModule
from datamodules.loader import agreement
from tests.loader.test_progress import TwoAhead
from tests.support.datasets import Counter, Noisy, add_noise
from tests.support.processes import run_ranks
from tests.support.training import Recorder, epoch_of, fit, flat, joined, quiet_trainer, rows_of

digits = partial(DigitsDataModule, max_samples=37, global_batch_size=8, num_workers=0)


def noisy(number):
    return add_noise(torch.tensor([float(number)]))


MODULES = {
    "plain": digits,
    "threads": partial(digits, num_workers=2),
    "one batch": partial(digits, global_batch_size=64),
    "read ahead": partial(digits, loader_wrappers=[TwoAhead]),
    "inside an epoch": partial(digits, consumed_samples=53),
    "combined": lambda: CombinedDataModule(modules={"a": digits(), "b": digits(max_samples=20)}),
    "stream": partial(DatasetDataModule, train=Counter(20), train_transform=noisy, batch_size=8, num_workers=0),
}


def epochs(make, count=3):
    loader = make().train_dataloader()
    whole = [epoch_of(loader) for _ in range(count)]
    assert whole[0] != whole[1]
    return whole


@pytest.mark.parametrize("name", MODULES)
def test_a_new_loader_goes_on_after_whole_passes_and_a_peek_moves_nothing(name):
    module, seen = MODULES[name](), []
    for _ in range(3):
        peeked = rows_of(next(iter(module.train_dataloader())))
        seen.append(epoch_of(module.train_dataloader()))
        assert peeked == seen[-1][0]
    assert seen == epochs(MODULES[name])


def test_a_pass_is_whole_at_its_last_batch_and_not_before():
    module, whole = digits(), epochs(digits)
    seen = [epoch_of(islice(module.train_dataloader(), steps)) for steps in (4, 5, 5)]
    assert seen == [whole[0][:4], whole[0], whole[1]]


@pytest.mark.parametrize("steps", [1, 2])
@pytest.mark.parametrize("name", ["plain", "read ahead", "combined", "stream"])
def test_a_pass_that_trains_and_is_cut_short_counts_too(name, steps):
    module, optimizer, seen = MODULES[name](), Recorder().configure_optimizers(), []
    for _ in range(3):
        for batch in islice(module.train_dataloader(), steps):
            seen.append(rows_of(batch))
            optimizer.step()
    assert seen == flat(epoch[:steps] for epoch in epochs(MODULES[name]))


@pytest.mark.parametrize("name", ["plain", "threads", "read ahead", "combined", "stream", "stream in a worker"])
def test_a_capped_loop_may_hold_the_last_iterator_while_it_makes_the_next(name):
    make = partial(MODULES["stream"], num_workers=1) if name == "stream in a worker" else MODULES[name]
    module, optimizer, seen = make(), Recorder().configure_optimizers(), []
    for _ in range(3):
        batches = iter(module.train_dataloader())
        for _ in range(2):
            seen.append(rows_of(next(batches)))
            optimizer.step()
    assert seen == flat(epoch[:2] for epoch in epochs(make))


@pytest.mark.parametrize("name", ["plain", "read ahead", "combined"])
def test_a_peek_at_a_restored_loader_keeps_its_place(name):
    first, second, whole = MODULES[name](), MODULES[name](), flat(epochs(MODULES[name]))
    epoch_of(islice(first.train_dataloader(), 3))
    second.load_state_dict(first.state_dict())
    next(iter(second.train_dataloader()))
    next(iter(loader := second.train_dataloader()))
    assert second.state_dict() == first.state_dict()
    assert loader.state_dict()["position"] == (3 if name == "combined" else 24)
    assert epoch_of(loader) + epoch_of(loader) == whole[3:10]


def test_fabric_does_not_send_a_new_loader_back_to_the_start():
    module, fabric = digits(), Fabric(accelerator="cpu")
    assert [epoch_of(fabric.setup_dataloaders(module.train_dataloader())) for _ in range(3)] == epochs(digits)


@pytest.mark.parametrize("name", ["plain", "read ahead", "combined", "stream"])
def test_set_epoch_and_a_trainer_overrule_earlier_passes(name):
    module, whole = MODULES[name](), epochs(MODULES[name])
    for named in 2, 0, 1:
        (loader := module.train_dataloader()).set_epoch(named)
        assert epoch_of(loader) == whole[named]
    assert fit(module, max_epochs=2).trained == flat(whole[:2])


def test_a_trainer_that_is_given_only_the_loader_starts_at_the_start():
    module, model = digits(), Recorder()
    first = epoch_of(module.train_dataloader())
    quiet_trainer(max_epochs=1).fit(model, module.train_dataloader())
    assert model.trained == first


@pytest.mark.parametrize("name", ["plain", "combined"])
def test_a_state_follows_new_loaders_and_not_peeks(name):
    make, module, states = MODULES[name], MODULES[name](), []
    for batch in (batch for _ in range(2) for batch in module.train_dataloader()):
        del batch
        next(iter(module.train_dataloader()))
        states.append(module.state_dict())
    whole = flat(epochs(make, 4))
    for done, state in enumerate(states, 1):
        module.load_state_dict(state)
        rest = epoch_of(module.train_dataloader()) + epoch_of(module.train_dataloader())
        assert rest == whole[done : done // 5 * 5 + 10]


def anew_on_ranks(alone, name="plain"):
    torch.distributed.init_process_group("gloo")
    module, agreement._PATIENCE_OF_OTHERS = MODULES[name](), 0.2
    module.train_dataloader()
    if not alone:
        seen = flat(epoch_of(module.train_dataloader()) for _ in range(3))
    elif seen := torch.distributed.get_rank() == 0:
        agreement._store().set_timeout(torch.distributed.default_pg_timeout / 3600)
        epoch_of(module.train_dataloader())
        with pytest.raises(DataError, match=r"Rank 0 .* `loader.sampler.set_epoch`"), pytest.warns(match="is waiting"):
            epoch_of(module.train_dataloader())
    torch.distributed.barrier()
    return seen


def test_ranks_go_on_together_and_never_alone():
    assert joined(run_ranks(2, anew_on_ranks, False)) == flat(epochs(digits))
    assert run_ranks(2, anew_on_ranks, True) == run_ranks(2, anew_on_ranks, True, "combined") == [True, False]


DRAWING = {
    "policy": partial(digits, policy="trivialaugment"),
    "own draws": partial(DatasetDataModule, train=Noisy(40)),
    "points": partial(CollocationDataModule, bounds={"x": (0, 1)}, batch_size=8, steps_per_epoch=4, val_split=8),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", DRAWING)
def test_a_train_loaders_dataset_draws_anew_from_torchs_seed(name, workers):
    def two_epochs(dataset):
        torch.manual_seed(0)
        loader = DataLoader(dataset, batch_size=64, num_workers=workers)
        return [flat(epoch_of(loader)) for _ in range(2)]

    module = DRAWING[name]()
    first, second = two_epochs(module.train_dataloader().dataset)
    assert sum(a != b for a, b in zip(first, second, strict=True)) > len(first) / 2
    assert two_epochs(module.train_dataloader().dataset) == [first, second]
    assert two_epochs(module.val_dataloader().dataset)[0] == two_epochs(module.val_dataloader().dataset)[1]
