import hashlib
import io
import os
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from torchvision.datasets import CIFAR10

from datamodules import CIFAR10DataModule, DataError, MissingDataError, OptionError
from datamodules.storage import download
from datamodules.storage.inventory import entries
from tests.support.files import tar_of, write_cifar10
from tests.support.processes import run_ranks

NAME = "cifar-10-python.tar.gz"


def md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def origin(tmp_path):
    return write_cifar10(tmp_path / "origin", per_file=10) / "cifar-10-batches-py"


@pytest.fixture
def host(server, origin, monkeypatch):
    """Stand in for the official host, with checksums to match."""
    server.files[f"/{NAME}"] = tar_of(origin)
    monkeypatch.setattr(CIFAR10, "url", f"{server.url}/{NAME}")
    monkeypatch.setattr(CIFAR10, "tgz_md5", md5(server.files[f"/{NAME}"]))
    for part in "train_list", "test_list":
        listed = [[name, md5((origin / name).read_bytes())] for name, _ in getattr(CIFAR10, part)]
        monkeypatch.setattr(CIFAR10, part, listed)
    return server


def load(root, **options):
    module = CIFAR10DataModule(data_dir=root, **options)
    module.prepare_data()
    return len(module.split_indices("train")), len(module.split_indices("test"))


def visible(root):
    return sorted(path.name for path in root.iterdir() if not path.name.endswith(".lock"))


def test_downloads_once_into_torchvisions_layout(host, tmp_path):
    assert load(tmp_path / "data") == load(tmp_path / "data") == (45, 10)
    assert visible(tmp_path / "data") == ["cifar-10-batches-py", NAME]
    assert len(host.requests) == 1


@pytest.mark.parametrize("fault", ["down", "cut", "cut without length"])
def test_retries_and_never_trusts_a_stump(host, tmp_path, fault):
    host.faults = [fault] * 3
    with pytest.raises(MissingDataError) as caught:
        load(tmp_path / "data")
    assert f"Download {host.url}/{NAME} and put it in {tmp_path / 'data'}" in str(caught.value)
    assert visible(tmp_path / "data") == []
    host.faults = [fault] * 2
    assert load(tmp_path / "data") == (45, 10)


def test_a_mirror_comes_first_and_the_host_second(host, tmp_path):
    load(tmp_path / "a", mirror=f"{host.url}/empty/")
    assert host.requests == [f"/empty/{NAME}", f"/{NAME}"]


def test_a_repacked_download_is_trusted_only_if_its_files_are_the_official_ones(host, origin, tmp_path):
    host.files[f"/{NAME}"] = tar_of(origin, "w:xz")
    assert load(tmp_path / "a") == (45, 10)
    write_cifar10(origin.parent, per_file=20)
    host.files[f"/{NAME}"] = tar_of(origin)
    with pytest.raises(MissingDataError, match="fails its checksum"):
        load(tmp_path / "b")


def load_from(root, url, checksum):
    CIFAR10.url, CIFAR10.tgz_md5 = url, checksum
    return load(root)


def test_one_process_downloads_while_the_others_wait(host, tmp_path):
    host.faults = ["slow"]
    assert run_ranks(3, load_from, tmp_path / "data", CIFAR10.url, CIFAR10.tgz_md5) == [(45, 10)] * 3
    host.faults = ["slow"]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(load, [tmp_path / "other"] * 2)) == [(45, 10)] * 2
    assert len(host.requests) == 2


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_an_archive_put_there_by_hand_is_accepted(origin, tmp_path, mode):
    (tmp_path / NAME).write_bytes(tar_of(origin, mode))
    assert load(tmp_path, download=False) == (45, 10)


def test_unpacking_keeps_the_files_that_are_there(origin, tmp_path):
    folder = write_cifar10(tmp_path / "data", per_file=20) / "cifar-10-batches-py"
    (folder / "test_batch").unlink()
    (folder.parent / NAME).write_bytes(tar_of(origin))
    assert load(folder.parent, download=False) == (90, 10)


def test_a_read_only_folder_is_unpacked_into_the_cache(origin, tmp_path, monkeypatch):
    root = tmp_path / "data"
    root.mkdir()
    (root / NAME).write_bytes(tar_of(origin))
    monkeypatch.setattr(os, "access", lambda path, mode: path != root)  # Permission bits do not bind root.
    assert load(root, download=False, cache_dir=tmp_path / "cache") == (45, 10)
    assert os.listdir(root) == [NAME]
    assert [entry.kind for entry in entries(tmp_path / "cache")] == ["unpacked"]


def test_a_cut_off_archive_is_named_and_kept(origin, tmp_path):
    (tmp_path / NAME).write_bytes(tar_of(origin)[:50_000])
    with pytest.raises(DataError, match=f"{NAME} cannot be unpacked"):
        load(tmp_path, download=False)
    assert visible(tmp_path) == [NAME, "origin"]


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    (tmp_path / "data").mkdir()
    with tarfile.open(tmp_path / "data" / NAME, "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("../../escaped"), io.BytesIO())
    with pytest.raises(DataError, match="outside"):
        load(tmp_path / "data", download=False)
    assert not (tmp_path / "escaped").exists()


def test_without_download_the_error_says_what_goes_where(host, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"data_batch_1 is missing(.|\n)*http.*put it in .*absent"):
        load(tmp_path / "absent", download=False)
    assert not host.requests
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (NAME, "link"),
        (NAME, "folder"),
        (f".{NAME}.lock", "file"),
        (f".{NAME}.unfinished", "folder"),
        ("cifar-10-batches-py", "file"),
        ("cifar-10-batches-py/data_batch_1", "link"),
    ],
)
def test_what_is_in_the_way_is_named_and_kept(host, tmp_path, name, kind):
    path = tmp_path / "data" / name
    own = path / "notes" if kind == "folder" else path
    own.parent.mkdir(parents=True)
    own.symlink_to("unmounted") if kind == "link" else own.write_text("unmounted")
    with pytest.raises(OptionError, match=f"{path} is a {kind}.* in the way"):
        load(tmp_path / "data")
    assert (os.readlink(own) if kind == "link" else own.read_text()) == "unmounted"
    assert not host.requests


def meanwhile(monkeypatch, act):
    unpack = download.unpack
    monkeypatch.setattr(download, "unpack", lambda *args: (unpack(*args), act()))


def test_a_file_that_appears_during_the_download_is_kept(host, tmp_path, monkeypatch):
    meanwhile(monkeypatch, lambda: (tmp_path / "data" / NAME).write_text("mine"))
    assert load(tmp_path / "data") == (45, 10)
    assert (tmp_path / "data" / NAME).read_text() == "mine"


def test_nothing_is_kept_of_an_archive_that_changes_while_it_is_unpacked(origin, tmp_path, monkeypatch):
    (tmp_path / NAME).write_bytes(tar_of(origin, "w"))
    meanwhile(monkeypatch, lambda: (tmp_path / NAME).write_bytes(tar_of(origin)))
    with pytest.raises(DataError, match=f"^{tmp_path / NAME} has changed"):
        load(tmp_path, download=False)
    assert visible(tmp_path) == [NAME, "origin"]
