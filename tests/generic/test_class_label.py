import warnings

import datasets
import numpy as np
import pytest
from torch.utils.data import Subset

import datamodules as dm
from tests.support.datasets import skewed_labels
from tests.support.training import Recorder, SaveEverywhere, epoch_of, fit, flat, indices_of, quiet_trainer

NAMES = ["pear", "fig", "apple", "lime"]
LABELS = skewed_labels(100).tolist()
RELEASED_VAL = [0, 17, 28, 36, 41, 55, 69, 71, 74, 81]  # What the first release held out of these 100 rows.


def rows(names=NAMES, **columns):
    columns = columns or {"kind": LABELS}
    features = {"row": datasets.Value("int64")} | dict.fromkeys(columns, datasets.ClassLabel(names=names))
    size = len(next(iter(columns.values())))
    return datasets.Dataset.from_dict({"row": range(size)} | columns, datasets.Features(features))


def make(train=None, **options):
    train = rows() if train is None else train
    return dm.DatasetDataModule(train=train, batch_size=16, num_workers=0, return_indices=True, **options)


def test_the_column_gives_what_the_same_list_does_and_names_without_reading_a_sample():
    broken = rows().add_column("image", [{"bytes": b"no image", "path": None}] * 100)
    shuffled = broken.cast_column("image", datasets.Image()).shuffle(seed=0).select(range(90))
    labels = [LABELS[row] for row in shuffled.select_columns("row")[:]["row"]]
    found = make(Subset(shuffled.with_transform(lambda batch: 1 / 0), range(10, 90)))
    assert found.class_names == NAMES
    assert found.splits_named("train")[0].source_labels.tolist() == labels[10:]
    assert np.array_equal(found.split_indices("val"), make(list(range(80)), labels=labels[10:]).split_indices("val"))


def test_classes_renumbers_that_column_and_no_other():
    module = make(rows().add_column("label", [7] * 100), classes=["lime", "fig"], val_split=0)
    batch = next(iter(module.train_dataloader()))
    assert batch["kind"].tolist() == [{3: 0, 1: 1}[LABELS[row]] for row in batch["row"]]
    assert set(batch["label"].tolist()) == {7}


def test_another_sets_classes_are_matched_by_name():
    module = make(val=rows(["fig", "pear"], kind=[0, 0, 1]))
    assert next(iter(module.val_dataloader()))["kind"].tolist() == [1, 1, 0]


def test_several_columns_need_a_choice():
    both = rows(coarse=[0, 1] * 50, fine=LABELS)
    with pytest.warns(UserWarning, match=r"several ClassLabel columns \(coarse, fine\)"):
        assert make(both).class_names is None
    module = make(both, labels="fine", val_split=0, test=rows(coarse=[0, 1] * 50, fine=LABELS))
    assert module.class_counts("train").tolist() == module.class_counts("test").tolist() == [70, 20, 7, 3]
    for column, message in ("row", "not a ClassLabel column"), ("fin", "no Hugging Face Dataset with that column"):
        with pytest.raises(dm.OptionError, match=message):
            make(both, labels=column).setup()


@pytest.mark.parametrize("mark", [-1, None])
def test_unlabelled_rows_are_not_a_class(mark):
    partly, hidden = rows(kind=[*LABELS[:98], mark, mark]), rows(kind=[mark] * 5)
    with pytest.raises(dm.DataError, match="2 of the 100 rows of `train` have no label, such as row 98"):
        make(partly).setup()
    assert make(partly, labels=False).class_names is None
    assert len(make(predict=partly).split_indices("predict")) == 100
    with pytest.raises(dm.DataError, match="2 of the 100 rows"):
        make(partly, labels="kind").setup()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert dm.DatasetDataModule(test=hidden).class_names is None
        module = make(test=hidden)
        assert (module.class_names, module.splits_named("test")[0].labels) == (NAMES, None)


def test_a_checkpoint_from_before_the_column_was_read_keeps_its_split_and_order(tmp_path):
    saver, before = SaveEverywhere(tmp_path, ["train_batch_end"]), make(labels=False)
    whole = fit(before, view=indices_of, max_epochs=2, callbacks=[saver]).trained
    assert before.split_indices("val").tolist() == RELEASED_VAL != make().split_indices("val").tolist()
    (path, done), module, model = saver.saved[2], make(), Recorder(indices_of)
    with pytest.warns(UserWarning, match="trained without the labels in the column 'kind'"):
        assert fit(module, path, indices_of, max_epochs=2).trained == whole[done:]
    with pytest.warns(UserWarning, match="trained without the labels"):
        quiet_trainer().validate(model, datamodule=make(), ckpt_path=path, verbose=False)
    assert flat(model.validated) == RELEASED_VAL
    assert fit(module, view=indices_of, max_epochs=1).trained == epoch_of(make().train_dataloader(), indices_of)

    late = make()
    late.train_dataloader()
    with pytest.raises(dm.DataError, match="`labels=False`"):
        late.load_state_dict(before.state_dict())

    released, module = before.state_dict(), make()
    del released["trained_version"], released["unlabelled_rows"]
    with pytest.warns(UserWarning, match="trained without the labels"):  # noqa: PT031
        module.load_state_dict(released)
        assert module.split_indices("val").tolist() == RELEASED_VAL
    assert module.state_dict()["unlabelled_rows"] == before.state_dict()["unlabelled_rows"]
