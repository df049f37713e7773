"""No sample, copy or group lies in two splits, in every DataModule that can know of them."""

import shutil
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import datamodules as dm
from datamodules.inspection.audit import audit
from tests.contract.given import DATA, samples
from tests.contract.test_given import TEST, TRAIN, VAL, cases, make, numbers, options_of, remove, state_after_a_step

SPLITS = "train", "val", "test"
pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")


def copied(rows, mark="b"):
    return [row | {"copy": mark} for row in rows]


def shown(case, module, name):
    """Return the number of each sample that is served, copies too."""
    return sorted(n for batch in getattr(module, f"{name}_dataloader")() for n in case.read(module, batch)[0])


def grouping(case):
    """Return the options that name the owners, if there are any."""
    if "group_by" in options_of(case.kind):
        return {"group_by": f"{case.prefix}owner"}
    return {"groups": r"(p\d+)_"} if "groups" in options_of(case.kind) else {}


@cases()
@settings(max_examples=3)
@given(
    planted=st.lists(st.integers(0, 35), min_size=6, max_size=14),
    order=st.randoms(use_true_random=False),
    is_grouped=st.booleans(),
    seed=st.integers(0, 99),
)
def test_no_copy_or_group_is_in_two_splits_of_any_fold(case, planted, order, is_grouped, seed):
    rows = samples(0, 36)
    rows += [rows[number] | {"copy": f"c{n}"} for n, number in enumerate(planted)]
    order.shuffle(rows)
    options = grouping(case) if is_grouped else {}
    unit = (lambda number: number // 3) if options else (lambda number: number)
    shutil.rmtree(DATA, ignore_errors=True)
    module, validated = make(case, rows, test_split=0.2, split_seed=seed, **options), []
    for cut in {"val_split": 0.2}, *({"num_folds": 3, "fold": fold} for fold in range(3)):
        own = module.with_options(**cut)
        splits = [shown(case, own, name) for name in SPLITS]
        assert all(splits)
        assert sorted(n for split in splits for n in split) == sorted(row["number"] for row in rows)
        assert all(set(map(unit, one)).isdisjoint(map(unit, other)) for one, other in combinations(splits, 2))
        validated += splits[1] if "fold" in cut else []
    assert sorted(validated) == sorted(splits[0] + splits[1])


@cases()
def test_without_group_repeats_no_sample_leaves(case):
    module = make(case, val=VAL + copied(TRAIN[:2]), group_repeats=False)
    assert shown(case, module, "train") == sorted(numbers(TRAIN))
    assert len(shown(case, module, "val")) == len(VAL) + 2


@cases()
def test_copies_of_a_given_split_leave_the_earlier_ones_and_are_counted(case):
    val, test = VAL + copied(TRAIN[:2]), TEST + copied([TRAIN[2], VAL[0]], "c")
    module = make(case, val=val, test=test)
    with pytest.warns(UserWarning, match="samples are left out, as copies") as seen:
        module.setup()
    assert [str(warning.message)[:7] for warning in seen] == ["3 train", "1 val s"]
    for name, rows in ("train", TRAIN[3:]), ("val", val[1:]), ("test", test):
        assert shown(case, module, name) == sorted(numbers(rows))
    assert audit(module)[0].passed
    assert audit(module.with_options(group_repeats=False))[0].leaks.count == 4


@cases()
@pytest.mark.parametrize("name", ["val", "test"])
def test_a_given_split_that_is_mostly_copies_is_refused(case, name):
    module = make(case, **{name: VAL[:3] + copied(TRAIN[:4])})
    with pytest.raises(dm.DataError, match=f"4 of the 7 {name} .* `group_repeats`"):
        module.setup("fit")


@cases()
def test_data_to_predict_on_stays_whole(case):
    state = state_after_a_step(make(case))
    module = make(case, test=TEST[:1] + copied(TRAIN[:4]))
    module.load_state_dict(state)
    assert shown(case, module, "predict") == [0, 1, 2, 3, TEST[0]["number"]]
    with pytest.raises(dm.DataError, match="4 of the 5 test samples are copies"):
        module.test_dataloader()


@cases()
def test_a_split_that_is_first_given_with_a_checkpoint_loses_its_copies(case):
    state = state_after_a_step(make(case, val=VAL))
    module = make(case, val=VAL, test=TEST + copied([TRAIN[0], VAL[0]]))
    module.load_state_dict(state)
    with pytest.warns(UserWarning, match="^2 test samples are left out"):
        assert shown(case, module, "test") == sorted(numbers(TEST))
    assert len(module.split_indices("train")) == len(TRAIN)
    assert shown(case, module, "val") == sorted(numbers(VAL))


@cases()
def test_so_does_one_that_was_moved_out_of_the_training_data(case):
    state = state_after_a_step(make(case, val=VAL))
    shutil.rmtree(DATA)
    module = make(case, TRAIN[2:], val=VAL, test=TEST + TRAIN[:2])
    module.follow_checkpoint(state)
    with pytest.warns(UserWarning, match="^2 test samples are left out, as the checkpoint trained on them"):
        assert shown(case, module, "test") == sorted(numbers(TEST))


@cases("test_path")
def test_so_does_one_whose_file_comes_only_after_training(case):
    module = make(case, test=(test := TEST + copied(TRAIN[:2])))
    remove(module.test_path)
    module.setup("fit")
    case.write(DATA / "test", test)
    with pytest.warns(UserWarning, match="^2 test samples are left out"):
        assert shown(case, module, "test") == sorted(numbers(TEST))


@cases()
def test_a_run_resumes_without_the_test_data_whose_copies_left_train(case):
    with pytest.warns(UserWarning, match="^2 train samples"):
        state = state_after_a_step(first := make(case, val=VAL, test=TEST + copied(TRAIN[:2])))
    for path in DATA.glob("test*"):
        remove(path)
    resumed = first.with_options(**{"test_path": None} if "test_path" in options_of(case.kind) else {})
    resumed.load_state_dict(state)
    assert resumed.split_indices("train").tolist() == first.split_indices("train").tolist()
    assert len(shown(case, resumed, "train")) == len(TRAIN) - 2 - 8
    assert resumed.state_dict()["left_train"] == state["left_train"]


@cases()
@pytest.mark.parametrize("name", ["val", "test"])
def test_a_group_in_two_given_splits_is_refused(case, name):
    if not (options := grouping(case)):
        assert case.kind is dm.HDF5ImageDataModule  # Its images have neither names nor columns.
        return
    module = make(case, **{name: [VAL[0] | {"owner": "p4"}, *VAL[1:]]}, **options)
    with pytest.raises(dm.DataError, match="1 groups, such as 'p4', lie in both"):
        module.setup("fit")


@cases("path", needs=["several files"])
def test_a_pattern_that_matches_the_file_of_val_is_refused(case):
    paths = [case.write(DATA / f"part{n}", rows) for n, rows in enumerate((TRAIN, VAL))]
    with pytest.raises(dm.DataError, match=r"`path` and `val_path` share 1 files, such as .*part1"):
        make(case, None, path=str(DATA / "part*"), val_path=paths[1]).setup()
