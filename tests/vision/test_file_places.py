"""A data set's files are found in their usual places, and the advice names a folder that is searched."""

import re
import struct
from pathlib import Path

import pytest

import datamodules as dm
from tests.support.files import write_cifar10
from tests.vision import layouts

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

FIRST = {"MNIST": [5, 0, 4, 1, 9, 2, 1, 3, 1, 4], "FashionMNIST": [9, 0, 0, 3, 0, 2, 7, 2, 5, 5]}


def write_train(folder, labels, spelling="train-{}-idx{}-ubyte"):
    images = struct.pack(">4I", 0x803, 10, 28, 28) + bytes(10 * 28 * 28)
    for name, content in ("images", images), ("labels", struct.pack(">2I", 0x801, 10) + bytes(labels)):
        path = Path(folder, spelling.format(name, 3 if name == "images" else 1))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def labels_of(name, **options):
    return getattr(dm, f"{name}DataModule")(download=False, **options).open_source("train").labels.tolist()


@pytest.mark.parametrize("folder", ["data", "data/raw", "data/{}", "data/{}/raw"])
@pytest.mark.parametrize(("name", "other"), [("MNIST", "FashionMNIST"), ("FashionMNIST", "MNIST")])
def test_idx_files_are_found_but_never_taken_for_the_other_data_sets(name, other, folder):
    write_train(folder.format({"MNIST": "mnist", "FashionMNIST": "fashion-mnist"}[name]), FIRST[name])
    assert labels_of(name) == FIRST[name]
    with pytest.raises(dm.MissingDataError, match=f"put it in .*data/{other}/raw"):
        labels_of(other)


@pytest.mark.parametrize("spelling", ["train-{}.idx{}-ubyte", "train-{0}-idx{1}-ubyte/train-{0}-idx{1}-ubyte"])
def test_kaggles_spellings_are_found(spelling):
    write_train("data", FIRST["MNIST"], spelling)
    assert labels_of("MNIST") == FIRST["MNIST"]


def test_idx_files_of_unknown_or_wrong_origin_are_named():
    write_train("data", range(10))
    with pytest.warns(UserWarning, match="do not begin as the published ones do"):
        assert labels_of("MNIST") == list(range(10))
    write_train("data/MNIST/raw", FIRST["FashionMNIST"])
    with pytest.raises(dm.DataError, match="is a file of FashionMNIST, and not of MNIST"):
        labels_of("MNIST")


def test_data_dir_may_be_the_unpacked_folder_itself():
    assert len(labels_of("MNIST", data_dir=layouts.write_mnist(Path("a")) / "MNIST/raw")) == 50
    assert len(labels_of("CIFAR10", data_dir=write_cifar10(Path("b"), per_file=10) / "cifar-10-batches-py")) == 50
    assert len(labels_of("CIFAR100", data_dir=layouts.write_cifar100(Path("c")) / "cifar-100-python")) == 60


@pytest.mark.parametrize(
    "name", ["MNIST", "FashionMNIST", "CIFAR10", "SVHN", "Flowers102", "Food101", "MIT67", "Aircraft", "PersonCOCO"]
)
def test_a_file_is_found_where_the_advice_says_to_put_it(name):
    with pytest.raises(dm.MissingDataError) as caught:
        labels_of(name)
    url, folder = re.search(r"Download (\S+) and put it in (\S+)\. That", str(caught.value)).groups()
    Path(folder).mkdir(parents=True)
    Path(folder, Path(url).name).write_text("not the real file")
    with pytest.raises((dm.DataError, dm.MissingDataError)) as caught:
        labels_of(name)
    assert url not in str(caught.value)
