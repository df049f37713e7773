"""The order of `shuffle_window` for shards and archives."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from datamodules.index import run_starts
from datamodules.index.windows import StoredOrder, WindowOrder
from tests.index.test_lanes import steps
from tests.support.training import flat


def one_file(count, window):
    return WindowOrder(range(count), StoredOrder(np.array([0])), window)


@settings(max_examples=25)
@example([1, 2], 1, 12, 3, False)
@given(
    st.lists(st.integers(1, 900), min_size=3, max_size=12),
    st.integers(1, 2000),
    st.integers(12, 3000),
    st.integers(2, 3),
    st.booleans(),
)
def test_each_sample_comes_once_in_the_same_steps_on_any_ranks(sizes, window, batch, ranks, is_permuted):
    indices = np.flatnonzero(np.arange(sum(sizes)) % 7 != 6)
    stored = np.random.default_rng(0).permutation(sum(sizes)) if is_permuted else None
    order = WindowOrder(indices, StoredOrder(run_starts(np.array(sizes)), stored), window)
    (alone,) = steps(order, batch, 1)
    assert sorted(flat(alone)) == indices.tolist()
    assert [flat(step) for step in zip(*steps(order, batch, ranks), strict=True)] == alone


def test_a_range_is_ordered_as_its_array_is():
    stored = StoredOrder(np.array([0, 700, 1500, 2900]))
    assert steps(WindowOrder(range(900, 2800), stored, 9), 64, 1) == steps(
        WindowOrder(np.arange(900, 2800), stored, 9), 64, 1
    )


@pytest.mark.parametrize(("ranks", "batch"), [(2, 64), (3, 96), (3, 100), (8, 256), (40, 1280)])
def test_a_rank_keeps_to_long_runs_of_its_own(ranks, batch):
    """Neighbours count as one run across a hole of a few samples, which a request would fetch in vain."""
    order = one_file(4096 * ranks, 1024 * ranks)
    bounds, requests, fetched = order.bounds(7, 0), 0, 0
    window_of = np.empty(len(order), int)
    window_of[order.arrange(7, 0)(np.arange(len(order)))] = np.repeat(np.arange(4), np.diff(bounds))
    for own in steps(order, batch, ranks):
        own = np.sort(flat(own))
        for gaps in (np.diff(own[window_of[own] == window]) for window in range(4)):
            requests, fetched = requests + 1 + (gaps > 32).sum(), fetched + 1 + np.where(gaps > 32, 1, gaps).sum()
    assert requests < len(order) / 80
    assert fetched < 1.08 * len(order)


def test_a_batch_has_every_class_of_a_sorted_archive_in_about_its_share():
    counts = [np.bincount(np.array(step) // 5000, minlength=4) for step in steps(one_file(20_000, 2000), 64, 1)[0][:-1]]
    assert 8 <= np.min(counts) <= np.max(counts) <= 24


def test_any_two_samples_of_a_run_or_of_two_runs_may_meet():
    order = one_file(2048, 1024)
    mates = {mate for epoch in range(60) for step in steps(order, 64, 1, epoch)[0] if 0 in step for mate in step}
    assert len({mate % 128 for mate in mates}) == 128
    assert len({mate // 128 for mate in mates}) >= 15
