"""Predicted masks and boxes are written in each image's own pixels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import datamodules as dm
from tests.commands.test_predictions import Echo, predicted
from tests.support.cli import csv_rows, last_checkpoint, run
from tests.vision.annotated import COLOURS, save, scene, write_boxes, write_masks


@pytest.mark.parametrize("as_scores", [False, True])
@pytest.mark.parametrize("white", [False, True])
def test_a_perfect_model_gives_the_mask_files_back(white, as_scores):
    root = write_masks(Path("data"), 12)
    for path in list(root.glob("masks/*")) * white:
        save((np.asarray(Image.open(path)) > 0) * np.uint8(255), path)
    module = dm.SegmentationDataModule(data_dir=root, image_size=(150, 180), test_split=4, val_split=0)

    def answer(batch):
        classes = batch[1].masked_fill(batch[1] == 255, 1)
        return torch.eye(module.num_classes)[classes].permute(0, 3, 1, 2) if as_scores else classes

    rows = predicted(Echo(answer), module)
    assert len(rows) == 4
    for row in rows:
        assert row["mask"] == str(Path("p_predicted_masks", Path(row["name"]).name).absolute())
        np.testing.assert_array_equal(Image.open(row["mask"]), Image.open(row["name"].replace("images", "masks")))
    with pytest.raises(dm.DataError, match="whole class numbers below"):
        predicted(Echo(lambda batch: batch[1]), module)


def test_a_perfect_model_gives_the_files_boxes_back():
    options = write_boxes(Path("data"), 12, lambda content: content["annotations"].pop())
    module = dm.DetectionDataModule(data_dir="data", test_path=options["path"], image_size=(32, 48), batch_size=5)
    model = Echo(lambda batch: [own | {"scores": torch.ones(len(own["labels"]))} for own in batch[1]])
    *rows, empty = predicted(model, module)
    assert (Path(empty["name"]).name, empty["class"], empty["x1"]) == ("011.png", "", "")
    for row, annotation in zip(rows, json.loads(options["path"].read_text())["annotations"], strict=True):
        x, y, width, height = annotation["bbox"]
        box = [float(row[name]) for name in ("x1", "y1", "x2", "y2")]
        assert box == pytest.approx([x, y, x + width, y + height], abs=1e-3)
        assert row["class"] == {3: "red", 6: "green", 9: "blue"}[annotation["category_id"]]


@pytest.mark.parametrize("kind", ["Segmentation", "Detection"])
def test_a_checkpoint_predicts_on_new_images_without_the_training_data(kind):
    data = write_boxes(Path("data"), 8) if kind == "Detection" else {"data_dir": write_masks(Path("data"), 8)}
    options = [f"--data.{name}={value}" for name, value in data.items()]
    run(
        "fit",
        f"--data={kind}DataModule",
        *options,
        "--data.image_size=64",
        "--data.val_split=0",
        "--trainer.max_steps=1",
    )
    shutil.rmtree("data")
    names = "a.jpg", "a.png", "sub/b.jpg"
    for number, name in enumerate(names):
        save(COLOURS[scene(number)[0]], Path("new", name))
    run("predict", f"--ckpt_path={last_checkpoint()}", "--data.predict_dir=new", "--output=p.csv")
    rows = csv_rows("p.csv")
    assert {row["name"] for row in rows} == {str(Path("new", name).absolute()) for name in names}
    if kind == "Segmentation":
        assert [Image.open(row["mask"]).size for row in rows] == [Image.open(row["name"]).size for row in rows]
