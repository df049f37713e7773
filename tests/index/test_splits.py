import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold, train_test_split

from datamodules import DataError, holdout_split, kfold_split
from tests.support.datasets import SKEW, skewed_labels


@given(st.lists(st.integers(12, 400), min_size=2, max_size=8), st.sampled_from([0.1, 0.25, 0.5]), st.integers(0, 9))
def test_holdout_has_scikit_learns_size_and_class_counts(counts, size, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    kept, held = holdout_split(labels, size, seed=seed)
    assert np.array_equal(np.sort(np.concatenate([kept, held])), np.arange(len(labels)))
    theirs = train_test_split(labels, test_size=size, stratify=labels, random_state=0)[1]
    assert abs(len(held) - len(theirs)) <= 1  # Theirs rounds 0.1 * 70 up to 8.
    assert np.abs(np.bincount(labels[held]) - np.array(counts) * len(held) / len(labels)).max() < 1


def test_a_fraction_is_taken_as_written():
    assert len(holdout_split(100, 0.07)[1]) == 7
    assert len(holdout_split(101, 0.1)[1]) == 11
    assert len(holdout_split(101, 1)[1]) == 1


def test_a_lone_sample_stays_in_train_with_one_warning():
    labels = ["a"] * 20 + ["b", "c"]
    with pytest.warns(UserWarning, match="single sample") as caught:
        kept, held = holdout_split(labels, 0.5)
    assert len(caught) == 1
    assert {20, 21} <= set(kept)
    assert len(held) == 11


@given(st.lists(st.integers(1, 200), min_size=1, max_size=8), st.integers(2, 10))
def test_folds_partition_within_one_sample_of_each_share(counts, folds):
    labels = np.repeat(np.arange(len(counts) + 1), [*counts, folds])
    parts = kfold_split(labels, folds)
    assert np.array_equal(np.sort(np.concatenate([val for _, val in parts])), np.arange(len(labels)))
    for train, val in parts:
        assert np.array_equal(np.setdiff1d(np.arange(len(labels)), val), train)
        assert np.abs(np.bincount(labels[val], minlength=labels.max() + 1) - np.bincount(labels) / folds).max() < 1
        assert abs(len(val) - len(labels) / folds) < 1


def unevenness(labels, folds):
    return np.mean(np.std([np.bincount(labels[val], minlength=4) / np.bincount(labels) for _, val in folds], axis=0))


@pytest.mark.parametrize("pure", [False, True], ids=["mixed groups", "one class a group"])
@pytest.mark.parametrize("count", [25, 200])
def test_grouped_folds_part_no_group_and_are_as_even_as_scikit_learns(count, pure):
    ours, theirs = [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        groups = np.repeat(np.arange(count), rng.geometric(0.04, count))
        of_group = np.append(np.arange(4), rng.choice(4, count - 4, p=SKEW))
        labels = of_group[groups] if pure else rng.choice(4, len(groups), p=SKEW)
        folds = kfold_split(labels, 5, groups=groups, seed=seed)
        assert sum(len(val) for _, val in folds) == len(labels)
        assert not any(set(groups[train]) & set(groups[val]) for train, val in folds)
        ours.append(unevenness(labels, folds))
        theirs.append(unevenness(labels, StratifiedGroupKFold(5).split(labels, labels, groups)))
    assert np.mean(ours) <= 1.15 * np.mean(theirs)


def test_grouped_holdout_is_near_its_size_and_moves_with_the_seed():
    labels, groups = skewed_labels(1000), np.random.default_rng(0).integers(0, 60, 1000).astype(str)
    held = [holdout_split(labels, 0.2, groups=groups, seed=seed)[1] for seed in range(2)]
    assert all(abs(len(part) - 200) < 20 for part in held)
    assert set(held[0]) != set(held[1])


def test_classes_that_lie_in_few_groups_still_give_a_holdout():
    groups = np.arange(3000) // 10
    assert abs(len(holdout_split(groups // 3, 0.1, groups=groups)[1]) - 300) <= 30


def test_no_fold_is_empty_and_too_few_groups_are_an_error():
    groups = np.repeat([0, 1, 2], [98, 1, 1])
    assert sorted(len(val) for _, val in kfold_split(100, 3, groups=groups)) == [1, 1, 98]
    with pytest.raises(DataError, match="only 3"):
        kfold_split(100, 4, groups=groups)
