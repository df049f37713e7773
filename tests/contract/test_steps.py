"""`batch_at`, `skip_steps` and `inspect --step` on every DataModule, against the batches of a plain loop."""

import random
from functools import partial
from itertools import islice
from typing import NamedTuple

import pytest

from datamodules.inspection.step import step_report
from datamodules.inspection.step_pictures import StepPictures
from tests.contract.cases import CASES
from tests.support.training import flat, indices_of, joined, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:The global batch was", "ignore:The epoch's last")

SIZES = 9, 12, 15, 18, 21, 24  # Each holds whole runs of three for three ranks.
FIRSTS = {name.partition(" ")[0]: name for name in reversed(CASES)}.values()
QUICK = {*FIRSTS, *(name for name in CASES if name.startswith(("Chat", "Dataset")))}
"""One case of each class, and those that have orders of their own."""


@pytest.fixture(scope="module", params=[n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in CASES])
def case(request, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    make = partial(CASES[request.param](root), cache_dir=root / "cache", return_indices=True, num_workers=0)
    make.name = request.param
    return make


class Leg(NamedTuple):
    """A run between two restarts."""

    options: dict
    ranks: int
    numbers: range


def random_legs(make, rng, count, most_ranks):
    """Each has a global batch and a blend of its own. The first passes the short step at its epoch's end."""
    legs, start = [], 0
    for size in rng.sample(SIZES, count):
        options = {"global_batch_size": size, "seed": 7}
        if weights := make.keywords.get("mix_weights"):
            options |= {"mix_weights": [rng.randint(1, 9) for _ in weights], "on_blend_change": "continue"}
        steps = rng.randint(2, 6) + (0 if legs else len(make(**options).train_dataloader()))
        legs.append(Leg(options, rng.randint(1, most_ranks), range(start, start := start + steps)))
    return legs


def restarted(make, leg, state, **options):
    """Return a DataModule for each rank."""
    modules = [make(**leg.options, **options) for _ in range(leg.ranks)]
    for rank, module in enumerate(modules):
        module.set_ranks(rank=rank, num_replicas=leg.ranks)
        module.load_state_dict(state)
    return modules


def endless(module):
    loader = module.train_dataloader()
    while True:
        yield from map(rows_of, loader)


def trained(modules, count):
    """Return each rank's next batches, and the state after them."""
    passes = list(map(endless, modules))
    return [list(islice(batches, count)) for batches in passes], modules[0].state_dict()


def check_a_run(make, seed, count, most_ranks, most_asked=None):
    rng = random.Random(f"{make.name} {seed}")
    legs, plain, state = random_legs(make, rng, count, most_ranks), [], {}
    for leg in legs:
        shares, state = trained(restarted(make, leg, state), len(leg.numbers))
        plain += zip(*shares, strict=True)

    # A leg's skips are given at its own restart, or at the very start, for the checkpoints to keep.
    skipped = [rng.sample(leg.numbers[:-1], rng.randint(1, min(3, len(leg.numbers) - 1))) for leg in legs]
    early = [
        n for leg, own in zip(legs, skipped, strict=True) for n in own if n > leg.numbers[0] and rng.random() < 0.5
    ]
    state = {}
    for leg, own in zip(legs, skipped, strict=True):
        given = [number for number in own if number not in early] + early * (leg is legs[0])
        modules = restarted(make, leg, state, skip_steps=given or None)
        for number in rng.sample(leg.numbers, 2):
            assert tuple(rows_of(module.batch_at(number)) for module in modules) == plain[number]
        shares, state = trained(modules, len(leg.numbers) - len(own))
        assert list(zip(*shares, strict=True)) == [plain[number] for number in leg.numbers if number not in own]

    (whole,) = restarted(make, legs[-1]._replace(ranks=1), state)
    for number in rng.sample(range(len(plain)), len(plain))[:most_asked]:
        assert [rows_of(whole.batch_at(number))] == joined([share] for share in plain[number])


@pytest.mark.sampled
def test_a_batch_is_known_by_its_number_and_can_be_skipped(case):
    check_a_run(case, seed=0, count=2, most_ranks=2, most_asked=6)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 5))
def test_so_it_is_after_more_restarts_on_more_ranks(case, seed):
    check_a_run(case, seed, count=3, most_ranks=3)


@pytest.mark.slow
def test_inspect_names_and_shows_each_sample_of_a_step(case, tmp_path):
    modules = restarted(case, Leg({"global_batch_size": 9}, 2, range(0)), {})
    expected = [indices_of(next(islice(module.train_dataloader(), 1, None))) for module in modules]
    (module, _) = restarted(case, Leg({"global_batch_size": 9}, 2, range(0)), {})
    for part in module, *module.combined_parts().values():
        part.shows_step = True
    report = step_report(module, module.train_steps(), 1, StepPictures(1, tmp_path))
    shown = sorted(report.samples, key=lambda sample: sample.rank)
    assert [(sample.part, sample.index) if sample.part else sample.index for sample in shown] == flat(expected)
    assert all(sample.origins and (sample.texts or sample.values) for sample in shown)
    assert not report.notes
