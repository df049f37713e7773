import numpy as np
import pytest
from scipy import sparse

from datamodules import BaseDataModule, Source
from datamodules.index import Tags, capped, fold_numbers, holdout_mask
from datamodules.index.tags import _deals, dealt
from tests.support.capped import capped as under_a_cap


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
        return self.tags.shape[0]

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


def test_tags_stand_for_their_array():
    table = random_tags(50, 70)
    tags, chosen = Tags.of(table), np.array([49, 3, 3, -2])
    for key in chosen, table[:, 0], slice(None, None, 7), -1, (slice(2, 9), 1):
        np.testing.assert_array_equal(tags[key], table[key], strict=True)
    np.testing.assert_array_equal(tags.as_targets().take(chosen, 0), np.float32(table[chosen]), strict=True)
    np.testing.assert_array_equal(tags.renumbered(np.arange(70)[::-1], 70), table[:, ::-1])
    twice = (np.tile(each[::-1], 2) for each in table.nonzero())
    np.testing.assert_array_equal(Tags.of_pairs(*twice, table.shape).counts(), table.sum(0))
    assert len(set(tags.rows(np.arange(100) // 2).row_hashes(1))) == len(np.unique(table, axis=0))


def test_several_deals_at_once_are_those_of_one_at_a_time():
    for quotas in np.array([1, 1]), np.array([40, 0, 7, 1]):
        np.testing.assert_array_equal(_deals(quotas, [5, 6, 7]), [dealt(quotas, key) for key in (5, 6, 7)])


@pytest.mark.parametrize("options", [{"val_split": 0.2, "max_samples": 5000}, {"num_folds": 5}])
def test_a_sparse_matrix_is_split_as_its_array_is_and_is_never_filled_in(options):
    narrow = random_tags(20_000)
    rows, columns = narrow.nonzero()
    wide = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(narrow), 50_000))

    def split(tags):
        module = module_of(tags, **options)
        return module.split_indices("train").tolist(), module.class_counts("val")[:12].tolist()

    assert under_a_cap(split, wide, megabytes=64) == split(narrow)
