"""`cache_limit`, and the `cache` command."""

import gc
import os
import re
import shutil
from functools import partial
from pathlib import Path

import pytest

import datamodules as dm
from datamodules.storage import inventory
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.eviction import CacheLimit, parse_size
from datamodules.storage.inventory import HOLDINGS, entries
from datamodules.storage.snapshot import NO_FILES
from tests.contract.cases import CASES
from tests.support.cli import run
from tests.support.processes import CONTEXT
from tests.support.training import epoch_of

from_memory = partial(cached_folder, made_from=NO_FILES)


def put(root, name, size=10_000):
    return from_memory(root / "copies" / cache_key(name), lambda folder: (folder / name).write_bytes(bytes(size)))


def names(root):
    return sorted(file.name for file in root.glob("copies/*/*"))


@pytest.mark.parametrize(
    ("given", "size"),
    [
        ("50GB", 50e9),
        ("1.5 mb", 1.5e6),
        ("2GiB", 2**31),
        ("3k", 3000),
        (77, 77),
        ("a lot", None),
        (-1, None),
        (True, None),
    ],
)
def test_sizes(given, size):
    assert parse_size(given) == size
    if size is None:
        with pytest.raises(dm.OptionError, match="`cache_limit` must be"):
            dm.DigitsDataModule(cache_limit=given)


def test_what_was_used_longest_ago_goes_first_and_never_what_is_in_use(tmp_path):
    limit, held = CacheLimit(tmp_path, 35_000), put(tmp_path, "oldest")
    for name in "bc":
        put(tmp_path, name)
    for age, name in enumerate(["c", "b", "oldest"], 1):
        for part in tmp_path.glob(f"copies/{cache_key(name)}*"):
            os.utime(part, (1000 - age, 1000 - age))
    put(tmp_path, "b")
    put(tmp_path, "d")
    assert names(tmp_path) == ["b", "d", "oldest"]
    del held
    limit.enforce(10_000)
    assert names(tmp_path) == ["b", "d"]


def test_a_full_cache_is_not_examined_again_for_each_entry(tmp_path, monkeypatch):
    examined, own_parts = [], inventory._own_parts
    monkeypatch.setattr(inventory, "_own_parts", lambda *args: examined.append(1) or own_parts(*args))
    limit = CacheLimit(tmp_path, 60_000)
    for number in range(150):
        put(tmp_path, str(number), 1000)
    assert len(examined) <= 2 * 150
    assert limit.size - 2000 < sum(entry.size for entry in entries(tmp_path)) <= limit.size


def test_a_limit_sees_what_others_have_added_and_removed(tmp_path):
    limit, other = CacheLimit(tmp_path, 25_000), tmp_path / "other"
    put(tmp_path, "a")
    put(tmp_path, "b")
    put(other, "c")
    entries(tmp_path)[0].remove()
    shutil.copytree(other / "copies", tmp_path / "copies", dirs_exist_ok=True)
    limit.enforce()
    assert len(names(tmp_path)) == 2
    limit.enforce(10_000)
    assert len(names(tmp_path)) == 1


def keep_in_use(root, connection):
    held = put(root, "theirs")
    connection.send(str(held))
    connection.recv()


def test_an_entry_is_safe_for_as_long_as_another_process_uses_it(tmp_path, caplog):
    ours, theirs = CONTEXT.Pipe()
    (process := CONTEXT.Process(target=keep_in_use, args=(tmp_path, theirs))).start()
    ours.recv()
    CacheLimit(tmp_path, 100).enforce()
    assert names(tmp_path) == ["theirs"]
    assert "for what is in use, over its `cache_limit` of 100 bytes" in caplog.text
    process.kill()
    process.join()
    CacheLimit(tmp_path, 100).enforce()
    assert names(tmp_path) == []


def churn(root, number):
    limit = CacheLimit(root, 45_000)
    for turn in range(150):
        entry = put(root, name := str((turn * (number + 2)) % 13))
        assert len((entry / name).read_bytes()) == 10_000
    limit.enforce()


def test_processes_that_share_a_full_cache_never_lose_what_they_read(tmp_path):
    processes = [CONTEXT.Process(target=churn, args=(tmp_path, number)) for number in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]
    CacheLimit(tmp_path, 45_000).enforce()  # The last one may have met entries that the others still used.
    assert 0 < sum(entry.size for entry in entries(tmp_path)) <= 45_000


