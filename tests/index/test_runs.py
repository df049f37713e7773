from dataclasses import replace
from itertools import combinations

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from datamodules.index import Place, RunOrder, Schedule

class_sizes = st.lists(st.integers(0, 12) | st.integers(0, 90), min_size=1, max_size=25)


def order_of(sizes, run, width):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    return RunOrder(range(len(labels)), labels, run * width, run)


def batches(order, place=Place(), rank=0, ranks=1, drop_last=False, seed=0):  # noqa: B008
    schedule = Schedule(order, order.global_batch, seed, rank, ranks, True, drop_last)
    return [ticket.indices.tolist() for ticket in schedule.tickets(place)]


def classes_of(order, batch):
    runs = order.labels[batch].reshape(-1, order.run)
    assert (runs == runs[:, :1]).all()
    return runs[:, 0].tolist()


def assert_as_many_classes_as_are_left(steps):
    for number, step in enumerate(steps):
        assert len(set(step)) == min(len(step), len(set().union(*steps[number:])))


@settings(max_examples=300)
@given(class_sizes, st.integers(1, 4), st.integers(1, 9), st.integers(0, 99))
def test_an_epoch_is_every_whole_run_and_a_class_repeats_only_if_it_must(sizes, run, width, seed):
    order = order_of(sizes, run, width)
    epoch = batches(order, seed=seed)
    drawn = [index for batch in epoch for index in batch]
    counts = np.array(sizes) // run
    assert len(set(drawn)) == len(drawn) == len(order)
    assert np.bincount(order.labels[drawn], minlength=len(sizes)).tolist() == (counts * run).tolist()
    steps = [classes_of(order, batch) for batch in epoch]
    assert_as_many_classes_as_are_left(steps)
    # The Gale-Ryser theorem says whether any order could do without a repeat.
    widths = sorted(map(len, steps), reverse=True)
    if all(sum(widths[:top]) <= np.minimum(counts, top).sum() for top in range(1, len(steps) + 1)):
        assert all(len(set(step)) == len(step) for step in steps)


@settings(max_examples=150)
@given(class_sizes, st.integers(2, 4), st.integers(1, 4), st.integers(0, 8), st.booleans())
def test_ranks_share_one_order_in_whole_runs_and_restart_at_any_step(sizes, run, ranks, more, drop_last):
    order = order_of(sizes, run, ranks + more)
    assume(len(order) >= run * (ranks + more if drop_last else ranks))
    shares = [batches(order, Place(), rank, ranks, drop_last) for rank in range(ranks)]
    assert all(classes_of(order, batch) for share in shares for batch in share)
    steps = [np.concatenate(step).tolist() for step in zip(*shares, strict=True)]
    alone = batches(order, drop_last=drop_last)
    assert np.concatenate(steps).tolist() == np.concatenate(alone).tolist()
    assert steps == alone or more < ranks
    for done in {1, max(len(steps) - 2, 0), len(steps) - 1}:
        assert batches(order, Place(0, sum(map(len, steps[:done]))), 0, ranks, drop_last) == shares[0][done:]


@given(class_sizes, st.integers(1, 4), st.lists(st.integers(1, 9), min_size=2, max_size=4), st.data())
def test_changes_of_global_batch_within_an_epoch_repeat_and_skip_nothing(sizes, run, widths, data):
    order, seen = order_of(sizes, run, widths[0]), []
    everything = order.arrange(0, 0)(np.arange(len(order)))
    for width in widths[1:]:
        epoch = batches(order, Place(0, len(seen)))
        seen += [index for batch in epoch[: data.draw(st.integers(0, len(epoch)))] for index in batch]
        earlier = (*order.earlier_batches, (0, len(seen), order.global_batch))
        order = replace(order, global_batch=width * run, earlier_batches=earlier)
    rest = batches(order, Place(0, len(seen)))
    assert sorted(seen + [index for batch in rest for index in batch]) == sorted(everything)
    assert_as_many_classes_as_are_left([classes_of(order, batch) for batch in rest])
    assert batches(order, Place(1)) == batches(order_of(sizes, run, widths[-1]), Place(1))


def test_other_samples_are_left_over_in_each_epoch_even_with_drop_last():
    order = order_of([23, 11, 7, 4, 4], 4, 3)
    epochs = [frozenset(np.ravel(batches(order, Place(epoch), drop_last=True))) for epoch in range(12)]
    assert len(set(epochs)) == 12
    assert frozenset().union(*epochs) == set(range(49))


def test_all_classes_meet_about_equally_often_within_an_epoch():
    order = order_of([2000] * 10, 2, 5)
    steps = [set(classes_of(order, batch)) for batch in batches(order)]
    meetings = [sum({one, other} <= step for step in steps) for one, other in combinations(range(10), 2)]
    assert 0.85 < min(meetings) / np.mean(meetings) < max(meetings) / np.mean(meetings) < 1.15


def test_a_small_class_lasts_as_long_as_it_can_beside_a_large_one():
    order = order_of([180, 20], 2, 10)
    assert [classes_of(order, batch).count(1) for batch in batches(order)] == [1] * 10


def test_the_order_is_pinned_since_checkpoints_depend_on_it():
    assert batches(order_of([9, 4, 5, 2, 3], 2, 3), Place(1), seed=7) == [
        [22, 14, 11, 17, 8, 0],
        [13, 3, 1, 7, 10, 2],
        [5, 21, 19, 15],
        [4, 20, 9, 12],
    ]
