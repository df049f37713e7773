"""Folders that are not classes are refused, and classes that resemble them are not."""

from pathlib import Path

import pytest

from datamodules import DataError, ImageFolderDataModule
from tests.vision.layouts import write_photo

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")


def classes_of(folders, above="", **options):
    for folder in folders.split():
        write_photo(Path("data", above, folder, "0.png"))
    return ImageFolderDataModule(val_split=0, **options).class_names


@pytest.mark.parametrize("above", ["", "train"])
@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("test_images train_images", "split"),
        ("train_images/cat train_images/dog", "split"),
        ("seg_train/seg_train/sea seg_test/seg_test/sea seg_pred/seg_pred", "split"),
        ("train2017 val2017", "split"),
        ("TrainSet/a TestSet/a", "split"),
        ("trainset testset", "split"),
        ("trainA trainB testA testB", "split"),
        ("cars_train cars_test", "split"),
        ("cat dog test_images", "split"),
        ("train_images test", "split"),
        ("images masks", "annotations"),
        ("image label", "annotations"),
        ("images annotations depth", "annotations"),
        ("JPEGImages SegmentationClass SegmentationObject", "annotations"),
        ("lung_images lung_masks", "annotations"),
        ("covid/images covid/masks normal/images normal/masks", "annotations"),
    ],
)
def test_a_layout_whose_folders_are_not_classes_is_refused(folders, cause, above):
    with pytest.raises(DataError, match=f"data.*{cause}"):
        classes_of(folders, above)


def test_labels_in_text_files_are_not_called_an_empty_class():
    Path("data/train/labels").mkdir(parents=True)
    with pytest.raises(DataError, match="images/ and labels/"):
        classes_of("train/images")


@pytest.mark.parametrize("above", ["", "train"])
@pytest.mark.parametrize(
    "folders",
    [
        "bus car train",
        "mask no_mask",
        "mask_images no_mask_images",
        "beaker test_tube train_station",
        "invalid_images valid_images",
        "image label table",
        "test_1 test_2",
        "ball doll train_set",
        "ant/images bee/images",
        "ant/p1 ant/p2 bee/p1 bee/p2",
        "good",
        "猫 犬",
    ],
)
def test_real_classes_are_kept(folders, above):
    assert classes_of(folders, above) == sorted({folder.split("/")[0] for folder in folders.split()})


@pytest.mark.parametrize("folders", ["car train", "gallery query train", "masks scans train", "other test1 train"])
def test_a_train_that_may_be_a_split_is_not_taken_for_a_class(folders):
    with pytest.raises(DataError, match="If it is itself a class"):
        classes_of(folders)


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("train/a train/b test_set/a", "and not test_set"),
        ("train/a train/b val/a validation/a", "and not validation"),
        ("bus car train/diesel train/steam", "and not bus, car"),
        ("cat/train cat/test dog/train dog/test", "pooled"),
        ("images", "only class folder"),
        ("PetImages/Cat PetImages/Dog", "only class"),
        ("archive/flowers/rose archive/flowers/tulip", "only class"),
        ("archive/train/a archive/test/a", "only class"),
    ],
)
def test_a_doubtful_layout_is_named(folders, message):
    with pytest.warns(UserWarning, match=message):
        classes_of(folders)


def test_a_folder_to_predict_on_is_not_called_unread():
    assert classes_of("train/a train/b test1 logs", predict_dir="data/test1") == ["a", "b"]