@pytest.mark.parametrize(
    "case",
    [
        "GPT",
        "BERT",
        "Chat",
        "TextClassification",
        "ImageFolder",
        "ImageFolder in a zip",
        "WebDataset",
        "ImageTable in a window",
        "Segmentation",
        "Detection",
        "PersonCOCO",
        "HDF5Image groups",
    ],
)
@pytest.mark.sampled
def test_clearing_spares_a_running_module_and_later_leaves_nothing(case, tmp_path):
    cache = tmp_path / "cache"
    make = partial(CASES[case](tmp_path), cache_dir=cache, num_workers=0)
    expected = epoch_of(make().train_dataloader())
    gc.collect()
    loader = make().train_dataloader()
    run("cache", "clear", "--cache_dir", cache)
    assert epoch_of(loader) == expected
    del loader
    gc.collect()
    run("cache", "clear", "--cache_dir", cache)
    assert {path.name for path in cache.rglob("*")} <= {*HOLDINGS, ".in-use"}
    assert epoch_of(make().train_dataloader()) == expected


def test_a_users_copy_of_a_cache_folder_stays(tmp_path):
    entry = Path(from_memory(tmp_path / "text" / cache_key(1), lambda folder: (folder / "a").write_text("a")))
    shutil.copytree(entry.parent, tmp_path / "text.bak")
    run("cache", "clear", "--cache_dir", tmp_path)
    assert not entry.exists()
    assert (tmp_path / "text.bak" / entry.name / "a").read_text() == "a"


def test_a_module_evicts_what_earlier_ones_left(tmp_path):
    put(tmp_path / "cache", "stale", 10**6)
    CASES["GPT"](tmp_path)(cache_dir=tmp_path / "cache", cache_limit="500kB").setup()
    assert {entry.kind for entry in entries(tmp_path / "cache")} == {"text"}


def test_the_command_lists_and_clears_only_our_own(tmp_path, capsys):
    held, _ = put(tmp_path, "a", 2_000_000), str(put(tmp_path, "b", 500_000))
    own = [tmp_path / "notes.txt", tmp_path / "copies/thesis.pdf", tmp_path / f"other/{cache_key(1)}"]
    own += [tmp_path / f"images/{cache_key(2)}/front.jpg", tmp_path / f"masks/{cache_key(2)}.npz"]
    for file in own:
        file.parent.mkdir(exist_ok=True, parents=True)
        file.write_text("mine")
    run("cache", "--cache_dir", tmp_path)
    assert re.search(r"copies +copies of remote files +2 +1 +2.5 MB", capsys.readouterr().out)
    run("cache", "clear", "--cache_dir", tmp_path)
    assert re.match(r"Removed 1 entry \(500.\d kB\).*\nKept 1 entry", capsys.readouterr().out)
    assert all(map(Path.exists, [*own, held / "a"]))


@pytest.mark.parametrize("by", ["command", "limit"])
def test_nothing_of_a_users_is_removed_whatever_its_name(tmp_path, by):
    names = ["{}/front.jpg", "{}.npz", "{}.lock", "{}.record", "{}.record.1", "{}.unfinished/a", "{}.mended/a"]
    own = [tmp_path / kind / name.format("507f1f77bcf86cd799439011") for kind in HOLDINGS for name in names]
    own += [tmp_path / kind / ("0" * 64) / "a" for kind in HOLDINGS]
    ours, linked = (tmp_path / "copies" / put(tmp_path, name).name for name in "ab")
    shutil.rmtree(linked)
    linked.symlink_to(tmp_path / "elsewhere")
    own += [ours / "notes.txt", tmp_path / "elsewhere/b"]
    for file in own:
        file.parent.mkdir(exist_ok=True, parents=True)
        file.write_text(content := '{"front.jpg": [4, 1, "mine"]}')
    run("cache", "clear", "--cache_dir", tmp_path) if by == "command" else CacheLimit(tmp_path, 0).enforce()
    assert [file.read_text() for file in own] == [content] * len(own)
    assert os.listdir(ours) == ["notes.txt"]


def be_killed(root):
    from_memory(root / "copies" / cache_key(1), lambda folder: ((folder / "half").touch(), os._exit(1)))


def test_what_a_killed_build_left_is_cleared(tmp_path):
    (process := CONTEXT.Process(target=be_killed, args=(tmp_path,))).start()
    process.join()
    assert list(tmp_path.glob("copies/*/half"))
    run("cache", "clear", "--cache_dir", tmp_path)
    assert os.listdir(tmp_path / "copies") == [".in-use"]
