import operator
from functools import partial

import pytest
import torch
from datasets import Dataset
from torch.utils.data import IterableDataset

from datamodules import DataError, DatasetDataModule, OptionError
from tests.support.datasets import Counter, Numbers, SelfSharding
from tests.support.training import Recorder, epoch_of, fit, flat, joined, on_ranks, quiet_trainer, tensors_of

pytestmark = pytest.mark.filterwarnings("ignore:Each rank reads")

listed = torch.Tensor.tolist
module_of = partial(DatasetDataModule, global_batch_size=12, num_workers=0)


class Sized(Counter):
    def __len__(self):
        return self.size


class Endless(IterableDataset):
    def __iter__(self):
        while True:
            yield torch.rand(())


@pytest.mark.parametrize("size", [3, 12, 13, 36, 37, 50, 100])
def test_ranks_share_a_stream_as_they_would_a_list(size):
    ranks = on_ranks(partial(module_of, train=Sized(size), sharded_streams=False), 3, view=listed)
    as_list = partial(module_of, train=list(range(size)), val_split=0, sampler="sequential")
    assert ranks == on_ranks(as_list, 3, view=listed)
    assert len(module_of(train=Sized(size)).train_dataloader()) == len(joined(ranks))


@pytest.mark.parametrize("name", ["train", "val", "test", "predict"])
def test_several_ranks_need_to_be_told_the_kind_of_stream(name):
    with pytest.raises(OptionError, match=f"`{name}` is an IterableDataset, so on 2 ranks `sharded_streams` must"):
        on_ranks(partial(module_of, **{name: Counter(30)}), 2, name)


def test_a_streams_loader_that_was_made_before_the_ranks_is_refused():
    module = module_of(train=Counter(30), sharded_streams=False)
    loader = module.train_dataloader()
    module.set_ranks(rank=1, num_replicas=2)
    with pytest.raises(OptionError, match="made for 1 rank, and there are now 2"):
        iter(loader)


class Rotating(Counter):
    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return ((number + self.epoch) % self.size for number in range(self.size))


@pytest.mark.parametrize("sharded", [False, True])
def test_set_epoch_reaches_the_stream_in_its_worker(sharded):
    loader = module_of(train=Rotating(5), num_workers=1, sharded_streams=sharded).train_dataloader()
    for epoch in 3, 1:
        loader.set_epoch(epoch)
        assert epoch_of(loader, listed) == [[(number + epoch) % 5 for number in range(5)]]


class Shifted(Numbers):
    def set_epoch(self, epoch):
        self.values = torch.full_like(self.values, epoch)


@pytest.mark.parametrize("kind", [Rotating, Shifted])
def test_a_users_own_set_epoch_reaches_the_workers(kind):
    loader = module_of(train=(data := kind(5)), val_split=0, num_workers=1).train_dataloader()
    for epoch in 3, 1:
        data.set_epoch(epoch)
        assert tensors_of(next(iter(loader)))[0][0] == epoch


def test_a_hugging_face_stream_has_one_order_with_or_without_a_worker():
    stream = Dataset.from_dict({"n": range(40)}).to_iterable_dataset(num_shards=4).shuffle(seed=0, buffer_size=8)
    for workers in 0, 1:
        loader = module_of(train=stream, num_workers=workers).train_dataloader()
        assert flat(batch["n"].tolist() for batch in loader) == [row["n"] for row in stream]


@pytest.mark.parametrize("kind", [Counter, SelfSharding])
def test_workers_neither_repeat_nor_lose_samples(kind):
    assert flat(epoch_of(module_of(train=kind(50), num_workers=2).train_dataloader(), listed)) == list(range(50))


def test_a_stream_that_shards_itself_passes_through():
    stream = SelfSharding(50)
    loader = module_of(
        train=stream, num_workers=2, sharded_streams=True, train_transform=operator.neg
    ).train_dataloader()
    assert (loader.dataset, loader.num_workers) == (stream, 2)
    assert sorted(flat(epoch_of(loader, listed))) == list(range(-49, 1))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_random_stream_differs_by_epoch_and_repeats_by_seed(workers):
    options = {"view": listed, "max_epochs": 2, "limit_train_batches": 2}
    drawn = fit(module_of(train=Endless(), num_workers=workers), **options).trained
    assert len(set(flat(drawn))) == 48
    assert drawn == fit(module_of(train=Endless()), **options).trained


def test_streams_validate_and_predict():
    module = module_of(train=Numbers(20), val=Counter(5), test=Counter(14))
    assert len(module.split_indices("train")) == 20
    assert fit(module, view=len, max_epochs=1).validated == [5]
    assert flat(quiet_trainer().predict(Recorder(listed), datamodule=module)) == list(range(14))


def test_a_restart_says_that_the_stream_starts_again(tmp_path):
    trainer = quiet_trainer(max_steps=1)
    trainer.fit(Recorder(), datamodule=module_of(train=Counter(50)))
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    with pytest.warns(UserWarning, match="read from its start"):
        fit(module_of(train=Counter(50)), tmp_path / "a.ckpt", max_steps=2)


@pytest.mark.parametrize(
    "option", [{"val_split": 0.1}, {"sampler": "shuffle"}, {"return_indices": True}, {"num_folds": 2}]
)
def test_options_that_need_indices_are_refused(option):
    with pytest.raises(OptionError, match=f"`{next(iter(option))}` cannot apply"):
        module_of(train=Counter(9), **option)


def test_an_empty_stream_is_an_error():
    with pytest.raises(DataError, match="gave 0 samples"):
        list(module_of(train=Counter(0)).train_dataloader())
