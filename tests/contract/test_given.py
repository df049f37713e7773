"""How paths, labels, tasks and groups behave in every DataModule that has them."""

import shutil
import warnings
from dataclasses import fields
from pathlib import Path

import lightning
import pytest
import torch

import datamodules as dm
from datamodules.commands.class_paths import public_modules
from tests.contract.given import DATA, GIVEN, NAMES, samples
from tests.support.datasets import Numbers
from tests.support.training import Recorder, quiet_trainer

TRAIN, VAL, TEST = samples(0, 30), samples(102, 9), samples(201, 6)
OPTIONS = {"path", "val_path", "test_path", "labels", "task", "group_by", "groups"}
NO_FILES = {
    dm.DatasetDataModule: "its `labels` and `groups` are values, and the last test here gives them",
    dm.VOCSegmentationDataModule: "it refuses `groups`, as the data set fixes its splits",
    **dict.fromkeys(
        (dm.GraphDataModule, dm.TUGraphDataModule, dm.GridMeshDataModule), "`groups` are values, as in test_leaks.py"
    ),
    dm.CollocationDataModule: "its `labels` are functions of points that are drawn",
}


def options_of(kind):
    return {option.name for option in fields(kind)}


def cases(*options, needs=()):
    """Run a test on each case that has these options and abilities."""
    chosen = {
        name: case
        for name, case in GIVEN.items()
        if options_of(case.kind) >= set(options) and case.lacks.keys().isdisjoint(needs)
    }
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


def make(case, train=TRAIN, val=None, test=None, **options):
    """Write the given samples, and return a DataModule of them."""
    splits = {"path": ("train", train), "val_path": ("val", val), "test_path": ("test", test)}
    paths = {option: case.write(DATA / name, rows) for option, (name, rows) in splits.items() if rows}
    paths = paths if "path" in options_of(case.kind) else {}
    return case.kind(**case.options | paths | options, data_dir=DATA, num_workers=0, batch_size=8)


def served(case, module, name):
    """Return each sample's target by its number."""
    pairs = []
    for batch in getattr(module, f"{name}_dataloader")():
        numbers, targets = case.read(module, batch)
        pairs += [(n, None if targets is None else targets[row].squeeze().tolist()) for row, n in enumerate(numbers)]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def classes_served(case, module, name, classes=None):
    classes = classes or module.class_names
    return {number: classes[target] for number, target in served(case, module, name).items()}


def column(rows, name):
    return {row["number"]: row[name] for row in rows}


def numbers(rows):
    return {row["number"] for row in rows}


def state_after_a_step(module):
    next(iter(module.train_dataloader()))
    return module.state_dict()


