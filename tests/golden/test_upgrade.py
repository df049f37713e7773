"""What is stored carries a version, and what release 2 stored is upgraded. A failure here is a broken promise."""

import io
import json
import shutil
import tarfile
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from lightning.pytorch.cli import LightningCLI

from datamodules import DataError, DigitsDataModule, ImageTableDataModule, OptionError
from tests.golden.release2.cases import SAVED_AT, Idle, fit, unpack
from tests.golden.release2.ignored_paths import ARCHIVE, CROSSVAL, PATHS
from tests.golden.test_golden import for_this_lightning
from tests.support.cli import QUIET, csv_rows, last_checkpoint, last_run, run

STAMP = "# datamodules config version 2\n"
IDLE = "--model=tests.golden.release2.cases.Idle"
DIGITS = "--data=DigitsDataModule", IDLE, "--trainer.max_steps=1"
CHECKPOINT = "ignored/image_numbers/run.ckpt"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    unpack(folder := tmp_path_factory.mktemp("upgrade"))
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def files(isolated, stored):
    for part in "files", "ignored":
        Path(part).symlink_to(stored / part)


def saved_config(name):
    return for_this_lightning(Path(f"ignored/{name}/config.yaml").read_text())


def warns_of_a_path(split="val"):
    return pytest.warns(UserWarning, match=f"has both `{split}_path` and `{split}_split`")


def assert_as_stored(seen, name, first_step):
    expected, close = torch.load(f"ignored/{name}/expected.pt"), {"rtol": 1e-6, "atol": 0.02}
    assert seen["val_split"] == expected["val_split"]
    torch.testing.assert_close(seen["train"], expected["train"][first_step:], **close)
    torch.testing.assert_close(seen["val"], expected["val"], **close)


@pytest.mark.parametrize("name", PATHS)
def test_a_config_whose_paths_were_ignored_gives_the_same_run(name):
    Path("saved.yaml").write_text(saved_config(name))
    with warns_of_a_path():
        assert_as_stored(fit("--config=saved.yaml"), name, 0)


@pytest.mark.parametrize("name", PATHS)
def test_a_checkpoint_whose_paths_were_ignored_goes_on(name):
    trainer = "max_steps=9", "num_sanity_val_steps=0", "callbacks=tests.golden.release2.cases.Recording"
    with warns_of_a_path():
        seen = fit(IDLE, f"--ckpt_path=ignored/{name}/run.ckpt", *(f"--trainer.{option}" for option in trainer))
    assert_as_stored(seen, name, SAVED_AT)


@pytest.mark.parametrize("given", [str, lambda path: io.BytesIO(Path(path).read_bytes())], ids=["path", "file"])
def test_such_a_checkpoint_opens_from_python(given):
    with warns_of_a_path():
        module = ImageTableDataModule.load_from_checkpoint(given(CHECKPOINT))
    assert module.split_indices("val").tolist() == torch.load("ignored/image_numbers/expected.pt")["val_split"]


def test_the_users_own_options_are_never_dropped():
    module = ImageTableDataModule.load_from_checkpoint(CHECKPOINT, test_split=None)
    assert (module.val_path, module.test_path) == (None, PATHS["image_numbers"])
    module = ImageTableDataModule.load_from_checkpoint(CHECKPOINT, val_path="other.csv")
    assert (module.val_path, module.val_split) == ("other.csv", None)


def test_a_command_that_reads_only_the_data_upgrades_it_too():
    Path("saved.yaml").write_text(saved_config("image_numbers"))
    with warns_of_a_path():
        run("prepare", "--config=saved.yaml")


@pytest.mark.parametrize(
    "edit",
    [lambda text: text.partition("\n")[2], lambda text: STAMP + text, lambda text: text.replace("split_seed", "#")],
    ids=["no header", "today's", "not every option"],
)
def test_any_other_config_is_refused(edit):
    Path("saved.yaml").write_text(edit(saved_config("image_numbers")))
    with pytest.raises(SystemExit, match="`val_path` cannot apply"):
        run("fit", "--config=saved.yaml")


def test_such_a_run_still_tests_on_the_split_that_was_cut():
    with warns_of_a_path():
        module = ImageTableDataModule.load_from_checkpoint(CHECKPOINT)
    with pytest.warns(UserWarning, match="As in the checkpoint's run, `test_path` is not read"):
        module.setup("test")
    assert module.splits_named("test")[0].source is module.splits_named("train")[0].source
    other = ImageTableDataModule.load_from_checkpoint(
        CHECKPOINT, val_path=None, test_path="files/table/../table/test.csv", test_split=module.test_split
    )
    with pytest.raises(OptionError, match="`test_path` cannot apply: it has labels"):
        other.setup("test")


def test_a_crossval_folder_whose_path_was_ignored_goes_on():
    shutil.copytree("ignored/crossval", "crossval")
    shutil.rmtree("crossval/fold_1")
    for _ in range(2):
        run("crossval", *CROSSVAL)
    assert Path("crossval/fold_0/final.ckpt").read_bytes() == Path("ignored/crossval/fold_0/final.ckpt").read_bytes()
    now, then = (csv_rows(f"{root}/crossval/predictions.csv") for root in (".", "ignored"))
    assert [(row["index"], row["fold"]) for row in now] == [(row["index"], row["fold"]) for row in then]
    with pytest.raises(SystemExit, match=r"`test_path` is other\.csv, but there is no"):
        run("crossval", *CROSSVAL, "--data.test_path=other.csv")


def test_what_a_run_stores_is_stamped_and_a_newer_stamp_is_refused():
    run("fit", *DIGITS)
    config, checkpoint = (last_run() / "config.yaml").read_text(), torch.load(last_checkpoint())
    assert config.splitlines(keepends=True)[1] == STAMP
    assert checkpoint["DigitsDataModule"]["trained_version"] == 2

    newer = "has version 3, and this release reads up to version 2. Upgrade datamodules."
    Path("newer.yaml").write_text(config.replace(STAMP, STAMP.replace("2", "3")))
    checkpoint["DigitsDataModule"]["trained_version"] = 3
    torch.save(checkpoint, "newer.ckpt")
    for args in (
        ("fit", "--config=newer.yaml"),
        ("inspect", "--config=newer.yaml"),
        ("fit", IDLE, "--ckpt_path=newer.ckpt"),
    ):
        with pytest.raises(SystemExit, match=newer):
            run(*args)
    with pytest.raises(DataError, match=newer):
        DigitsDataModule().load_state_dict(checkpoint["DigitsDataModule"])


def test_a_crossval_folder_is_stamped_and_a_newer_stamp_is_refused():
    command = *CROSSVAL[:-1], "--trainer.limit_train_batches=1"
    run("crossval", *command)
    record = json.loads(Path("crossval/options.json").read_text())
    assert record["trained_version"] == 2
    Path("crossval/options.json").write_text(json.dumps(record | {"trained_version": 3}))
    with pytest.raises(SystemExit, match=r"options\.json has version 3"):
        run("crossval", *command)


def test_lightnings_own_cli_writes_the_stamp_and_reads_it():
    def lightning(*args):
        with patch("sys.argv", ["main.py", "fit", *QUIET, "--trainer.logger=false", *args]):
            return LightningCLI(Idle, DigitsDataModule, save_config_kwargs={"overwrite": True})

    lightning("--trainer.max_steps=1", "--data.batch_size=7")
    assert STAMP in Path("config.yaml").read_text()
    assert lightning("--config=config.yaml").datamodule.batch_size == 7
