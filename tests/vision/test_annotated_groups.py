"""`groups` keeps the frames of a video in one split, for masks and for boxes."""

import json
from pathlib import Path

import pytest

import datamodules as dm
from tests.vision.annotated import write_boxes, write_masks

ROOT = Path("data")
TENS = r"^(\d\d)\d\.png"


def videos(module, split, length=2):
    return {Path(name).name[:length] for name in module.file_names(split)}


@pytest.fixture(params=["masks", "boxes"])
def grouped(request, isolated):
    if request.param == "masks":
        return dm.SegmentationDataModule(data_dir=write_masks(ROOT, 60), groups=TENS)
    return dm.DetectionDataModule(**write_boxes(ROOT, 60), groups=TENS)


def test_no_group_is_parted_by_a_cut_or_a_fold(grouped):
    parted = grouped.with_options(groups=None, val_split=0.3)
    assert videos(parted, "train") & videos(parted, "val")
    cut = grouped.with_options(val_split=0.17, test_split=0.17)
    assert [len(videos(cut, split)) for split in ("train", "val", "test")] == [4, 1, 1]
    folds = [videos(grouped.with_options(num_folds=3, fold=fold), "val") for fold in range(3)]
    assert sorted(video for fold in folds for video in fold) == [f"0{n}" for n in range(6)]


def test_a_wrong_pattern_is_named(grouped):
    with pytest.raises(dm.OptionError, match="not a regular expression"):
        grouped.with_options(groups="(")
    with pytest.raises(dm.OptionError, match=r"`groups` .* does not match 000\.png"):
        grouped.with_options(groups="video").setup()


def test_a_group_in_two_given_splits_is_refused():
    write_masks(ROOT / "train", 15)
    write_masks(ROOT / "val", 15, first=15)
    with pytest.raises(dm.DataError, match=r"'01'.*train.*val"):
        dm.SegmentationDataModule(data_dir=ROOT, groups=TENS).setup()
    dm.SegmentationDataModule(data_dir=ROOT, groups=r"\d+").setup()

    whole = json.loads(write_boxes(root := Path("boxes"), 30)["path"].read_text())
    for name, part in ("a.json", slice(15)), ("b.json", slice(15, 30)):
        (root / name).write_text(json.dumps(whole | {key: whole[key][part] for key in ("images", "annotations")}))
    with pytest.raises(dm.DataError, match=r"'01'.*`path`.*`test_path`"):
        dm.DetectionDataModule(data_dir=root, path="a.json", test_path="b.json", val_split=0, groups=TENS).setup()


def test_each_of_camvids_videos_is_one_fold(real_data):
    options = {"data_dir": real_data / "camvid/train", "ignore_index": 11, "groups": "^[^_]+", "num_folds": 3}
    folds = [videos(dm.SegmentationDataModule(**options, fold=fold), "val", 6) for fold in range(3)]
    assert sorted(map(tuple, folds)) == [("0001TP",), ("0006R0",), ("0016E5",)]
