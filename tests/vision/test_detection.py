import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.datasets import CocoDetection, wrap_dataset_for_transforms_v2
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

import datamodules as dm
from datamodules.columns.image.augment.crops import Window
from datamodules.columns.image.augment.objects import BoxBatch
from datamodules.columns.image.augment.operations import Operation
from tests.vision.annotated import COLOURS, classes_in, save, scene, write_boxes

ROOT = Path("data")
boxes = partial(dm.DetectionDataModule, normalize=False, image_size=(48, 56), num_workers=0, val_split=0)


def test_real_coco_has_torchvisions_boxes_with_crowds_only_in_evaluation(real_data):
    file, folder = real_data / "coco/instances_val2017.json", real_data / "coco/val2017"
    coco = CocoDetection(folder, file)
    theirs = wrap_dataset_for_transforms_v2(coco, target_keys=["boxes", "labels", "iscrowd"])
    module = boxes(data_dir=folder.parent, test_path=file, image_size=96)
    images, targets = next(iter(module.test_dataloader()))
    assert (len(images), module.num_classes, sum(len(target["boxes"]) for target in targets)) == (50, 81, 382)
    for name, target in zip(module.file_names("test"), targets, strict=True):
        image, expected = theirs[coco.ids.index(int(Path(name).stem))]
        if "boxes" not in expected:
            assert (target["boxes"].shape, target["labels"].shape) == ((0, 4), (0,))
            continue
        size = [round(side * 96 / max(image.size)) for side in image.size[::-1]]
        torch.testing.assert_close(target["boxes"], v2.functional.resize(expected["boxes"], size).data)
        assert target["iscrowd"].tolist() == expected["iscrowd"]
        names = [coco.coco.cats[number]["name"] for number in expected["labels"].tolist()]
        assert [module.class_names[label] for label in target["labels"]] == names
    _, trained = boxes(data_dir=folder, path=file, augment=False).sample_batch(50)
    assert sum(len(target["labels"]) for target in trained) == 377
    assert {tuple(target) for target in trained} == {("boxes", "labels")}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"crop_scale": (0.05, 0.3)},
        {"policy": [[["TranslateX", 1, 0.8], ["TranslateY", 1, 0.3]]]},
        {"augment_on_device": True},
        {"cache": True, "image_size": 32},
        {"train_transform": v2.Compose([v2.RandomCrop(30), v2.RandomVerticalFlip(), v2.SanitizeBoundingBoxes()])},
    ],
    ids=["default", "zoom", "policy", "device", "cache", "v2"],
)
def test_in_training_each_box_encloses_its_object(options):
    images, targets = boxes(**write_boxes(ROOT) | options, interpolation="nearest").sample_batch(45)
    slack, found = 3.5 if "crop_scale" in options else 1.6, 0
    for shown, target in zip(torch.from_numpy(classes_in(images)), targets, strict=True):
        sides = target["boxes"][:, 2:] - target["boxes"][:, :2]
        assert (sides > 0).all()
        if (shown > 0).any():
            found += 1
            assert target["labels"].tolist() == [shown.max()]
            torch.testing.assert_close(
                target["boxes"], masks_to_boxes((shown > 0)[None]) + torch.tensor([0, 0, 1, 1]), atol=slack, rtol=0
            )
        else:
            assert (sides.amin(1) < slack).all()
    assert found > 20
    assert ("crop_scale" in options) <= any(not len(target["boxes"]) for target in targets)


@pytest.mark.parametrize(
    ("operation", "magnitude", "arguments"),
    [
        (Operation.ROTATE, 25.0, {"angle": -25.0}),
        (Operation.SHEAR_X, 0.3, {"shear": [np.degrees(np.arctan(0.3)), 0.0], "center": [0, 0]}),
        (Operation.SHEAR_Y, -0.2, {"shear": [0.0, np.degrees(np.arctan(-0.2))], "center": [0, 0]}),
        (Operation.TRANSLATE_Y, -9.0, {"translate": [0, -9]}),
    ],
)
def test_boxes_warp_as_torchvisions_do(operation, magnitude, arguments):
    given, batch = np.array([[5.0, 4, 30, 22], [30, 20, 60, 40]]), BoxBatch((40, 60), False)
    batch.place(0, (given, np.ones((2, 2), np.int64)), (40, 60), Window(40, 60, 0, 0))
    batch.warp(0, int(operation), magnitude)
    theirs = tv_tensors.BoundingBoxes(given.astype(np.float32), format="XYXY", canvas_size=(40, 60))
    neutral = {"angle": 0.0, "translate": [0, 0], "scale": 1.0, "shear": [0.0, 0.0]}
    torch.testing.assert_close(
        batch.targets()[0]["boxes"], v2.functional.affine(theirs, **neutral | arguments).data, atol=1e-3, rtol=0
    )


