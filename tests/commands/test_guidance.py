"""What the command line tells a user: the next command, the nearest name, and a DataModule's own options."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest
import torch

from datamodules import BaseDataModule, GPTDataModule, ImageFolderDataModule, TableDataModule
from tests.support.cli import QUIET, logged, run
from tests.support.processes import ROOT, finish, start_python

DIGITS = "--data=DigitsDataModule", "--data.max_samples=32"
NUMBERS = "--data=DatasetDataModule", "--data.train={class_path: tests.support.datasets.Numbers, init_args: {size: 40}}"


def unchanged(image):
    return image


def fit_and_follow(capsys, *args):
    run("fit", *args, "--trainer.max_epochs=1")
    named, _, command = capsys.readouterr().out.splitlines()[-3:]
    _, script, *words = shlex.split(command)
    assert (script, named) == ("cli.py", f"The checkpoint is {words[2]}")
    run(*words)
    return words


@pytest.mark.filterwarnings("error:The checkpoint was trained with")
@pytest.mark.parametrize(
    ("args", "with_config"),
    [
        (DIGITS, False),
        ((*DIGITS, f"--data.eval_transform={__name__}.unchanged"), True),
        ((*NUMBERS, "--data.val_split=8"), True),
    ],
)
def test_the_command_that_fit_prints_gives_its_validation_loss(args, with_config, capsys):
    words = fit_and_follow(capsys, *args)
    first = Path("lightning_logs/version_0/metrics.csv").read_text()
    assert (words[0], "--config" in words) == ("validate", with_config)
    assert str(logged("val_loss")[0]) in first


def test_it_tests_if_there_is_a_test_split_and_quotes_the_path(capsys):
    words = fit_and_follow(capsys, *DIGITS, "--data.test_split=0.2", "--trainer.default_root_dir=my runs")
    assert words[0] == "test"
    assert len(logged("test_acc")) == 1


def test_a_users_model_that_cannot_validate_trains_on(capsys):
    Path("config.yaml").write_text("model: tests.commands.test_cli.Mine\ntrainer: {logger: false}")
    words = fit_and_follow(capsys, "--config=config.yaml", *DIGITS)
    assert words[3:] == ["--config", words[2].replace(".ckpt", ".yaml")]
    run("fit", "--config=config.yaml", *DIGITS, "--data.batch_size=4", "--trainer.max_epochs=1")  # Another run.
    run(*words, "--trainer.max_epochs=2")
    assert sorted(torch.load(path)["global_step"] for path in Path("checkpoints").glob("*.ckpt")) == [1, 2, 8]


@pytest.mark.slow
def test_spawned_ranks_print_it_once():
    spawn = "--trainer.devices=2", "--trainer.strategy=ddp_spawn", "--trainer.max_epochs=1"
    said = finish(start_python(ROOT / "cli.py", "fit", *DIGITS, *QUIET, *spawn))
    assert said.count("cli.py validate --ckpt_path lightning_logs/version_0/checkpoints/epoch=0-step=1.ckpt") == 1


def test_fit_says_if_it_saved_nothing(capsys):
    run("fit", *DIGITS, "--trainer.max_steps=1", "--trainer.enable_checkpointing=false")
    assert capsys.readouterr().out.endswith("No checkpoint was saved.\n")


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("args", "meant"),
    [
        ("fit DIGITS --data.batchsize 3", "--data.batch_size"),
        ("fit DIGITS --max_epochs 3", "--trainer.max_epochs"),
        ("crossval DIGITS --epochs=3", "--trainer.max_epochs"),
        ("fit DIGITS --trainer.batch_size 3", "--data.batch_size"),
        ("fit DIGITS --lr 3", "--model.lr"),
        ("fit DIGITS --model.widht 3", "--model.width"),
        ('fit DIGITS --config {"trainer":{"max_epoch":3}}', "--trainer.max_epochs"),
        (
            "fit DIGITS --trainer.callbacks+ EarlyStopping --trainer.callbacks.patiense 3",
            "--trainer.callbacks.patience",
        ),
        ("test --checkpoint a.ckpt", "--ckpt_path"),
        ("inspect DIGITS --ouput here", "--output"),
        ("fit --data CIFAR10", "CIFAR10DataModule"),
        ("list --data cifar100", "CIFAR100DataModule"),
        ("fit --data datamodules.Tabel", "datamodules.TableDataModule"),
        ("fit --data.help mnist", "MNISTDataModule"),
        ("fit DIGITS --model Clasifier", "datamodules.models.classifier.Classifier"),
        ("fit DIGITS --trainer.callbacks EarlyStoping", "EarlyStopping"),
        ("crosval DIGITS", "crossval"),
        ("fit DIGITS --data.worker_mode proces", "process"),
        ("fit DIGITS --data.predict_on vall", "val"),
        ("fit DIGITS --data.sampler shufle", "shuffle"),
        ("fit DIGITS --xylophone 3", None),
    ],
)
def test_a_mistyped_name_gets_the_nearest(args, meant, capsys):
    with pytest.raises(SystemExit) as caught:
        run(*args.replace("DIGITS", DIGITS[0]).split())
    assert caught.value.code
    said = f"{caught.value.code} {capsys.readouterr().err}"
    assert re.findall("Did you mean `(.+?)`", said) == ([meant] if meant else [])


@pytest.mark.parametrize(
    ("kind", "first", "args"),
    [
        (TableDataModule, "path", "fit --data.help TableDataModule"),
        (ImageFolderDataModule, "data_dir", "inspect --data ImageFolderDataModule --data.help"),
        (GPTDataModule, "eod_mask_loss", "fit --data.help=datamodules.GPTDataModule"),
    ],
)
def test_help_starts_with_a_datamodules_own_options(kind, first, args, capsys):
    with pytest.raises(SystemExit):
        run(*args.split())
    shown = re.findall(r"--data\.([a-z_]+)", capsys.readouterr().out.replace("--data.help", ""))
    own = {option.name for option in fields(kind)} - {option.name for option in fields(BaseDataModule)}
    assert shown[0] == first
    assert max(map(shown.index, own - set(kind.inapplicable))) < shown.index("cache_dir")
    assert all(shown.index(name) > shown.index("num_workers") for name in kind.inapplicable)
