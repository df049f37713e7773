from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from datamodules import DataError, DatasetDataModule, OptionError, holdout_split, kfold_split
from tests.support.datasets import SKEW, Numbers, Skewed, add_noise
from tests.support.training import epoch_of, fit, flat, indices_of, on_ranks, rows_of

module_of = partial(DatasetDataModule, num_workers=0)


def values(loader):
    return flat(epoch_of(loader, lambda batch: batch[0][:, 0].int().tolist()))


def test_labels_are_found_through_subsets_and_concatenation_without_reading():
    first, second = Numbers(40), Numbers(30, 100, classes=2)
    data = Subset(ConcatDataset([Subset(first, range(0, 40, 4)), second]), torch.arange(5, 40))
    module = module_of(train=data, val_split=0, return_indices=True)
    assert module.class_counts("train").tolist() == [20, 15]
    assert first._reads == second._reads == []
    ((inputs, _, indices),) = module.train_dataloader()
    assert inputs[:, 0].tolist() == [data[index][0].item() for index in indices.tolist()]


def test_text_and_signed_labels_become_classes_in_every_split():
    train, test = Numbers(40), Numbers(3)
    train.targets, test.targets = ["dog", "cat"] * 20, ["dog"] * 3
    module = module_of(train=train, test=test)
    assert (module.class_names, module.class_counts("test").tolist()) == (["cat", "dog"], [0, 3])
    assert module_of(train=Numbers(40), labels=[-1, 1] * 20).class_names == ["-1", "1"]


def test_regression_targets_are_not_classes():
    data = Numbers(40)
    data.targets = np.linspace(0, 1, 40)
    module = module_of(train=data)
    assert (module.num_classes, module.input_shape) == (None, (1,))
    with pytest.raises(OptionError, match="needs labels"):
        module_of(train=data, sampler="balanced").train_dataloader()


def test_a_plain_list_of_samples_is_one_dataset():
    assert sorted(
        values(module_of(train=[(torch.tensor([n]), 0) for n in range(9)], val_split=0).train_dataloader())
    ) == [*range(9)]


class Batched(Numbers):
    def __getitems__(self, indices):
        return [(self.values[index], -1) for index in indices]


def test_getitems_is_used_also_inside_a_list():
    ((_, labels),) = module_of(train=[Batched(10), Numbers(5, classes=1)], val_split=0).train_dataloader()
    assert sorted(labels.tolist()) == [-1] * 10 + [0] * 5


def test_validation_cut_from_train_gets_only_the_eval_transform():
    module = module_of(train=Numbers(), train_transform=add_noise, eval_transform=torch.neg)
    assert next(iter(module.train_dataloader()))[0].shape[1] == 4
    assert values(module.val_dataloader()) == (-module.split_indices("val")).tolist()


def test_several_sets_give_several_loaders():
    module = module_of(
        train=Numbers(), val=[Numbers(3, 200), Numbers(2, 300)], test=Numbers(2, 400), predict=Numbers(1, 500)
    )
    assert list(map(values, module.val_dataloader())) == [[200, 201, 202], [300, 301]]
    assert (values(module.test_dataloader()), values(module.predict_dataloader())) == ([400, 401], [500])
    assert len(module.split_indices("train")) == 100
    assert len(fit(module, max_epochs=1).validated) == 2


def test_zero_means_no_loader():
    module = module_of(train=Numbers(), test=Numbers(), val_split=0, test_split=0)
    module.setup()
    assert module.val_dataloader() == module.test_dataloader() == module.predict_dataloader() == []


def test_mixed_sets_keep_their_shares_on_every_rank():
    make = partial(module_of, train=[Numbers(900), Numbers(100, 1000)], mix_weights=[1, 1], batch_size=32)
    for batch in flat(on_ranks(make, 3, view=lambda batch: batch[0])):
        assert abs((batch >= 1000).sum() - len(batch) / 2) <= 2
    assert not set(values(make().train_dataloader())) & set(values(make().val_dataloader()))


SAMPLERS = {
    "stratified": ({}, SKEW),
    "balanced": ({"sampler": "balanced"}, [0.25] * 4),
    "class weights": ({"sampler": "weighted", "class_weights": [1, 0, 5, 4]}, [0.1, 0, 0.5, 0.4]),
    "sample weights": ({"sampler": "weighted", "sample_weights": 1 / np.array(SKEW)[Skewed(3000).targets]}, [0.25] * 4),
}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_ranks_batch_is_within_four_of_the_shares(sampler):
    options, shares = SAMPLERS[sampler]
    for labels in flat(
        on_ranks(partial(module_of, train=Skewed(3000), batch_size=50, **options), 3, view=lambda b: b[1])
    ):
        assert (labels.bincount(minlength=4) - len(labels) * torch.tensor(shares)).abs().max() <= 4


def test_a_users_order_is_shared_not_repeated():
    def random_half(indices):
        return torch.from_numpy(indices)[torch.randperm(len(indices))[:45]]

    make = partial(module_of, train=Numbers(), sampler=random_half, return_indices=True)
    seen = flat(flat(on_ranks(make, 3, view=indices_of)))
    assert len(set(seen)) == len(seen) == 45
    by_epoch = make(sampler=lambda indices, epoch: np.roll(indices, epoch)).train_dataloader()
    first, second = (flat(epoch_of(by_epoch, indices_of)) for _ in range(2))
    assert second == [first[-1], *first[:-1]]


