"""The split and the orders of a large data set are computed once, and mapped by each rank."""

import gc
import tracemalloc
from dataclasses import dataclass
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import pytest

import datamodules as dm
from datamodules.loader.identities import Digests
from datamodules.storage import shared
from datamodules.storage.inventory import entries


class Numbers(dm.Source):
    def __init__(self, count=300, **about):
        self.labels = np.random.default_rng(0).integers(0, 5, count)
        vars(self).update(about)

    def __len__(self):
        return len(self.labels)

    def read(self, indices):
        return indices


@dataclass(kw_only=True, eq=False, repr=False)
class Given(dm.BaseDataModule):
    train: Any = None
    val: Any = None

    def open_source(self, name):
        return {"train": self.train, "val": self.val}.get(name)


def digests(*values):
    return Digests(np.concatenate(values).astype(np.uint64))


def served(module, epochs=2):
    sampler, orders = module.train_dataloader().sampler, []
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        orders.append(np.concatenate(list(sampler)).tolist())
    return orders, [module.split_indices(name).tolist() for name in ("val", "test")], module.fingerprint()


@pytest.fixture
def sharing(monkeypatch):
    return lambda: monkeypatch.setattr(shared, "SHARED_FROM", 0)


RUNS = [
    {},
    {"seed": 1},
    {"split_seed": 1},
    {"stratify": False},
    {"val_split": 0.2},
    {"test_split": 0.1},
    {"test_split": 0.1, "val_split": 0},
    {"num_folds": 3},
    {"num_folds": 3, "fold": 1},
    {"classes": [0, 1]},
    {"classes": [1, 0]},
    {"max_samples": 99},
    {"sampler": "balanced"},
    {"sampler": "weighted", "class_weights": [1, 2, 3, 4, 5]},
    {"sampler": "weighted", "class_weights": [5, 4, 3, 2, 1]},
    {"sampler": "weighted", "sample_weights": list(range(300))},
    {"sampler": "weighted", "sample_weights": list(range(300, 0, -1))},
    {"train": Numbers(labels=np.roll(Numbers().labels, 1))},
    {"train": Numbers(strata=np.arange(300) % 7)},
    {"train": Numbers(groups=np.arange(300) // 3)},
    {"train": Numbers(groups=np.arange(300) % 100)},
    {"train": Numbers(usable_indices=np.arange(0, 300, 2))},
    {"train": Numbers(identities=digests(np.arange(1, 251), np.arange(1, 51)))},
    {"train": Numbers(identities=digests(np.arange(1, 251), np.arange(51, 101)))},
    *(
        {"train": Numbers(identities=digests(np.arange(1, 301))), "val": Numbers(50, identities=digests(own))}
        for own in (np.arange(291, 341), np.arange(281, 331))
    ),
]


@pytest.mark.filterwarnings("ignore:.*are left out")
def test_runs_that_share_a_cache_each_get_what_they_would_compute(sharing, monkeypatch, tmp_path):
    def run(options):
        return served(Given(**{"train": Numbers(), "seed": 0, "cache_dir": tmp_path} | options))

    expected = list(map(run, RUNS))
    assert not entries(tmp_path)
    sharing()
    monkeypatch.setattr(shared, "_SPARED", 1000)
    assert list(map(run, RUNS)) == expected
    monkeypatch.setattr(shared.Shared, "_build", None)
    assert list(map(run, RUNS)) == expected


def test_a_later_rank_takes_no_memory_for_each_sample(tmp_path):
    source = Numbers(4_000_000)

    def first_step(rank):
        module = Given(train=source, seed=0, cache_dir=tmp_path, num_workers=0)
        module.set_ranks(rank=rank, num_replicas=2)
        next(iter(loader := module.train_dataloader()))
        module.fingerprint()
        return len(ForkingPickler.dumps(loader.dataset.indices))

    first_step(0)
    tracemalloc.start()
    sent_to_workers = first_step(1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * len(source)
    assert sent_to_workers < 1000


def test_a_later_rank_gets_the_warnings_too(sharing, tmp_path):
    sharing()
    for _ in range(2):
        with pytest.warns(UserWarning, match="Classes with a single sample stay in train"):
            Given(train=Numbers(labels=np.append(np.arange(99) % 2, 2)), cache_dir=tmp_path).setup()


def test_the_orders_of_past_epochs_are_removed(sharing, tmp_path):
    sharing()
    served(Given(train=Numbers(), seed=0, cache_dir=tmp_path), epochs=8)
    gc.collect()
    assert sum(entry.path.name.startswith("order") for entry in entries(tmp_path)) == 3


@pytest.mark.parametrize("options", [{"cache_dir": "file/cache"}, {"cache_dir": "cache", "cache_limit": "1kB"}])
def test_without_room_in_the_cache_each_rank_computes_its_own(options, sharing, tmp_path, caplog):
    (tmp_path / "file").touch()
    expected = served(Given(train=Numbers(), seed=0))
    sharing()
    assert served(Given(train=Numbers(), seed=0, **options)) == expected
    assert not caplog.text
