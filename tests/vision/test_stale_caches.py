"""No cache serves old or damaged data, or blames the user's files for its own faults."""

import builtins
import errno
import os
import resource
import shutil
import tarfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import datamodules as dm
from tests.support.files import tar_of, write_cifar10
from tests.vision import layouts

PLAIN = {"normalize": False, "augment": False, "sampler": "sequential", "val_split": 0, "num_workers": 0}
PLAIN |= {"cache_dir": "cache", "image_size": 8, "download": False}
folder_of = partial(dm.ImageFolderDataModule, **(PLAIN | {"download": True}))
CACHED = {
    "listings": (layouts.write_class_folders, folder_of),
    "images": (layouts.write_class_folders, partial(folder_of, cache=True)),
    "hdf5": (partial(layouts.write_hdf5, grouped=True), partial(dm.HDF5ImageDataModule, **folder_of.keywords)),
    "coco": (layouts.write_coco, partial(dm.PersonCOCODataModule, **PLAIN)),
}


def served(module):
    ((images, labels),) = module.train_dataloader()
    return images.tolist(), labels.tolist()


@contextmanager
def keeping_mtime(*paths):
    """As when an archive with fixed times is unpacked over an earlier version."""
    before = [os.stat(path) for path in paths]
    time.sleep(0.02)
    yield
    for path, status in zip(paths, before, strict=True):
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@contextmanager
def full_disk(room=100):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with mock.patch("sys.dont_write_bytecode", True):  # Or an import could leave a cut-off .pyc file.
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_second_version_of_an_archive_is_listed_whole():
    for count in 6, 12:
        with tarfile.open("v.tar", "w") as tar:
            origin = layouts.write_class_folders(Path("origin"), count)
            tar.add(origin, "data", filter=lambda member: member.replace(mtime=10**9, deep=False))
        shutil.unpack_archive("v.tar", filter="data")
        assert len(folder_of().split_indices("train")) == count


def test_a_link_to_a_class_is_followed_once_it_leads_somewhere():
    (layouts.write_class_folders(Path("data"), 3) / "dog").symlink_to("../mounted")
    assert len(folder_of().class_names) == 3
    layouts.write_photo(Path("mounted/a.jpg"))
    assert len(folder_of().class_names) == 4


def test_the_image_cache_notices_new_pixels_of_the_same_size_and_mtime():
    path = layouts.write_photo(Path("data/a/x.bmp"), size=(9, 9))
    served(folder_of(cache=True))
    with keeping_mtime(path):
        Image.new("RGB", (9, 9)).save(path)
    assert not torch.tensor(served(folder_of(cache=True))[0]).any()


def test_hdf5_labels_of_the_same_size_and_mtime_are_read_again():
    write, make = CACHED["hdf5"]
    path = write(Path("data")) / "train.h5"
    assert make().class_counts("train").tolist() == [15, 15, 15]
    with keeping_mtime(path), h5py.File(path, "r+") as file:
        file["0/target"][()] = 2
    assert make().class_counts("train").tolist() == [14, 15, 16]


def test_coco_labels_of_the_same_size_and_mtime_are_read_again():
    write, make = CACHED["coco"]
    path = write(Path("data")) / "coco/annotations/instances_train2014.json"
    assert any(served(make())[1])
    with keeping_mtime(path):
        path.write_text(path.read_text().replace("10.5", "0.05"))
    assert not any(served(make())[1])


def test_a_new_archive_in_a_read_only_folder_is_unpacked_again(monkeypatch):
    Path("data").mkdir()
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != "data")  # Permissions do not bind root.
    for count in 10, 20:
        origin = write_cifar10(Path("origin"), per_file=count) / "cifar-10-batches-py"
        Path("data/cifar-10-python.tar.gz").write_bytes(tar_of(origin, "w"))
        assert len(dm.CIFAR10DataModule(download=False).split_indices("test")) == count


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("number", [errno.EACCES, errno.EIO])
def test_a_fault_that_has_passed_is_not_remembered(monkeypatch, number, cache):
    layouts.write_class_folders(Path("data"), 6)
    failing, real = [], builtins.open

    def faulty(path, *args, **options):
        # Only decoding meets the fault, so that the cache's key stays the same.
        if str(path).endswith(tuple(failing)) and options.get("buffering") == 0:
            raise OSError(number, os.strerror(number), path)
        return real(path, *args, **options)

    monkeypatch.setattr(builtins, "open", faulty)
    for failing[:] in ["_1.jpg", "_2.jpg"], ["_2.jpg"]:
        with pytest.warns(UserWarning, match=f"Skipped {len(failing)} of"):
            served(folder_of(on_bad_image="skip", cache=cache))
    failing.clear()
    assert served(folder_of(on_bad_image="skip", cache=cache)) == served(folder_of(cache=cache, cache_dir="new"))


