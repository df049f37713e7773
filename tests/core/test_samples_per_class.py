import numpy as np
import pytest
from torch.utils.data import IterableDataset

import datamodules as dm
from tests.support.datasets import Numbers
from tests.support.training import SaveEverywhere, epoch_of, fit, flat, indices_of, joined, on_ranks


class Stream(IterableDataset):
    def __iter__(self):
        return iter(Numbers())


def make(**options):
    defaults = {"samples_per_class": 3, "global_batch_size": 12, "val_split": 0, "num_workers": 0}
    return dm.DatasetDataModule(**{"train": Numbers(131, classes=9), "return_indices": True} | defaults | options)


def assert_p_by_k(batches):
    for batch in batches:
        runs = np.reshape(batch, (-1, 3)) % 9
        assert (runs == runs[:, :1]).all()
        assert len(set(runs[:, 0])) == len(runs)


@pytest.mark.parametrize(
    ("options", "sizes"),
    [({}, [12] * 9 + [9, 6]), ({"drop_last": True}, [12] * 10), ({"max_batches": 2}, [12, 12])],
    ids=str,
)
def test_batches_are_p_classes_of_k_samples_on_any_ranks(options, sizes):
    (alone,) = on_ranks(lambda: make(**options), 1, view=indices_of)
    assert list(map(len, alone)) == sizes
    assert len(set(flat(alone))) == sum(sizes)
    assert_p_by_k(alone)
    shares = on_ranks(lambda: make(**options), 2, view=indices_of)
    assert joined(shares) == alone
    assert_p_by_k(flat(shares))


def test_max_batches_keeps_whole_runs_of_many_small_classes():
    loader = make(train=Numbers(600, classes=200), max_batches=3).train_dataloader()
    first, second = epoch_of(loader, indices_of), epoch_of(loader, indices_of)
    assert list(map(len, first)) == [12] * 3
    assert first != second
    assert sorted(flat(first)) == sorted(flat(second))


@pytest.mark.filterwarnings("ignore:The global batch was")
def test_a_trainer_restarts_twice_in_an_epoch_at_other_global_batches(tmp_path):
    expected, seen, path = flat(epoch_of(make().train_dataloader(), indices_of)), [], None
    for number, size in enumerate([12, 6, 15, 15]):
        (folder := tmp_path / str(number)).mkdir()
        saver = SaveEverywhere(folder, ["train_batch_end"])
        trained = fit(make(global_batch_size=size), path, indices_of, max_epochs=1, callbacks=[saver]).trained
        assert_p_by_k(trained)
        assert sorted(seen + flat(trained)) == sorted(expected)
        path, done = saver.saved[1]
        seen += flat(trained[:done])


@pytest.mark.filterwarnings("ignore:The global batch was")
def test_a_part_of_a_combined_module_restarts_at_other_global_batches():
    seen, state = [], {}
    for size, steps in (12, 2), (6, 4), (15, 5):
        module = dm.CombinedDataModule(modules={"a": make(global_batch_size=size)}, steps_per_epoch=20)
        module.load_state_dict(state)
        batches = iter(module.train_dataloader())
        seen += [indices_of(next(batches)["a"]) for _ in range(steps)]
        state = module.state_dict()
    assert_p_by_k(seen)
    assert sorted(flat(seen)) == sorted(flat(epoch_of(make().train_dataloader(), indices_of)))


@pytest.mark.parametrize(("before", "after"), [(3, 2), (3, None), (None, 3)])
def test_a_restart_notices_another_k(before, after):
    first, second = make(samples_per_class=before), make(samples_per_class=after)
    next(iter(first.train_dataloader()))
    second.load_state_dict(first.state_dict())
    with pytest.raises(dm.DataError, match="order differs from the checkpoint's, in `samples_per_class`"):
        second.train_dataloader()


def test_classes_too_small_for_a_run_are_named():
    module = make(train=Numbers(15), labels=["ant"] * 6 + ["bee"] * 2 + ["cat"] * 6 + ["dog"])
    with pytest.warns(UserWarning, match=r"never drawn: 'bee', 'dog' \(2 of 4 classes\)"):
        assert sorted(flat(epoch_of(module.train_dataloader(), indices_of))) == [*range(6), *range(8, 14)]


@pytest.mark.parametrize(
    "build",
    [
        lambda: make(samples_per_class=0),
        lambda: make(global_batch_size=10),
        lambda: make(global_batch_size=None, batch_size=10),
        lambda: make(consumed_samples=4),
        lambda: make(sampler="balanced"),
        lambda: make(sampler="sequential"),
        lambda: make(sampler=lambda indices: indices),
        lambda: make(train=[Numbers(), Numbers()], mix_weights=[1, 2]),
        lambda: make(train=Stream(), return_indices=False),
        lambda: dm.GPTDataModule(corpora=["a.txt"], samples_per_class=2),
        lambda: dm.CollocationDataModule(bounds={"x": (0, 1)}, samples_per_class=2),
        lambda: dm.TableDataModule(path="a.csv", full_batch=True, samples_per_class=2),
        lambda: dm.CombinedDataModule(modules={"a": make()}, samples_per_class=2),
    ],
)
def test_the_constructor_refuses_what_cannot_work(build):
    with pytest.raises(dm.OptionError, match="`samples_per_class`"):
        build()


@pytest.mark.parametrize(
    ("options", "ranks", "message"),
    [
        ({"train": [1.0] * 20}, 1, "needs one class label"),
        ({"train": Numbers(8)}, 1, "largest class has 2 samples"),
        ({}, 5, "at least 15 for 5 ranks, not 12"),
        ({"train": Numbers(8, classes=2)}, 3, "fills only 2 of 3 ranks"),
    ],
)
def test_the_loader_refuses_data_or_ranks_that_cannot_work(options, ranks, message):
    with pytest.raises((dm.OptionError, dm.DataError), match=message):
        on_ranks(lambda: make(**options), ranks)
