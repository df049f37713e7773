"""The mean that `crossval` predicts for the test data."""

from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback

from datamodules import RecordsDataModule, TableColumns
from datamodules.commands import submission
from datamodules.models.mlp import MLP
from tests.support.cli import QUIET, run
from tests.support.processes import ROOT, finish, run_ranks, start_python

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"id": range(100, 130), "x": RNG.normal(50, 10, 30).round(2), "port": list("abc") * 10})
ROWS["kind"] = np.where(ROWS.x > 50, "high", "low")
# An empty cell, a category that train lacks, a repeated id, and a copy of a training row.
NEW = pd.DataFrame({"id": [9, 7, 7, 100], "x": [np.nan, 44, 61, ROWS.x[0]], "port": list("azba")})
DATA = "--data=TableDataModule", "--data.path=rows.csv", "--data.labels=kind", "--data.id_column=id"
READING = "--data.missing=drop", "--data.standardize=true", "--data.stratify_by=kind", "--data.global_batch_size=8"
CROSSVAL = "crossval", *DATA, *READING, "--data.num_folds=2", "--trainer.max_epochs=1", "--model.width=4"
TABLE = Path("crossval/test_predictions.csv")


@pytest.fixture(autouse=True)
def rows():
    ROWS.to_csv("rows.csv", index=False)
    NEW.to_csv("new.csv", index=False)


def check_mean(path):
    each = []
    for fold in range(2):
        run("predict", f"--ckpt_path=crossval/fold_{fold}/final.ckpt", f"--data.test_path={path}", "--output=p.csv")
        each.append(pd.read_csv("p.csv"))
    expected, classes = each[0].copy(), ["high", "low"]
    expected[classes] = (each[0][classes] + each[1][classes]) / 2
    expected["class"] = expected[classes].idxmax(axis=1)
    assert not each[0].equals(each[1])
    assert expected["id"].tolist() == pd.read_csv(path)["id"].tolist()
    pd.testing.assert_frame_equal(pd.read_csv(TABLE), expected, atol=1e-6)


def test_every_row_gets_the_mean_and_other_data_needs_no_training():
    with pytest.raises(SystemExit, match=r"`test_path` is absent\.csv"):
        run(*CROSSVAL, "--data.test_path=absent.csv")
    assert not list(Path().rglob("*.ckpt"))
    run(*CROSSVAL, "--data.test_path=new.csv")
    assert pd.read_csv(TABLE)["id"].tolist() == NEW["id"].tolist()
    files = {path: path.stat().st_mtime_ns for path in Path("crossval").glob("fold_*/**/*")}
    NEW[::-1].assign(kind="low").to_csv("labelled.csv", index=False)
    run(*CROSSVAL, "--data.test_path=labelled.csv")
    assert files == {path: path.stat().st_mtime_ns for path in Path("crossval").glob("fold_*/**/*")}
    check_mean("labelled.csv")


class Stop(Callback):
    def on_fit_start(self, trainer, pl_module):
        if trainer.datamodule.fold == 1 and Path("stop").exists():
            raise RuntimeError("stopped")


@pytest.mark.slow
def test_an_unfinished_run_takes_other_test_data_unless_that_changes_what_is_trained_on(capsys):
    args = *CROSSVAL, f"--trainer.callbacks={__name__}.Stop"
    Path("stop").touch()
    with pytest.raises(RuntimeError, match="stopped"):
        run(*args)
    Path("stop").unlink()
    NEW.assign(kind=ROWS.kind[0]).to_csv("copies.csv", index=False)
    with pytest.raises(SystemExit, match="other copies in the test data: `left out of train` was 0 rows and is now 1"):
        run(*args, "--data.test_path=copies.csv")
    run(*args, "--data.test_path=new.csv")
    check_mean("new.csv")
    run(*args)
    assert "no data to predict on any more" in capsys.readouterr().out
    assert not TABLE.exists()
    TABLE.write_text("mine")
    with pytest.raises(SystemExit, match="Cannot write over"):
        run(*args, "--data.test_path=new.csv")


class Decider(MLP):
    def predict_step(self, batch, batch_idx, dataloader_idx=0):
        return super().predict_step(batch, batch_idx).argmax(1)


@pytest.mark.slow
def test_class_numbers_have_no_mean(capsys):
    run(*CROSSVAL[:-1], f"--model={__name__}.Decider", "--model.width=4", "--data.test_path=new.csv")
    assert capsys.readouterr().out.count("There is no test_predictions.csv") == 1
    assert not TABLE.exists()


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["lightning", "torchrun"])
def test_two_ranks(launcher):
    args = *CROSSVAL, "--trainer.devices=2", "--trainer.strategy=ddp"
    NEW[1:].to_csv("fewer.csv", index=False)
    for path in "new.csv", "fewer.csv":
        if launcher == "torchrun":
            run_ranks(2, run, *args, f"--data.test_path={path}")
        else:
            printed = finish(start_python(ROOT / "cli.py", *args, f"--data.test_path={path}", *QUIET))
            assert printed.count("Saved the mean") == 1
        check_mean(path)


def test_the_parts_of_a_users_predictions_are_averaged_and_ids_are_kept():
    pair = namedtuple("pair", "value id")
    first, second = (
        [pair(np.float16([n, 2 * n]), np.array(["a", "b"])), ([0.5 * n], torch.tensor([3]))] for n in (1, 2)
    )
    named, plain = submission._joined_mean([submission._plain(first), submission._plain(second)], Path())
    assert (named["value"].tolist(), named["id"], plain[0], plain[1].tolist()) == ([1.5, 3], ["a", "b"], [0.75], [3])
    for other in {"p": torch.ones(2), "id": [2]}, {"p": torch.ones(3), "id": [1]}:
        with pytest.raises(submission._NoMeanError):
            submission._joined_mean([[{"p": torch.ones(2), "id": [1]}], [other]], Path())


@pytest.mark.parametrize("test", [NEW, NEW.assign(kind="low")])
def test_records_fill_the_rows_to_predict_on(test):
    columns = {"facts": TableColumns("x", missing="drop")}
    module = RecordsDataModule(
        path=ROWS, test_path=test, labels="kind", columns=columns, val_split=0, group_repeats=False
    )
    with pytest.warns(UserWarning, match="`missing: drop` leaves out") as seen:
        (batch,) = module.predict_dataloader()
    assert "no row to predict on, so 1 of" in str(seen[-1].message)
    assert batch["facts"]["x"].ravel().tolist() == pytest.approx(NEW.x.fillna(ROWS.x.median()).tolist())
