import numpy as np
import pytest

from datamodules import BaseDataModule, Source
from datamodules.index import capped, fold_numbers, holdout_mask


def random_tags(samples, classes=12):
    return np.random.default_rng(0).random((samples, classes)) < np.geomspace(0.4, 0.01, classes)


def counts(tags):
    return np.append(tags.sum(0), (~tags.any(1)).sum())


@pytest.mark.parametrize("key", range(3))
def test_every_tag_and_the_untagged_keep_their_share(key):
    tags = random_tags(2003)
    held, folds = holdout_mask(tags, 400, None, key), fold_numbers(tags, 5, None, key)
    assert held.sum() == 400
    assert np.bincount(folds).tolist() == [401, 401, 401, 400, 400]
    for part in held, capped(len(tags), tags, 400, key), *(folds == fold for fold in range(5)):
        # A random split is off by up to 20.
        assert (np.abs(counts(tags[part]) - counts(tags) / 5) <= 1 + 0.05 * counts(tags) / 5).all()
    assert not np.array_equal(held, holdout_mask(tags, 400, None, key + 1))


@pytest.mark.parametrize(("samples", "tagged"), [(2000, True), (90_000, True), (90_000, False)])
def test_groups_stay_whole(samples, tagged):
    tags, groups = random_tags(samples), np.random.default_rng(1).integers(0, samples // 3, samples)
    labels = tags.argmax(1)
    folds = fold_numbers(tags if tagged else labels, 4, groups, 0, quick=True)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    tags = tags if tagged else np.eye(12, dtype=bool)[labels]
    for fold in range(4):
        np.testing.assert_allclose(counts(tags[folds == fold]), counts(tags) / 4, rtol=0.04, atol=1.5)


class Tagged(Source):
    def __init__(self, tags):
        self.tags = tags

    def __len__(self):
        return len(self.tags)

    def read(self, indices):
        return indices


def module_of(tags, **options):
    class Module(BaseDataModule):
        def open_source(self, name):
            return Tagged(tags) if name == "train" else None

    return Module(**options)


def test_a_module_splits_and_caps_by_tags():
    tags = random_tags(1000)
    module = module_of(tags, val_split=0.2, test_split=0.2, max_samples=200)
    for name in "train", "val", "test":
        np.testing.assert_array_equal(module.class_counts(name), tags[module.split_indices(name)].sum(0))
        np.testing.assert_allclose(module.class_counts(name), tags.sum(0) / 5, atol=2.5)


def test_a_tag_that_train_loses_is_named():
    tags = np.column_stack([np.ones(20, bool), np.arange(20) == 3])
    with pytest.warns(UserWarning, match="in one fold.* 1 of the classes: 1"):
        module_of(tags, num_folds=2).setup()
