import numpy as np
import pytest
from torch.utils.data import DataLoader

from datamodules import BalancedSampler, DatasetDataModule, OptionError, StratifiedSampler
from tests.support.datasets import SKEW, Skewed, skewed_labels
from tests.support.training import epoch_of, flat, indices_of, joined


@pytest.mark.parametrize(("kind", "shares"), [(StratifiedSampler, SKEW), (BalancedSampler, [0.25] * 4)])
def test_ranks_share_one_order_near_the_shares(kind, shares):
    labels = skewed_labels(1000)
    samplers = [kind(labels, 32, num_replicas=3, rank=rank) for rank in range(3)]
    ranks = [
        epoch_of(DataLoader(range(1000), 32, sampler=sampler), lambda batch: batch.tolist()) for sampler in samplers
    ]
    assert [len(sampler) for sampler in samplers] == [len(flat(rank)) for rank in ranks]
    assert flat(joined(ranks)) == list(kind(labels))
    for batch in flat(ranks):
        assert np.abs(np.bincount(labels[batch], minlength=4) - len(batch) * np.array(shares)).max() <= 4


def test_each_pass_is_the_next_epoch_of_a_datamodules_order():
    data = Skewed()
    loader = DatasetDataModule(train=data, val_split=0, seed=2, return_indices=True, num_workers=0).train_dataloader()
    epochs = [flat(epoch_of(loader, indices_of)) for _ in range(2)]
    sampler = StratifiedSampler(data.targets, seed=2)
    assert [list(sampler), list(sampler)] == epochs
    sampler.set_epoch(0)
    assert list(sampler) == epochs[0]


def test_a_step_too_small_for_the_ranks_is_left_out_aloud():
    with pytest.warns(UserWarning, match="leaves out 1 of the samples"):
        assert [len(StratifiedSampler([0] * 17, 4, num_replicas=2, rank=rank)) for rank in range(2)] == [8, 8]
    with pytest.raises(OptionError, match="batch_size"):
        len(StratifiedSampler([0] * 17, num_replicas=2, rank=0))
