import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from datamodules.index.keys import derive, hashes, uniform
from datamodules.index.permutation import Permutation, shuffled


@given(st.integers(0, 40_000), st.integers(0, 2**64 - 1))
def test_is_a_bijection(size, key):
    assert np.array_equal(np.sort(shuffled(size, key)), np.arange(size))


def test_answers_a_trillion_positions_without_listing_them():
    values = Permutation(10**12, 1).take(np.arange(10**12 - 5000, 10**12))
    assert len(np.unique(values)) == 5000
    assert stats.kstest(values / 10**12, "uniform").pvalue > 0.001


@pytest.mark.parametrize("size", [50, 4097, 100_000])
def test_neighbours_land_independently(size):
    pairs = np.array([Permutation(size, derive(key)).take(np.arange(2)) for key in range(2000)])
    cells = np.histogram2d(*pairs.T, bins=5, range=[[0, size]] * 2)[0]
    assert stats.chisquare(cells.ravel()).pvalue > 0.001


def test_seed_and_epoch_are_not_added():
    assert derive(1, 0) != derive(0, 1) != derive(0, 10) != derive(1, 0)


def test_operations_draw_independently():
    keys = hashes(3, np.arange(20_000))
    draws = np.vstack([uniform(keys, "crop", 2), uniform(keys, "flip", 1)])
    assert np.abs(np.corrcoef(draws) - np.eye(3)).max() < 0.03
    assert all(stats.kstest(row, "uniform").pvalue > 0.001 for row in draws)