def run_test(module, state):
    """Test with a Trainer, which loads the checkpoint only after `setup`."""
    checkpoint = {"state_dict": Recorder().state_dict(), type(module).__qualname__: state}
    torch.save(checkpoint | {"pytorch-lightning_version": lightning.__version__}, "last.ckpt")
    quiet_trainer().test(Recorder(lambda batch: None), ckpt_path="last.ckpt", datamodule=module, verbose=False)


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def reported(module):
    """Return what `setup` says, by a warning or by an error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            module.setup()
        except dm.DataError as error:
            return str(error)
    return " ".join(str(warning.message) for warning in caught)


def test_every_module_with_such_an_option_has_a_case():
    having = {kind for kind in public_modules() if options_of(kind) & OPTIONS}
    assert having <= {case.kind for case in GIVEN.values()} | NO_FILES.keys()


@cases()
@pytest.mark.sampled
def test_given_splits_are_served_whole_and_without_a_warning(case):
    module = make(case, val=VAL, test=TEST)
    assert not reported(module)
    for name, rows in ("train", TRAIN), ("val", VAL), ("test", TEST), ("predict", TEST):
        assert served(case, module, name).keys() == numbers(rows)


@cases()
@pytest.mark.sampled
def test_only_what_is_not_given_is_cut_from_train(case):
    module = make(case, test=TEST, val_split=6)
    train, val = (served(case, module, name).keys() for name in ("train", "val"))
    assert (len(train), len(val), train | val) == (24, 6, numbers(TRAIN))
    assert served(case, module, "test").keys() == numbers(TEST)


@cases("path")
@pytest.mark.parametrize("name", ["val", "test"])
@pytest.mark.sampled
def test_a_path_beside_its_split_size_is_refused(case, name):
    with pytest.raises(dm.OptionError, match=f"`{name}_path` cannot apply.*`{name}_split`"):
        make(case, **{name: VAL, f"{name}_split": 0.2}).setup()


@cases("label_separator")
def test_a_test_path_without_labels_is_predicted_on_beside_a_cut_test(case):
    unlabelled = [{name: row[name] for name in ("number", "owner")} for row in TEST]
    module = make(case, test=unlabelled, test_split=6)
    module.setup()
    assert len(served(case, module, "test").keys() & numbers(TRAIN)) == 6
    assert served(case, module, "predict").keys() == numbers(TEST)


@cases("path")
@pytest.mark.parametrize("option", ["path", "val_path", "test_path"])
def test_what_is_no_path_is_refused(case, option):
    with pytest.raises(dm.OptionError, match=f"`{option}` must be"):
        case.kind(**case.options | {"path": "somewhere", option: 3})


@cases("path", needs=["several files"])
def test_a_pattern_and_a_list_give_all_their_files(case):
    parts = [case.write(DATA / f"shard{n}", rows) for n, rows in enumerate((TRAIN[:15], TRAIN[15:]))]
    for path in parts, str(DATA / "shard*"):
        assert served(case, make(case, None, path=path, val_split=0), "train").keys() == numbers(TRAIN)


@cases("path")
@pytest.mark.sampled
def test_a_relative_path_is_looked_for_in_the_working_folder_and_then_in_data_dir(case):
    name = case.write(DATA / "other", VAL).name
    assert served(case, make(case, val_path=name), "val").keys() == numbers(VAL)
    case.write(Path("other"), TEST)
    assert served(case, make(case, val_path=name), "val").keys() == numbers(TEST)


@cases("path")
@pytest.mark.parametrize("option", ["path", "val_path", "test_path"])
@pytest.mark.sampled
def test_a_missing_file_names_its_option(case, option):
    remove(absent := case.write(DATA / "absent", VAL))
    with pytest.raises(dm.MissingDataError, match=f"`{option}`") as raised:
        make(case, **{option: absent}).setup()
    assert absent.name in str(raised.value)


@cases(needs=["classes"])
def test_other_splits_are_numbered_as_train(case):
    """Val lacks the first class, and test has its columns and classes in another order."""
    val, test = samples(102, 8, NAMES[1:]), [dict(reversed(row.items())) for row in reversed(TEST)]
    module = make(case, val=val, test=test)
    assert module.class_names[-3:] == list(NAMES)
    for name, rows in ("train", TRAIN), ("val", val), ("test", test):
        assert classes_served(case, module, name) == column(rows, "label")


@cases(needs=["classes"])
@pytest.mark.parametrize("name", ["val", "test"])
@pytest.mark.sampled
def test_a_class_that_train_lacks_is_an_error(case, name):
    with pytest.raises(dm.DataError, match="dog"):
        served(case, make(case, **{name: samples(102, 8, ("ant", "dog"))}), name)


@cases(needs=["classes", "one class each"])
def test_with_some_classes_kept_val_may_have_any_other(case):
    val = samples(102, 9, ("aardvark", NAMES[2], NAMES[0]))
    module = make(case, val=val, classes=[NAMES[2], NAMES[0]])
    assert classes_served(case, module, "val") == column([row for row in val if row["label"] in NAMES], "label")


@cases(needs=["classes", "one class each"])
def test_with_some_classes_kept_an_unknown_class_is_never_served_as_one_of_them(case):
    with pytest.raises(dm.DataError, match="no sample of the `classes`"):
        served(case, make(case, val=samples(102, 9, ("aardvark", "dog")), classes=list(NAMES[:2])), "val")


@cases("test_path", needs=["no labels"])
def test_test_data_without_labels_is_only_predicted_on(case):
    module = make(case, test=[{"number": row["number"], "owner": row["owner"]} for row in TEST])
    predicted = served(case, module, "predict")
    assert predicted.keys() == numbers(TEST)
    assert set(predicted.values()) in ({None}, {-1})  # A pair of images and labels keeps its second item.
    assert not module.has_split("test")


@cases("test_path")
@pytest.mark.parametrize(
    ("training_data", "loaded"), [("removed", "before setup"), ("removed", "after setup"), ("not given", "after setup")]
)
@pytest.mark.sampled
def test_a_checkpoint_stands_in_for_the_training_data(case, training_data, loaded):
    test = samples(201, 6, NAMES[1:])
    trained = make(case, test=test)
    state, expected = state_after_a_step(trained), served(case, trained, "test")
    remove(trained.path)
    module = make(case, None, test=test, path=trained.path if training_data == "removed" else None)
    if loaded == "before setup":
        module.load_state_dict(state)
        assert served(case, module, "test") == expected
        return
    run_test(module, state)
    assert served(case, module, "test") == expected


@cases("test_path")
def test_without_a_checkpoint_absent_training_data_is_an_error(case):
    module = make(case, test=TEST)
    remove(module.path)
    with pytest.raises(dm.MissingDataError, match="train"):
        module.setup("fit")
    with pytest.raises(dm.MissingDataError, match="train"):
        run_test(module, {})


@cases("test_path")
@pytest.mark.sampled
def test_a_split_that_only_the_absent_training_data_could_give_is_an_error(case):
    state = state_after_a_step(module := make(case, val=VAL))
    remove(module.path)
    with pytest.raises(dm.OptionError, match="has no test split"):
        run_test(module.with_options(), state)


@cases("test_path")
def test_a_trainer_without_a_checkpoint_is_told_of_absent_test_data(case):
    module = make(case, test=TEST)
    remove(module.test_path)
    with pytest.raises(dm.MissingDataError, match="test"):
        quiet_trainer().test(Recorder(lambda batch: None), datamodule=module, verbose=False)


def tagged(row):
    return [float(name in row["tags"]) for name in NAMES]


@cases("task")
@pytest.mark.parametrize(
    ("task", "label", "target"),
    [
        ("multiclass", "label", lambda row: NAMES.index(row["label"])),
        ("regression", "size", lambda row: row["size"]),
        ("multiclass", "size", lambda row: row["size"] // 10 - 1),
        ("multilabel", list(NAMES), tagged),
    ],
    ids=["names", "numbers", "numbered classes", "columns of tags"],
)
@pytest.mark.sampled
def test_each_task_gives_its_targets(case, task, label, target):
    train, val = (
        [
            row | {"size": 10 + row["number"] % 3 * 10} | dict(zip(NAMES, map(int, tagged(row)), strict=True))
            for row in rows
        ]
        for rows in (TRAIN, VAL)
    )
    labels = [case.prefix + name for name in label] if isinstance(label, list) else case.prefix + label
    module = make(case, train, val, labels=labels, task=task)
    assert module.task == task
    for name, rows in ("train", train), ("val", val):
        assert served(case, module, name) == {row["number"]: target(row) for row in rows}


@cases("task", "label_separator")
def test_tags_in_one_cell_are_numbered_as_train(case):
    val = samples(102, 9, NAMES[1:])
    module = make(case, val=val, labels=f"{case.prefix}tags", label_separator=" ")
    assert (module.task, module.class_names) == ("multilabel", list(NAMES))
    assert served(case, module, "val") == {row["number"]: tagged(row) for row in val}


@cases("task")
def test_an_unknown_task_is_refused(case):
    with pytest.raises(dm.OptionError, match=r"`task` must be .*regression"):
        make(case, task="ranking")


@cases("labels")
def test_labels_that_the_data_lacks_are_an_error(case):
    with pytest.raises(dm.DataModuleError, match="colour"):
        make(case, labels=f"{case.prefix}colour").setup()


def check_groups_are_whole(splits):
    assert all(splits)
    assert sorted(n for split in splits for n in split) == sorted(numbers(TRAIN))
    owners = [{number // 3 for number in split} for split in splits]
    assert sum(map(len, owners)) == len(set().union(*owners))


CUTS = pytest.mark.parametrize("cut", [{"val_split": 0.3}, {"num_folds": 3, "fold": 1}], ids=["holdout", "fold"])


@cases("group_by")
@CUTS
@pytest.mark.sampled
def test_no_group_of_a_column_is_parted(case, cut):
    module = make(case, group_by=f"{case.prefix}owner", test_split=0.2, **cut)
    check_groups_are_whole([served(case, module, name) for name in ("train", "val", "test")])


@cases("groups", needs=["files"])
@CUTS
def test_no_group_of_a_pattern_is_parted(case, cut):
    module = make(case, groups=r"(p\d+)_", test_split=0.2, **cut)
    check_groups_are_whole([served(case, module, name) for name in ("train", "val", "test")])


@CUTS
def test_no_group_of_a_dataset_is_parted(cut):
    labels, groups = ([row[name] for row in TRAIN] for name in ("label", "owner"))
    module = dm.DatasetDataModule(train=Numbers(30), labels=labels, groups=groups, test_split=0.2, **cut)
    assert module.class_names == list(NAMES)
    check_groups_are_whole([module.split_indices(name).tolist() for name in ("train", "val", "test")])