@pytest.mark.filterwarnings("ignore:.*EXIF")
@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_turn_with_their_images_exif_orientation(orientation):
    (mask, _), exif, files = scene(0), Image.Exif(), write_boxes(ROOT, 1)
    exif[0x0112] = orientation
    save(COLOURS[mask], ROOT / "000.png", exif=exif)
    size = mask.shape[:: -1 if orientation > 4 else 1]
    images, (target,) = boxes(**files, augment=False, image_size=size).sample_batch(1)
    expected = masks_to_boxes(torch.from_numpy(classes_in(images) > 0)) + torch.tensor([0, 0, 1, 1])
    assert torch.equal(target["boxes"], expected)


def change(part, number, **values):
    return lambda content: content[part][number].update(values)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (change("annotations", 1, image_id=1), "annotation 1 does not have a listed image"),
        (change("annotations", 1, category_id=1), "annotation 1 does not have a listed category"),
        (change("annotations", 2, bbox=[]), "annotation 2 does not have a `bbox`"),
        (change("annotations", 2, bbox=[9, 9, -3, 4]), r"annotation 2 has the `bbox` \[9, 9, -3, 4\]"),
        (change("images", 1, id=0), "image id 0 twice"),
        (change("images", 1, file_name="../a.png"), "lies outside"),
        (change("images", 1, width=999), "001.png has .* is for 999x"),
        (lambda content: content.pop("categories"), "it has no 'categories'"),
        (lambda content: [a.update(bbox=[0.1, 0.1, 0.5, 0.5]) for a in content["annotations"]], "fractions"),
        (lambda content: [i.update(file_name=f"x{i['id']}.png") for i in content["images"][1:]], "x7.png, x14.png"),
    ],
)
def test_a_faulty_file_is_named(fault, message):
    with pytest.raises(dm.DataModuleError, match=message):
        boxes(**write_boxes(ROOT, 3, fault)).sample_batch(3)


@pytest.mark.parametrize(
    ("box", "message"), [([5, 5, 0, 9], "no area.*annotations 1"), ([500, 5, 9, 9], "001.png has a box")]
)
def test_a_box_that_is_left_out_is_named_and_its_image_kept(box, message):
    module = boxes(**write_boxes(ROOT, 3, change("annotations", 1, bbox=box)), augment=False, sampler="sequential")
    with pytest.warns(UserWarning, match=message):
        _, targets = next(iter(module.train_dataloader()))
    assert [target["labels"].tolist() for target in targets] == [[1], [], [3]]


def test_another_file_is_labelled_by_the_training_files_names():
    def renumber(content):
        content["categories"] = [{"id": "3", "name": "blue"}, {"id": "6", "name": "red"}]
        content["annotations"].pop()

    other = write_boxes(ROOT / "other", 3, renumber)["path"]
    other.write_text("\ufeff" + json.dumps(json.loads(other.read_text())))
    files = write_boxes(ROOT / "train", 3) | {"data_dir": ROOT, "test_path": other, "group_repeats": False}
    module = boxes(**files)
    assert module.class_names == ["__background__", "red", "green", "blue"]
    assert [target["labels"].tolist() for target in next(iter(module.test_dataloader()))[1]] == [[3], [1], []]
    other.write_text(other.read_text().replace("blue", "teal"))
    with pytest.raises(dm.DataError, match="category 'teal'"):
        boxes(**files).test_dataloader()


def test_an_image_that_is_listed_twice_stays_in_one_split():
    def repeat(content):
        content["images"] += [image | {"id": image["id"] + 1} for image in content["images"]]

    module = boxes(**write_boxes(ROOT, 20, repeat), val_split=0.5)
    assert not set(module.file_names("train")) & set(module.file_names("val"))


def test_a_missing_image_can_be_skipped_in_the_layout_of_cvat():
    Path(write_boxes(Path("cvat/images"), 4)["path"]).rename("cvat/boxes.json")
    Path("cvat/images/002.png").unlink()
    module = dm.DetectionDataModule(data_dir="cvat", path="cvat/boxes.json", val_split=0, on_bad_image="skip")
    with pytest.warns(UserWarning, match="Skipped 1"):
        assert module.split_indices("train").tolist() == [0, 1, 3]
