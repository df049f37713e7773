"""A LightningCLI of the user's own follows the config of an older release too."""

import re
from pathlib import Path

import pytest
from lightning.pytorch.cli import LightningCLI

from datamodules import ImageFolderDataModule
from tests.contract.given import samples, write_folders
from tests.golden.release2.cases import Idle
from tests.support.cli import QUIET


def train_split(*arguments):
    args = ["fit", *arguments, "--trainer.max_steps=1", "--trainer.limit_val_batches=0", *QUIET]
    cli = LightningCLI(Idle, ImageFolderDataModule, args=args)
    return cli.datamodule.split_indices("train").tolist(), Path(cli.trainer.log_dir, "config.yaml")


@pytest.mark.filterwarnings("ignore:LightningCLI's args parameter")
def test_an_old_config_keeps_its_split_and_so_does_the_config_of_that_run():
    rows = samples(0, 30)
    write_folders(Path("data"), rows + [row | {"copy": "b"} for row in rows])
    today, saved = train_split("--data.num_workers=0", "--data.image_size=4")
    Path("old.yaml").write_text(re.sub(r".*(config version|rules_version|group_repeats).*\n", "", saved.read_text()))
    old, saved_again = train_split("--config=old.yaml")
    assert old == ImageFolderDataModule(group_repeats=False).split_indices("train").tolist() != today
    assert train_split(f"--config={saved_again}")[0] == old
    assert train_split(f"--config={saved}")[0] == today
