"""Cuts that keep sets of copies whole."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules import DataError
from datamodules.index import by_first_place, folds_with_copies, holdout_with_copies, joined_groups


def planted(seed, singles, sizes, classes):
    rng = np.random.default_rng(seed)
    sets = np.concatenate([np.full(singles, -1), np.repeat(np.arange(len(sizes)) * 3, sizes)])
    labels = np.concatenate([np.arange(singles), np.repeat(np.arange(len(sizes)), sizes)]) % classes
    order = rng.permutation(len(sets))
    return labels[order], sets[order]


def are_whole(sets, parts):
    return all(len(set(parts[sets == number])) == 1 for number in set(sets[sets >= 0]))


SEEDS, SIZES = st.integers(0, 999), st.lists(st.integers(2, 5), min_size=1, max_size=40)


@given(SEEDS, st.integers(60, 200), SIZES, st.integers(1, 4), st.integers(1, 30), st.booleans())
def test_a_holdout_has_its_exact_size(seed, singles, sizes, classes, count, has_tags):
    labels, sets = planted(seed, singles, sizes, classes)
    held = holdout_with_copies(np.eye(classes, dtype=bool)[labels] if has_tags else labels, count, sets, seed)
    assert held.sum() == count
    assert are_whole(sets, held)


@given(SEEDS, st.integers(0, 6), st.lists(st.integers(2, 30), min_size=8, max_size=20), st.integers(1, 4))
def test_with_hardly_any_single_sample_train_keeps_each_class_and_something_is_held_out(seed, singles, sizes, classes):
    labels, sets = planted(seed, singles, sizes, classes)
    held = holdout_with_copies(labels, len(sets) // 10, sets, seed)
    assert held.any()
    assert set(labels[~held]) == set(labels)
    assert are_whole(sets, held)


@given(SEEDS, st.integers(0, 200), SIZES, st.integers(1, 4), st.integers(2, 6), st.booleans())
def test_no_fold_is_empty_and_single_samples_even_them_out(seed, singles, sizes, classes, num_folds, has_tags):
    labels, sets = planted(seed, singles, sizes, classes)
    strata = np.eye(classes, dtype=bool)[labels] if has_tags else labels
    if singles + len(sizes) < num_folds:
        with pytest.raises(DataError, match="different samples"):
            folds_with_copies(strata, num_folds, sets, seed)
        return
    folds = folds_with_copies(strata, num_folds, sets, seed)
    counts = np.bincount(folds, minlength=num_folds)
    assert counts.min() > 0
    assert are_whole(sets, folds)
    assert singles < 30 + sum(sizes) or np.ptp(counts) <= 1


def test_copies_and_classes_are_held_out_in_their_shares():
    labels, sets = planted(0, 3000, [2] * 500, 4)
    held = holdout_with_copies(labels, 400, sets, 1)
    assert np.abs(np.bincount(labels[held]) - 100).max() <= 3
    assert (sets[held] >= 0).sum() == 100


def test_a_set_that_is_larger_than_the_holdout_stays_in_train():
    labels, sets = planted(0, 100, [2, 2, 60], 1)
    assert not any(holdout_with_copies(labels, 50, sets, key)[sets == 6].any() for key in range(20))


def test_groups_that_share_a_copy_become_one():
    groups, sets = np.array([7, 7, 3, 3, 5, 5, 9]), np.array([-1, 0, -1, 1, 0, -1, 1])
    assert joined_groups(groups, sets).tolist() == [0, 0, 1, 1, 0, 0, 1]
    assert by_first_place(np.array([9, 2, 9, 4])).tolist() == [0, 1, 0, 2]
