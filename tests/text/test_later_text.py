"""Text that is first given with a checkpoint is not what its run trained on, and moves none of the run's splits."""

import os
import shutil
from functools import partial
from pathlib import Path

import pytest

from datamodules import DataError, GPTDataModule, OptionError
from datamodules.core.upgrade import options_at_hand
from tests.support.training import Recorder, quiet_trainer
from tests.text.files import counting, whole, write_txt

gpt = partial(GPTDataModule, seq_length=16, batch_size=16, seed=0)
pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")


@pytest.fixture(autouse=True)
def texts():
    Path("c").mkdir()
    for name in "c/a", "c/b", "new":
        write_txt(f"{name}.txt", [f"Document {n} of {name}." for n in range(100)])


def state_of(data, version=2):
    next(iter(data.train_dataloader()))
    if version == 2:
        return data.state_dict()
    kept = {name: value for name, value in data.state_dict().items() if "default_" not in name}
    return {name: value for name, value in kept.items() if name not in ("corpus_files", "trained_version")}


def scored(state, **options):
    (data := gpt(**options)).follow_checkpoint(state)
    return whole(data.test_dataloader())["input_ids"].tolist()


@pytest.mark.parametrize("version", [1, 2])
def test_a_training_file_is_not_scored(version):
    state = state_of(gpt(corpora="c"), version)
    (os.symlink if version == 1 else shutil.copy)("c/a.txt", "copy.txt")
    for options in (
        {"test_corpora": "c/a.txt"},
        {"test_corpora": {"new": "new.txt", "old": "copy.txt"}},
        {"corpora": ["new.txt", "copy.txt"], "splits": [0, 0, 1]},
    ):
        with pytest.raises(DataError, match=r"has (c/a|copy)\.txt, which the checkpoint's run had"):
            scored(state, **options)
    assert scored(state, test_corpora="new.txt")


def test_nor_is_one_that_was_moved_or_dropped_from_the_blend():
    state = state_of(gpt(corpora="c"))
    Path("c/a.txt").rename("a.txt")
    (later := gpt(corpora="new.txt", on_blend_change="continue")).load_state_dict(state)
    for run, corpora in (state, "c"), (state_of(later), "new.txt"):
        with pytest.raises(DataError, match=r"has a\.txt, which the checkpoint's run had"):
            scored(run, corpora=corpora, test_corpora="a.txt")
    (data := gpt(test_corpora="a.txt")).follow_checkpoint(state)
    assert len(data.predict_dataloader())


def test_nor_is_one_of_its_token_files():
    Path("ids").mkdir()
    counting("ids/a", [40] * 20), counting("ids/b", [40] * 20, 800)
    with pytest.raises(DataError, match=r"has .*/b\.bin, which the checkpoint's run had"):
        scored(state_of(gpt(corpora="ids")), test_corpora=counting("b", [40] * 20, 800))


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_keeps_its_train_and_val(version):
    run, data = gpt(corpora="c"), gpt(corpora="c", test_corpora="new.txt")
    state = state_of(run, version)
    assert data.documents("train")[0][2] == range(200)
    with options_at_hand({"corpora": "c", "splits": None}):
        data.load_state_dict(state)
    for name, expected in ("train", range(190)), ("val", range(190, 200)), ("test", range(100)):
        assert [own for *_, own in data.documents(name)] == [expected]
    assert len(data.train_dataloader()) == len(run.train_dataloader())


def test_a_trainer_finds_the_runs_val_split():
    quiet_trainer(max_steps=1).fit(model := Recorder(), datamodule=gpt(corpora="c"))
    model.trainer.save_checkpoint("run.ckpt")
    later = partial(gpt, corpora="c", test_corpora="new.txt")
    quiet_trainer().validate(Recorder(), datamodule=(data := later()), ckpt_path="run.ckpt")
    assert data.documents("val")[0][2] == range(190, 200)
    quiet_trainer(max_steps=2).fit(Recorder(), datamodule=later(), ckpt_path="run.ckpt")
    with pytest.raises(OptionError, match="has no val split"):
        quiet_trainer().validate(Recorder(), datamodule=later())


def test_setting_up_everything_needs_no_default_test_share():
    (data := gpt(corpora="c")).setup()
    assert data.documents("val")[0][2] == range(190, 200)
    for asks in data.test_dataloader, gpt(corpora="c", splits=[949, 50, 1]).setup:
        with pytest.raises(DataError, match="test split of c is empty"):
            asks()
