"""A split that is opened late is of the same version of the data as those before it."""

import shutil
from functools import partial
from pathlib import Path

import pytest

import datamodules as dm
from tests.remote.servers import WebServer
from tests.storage import changing
from tests.support.training import epoch_of

pytestmark = pytest.mark.filterwarnings("ignore")

WRITERS = {
    "csv": changing.numbers(".csv"),
    "chat": changing.chats(".jsonl"),
    "texts": changing.texts(".parquet"),
    "arrays": changing.arrays(".npz"),
    "tokens": changing.token_file,
    "shards": changing.shards,
    "images in a table": changing.embedded(),
    "boxes": changing.boxes,
}
LATE = {"group_repeats": False}  # Or the test data is read with train, to look for copies.


def write(case, folder, version):
    Path(folder).mkdir(exist_ok=True)
    return WRITERS[case](Path(folder), version)


@pytest.mark.parametrize("case", WRITERS)
def test_train_and_test_are_not_of_two_versions(case):
    make, test = write(case, "train", 0), write(case, "test", 0)
    given, other = ("corpora", "test_corpora") if "corpora" in make.keywords else ("path", "test_path")
    split = {} if given == "corpora" else {"val_split": 0}
    make = partial(make, **{other: test.keywords[given]}, **split, **LATE, batch_size=2, num_workers=0)
    first, second = make(), make()
    for module in first, second:
        getattr(module, "task", None)  # The command line asks before `setup`.
        module.setup("fit")
    write(case, "test", 1)
    assert epoch_of(first.test_dataloader()) == epoch_of(make().test_dataloader())
    write(case, "train", 1)
    for _ in range(2):
        with pytest.raises(dm.DataError, match=r"/train/.* has changed since it was opened"):
            second.setup("test")


def test_the_training_file_may_be_deleted():
    make = partial(write("csv", "train", 0), test_path=write("csv", "test", 1).keywords["path"], num_workers=0)
    module, expected = make(), epoch_of(make().test_dataloader())
    module.setup("fit")
    shutil.rmtree("train")
    assert epoch_of(module.test_dataloader()) == expected


def test_the_same_holds_for_a_store(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write("csv", "train", 0)
    with WebServer(Path.cwd()) as web:
        module = dm.TableDataModule(path=f"{web.url}/train/rows.csv", test_path=f"{web.url}/test/rows.csv", **LATE)
        module.setup("fit")
        for folder in "train", "test":
            write("csv", folder, 1)
        with pytest.raises(dm.DataError, match=r"/train/rows.csv has changed since it was opened"):
            module.setup("test")


def test_an_image_that_was_moved_is_not_called_damaged():
    loader = changing.cached_photos(Path("photos"), 0)(cache=False, val_split=0, num_workers=0).train_dataloader()
    Path("photos/0/2.bmp").rename("elsewhere.bmp")
    with pytest.raises(dm.DataError, match=r"0/2.bmp: there is no such file. If it was moved .* new DataModule"):
        epoch_of(loader)
