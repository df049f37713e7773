from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from datamodules.index import ClassShareOrder, Order, Place, Schedule, ShuffledOrder, lengths
from datamodules.index.lengths import POOL, LengthOrder
from tests.support.training import flat, joined


def steps(order, ranks=1, seed=0, place=Place(), drop_last=False):  # noqa: B008
    schedules = (Schedule(order, order.global_batch, seed, rank, ranks, True, drop_last) for rank in range(ranks))
    return joined([[ticket.indices.tolist() for ticket in schedule.tickets(place)] for schedule in schedules])


def grouped(sizes, batch, earlier=()):
    return LengthOrder(ShuffledOrder(range(len(sizes))), sizes, batch, earlier)


def skewed(count, seed=0):
    return np.random.default_rng(seed).lognormal(5, 0.5, count).astype(np.int64)


def padding(batches, sizes):
    return 1 - sum(sizes[batch].sum() for batch in batches) / sum(sizes[batch].max() * len(batch) for batch in batches)


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 5), st.integers(0, 9), st.booleans())
def test_each_sample_comes_once_in_one_order_for_any_ranks(count, batch, ranks, seed, drop_last):
    assume(ranks <= min(count, batch) and (batch <= count or not drop_last))
    with patch.object(lengths, "POOL", 4):
        order = grouped(skewed(count, seed), batch)
        alone, shared = steps(order, seed=seed), steps(order, ranks, seed, drop_last=drop_last)
    assert sorted(flat(alone)) == list(range(count))
    assert flat(shared) == flat(alone)[: count - count % batch * drop_last]
    assert shared == alone or drop_last or batch < 4 * ranks


@given(st.integers(1, 300), st.lists(st.tuples(st.integers(1, 20), st.integers(0, 300)), min_size=2, max_size=5))
def test_another_global_batch_moves_nothing_that_was_consumed(count, turns):
    sizes, earlier, seen = skewed(count), (), []
    with patch.object(lengths, "POOL", 4):
        for batch, taken in turns:
            order = grouped(sizes, batch, earlier)
            whole = order.arrange(0, 2)(np.arange(count)).tolist()
            assert whole[: len(seen)] == seen
            assert sorted(whole) == list(range(count))
            seen += flat(steps(order, place=Place(2, len(seen)))[: taken % 12])
            assert whole[: len(seen)] == seen
            earlier += ((2, len(seen), batch),)
        assert steps(order, place=Place(3)) == steps(grouped(sizes, batch), place=Place(3))


@given(st.lists(st.lists(st.integers(0, 499), max_size=4), max_size=5))
def test_positions_can_be_looked_up_in_any_sequence(asked):
    with patch.object(lengths, "POOL", 4):
        order = grouped(skewed(500), 8, ((0, 200, 5),))
        whole, lookup = order.arrange(0, 0)(np.arange(500)), order.arrange(0, 0)
    for positions in asked:
        assert lookup(np.array(positions, np.int64)).tolist() == whole[positions].tolist()


def test_steps_are_tight_after_a_change_of_global_batch_too():
    sizes = skewed(20_000)
    assert padding(steps(grouped(sizes, 32)), sizes) < 0.03
    assert padding(steps(grouped(sizes, 24, ((0, 3200, 32),)), place=Place(0, 3200)), sizes) < 0.03


def test_no_place_in_the_epoch_and_no_rank_has_longer_samples():
    sizes = skewed(16 * 8 + 3)
    places = sizes.argsort().argsort() / len(sizes)
    order = grouped(sizes, 8)
    epochs = np.array([order.arrange(0, epoch)(np.arange(len(sizes))) for epoch in range(400)])
    assert np.abs(places[epochs].mean(axis=0) - 0.5).max() < 0.06
    in_steps = places[epochs[:, :120]].reshape(-1, 8)
    assert np.abs(np.bincount(in_steps.argmax(axis=1)) / len(in_steps) - 1 / 8).max() < 0.02


@pytest.mark.parametrize("count", [40, 50, 330, 350])
def test_drop_last_drops_long_and_short_samples_alike_and_keeps_the_last_step_tight(count):
    order = grouped(np.arange(count), 32)
    epochs = [steps(order, seed=seed, drop_last=True) for seed in range(100)]
    dropped = flat(set(range(count)).difference(flat(epoch)) for epoch in epochs)
    assert 0.4 < np.mean(dropped) / count < 0.6
    assert max(np.ptp(epoch[-1]) for epoch in epochs) < 60


@pytest.mark.parametrize("sizes", [np.arange(540), np.ones(540), skewed(5000)], ids=["distinct", "equal", "skewed"])
def test_other_samples_meet_in_each_epoch(sizes):
    first, second = (set(map(frozenset, steps(grouped(sizes, 32), place=Place(epoch)))) for epoch in (0, 1))
    assert len(first & second) < len(first) / 4


def test_it_draws_what_the_inner_order_draws():
    inner = ClassShareOrder.balanced(range(200), np.arange(200) // 180, 200)
    drawn = flat(steps(LengthOrder(inner, skewed(200), 8)))
    assert sorted(drawn) == sorted(inner.arrange(0, 0)(np.arange(200))) != list(range(200))


def test_a_restart_looks_only_at_the_pools_near_it():
    asked = []

    class Watched(Order):
        def __len__(self):
            return 10**9

        def arrange(self, seed, epoch):
            return lambda positions: asked.append(len(positions)) or positions % 1000

    order = LengthOrder(Watched(), skewed(1000), 32, ((0, 10**8, 64),))
    next(Schedule(order, 32, training=True).tickets(Place(0, 10**8 + 3200)))
    assert 0 < sum(asked) < 8 * 32 * POOL