@pytest.mark.parametrize("damage", ["cut", "overwritten", "removed"])
@pytest.mark.parametrize("kind", CACHED)
def test_a_damaged_cache_is_made_again(kind, damage):
    write, make = CACHED[kind]
    write(Path("data"))
    expected = served(make())
    files = list(Path("cache", kind).glob("*/[!.]*"))
    assert files
    for file in files:
        half = file.read_bytes()[: file.stat().st_size // 2]
        file.write_bytes(half if damage == "cut" else half.ljust(file.stat().st_size, b"7"))
        if damage == "removed":
            file.unlink()
        assert served(make()) == expected


def test_a_cache_that_is_lost_during_a_run_is_named():
    layouts.write_class_folders(Path("data"), 6)
    loader = folder_of(cache=True).train_dataloader()
    shutil.rmtree("cache/images")
    with pytest.raises(dm.DataError, match=r"^Cannot read the cache file cache/images"):
        list(loader)


@pytest.mark.parametrize("kind", ["images", "hdf5", "coco"])
def test_a_failed_cache_write_names_the_folder(kind, capsys):
    write, make = CACHED[kind]
    write(Path("data"))
    with pytest.raises(dm.OptionError, match=f"^Cannot write in cache/{kind}.*`cache_dir`"), full_disk():
        make().setup("fit")
    assert served(make()) == served(make(cache_dir="new"))


def test_a_listing_that_cannot_be_saved_is_still_used(caplog, capsys):
    layouts.write_class_folders(Path("data"), 6)
    with full_disk():
        count = len(folder_of().split_indices("train"))
    assert count == 6
    assert "cannot write in cache/listings" in caplog.text
    assert not list(Path("cache").rglob("*.unfinished"))


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_full_disk_is_blamed_neither_on_the_archive_nor_on_its_host(server, monkeypatch, by_hand, capsys):
    name = "cifar-10-python.tar.gz"
    server.files[f"/{name}"] = tar_of(write_cifar10(Path("origin"), per_file=10) / "cifar-10-batches-py")
    monkeypatch.setattr("torchvision.datasets.CIFAR10.url", f"{server.url}/{name}")
    Path("data").mkdir()
    if by_hand:
        Path("data", name).write_bytes(server.files[f"/{name}"])
    with pytest.raises(dm.OptionError, match=f"Cannot write in {Path('data').absolute()} .*`data_dir`"), full_disk():
        dm.CIFAR10DataModule().setup("test")
    assert len(server.requests) == (not by_hand)


def write_shade(path, shade, count):
    with h5py.File("new.h5", "w") as file:
        file.create_dataset("images", data=np.full((count, 8, 8, 3), shade, np.uint8), chunks=(1, 8, 8, 3))
        file["labels"] = np.full(count, shade)
    time.sleep(0.02)
    shutil.copyfile("new.h5", path)


@pytest.mark.parametrize("count", [4, 6])
@pytest.mark.parametrize("family", ["images", "arrays"])
def test_an_hdf5_file_is_read_anew_while_an_earlier_module_holds_it_open(family, count, monkeypatch):
    monkeypatch.setattr("datamodules.columns.arrays.read.lazy.LAZY_FROM", 0)

    def make():
        if family == "images":
            return dm.HDF5ImageDataModule(data_dir="x.h5", val_split=0, normalize=False, augment=False, num_workers=0)
        return dm.ArrayDataModule(path="x.h5", inputs=["images"], val_split=0, num_workers=0)

    def shades(module):
        images = next(iter(module.train_dataloader()))[0]
        return (images["images"] if family == "arrays" else (255 * images).round())[:, 0, 0, 0].tolist()

    write_shade("x.h5", 1, 4)
    modules, unread = [make()], make()
    unread.setup("fit")
    assert shades(modules[0]) == [1] * 4
    for shade in 2, 3:
        write_shade("x.h5", shade, count)
        modules.append(make())
        assert shades(modules[-1]) == [shade] * count
    with pytest.raises(dm.DataError, match=r"x\.h5 has changed since"):
        shades(unread)
