"""Unset groups are a checkpoint's, so its patients are not scored. New data need not name any."""

from pathlib import Path

import pytest

import datamodules as dm
from tests.core.test_unseen import state_of, table, tables
from tests.vision.annotated import write_masks
from tests.vision.layouts import write_photo

pytestmark = [pytest.mark.filterwarnings("error::UserWarning:datamodules"), pytest.mark.usefixtures("isolated")]


def scored(module, state):
    module.setup()  # As under a Trainer, which loads its checkpoint afterwards.
    module.checkpoint_keeper.load_for_evaluation(state)
    module.test_dataloader()
    return len(module.split_indices("test"))


def test_a_table_is_compared_by_the_runs_column_if_it_has_that():
    state = state_of(run := tables(path=table("a.csv", slice(102)), group_by="site"))
    with pytest.raises(dm.DataError, match="1 groups, such as '20'"):
        scored(tables(path="a.csv", test_path=table("b.csv", slice(102, 200))), state)
    assert scored(tables(path="a.csv", test_path=table("c.csv", slice(105, 200))), state) == 95
    Path("d.csv").write_text("x,y\n0.5,1.5\n2.5,3.5\n")
    assert scored(tables(path="a.csv", test_path="d.csv"), state) == 2
    (later := tables(path="a.csv")).load_state_dict(state)
    assert list(later.split_indices("val")) == list(run.split_indices("val"))


def test_files_are_compared_by_the_runs_pattern_as_far_as_they_match():
    for number in range(20):
        write_photo(Path(f"data/train/{'ab'[number % 2]}/patient{number // 2}_{number}.png"), number)
    state = state_of(dm.ImageFolderDataModule(groups=r"patient(\d+)", image_size=8))
    write_photo(Path("data/test/a/new.png"), 20)
    assert scored(dm.ImageFolderDataModule(), state) == 1
    write_photo(Path("data/test/a/patient10.png"), 21)
    assert scored(dm.ImageFolderDataModule(), state) == 2
    write_photo(Path("data/test/b/patient3.png"), 22)
    with pytest.raises(dm.DataError, match="1 groups, such as '3'"):
        scored(dm.ImageFolderDataModule(), state)


def test_so_are_images_with_masks():
    write_masks(Path("data/train"), 25)
    state = state_of(dm.SegmentationDataModule(groups=r"^(0\d)\d", image_size=16))
    write_masks(Path("data/test"), 2, first=100)
    assert scored(dm.SegmentationDataModule(), state) == 2
    write_masks(Path("data/test"), 2, first=25)
    with pytest.raises(dm.DataError, match="1 groups, such as '02'"):
        scored(dm.SegmentationDataModule(), state)
