"""Strategies other than plain DDP, on CPU processes over gloo."""

import os
import queue
import threading
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy, SingleDeviceStrategy
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from datamodules import CombinedDataModule, DataError, DatasetDataModule, TimedLoader
from tests.distributed.engines import Network, assert_as_one_process, digits, whole_and_resumed
from tests.support.datasets import Counter
from tests.support.processes import run_ranks
from tests.support.training import Recorder, SaveEverywhere, epoch_of, fit, flat, quiet_trainer, rows_of


class TensorParallel(Network):
    def configure_model(self):
        plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
        parallelize_module(self.layers, self.device_mesh["tensor_parallel"], plan)
        fully_shard(self.layers, mesh=self.device_mesh["data_parallel"])


def train_two_by_two():
    def options():
        return {"devices": 4, "strategy": ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=2)}

    return whole_and_resumed(options, TensorParallel)


def test_tensor_parallel_ranks_share_a_batch_and_resume_from_shards():
    a, b, c, d = run_ranks(4, train_two_by_two)
    assert (a, c) == (b, d)
    assert_as_one_process([a, c])


class FSDPOnCPU(FSDPStrategy):
    """Lightning refuses its own class without a GPU, and names the device by its index."""

    def _setup_model(self, model):
        return torch.distributed.fsdp.FullyShardedDataParallel(model, device_id=self.root_device, **self.kwargs)

    def lightning_module_state_dict(self):
        """Lightning would offload the full weights to the CPU, which crashes torch 2.9 if they are there already."""
        return self.model.state_dict() if self._state_dict_type == "full" else super().lightning_module_state_dict()


def train_fsdp(state_dict_type):
    return whole_and_resumed(lambda: {"devices": 2, "strategy": FSDPOnCPU(state_dict_type=state_dict_type)})


@pytest.mark.parametrize("state_dict_type", ["full", "sharded"])
def test_fsdp_resumes(state_dict_type):
    assert_as_one_process(run_ranks(2, train_fsdp, state_dict_type))


MODULES = {
    "plain": (digits, 24),
    "wrapped": (lambda: digits(loader_wrappers=[TimedLoader]), 24),
    "combined": (lambda: CombinedDataModule(modules={"a": digits(), "b": digits(global_batch_size=6)}), 30),
    "stream": (lambda: DatasetDataModule(train=Counter(40), batch_size=7, num_workers=0), 7),
}


@pytest.mark.parametrize("name", MODULES)
def test_deepspeeds_strategy_finds_the_batch_size(name):
    (make, size), found = MODULES[name], []

    class Ask(Callback):
        def on_fit_start(self, trainer, model):
            found.append(DeepSpeedStrategy._auto_select_batch_size(SimpleNamespace(lightning_module=model)))

    assert fit(make(), max_epochs=1, callbacks=[Ask()]).trained == epoch_of(make().train_dataloader())
    assert found == [size]


def test_a_train_loader_can_be_given_to_predict():
    assert quiet_trainer().predict(Recorder(), digits().train_dataloader()) == epoch_of(digits().train_dataloader())


class DeviceLoader:
    """Acts as XLA's MpDeviceLoader does under Lightning: it hides `sampler`, and a thread reads ahead from `iter()`."""

    def __init__(self, loader):
        self._loader, self.dataset, self.batch_sampler = loader, loader.dataset, loader.batch_sampler

    def __len__(self):
        return len(self._loader)

    def __iter__(self):
        batches = queue.Queue()
        thread = threading.Thread(target=lambda: [*map(batches.put, self._loader), batches.put(None)], daemon=True)
        thread.start()
        thread.join(0.03)  # It gets ahead of the Trainer, if it can.
        return iter(batches.get, None)


class LikeXLA(SingleDeviceStrategy):
    def process_dataloader(self, dataloader):
        return DeviceLoader(dataloader)


@pytest.mark.parametrize("name", ["plain", "combined"])
def test_every_checkpoint_resumes_behind_a_loader_like_xlas(tmp_path, name):
    make, saver, options = MODULES[name][0], SaveEverywhere(tmp_path), {"max_epochs": 2, "limit_train_batches": 3}
    whole = fit(make(), callbacks=[saver], strategy=LikeXLA(), **options).trained
    assert whole == fit(make(), **options).trained
    for path, done in saver.saved:
        assert fit(make(), path, strategy=LikeXLA(), **options).trained == whole[done:], path.name


def peek_on_rank_zero_alone():
    torch.distributed.init_process_group("gloo")
    module = digits(seed=5 + int(os.environ["RANK"]))
    peeked = rows_of(next(iter(module.train_dataloader()))) if torch.distributed.get_rank() == 0 else None
    torch.distributed.all_reduce(total := torch.ones(1))
    epochs = [epoch_of(other.train_dataloader()) for other in (module, digits(seed=9 + int(os.environ["RANK"])))]
    return peeked, total.item(), epochs


def test_rank_zero_can_look_at_a_batch_alone():
    (peeked, total, first), (_, _, second) = run_ranks(2, peek_on_rank_zero_alone)
    assert (peeked, total) == (first[0][0], 2)
    for seed, *ranks in zip((5, 9), first, second, strict=True):
        assert [a + b for a, b in zip(*ranks, strict=True)] == epoch_of(digits(seed=seed).train_dataloader())


def train_after_a_peek(name, peekers, names_epochs):
    torch.distributed.init_process_group("gloo")
    loader = MODULES[name][0]().train_dataloader()
    if torch.distributed.get_rank() in peekers:
        next(iter(loader))
    messages = []
    try:
        for epoch in range(2):
            if names_epochs:
                loader.sampler.set_epoch(epoch)
            epoch_of(loader)
    except DataError as error:
        messages.append(str(error))
    torch.distributed.barrier()
    return messages


@pytest.mark.parametrize(
    ("name", "peekers", "names_epochs", "stops"),
    [
        ("plain", [0], False, True),
        ("combined", [1], False, True),
        ("plain", [0], True, False),
        ("plain", [0, 1], False, False),
    ],
)
def test_ranks_that_a_peek_left_in_different_epochs_are_stopped(name, peekers, names_epochs, stops):
    messages = flat(run_ranks(2, train_after_a_peek, name, peekers, names_epochs))
    assert any("would be repeated and skipped" in message for message in messages) == stops
