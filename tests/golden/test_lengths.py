"""The order of `group_by_length`, and what a checkpoint stores of it."""

import numpy as np

import datamodules as dm
from tests.index.test_lengths import grouped


def test_the_order_keeps_its_values():
    lengths, positions = np.arange(5002) * 37 % 1000, np.array([0, 1, 2, 2500, 4999, 5001])
    assert grouped(lengths, 8).arrange(7, 0)(positions).tolist() == [177, 3042, 2150, 23, 1960, 2095]
    assert grouped(lengths, 8, ((3, 1200, 6),)).arrange(7, 3)(positions).tolist() == [3779, 2698, 1860, 974, 3205, 2286]


def test_a_dataset_keeps_its_order_and_its_fingerprint():
    lengths = [1 + n * 37 % 100 for n in range(300)]
    module = dm.DatasetDataModule(train=range(300), lengths=lengths, group_by_length=True, batch_size=6, seed=1)
    assert next(iter(module.train_dataloader().sampler)).tolist() == [95, 14, 268, 168, 68, 122]
    order = module.fingerprint()["order"]
    assert (order["sampler"], order["group_by_length"], order["lengths"]) == ("shuffle", True, "c16f586035f675ae")
