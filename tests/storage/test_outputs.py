"""A file outside the cache replaces only our own, unchanged output."""

import errno
import os
from pathlib import Path

import pytest

from datamodules import OptionError, TokenFile, write_token_file
from datamodules.storage.outputs import protecting, writing, writing_into


@pytest.fixture(params=["attributes", "hidden files"], autouse=True)
def marks(request, monkeypatch):
    def unsupported(*args):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    if request.param == "hidden files":
        for name in "setxattr", "getxattr":
            monkeypatch.setattr(os, name, unsupported, raising=False)


def write(name, text):
    with writing(Path(name), "--output") as unfinished:
        unfinished.write_text(text)


@pytest.mark.parametrize("hashed", [0, 1000], ids=["large", "small"])
def test_our_file_is_replaced_until_it_is_edited(hashed, monkeypatch):
    monkeypatch.setattr("datamodules.storage.outputs._HASHED", hashed)
    for text in "one", "two":
        write("out/a", text)
        assert Path("out/a").read_text() == text
    Path("out/a").write_text("TWO")
    os.utime("out/a", (1, 1))
    with pytest.raises(OptionError, match=r"Cannot write over out/a, .* another `--output`"):
        write("out/a", "three")
    assert Path("out/a").read_text() == "TWO"
    assert set(os.listdir("out")) <= {"a", ".a.written"}


def test_a_file_with_the_same_content_stays_the_users():
    Path("a").write_text("same")
    write("a", "same")
    with pytest.raises(OptionError, match="would be lost"):
        write("a", "other")


def test_a_link_is_followed_and_kept():
    Path("link").symlink_to("elsewhere")
    for text in "one", "two":
        write("link", text)
    assert (Path("link").is_symlink(), Path("elsewhere").read_text()) == (True, "two")
    with protecting({Path("elsewhere").resolve()}), pytest.raises(OptionError, match="the data is read from"):
        write("link", "three")


def test_all_of_a_librarys_files_arrive_or_none():
    def save(text):
        with writing_into("model", "folder") as unfinished:
            (unfinished / "templates").mkdir()
            for name in "config", "templates/chat", "weights":
                (unfinished / name).write_text(text)

    save("one")
    save("two")
    Path("model/weights").write_text("mine")
    with pytest.raises(OptionError, match="model/weights"):
        save("three")
    kept = {path.name: path.read_text() for path in Path("model").rglob("[a-z]*") if path.is_file()}
    assert kept == {"config": "two", "chat": "two", "weights": "mine"}


@pytest.mark.parametrize("name", ["train.bin", "train.idx"])
def test_token_files_replace_only_their_like(name):
    Path(name).write_text("mine")
    with pytest.raises(OptionError, match=f"{name}.*another `prefix`"):
        write_token_file("train", [[1]])
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "mine"}
    Path(name).unlink()
    for ids in [1], [2, 3]:
        write_token_file("train", [ids])
    assert TokenFile("train").tokens.tolist() == [2, 3]
