"""Downloads that break off, and servers that answer with something other than the published bytes."""

import gzip
import hashlib
import itertools
import os
import random
import signal
import zlib
from pathlib import Path

import pytest
from tqdm import tqdm

from datamodules import MissingDataError
from datamodules.storage.download import Archive, locate
from tests.support.processes import run_ranks

SIZE = 800_000
OLD, NEW = (random.Random(seed).randbytes(SIZE) for seed in (0, 1))


@pytest.fixture
def host(server):
    server.files["/a.bin"], server.headers["ETag"] = OLD, '"{}"'
    return server


def fetched(url, name="a.bin", published=None):
    """Without `published` there is no checksum, so nothing but the transfer can keep wrong bytes out."""
    archive = Archive.single(f"{url}/{name}", published and hashlib.md5(published).hexdigest())
    root = locate(archive, [name], Path("data"), Path("cache"), download=True, mirror=None)
    assert [entry for entry in os.listdir(root) if not entry.endswith(".lock")] == [name]
    return (root / name).read_bytes()


def break_off(host):
    host.faults = ["cut", "down", "down"]
    with pytest.raises(MissingDataError, match="the next run continues it"):
        fetched(host.url)
    assert not Path("data/a.bin").exists()
    host.sent.clear()


@pytest.mark.parametrize(
    "headers", [{"ETag": '"{}"'}, {"ETag": 'W/"{}"', "Last-Modified": "Sat, 01 Jan 2000 00:00:00 GMT"}], ids=str
)
def test_each_attempt_continues_the_last(host, headers):
    host.headers, host.faults = headers, ["cut", "cut"]
    assert fetched(host.url) == OLD
    assert sum(host.sent) == SIZE + 2


@pytest.mark.parametrize("headers", [{}, {"ETag": 'W/"same"'}], ids=str)
def test_a_file_without_a_version_starts_again(host, headers):
    host.headers, host.faults = headers, ["cut"]
    assert fetched(host.url) == OLD
    assert host.sent == [SIZE // 2, SIZE]


def test_the_next_run_continues_even_after_a_web_page(host):
    break_off(host)
    host.faults = ["web page"]
    assert fetched(host.url) == OLD
    assert host.sent[1:] == [SIZE // 2 + 1]


def killed_in_second_chunk(url):
    chunks = itertools.count(1)
    tqdm.update = lambda bar, size: next(chunks) == 2 and signal.raise_signal(signal.SIGKILL)
    fetched(url)


def test_a_killed_run_is_continued(host):
    run_ranks(1, killed_in_second_chunk, host.url, exit_code=-signal.SIGKILL)
    assert fetched(host.url) == OLD
    assert host.sent[1] < SIZE // 2


@pytest.mark.parametrize("fault", ["ignores Range", "refuses Range", "another range"])
def test_a_server_that_cannot_continue_sends_the_whole_file(host, fault):
    break_off(host)
    host.faults = [fault]
    assert fetched(host.url) == OLD
    assert host.sent[-1] == SIZE


@pytest.mark.parametrize("fault", [None, "ignores If-Range"])
@pytest.mark.parametrize("new", [NEW, NEW[:1000], NEW * 2], ids=["same size", "shorter", "longer"])
def test_two_versions_of_a_file_are_never_joined(host, new, fault):
    break_off(host)
    host.files["/a.bin"], host.faults = new, [fault]
    assert fetched(host.url) == new


def test_a_damaged_beginning_is_thrown_away(host):
    break_off(host)
    next(Path("data").glob(".*/*.part")).write_bytes(NEW[:1000])
    assert fetched(host.url, published=OLD) == OLD


@pytest.mark.parametrize(
    ("body", "headers", "fault", "reason"),
    [
        (OLD, {}, "web page", "is a web page"),
        (gzip.compress(b"<!-- proxy -->\n<HTML lang=en>"), {"Content-Encoding": "gzip"}, None, "is a web page"),
        (b"", {}, None, "is empty"),
        (OLD, {}, "cut without length", "may be cut short"),
        (gzip.compress(OLD), {"Content-Encoding": "gzip"}, "cut without length", "is cut short"),
        (OLD, {"Content-Encoding": "gzip"}, None, "is not in the encoding gzip"),
        (OLD, {"Content-Encoding": "br"}, None, "encoding br"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_answer_is_named_and_not_kept(host, body, headers, fault, reason):
    host.files["/a.bin"], host.faults = body, [fault] * 3
    host.headers |= headers
    with pytest.raises(MissingDataError, match=f"a.bin: the file .*{reason}"):
        fetched(host.url)
    assert not [entry for entry in os.listdir("data") if not entry.endswith(".lock")]


@pytest.mark.parametrize("faults", [[], ["cut"]], ids=["at once", "continued"])
@pytest.mark.parametrize(
    ("name", "encoding", "encode"),
    [
        ("a.gz", "gzip", bytes),  # The server only labels the file.
        ("a.gz", "gzip", gzip.compress),
        ("a.bin", "gzip", gzip.compress),
        ("a.bin", "deflate", zlib.compress),
    ],
)
def test_the_published_bytes_are_kept_under_any_content_encoding(host, name, encoding, encode, faults):
    published = gzip.compress(OLD) if name == "a.gz" else OLD
    host.files[f"/{name}"], host.faults = encode(published), list(faults)
    host.headers["Content-Encoding"] = encoding
    assert fetched(host.url, name, published) == published
    assert sum(host.sent) == len(host.files[f"/{name}"]) + len(faults)
