"""Processes of torchrun or SLURM divide the shards in `prepare`."""

import json
from pathlib import Path

import pytest

import datamodules as dm
from tests.support.cli import run
from tests.support.processes import ROOT, finish, free_port, start_python
from tests.support.training import epoch_of
from tests.text.files import prose, write_txt
from tests.vision.shards import write_shards
from tests.vision.tables import write_parquet


def shards(root):
    return "WebDatasetDataModule", {"path": str(write_shards(root, shards=5)), "image_size": 16}, "shards/tar-*"


def parquet(root):
    options = {"path": str(write_parquet(root, files=5)), "shuffle_window": 50, "image_size": 16}
    return "ImageTableDataModule", options, "shards/parquet-*"


def text(root):
    (root / "text").mkdir()
    for number in range(5):
        write_txt(root / f"text/{number}.txt", prose(9, seed=number))
    return "GPTDataModule", {"corpora": [str(root / "text")], "seq_length": 16, "splits": [4, 1, 0]}, "text/tokens-*"


def arguments(kind, options):
    return (
        f"--data={kind}",
        "--data.cache_dir=cache",
        *(f"--data.{n}={json.dumps(v).strip(chr(34))}" for n, v in options.items()),
    )


def built(pattern):
    return {entry: entry.stat().st_ino for entry in Path("cache").glob(pattern) if entry.is_dir()}


@pytest.mark.parametrize("write", [shards, parquet, text])
def test_each_task_of_slurm_does_its_share_and_the_last_joins_them(write, tmp_path, monkeypatch, capsys):
    kind, options, pattern = write(tmp_path)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "3")
    for task, done in (2, 1), (0, 3):
        monkeypatch.setenv("SLURM_PROCID", str(task))
        run("prepare", *arguments(kind, options))
        assert len(built(pattern)) == done
    assert "The data is ready" not in capsys.readouterr().out
    shares = built(pattern)
    monkeypatch.setenv("SLURM_PROCID", "1")
    run("prepare", *arguments(kind, options))
    assert "Process 1 of 3 has prepared 2 of the 5 shards" in (said := capsys.readouterr().out)
    assert "The data is ready" in said
    assert shares.items() < built(pattern).items()
    for name in "SLURM_STEP_NUM_TASKS", "SLURM_PROCID":
        monkeypatch.delenv(name)
    ready = built("*/*")
    shared, alone = (getattr(dm, kind)(**options, cache_dir=cache) for cache in ("cache", "alone"))
    assert epoch_of(shared.train_dataloader()) == epoch_of(alone.train_dataloader())
    assert built("*/*") == ready


STEP = {"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4"}
ALONE = {
    "a batch script": {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"},
    "the shell of salloc": STEP | {"SLURM_STEP_NUM_TASKS": "1"},
    "the shell of srun --pty": STEP | {"SLURM_PTY_PORT": "4000"},
    "ranks exported by hand": {"RANK": "1", "WORLD_SIZE": "4"},
    "mpirun with its daemons' step": STEP | {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"},
}


@pytest.mark.parametrize("where", ALONE)
def test_a_process_that_cannot_count_on_others_prepares_everything(where, tmp_path, monkeypatch, capsys):
    kind, options, pattern = shards(tmp_path)
    for name, value in ALONE[where].items():
        monkeypatch.setenv(name, value)
    run("prepare", *arguments(kind, options))
    assert (len(built(pattern)), len(built("shards/joined-*"))) == (5, 1)
    assert "The data is ready" in capsys.readouterr().out


@pytest.mark.slow
def test_under_torchrun(tmp_path):
    kind, options, pattern = shards(tmp_path)
    launch = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    )
    said = finish(start_python(*launch, ROOT / "cli.py", "prepare", *arguments(kind, options)))
    assert "Process 0 of 2 has prepared 3 of the 5" in said
    assert "Process 1 of 2 has prepared 2 of the 5" in said
    assert "The data is ready" in said
    assert (len(built(pattern)), len(built("shards/joined-*"))) == (5, 1)
