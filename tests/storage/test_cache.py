import errno
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

from datamodules import OptionError
from datamodules.storage import snapshot
from datamodules.storage.cache import cached_folder
from datamodules.storage.snapshot import NO_FILES

from_memory = partial(cached_folder, made_from=NO_FILES)


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda file: file.write_text("ab"), lambda file: file.write_text("abd")], ids=range(3)
)
def test_a_damaged_entry_is_made_again_and_a_copied_one_is_not(damage):
    builds = []

    def build(folder):
        builds.append((folder / "data").write_text("abc"))

    from_memory(Path("cache/entry"), build)
    shutil.copytree("cache", "copy", copy_function=shutil.copyfile)
    os.utime("copy/entry/data", (1, 1))
    from_memory(Path("copy/entry"), build)
    assert len(builds) == 1
    damage(Path("copy/entry/data"))
    assert (from_memory(Path("copy/entry"), build) / "data").read_text() == "abc"
    assert len(builds) == 2


def test_a_failed_write_names_the_cache_and_a_failed_read_does_not():
    def fill_the_disk(folder):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OptionError, match=r"Cannot write in cache \(No space.*`cache_dir`"):
        from_memory(Path("cache/entry"), fill_the_disk)
    with pytest.raises(FileNotFoundError, match="absent"):
        from_memory(Path("cache/entry"), lambda folder: Path("absent").read_bytes())
    assert not any(path.is_dir() for path in Path("cache").iterdir())
    Path("file").touch()
    with pytest.raises(OptionError, match="Cannot write in file/text"):
        from_memory(Path("file/text/entry"), fill_the_disk)


@pytest.mark.parametrize("small", [True, False])
def test_a_file_with_its_old_size_and_mtime_is_a_new_version(small, monkeypatch):
    monkeypatch.setattr(snapshot, "ALWAYS_READ", 100 * small)
    versions = []
    for content in "one", "two":
        while versions and snapshot.stamp("clock")[2] == snapshot.stamp("a")[2]:
            Path("clock").touch()  # Waits for the file system's clock to tick.
        Path("a").write_text(content)
        os.utime("a", (1, 1))
        Path("clock").touch()
        versions.append(snapshot.Snapshot.of(Path("a"), Path("absent")).version())
    assert versions[0] != versions[1] == snapshot.Snapshot.of(Path("a"), Path("absent")).version()


@pytest.mark.parametrize("record", [None, "{}", "cut"])
def test_an_entry_without_a_record_is_made_again(record):
    Path("cache/entry").mkdir(parents=True)
    Path("cache/entry/data").write_text("old")
    Path("cache/entry/notes").write_text("mine")
    if record:
        Path("cache/entry.record").write_text(record)
    entry = from_memory(Path("cache/entry"), lambda folder: (folder / "data").write_text("new"))
    assert {file.name: file.read_text() for file in entry.iterdir()} == {"data": "new", "notes": "mine"}