def test_a_users_order_cannot_leak_validation_samples():
    with pytest.raises(OptionError, match="not in the train split"):
        module_of(train=Numbers(), sampler=lambda: range(100)).train_dataloader()


def test_splits_are_those_of_the_exported_functions():
    data, groups = Skewed(), np.arange(1000) // 7
    assert np.array_equal(
        module_of(train=data, split_seed=3).split_indices("val"), holdout_split(data.targets, seed=3)[1]
    )
    module = module_of(train=data, num_folds=4, groups=groups)
    for module.fold, (train, val) in enumerate(kfold_split(data.targets, 4, groups=groups)):
        module.setup()
        assert np.array_equal(module.split_indices("train"), train)
        assert np.array_equal(module.split_indices("val"), val)


def test_test_does_not_move_with_the_fold_and_groups_stay_whole():
    groups = np.arange(1000) // 7
    make = partial(module_of, train=Skewed(), groups=groups.astype(str), test_split=0.2)
    assert np.array_equal(make().split_indices("test"), make(num_folds=3, fold=2).split_indices("test"))
    parts = [set(groups[make().split_indices(name)]) for name in ("train", "val", "test")]
    assert sum(map(len, parts)) == len(set(groups))


def test_fractions_are_of_all_the_data():
    module = module_of(train=Skewed(), val_split=0.1, test_split=0.1)
    assert [module.class_counts(name).tolist() for name in ("val", "test")] == [[70, 20, 7, 3]] * 2


def test_classes_are_renumbered_in_the_batch():
    module = module_of(train=Numbers(), test=Numbers(8), classes=[3, 1])
    for loader in module.train_dataloader(), module.val_dataloader(), module.test_dataloader():
        for inputs, labels in loader:
            assert torch.equal(torch.tensor([3, 1])[labels], inputs[:, 0].long() % 4)
    assert module.class_counts("test").tolist() == [2, 2]


def test_caps_are_fixed_and_stratified():
    module = module_of(train=Skewed(3000), max_samples=100)
    assert module.class_counts("train").tolist() == module.class_counts("val").tolist() == [70, 20, 7, 3]
    loader = module.train_dataloader()
    assert sorted(values(loader)) == sorted(values(loader))
    assert [len(rank) for rank in on_ranks(partial(module_of, train=Skewed(), max_batches=3, batch_size=8), 2)] == [
        3,
        3,
    ]


def test_drop_last_is_for_training_only():
    module = module_of(train=Numbers(), batch_size=7, drop_last=True)
    assert (len(values(module.train_dataloader())), len(values(module.val_dataloader()))) == (84, 10)
    with pytest.raises(OptionError, match="`drop_last` leaves no batch"):
        module_of(train=Numbers(), drop_last=True).train_dataloader()


def test_fewer_samples_than_ranks_is_an_error():
    with pytest.raises(DataError, match="val split has 2 samples for 3 ranks"):
        on_ranks(partial(module_of, train=Numbers(), val_split=2), 3, "val")


@pytest.mark.parametrize(("size", "expected"), [(40, [10] * 4), (10, [2, 2, 3, 3]), (3, [0, 1, 1, 1])])
def test_a_balanced_sample_batch_reads_only_its_samples(size, expected):
    data = Skewed(200)
    _, labels = module_of(train=data).sample_batch(size, balanced=True)
    assert sorted(labels.bincount(minlength=4).tolist()) == expected
    assert len(data._reads) == size


def test_sample_batch_follows_the_seed():
    one, again, other = (rows_of(module_of(train=Numbers(), seed=seed).sample_batch(8)) for seed in (1, 1, 2))
    assert one == again != other


def test_indices_go_under_a_key_in_a_mapping_and_after_a_tensor():
    options = {"val_split": 0, "return_indices": True}
    (batch,) = module_of(train=[{"x": n} for n in range(5)], **options).train_dataloader()
    assert torch.equal(batch["x"], batch["sample_index"])
    ((inputs, indices),) = module_of(train=torch.arange(5), **options).train_dataloader()
    assert torch.equal(inputs, indices)


def test_an_unlabelled_order_lists_nothing():
    huge = TensorDataset(torch.zeros(1).expand(10**11))
    (first,) = next(iter(module_of(train=huge, val_split=0, consumed_samples=10**11 - 128).train_dataloader()))
    assert first.shape == (128,)


def test_a_table_or_a_dict_of_splits_is_told_what_to_use():
    import datasets
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    columns = {"seconds": list(range(20))}
    for table in pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns), [pd.DataFrame(columns)] * 2:
        with pytest.raises(OptionError, match=r"`train` is a (DataFrame|Table), .* `path` of TableDataModule"):
            DatasetDataModule(train=table)
    rows = datasets.Dataset.from_dict(columns)
    streamed = datasets.IterableDatasetDict(train=rows.to_iterable_dataset())
    for splits in datasets.DatasetDict(train=rows), streamed, {"train": rows}:
        with pytest.raises(OptionError, match=r"`test` is a \w*[dD]ict of 'train', .* each split by itself"):
            DatasetDataModule(train=rows, test=splits)
    assert len(DatasetDataModule(train=dict(enumerate(range(20)))).split_indices("val")) == 2
