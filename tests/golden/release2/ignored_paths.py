"""Runs that gave `val_path` beside `val_split`, and `test_path` beside `test_split`, which release 2 let pass.

The archive was made by running this module with the package of commit 3ca62e7. Never write it again.
"""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import torch

from tests.golden.release2.cases import arguments, fit, unpack
from tests.support.cli import last_run, run

ARCHIVE = Path(__file__).with_name("ignored_paths.tar.xz")
"""What the release wrote for each case, under `ignored/`. The data is that of `stored.tar.xz`."""

PATHS = {
    "image_numbers": "files/table/test.csv",
    "shards": "files/shards/train-002.tar",
    "boxes": "files/boxes/boxes.json",
    "texts": "files/texts.jsonl",
    "chat": "files/chats.jsonl",
}
CROSSVAL = (
    *("--data=ImageTableDataModule", "--data.data_dir=files/table", "--data.path=files/table/train.csv"),
    *("--data.labels=[price,weight]", "--data.image_size=16", "--data.batch_size=8", "--data.num_workers=0"),
    *("--data.num_folds=2", "--trainer.max_epochs=1", "--model.width=2", "--seed_everything=5"),
    *("--data.test_split=0.2", "--data.test_path=files/table/test.csv"),
)


def write_run(name, folder):
    options = [
        f"--data.{split}_{option}" for split in ("val", "test") for option in ("split=0.2", f"path={PATHS[name]}")
    ]
    data = [argument for argument in arguments(name) if not argument.startswith("--model")]
    small = ["--data.image_size=16"] if name == "shards" else []
    expected = fit(*data, *options, *small, "--model=tests.golden.release2.cases.Idle", "--seed_everything=5")
    folder.mkdir(parents=True)
    shutil.copy(last_run() / "config.yaml", folder)
    shutil.move("run.ckpt", folder)
    torch.save(expected, folder / "expected.pt")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["XDG_CACHE_HOME"] = scratch
        unpack(scratch)
        for case in PATHS:
            write_run(case, Path("ignored", case))
        run("crossval", *CROSSVAL)
        shutil.move("crossval", "ignored")
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            archive.add("ignored", filter=anonymous)
