import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules.index.orders import ShuffledOrder
from datamodules.index.schedule import Place, Schedule
from datamodules.index.steps import plan_steps, rank_slices


def sizes(size, global_batch, ranks=1, training=True, **options):
    steps = plan_steps(size, global_batch, ranks, training=training, **options)
    return np.diff(steps.bounds(np.arange(len(steps) + 1))).tolist()


@pytest.mark.parametrize(
    ("size", "expected"),
    [(30, [10, 10, 10]), (35, [10, 10, 10, 5]), (34, [10, 10, 7, 7]), (31, [10, 10, 6, 5]), (3, [3])],
)
def test_a_tail_under_half_a_batch_is_shared(size, expected):
    assert sizes(size, 10) == sizes(size, 10, ranks=2) == expected


def test_drop_last_keeps_full_steps_only():
    assert sizes(39, 10, drop_last=True) == [10, 10, 10]


def test_a_batch_grows_only_to_avoid_an_empty_rank_or_training_on_one_sample():
    assert sizes(9, 4, ranks=4) == [4, 5]
    assert sizes(5, 2) == [2, 3]
    assert sizes(5, 2, training=False) == [2, 2, 1]
    assert sizes(13, 6, ranks=2) == [5, 4, 4]


@settings(max_examples=500)
@given(st.integers(1, 1024), st.integers(1, 9) | st.integers(1, 300), st.data(), st.booleans())
def test_ranks_tile_the_order_with_no_empty_batch(ranks, batch, data, training):
    size = data.draw(st.integers(ranks, 12 * ranks * batch))
    steps = plan_steps(size, ranks * batch, ranks, training=training)
    bounds = steps.bounds(np.arange(len(steps) + 1))
    starts, lengths = (
        np.array(part).T for part in zip(*(rank_slices(bounds, r, ranks) for r in range(ranks)), strict=True)
    )
    assert np.array_equal(np.append(starts, size), np.append(0, np.cumsum(lengths)))
    least = 2 if training and batch > 1 and size >= 2 * ranks else 1
    assert lengths.min() >= least
    could_fit = -(-size // (ranks * batch)) * ranks * least <= size
    assert lengths.max() <= (batch if could_fit else 2 * least)
    assert np.ptp(lengths, axis=1).max() <= 1
    if batch >= 4:
        assert np.diff(bounds).tolist() == sizes(size, ranks * batch)


@settings(max_examples=300)
@given(st.integers(4, 200), st.integers(4, 30), st.integers(1, 4), st.booleans())
def test_every_step_can_be_restarted_from(size, global_batch, ranks, drop_last):
    schedule = Schedule(ShuffledOrder(range(size)), global_batch, 7, ranks - 1, ranks, True, drop_last)

    def listed(place):
        return [(t.indices.tolist(), t.keys.tolist(), t.after) for t in schedule.tickets(place)]

    whole = listed(Place(2))
    for done, (_, _, place) in enumerate(whole, 1):
        assert schedule.advance(Place(2), done) == place
        assert schedule.advance(Place(0), 2 * len(whole) + done) == place
        assert listed(place) == whole[done:]


@given(st.integers(2, 300), st.integers(1, 40), st.data())
def test_any_position_goes_on_with_the_remaining_samples(size, global_batch, data):
    order, position = ShuffledOrder(range(size)), data.draw(st.integers(0, size))
    tickets = Schedule(order, global_batch, training=True).tickets(Place(1, position))
    assert [i for t in tickets for i in t.indices] == order.arrange(0, 1)(np.arange(position, size)).tolist()
