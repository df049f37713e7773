"""The `crossval` command."""

import csv
import json
import signal
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from sklearn.metrics import accuracy_score, log_loss

from datamodules import DataError
from datamodules.commands import fold_rows
from tests.support.cli import QUIET, csv_rows, run
from tests.support.processes import ROOT, finish, run_ranks, start_python
from tests.test_docs import blocks

TABLE = "--data=TableDataModule", "--data.path=rows.csv", "--data.standardize=true", "--data.global_batch_size=8"
SHORT = "--data.num_folds=2", "--trainer.max_epochs=2", "--model.width=4", "--data.inputs=[x]", "--data.labels=[kind]"
X = np.random.default_rng(0).normal(50, 10, 41).round(2)
KINDS = ["high" if x > 50 else "low" for x in X]


@pytest.fixture(autouse=True)
def rows():
    Path("rows.csv").write_text("x,kind\n" + "".join(f"{x},{kind}\n" for x, kind in zip(X, KINDS, strict=True)))


class Interruption(Callback):
    """Notes each epoch that starts, and stops in the second fold's second if there is a file `stop`."""

    def on_train_epoch_start(self, trainer, pl_module):
        place = f"{trainer.datamodule.fold}.{trainer.current_epoch}"
        if place == "1.1" and Path("stop").exists():
            raise RuntimeError("stopped")
        if Path("terminate").exists():
            signal.raise_signal(signal.SIGTERM)
        with Path("epochs").open("a") as file:
            file.write(f"{place} ")


def check_results(folds):
    """The table has each sample once, and gives the reported metrics."""
    table, metrics = csv_rows("crossval/predictions.csv"), json.loads(Path("crossval/metrics.json").read_text())
    assert [(int(row["index"]), row["label"]) for row in table] == list(enumerate(KINDS))
    for fold in range(folds):
        own = [row for row in table if row["fold"] == str(fold)]
        true, chances = [row["label"] for row in own], [[float(row["high"]), float(row["low"])] for row in own]
        assert metrics["val_acc"]["folds"][fold] == pytest.approx(accuracy_score(true, [row["class"] for row in own]))
        assert metrics["val_loss"]["folds"][fold] == pytest.approx(log_loss(true, np.float32(chances)), rel=1e-4)
    return table, metrics


def test_five_folds_each_with_its_own_statistics_and_a_checkpoint_that_predicts(capsys):
    run("crossval", *TABLE, *SHORT[1:])
    table, metrics = check_results(5)
    losses = metrics["val_loss"]["folds"]
    printed = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("val_loss")).split()[1:]
    assert list(map(float, printed)) == pytest.approx([*losses, np.mean(losses), statistics.stdev(losses)], abs=1e-4)
    for fold in range(5):
        mean = torch.load(f"crossval/fold_{fold}/final.ckpt")["TableDataModule"]["standardize"]["mean"]["x"]
        assert mean.item() == pytest.approx(X[[row["fold"] != str(fold) for row in table]].mean())
    run("predict", "--ckpt_path=crossval/fold_3/final.ckpt", "--data.predict_on=val", "--output=p.csv")
    assert [row["low"] for row in csv_rows("p.csv")] == [row["low"] for row in table if row["fold"] == "3"]


def test_an_interrupted_run_goes_on_to_the_same_results_and_is_not_mixed_with_another():
    args = "crossval", *TABLE, *SHORT, f"--trainer.callbacks={__name__}.Interruption"
    Path("stop").touch()
    with pytest.raises(RuntimeError, match="stopped"):
        run(*args)
    Path("stop").unlink()
    with pytest.raises(SystemExit, match=r"other options: `model\.lr` was 0\.003 and is now 0\.1"):
        run(*args, "--model.lr=0.1")
    run(*args, "--data.num_workers=0")
    assert Path("epochs").read_text() == "0.0 0.1 1.0 1.1 "
    resumed, _ = check_results(2)
    # A fold is what `fit` gives, so nothing is left over from the fold before or from the interruption.
    run("fit", *TABLE, *SHORT, "--data.fold=1")
    alone = torch.load(next(Path("lightning_logs").rglob("*.ckpt")))["state_dict"]
    torch.testing.assert_close(torch.load("crossval/fold_1/final.ckpt")["state_dict"], alone, rtol=0, atol=0)
    Path("crossval/fold_0/result.json").unlink()  # As if it was interrupted between training and validating.
    run(*args)
    assert (Path("epochs").read_text(), check_results(2)[0]) == ("0.0 0.1 1.0 1.1 ", resumed)
    Path("rows.csv").write_text(Path("rows.csv").read_text() + "70,high\n")
    with pytest.raises(SystemExit, match="other data: `length` was 41 and is now 42"):
        run(*args)


