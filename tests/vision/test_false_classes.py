"""Folders that are not classes are refused, and classes that resemble them are not."""

import shutil
from functools import partial
from pathlib import Path

import pytest

from datamodules import (
    DataError,
    FileColumn,
    ImageColumn,
    ImageFolderDataModule,
    RecordsDataModule,
    SegmentationDataModule,
)
from tests.vision.annotated import write_masks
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
        "ant/train bee/train",
        "forms/valid forms/invalid letters/test_1 letters/test_2",
        "0/1 0/2 1/0 1/2 2/0 2/1",
        "evaluation invoice",
        "lab/test_tube lab/beaker road/train road/bus",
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
        ("train/a train/b dev/a test/a", "and not dev"),
        ("train/a train/b val/a validation/a", "and not validation"),
        ("bus car train/diesel train/steam", "and not bus, car"),
        ("bus/v1 car/v2 train/v3 train/v4", "and not bus, car"),
        ("cat/train cat/test dog/train dog/test", "cat/test looks like held-out"),
        ("cat cat/Val dog", "cat/Val looks like held-out"),
        ("cat/2020/train1 cat/2020/test1 dog", "cat/2020/test1 looks like held-out"),
        ("train/cat/test_images train/dog", "cat/test_images looks like held-out"),
        ("images", "only class folder"),
        ("train/train", "only class folder"),
        ("PetImages/Cat PetImages/Dog", "only class"),
        ("train/photos/cat train/photos/dog", "only class"),
        ("archive/flowers/rose archive/flowers/tulip", "only class"),
        ("archive/train/a archive/test/a", "only class"),
        ("rose tulip flowers/rose flowers/tulip", "flowers would be a class, but holds the classes rose/ and tulip/"),
        ("cat dog holdout", "holdout would be a class"),
        ("cat dog .", "1 images, such as 0.png, lie outside the class folders"),
    ],
)
def test_a_layout_that_would_be_misread_is_refused_unless_the_run_is_old(folders, message):
    with pytest.raises(DataError, match=message):
        classes_of(folders)
    with pytest.warns(UserWarning, match="began before this was refused"):
        assert classes_of(folders, rules_version=1)


@pytest.mark.parametrize("folders", ["cat/train cat/test dog/train dog/test", "cat dog ."])
def test_an_archive_and_records_are_judged_alike(folders):
    with pytest.raises(DataError, match=r"held-out|outside"):
        classes_of(folders)
    archive = shutil.make_archive("packed", "zip", ".", "data")
    for make in ImageFolderDataModule, partial(RecordsDataModule, columns={"image": ImageColumn()}):
        with pytest.raises(DataError, match=r"held-out|outside"):
            make(data_dir=archive).setup()


def test_classes_says_which_folders_are_meant():
    assert classes_of("good/monday good/tuesday .", classes=["good"]) == ["good"]


def test_one_plain_folder_has_no_labels_where_none_are_needed():
    assert classes_of("images", views=2) is None
    with pytest.warns(UserWarning, match="only class folder"):
        assert classes_of("images", views=2, rules_version=1) == ["images"]
    assert RecordsDataModule(path="data", columns={"image": ImageColumn()}).class_names is None


def test_splits_are_not_pooled_when_sidecars_hold_the_labels():
    for folder in "train_images", "test_images":
        write_photo(Path("data", folder, "0.png")).with_suffix(".cls").write_text("0")
    with pytest.raises(DataError, match="test_images looks like held-out"):
        RecordsDataModule(path="data", columns={"image": ImageColumn()}, labels="cls").setup()


def test_folders_that_other_options_name_are_not_called_unread():
    assert classes_of("train/a train/b test1/new logs train_masks/a", predict_dir="data/test1/new") == ["a", "b"]
    module = RecordsDataModule(path="data", test_path="data/test1/new", columns={"image": ImageColumn()})
    assert module.class_names == ["a", "b"]


def test_notes_beside_files_of_any_kind_are_not_samples():
    for name in "a/1.dat", "b/1.dat", "LICENSE.txt", "Thumbs.db", "index.csv":
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_text(name)
    module = RecordsDataModule(path="data", columns={"x": FileColumn(decode=list)}, val_split=0)
    assert module.class_counts("train").tolist() == [1, 1]


@pytest.mark.parametrize("packed", [False, True])
def test_a_photograph_in_an_unread_format_is_refused_unless_it_has_a_readable_twin(packed):
    def counts(**options):
        root = shutil.make_archive(f"packed{len(list(Path().glob('*.zip')))}", "zip", "data") if packed else "data"
        return ImageFolderDataModule(data_dir=root, val_split=0, **options).class_counts("train").tolist()

    write_photo(Path("data/a/1.jpg")).with_suffix(".HEIC").write_text("the original")
    write_photo(Path("data/b/2.heic.png")).with_suffix("").write_text("the original")
    assert counts() == [1, 1]
    Path("data/b/1.heic").write_text("another")
    with pytest.raises(DataError, match=r"1 images .* such as b/1\.heic, are in a format .* `on_bad_image`"):
        counts()
    with pytest.warns(UserWarning, match="`on_bad_image` skips them"):
        assert counts(on_bad_image="skip") == [1, 1]


def test_a_wrapper_is_refused_with_the_option_that_gave_it():
    with pytest.raises(DataError, match="give it as `data_dir`, or"):
        classes_of("cat dog", "pets")
    with pytest.raises(DataError, match="give it as `path`, or"):
        RecordsDataModule(path="data", columns={"image": ImageColumn()}).setup()


def test_classes_that_differ_only_in_case_are_named():
    with pytest.warns(UserWarning, match="two class folders, 'Roses' and 'roses'"):
        assert classes_of("Roses roses tulips") == ["Roses", "roses", "tulips"]


def test_held_out_images_among_those_with_masks_are_refused():
    write_masks(Path("data"), 4, "images/paris/day", "masks/paris/day")
    SegmentationDataModule().setup()
    write_masks(Path("data"), 4, "images/paris/test", "masks/paris/test", first=4)
    with pytest.raises(DataError, match="paris/test looks like held-out data"):
        SegmentationDataModule().setup()
