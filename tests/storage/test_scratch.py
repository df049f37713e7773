"""What a killed process leaves is removed, and what a living one uses is not."""

import os
import signal
import tempfile
from pathlib import Path

import pytest

from datamodules.commands.cache import cache
from datamodules.rows.tables.opening import open_table
from datamodules.storage import scratch
from datamodules.storage.outputs import writing, writing_into


def killed_in(block, work=lambda _: None):
    if not (child := os.fork()):
        try:
            with block() as given:
                work(given)
                os.kill(os.getpid(), signal.SIGKILL)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL


@pytest.fixture
def temporary(monkeypatch):
    (folder := Path("tmp").absolute()).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("remover", ["rerun", "cache clear"])
def test_a_killed_read_leaves_nothing_for_good(temporary, remover):
    Path("t.csv").write_text("x\n1\n")
    killed_in(lambda: open_table("t.csv", "path").columns(["x"]))
    assert os.listdir(temporary)
    if remover == "rerun":
        with open_table("t.csv", "path").columns(["x"]) as columns:
            assert columns["x"].spelled() == ["1"]
    else:
        cache(["clear", "--cache_dir", "."])
    assert not os.listdir(temporary)


def test_a_killed_write_is_removed_by_the_next(tmp_path):
    killed_in(lambda: writing_into(tmp_path / "out", "folder"), lambda folder: (folder / "half").write_text("a"))
    assert list(tmp_path.rglob("half"))
    with writing(tmp_path / "out/a.csv", "--output") as unfinished:
        unfinished.write_text("a")
    assert not list(tmp_path.rglob("half"))


def test_what_is_in_use_or_not_ours_stays(temporary, monkeypatch):
    (users := temporary / f"{scratch.SCRATCH_PREFIX}mine/work").mkdir(parents=True)
    os.utime(users, (0, 0))
    with scratch.scratch_folder() as used:
        with monkeypatch.context() as other_machine:
            other_machine.setattr(scratch, "_OWN_PREFIX", f"{scratch.SCRATCH_PREFIX}other.")
            killed_in(scratch.scratch_folder)
        scratch.remove_abandoned()
        (others,) = temporary.glob("*other*/work")
        os.utime(others, (0, 0))
        scratch.remove_abandoned()
        assert sorted(temporary.glob("*/work")) == sorted([users, used])