def test_a_terminated_run_does_not_look_finished():
    Path("terminate").touch()
    with pytest.raises(SystemExit, match="stopped in fold 0"):
        run("crossval", *TABLE, *SHORT, f"--trainer.callbacks={__name__}.Interruption")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--data=GPTDataModule"], "GPTDataModule cannot be cut"),
        ([*TABLE, "--data.fold=1"], "leave `fold` out"),
        ([*TABLE, "--data.val_split=0.2"], "remove `val_split`"),
        ([*TABLE, *SHORT, "--output=rows.csv"], "which the data is read from"),
    ],
)
def test_what_cannot_work_is_refused_before_training(args, message):
    with pytest.raises(SystemExit, match=message):
        run("crossval", *args)
    assert not list(Path().rglob("*.ckpt"))


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["lightning", "torchrun"])
def test_two_ranks(launcher):
    args = "crossval", *TABLE, *SHORT, "--trainer.devices=2", "--trainer.strategy=ddp"
    for unfinished in None, "crossval/fold_1/result.json":
        if unfinished:
            Path(unfinished).unlink()
        if launcher == "torchrun":
            run_ranks(2, run, *args)
        else:
            assert finish(start_python(ROOT / "cli.py", *args, *QUIET)).count("Saved the out-of-fold") == 1
        check_results(2)


@pytest.mark.slow
def test_the_manuals_commands_run():
    for line in "".join(blocks(ROOT / "docs/commands.md", "sh")[:3]).splitlines():
        run(*(next(Path().glob(word)) if "*" in word else word for word in line.split()[2:]))
    assert (len(csv_rows("digits.csv")), len(csv_rows("crossval/predictions.csv"))) == (360, 1797)


def test_the_folds_rows_are_merged_whatever_their_cells_and_columns(monkeypatch):
    monkeypatch.setattr(fold_rows, "_READ_AT_ONCE", 8)
    tables = {
        Path("a"): {"name": ['x,"9",\r\n', "y", "z"], "index": np.array([10, 2, 10]), "p": np.float32([1, 2, -np.inf])},
        Path("b"): {"name": ['""', "\n"], "index": np.array([3, 11]), "q": ["=1", 'a,"'], "p": [4, 5]},
    }
    results = {folder: fold_rows.save_rows(folder, table) for folder, table in tables.items()}
    results[Path("older")] = {"rows": {"name": ["u", "v,"], "index": ["12", "0"], "p": ["-inf", "7"]}}
    assert fold_rows.join_rows(results, Path("p.csv"))
    with open("p.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            ["name", "index", "p", "q"],
            ["v,", "0", "7", ""],
            ["y", "2", "2.0", ""],
            ['""', "3", "4", "'=1"],
            ['x,"9",\r\n', "10", "1.0", ""],
            ["z", "10", "-inf", ""],
            ["'\n", "11", "5", 'a,"'],
            ["u", "12", "-inf", ""],
        ]
    whole = Path("p.csv").read_bytes()
    Path("b/rows.csv").write_text("name,index\r\n")
    with pytest.raises(DataError, match=r"rows\.csv is missing, or has changed"):
        fold_rows.join_rows(results, Path("p.csv"))
    assert Path("p.csv").read_bytes() == whole
