"""A pattern in `path` does not pool the files of several splits, whatever they hold."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import datamodules as dm
from datamodules.storage.patterns import find_paths
from tests.vision.shards import sample, write_tar

pytestmark = [pytest.mark.filterwarnings("error::UserWarning:datamodules"), pytest.mark.usefixtures("isolated")]


def write(name, number):
    values = np.random.default_rng(number).normal(size=(6, 2))
    if name.endswith("csv"):
        np.savetxt(name, values, delimiter=",", header="x,y", comments="")
    elif name.endswith("npz"):
        np.savez(name, x=values[:, 0], y=values[:, 1])
    else:
        write_tar(Path(name), {key: own for row in range(6) for key, own in sample(6 * number + row).items()})


@pytest.mark.parametrize(
    ("ending", "make"),
    [
        ("tar", dm.WebDatasetDataModule),
        ("tar", partial(dm.RecordsDataModule, columns={"image": dm.ImageColumn()})),
        ("csv", partial(dm.TableDataModule, labels="y")),
        ("npz", partial(dm.ArrayDataModule, labels="y", each_file="part")),
    ],
)
def test_a_pattern_is_refused_and_a_list_is_pooled(ending, make):
    for number, stem in enumerate(["train-0", "train-1", "val-0", "test-0"]):
        write(f"{stem}.{ending}", number)
    with pytest.raises(dm.DataError, match=rf"matches test-0\.{ending}.*`val_path`.*a list"):
        make(path=f"*.{ending}").setup()
    with pytest.warns(UserWarning, match="It is let pass"):
        assert len(make(path=f"*.{ending}", val_split=0, rules_version=1).split_indices("train")) == 24
    listed = [f"{split}-*.{ending}" for split in ("train", "val", "test")]
    assert len(make(path=listed, val_split=0).split_indices("train")) == 24


@pytest.mark.parametrize(
    ("names", "is_refused"),
    [
        ("part1.h5 val.h5", True),
        ("split=train/0.parquet split=test/0.parquet", True),
        ("wine_train.csv wine_test.csv", True),
        ("night_train.csv test_pilots.csv latest.csv", False),
        ("test-0.tar test-1.tar", False),
        ("arm=test/0.parquet arm=control/0.parquet", False),
    ],
)
def test_only_a_name_that_says_no_more_counts(names, is_refused):
    for path in map(Path("test").joinpath, names.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert len(find_paths("test/**/*.*", "test_path")) == len(names.split())
    if is_refused:
        with pytest.raises(dm.DataError, match="by name is for evaluation"):
            find_paths("test/**/*.*", "path")
    else:
        assert len(find_paths("test/**/*.*", "path")) == len(names.split())
