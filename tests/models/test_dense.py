"""The baselines for segmentation and detection, and their metrics."""

import json

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import jaccard_score
from torchvision.ops import box_convert

import datamodules as dm
from datamodules.models import Detector, Segmenter
from datamodules.models.average_precision import MeanAveragePrecision
from tests.support.cli import logged, run
from tests.support.processes import ROOT, run_ranks
from tests.support.training import quiet_trainer
from tests.vision.annotated import write_boxes, write_masks


def test_map_is_that_of_pycocotools(real_data):
    coco, random, metric, results = (
        COCO(real_data / "coco/instances_val2017.json"),
        np.random.default_rng(0),
        MeanAveragePrecision(91),
        [],
    )
    for image, annotations in coco.imgToAnns.items():
        true = torch.tensor([annotation["bbox"] for annotation in annotations], dtype=torch.float64)
        target = {"boxes": box_convert(true, "xywh", "xyxy")}
        target |= {
            name: torch.tensor([a[key] for a in annotations])
            for name, key in (("labels", "category_id"), ("iscrowd", "iscrowd"))
        }
        chosen = random.integers(len(true), size=130 if target["iscrowd"].any() else 2 * len(true))
        guesses = (true[chosen] + true[chosen, 2:].repeat(1, 2) * random.normal(0, 0.08, (len(chosen), 4))).abs()
        labels = torch.where(torch.from_numpy(random.random(len(chosen)) < 0.1), 1, target["labels"][chosen])
        scores = torch.from_numpy(random.random(len(chosen), np.float32))
        metric.update([{"boxes": box_convert(guesses, "xywh", "xyxy"), "labels": labels, "scores": scores}], [target])
        each = zip(guesses.tolist(), labels.tolist(), scores.tolist(), strict=True)
        results += [
            {"image_id": image, "bbox": box, "category_id": label, "score": score} for box, label, score in each
        ]
    theirs = COCOeval(coco, coco.loadRes(results), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    assert 0.1 < theirs.stats[0] == pytest.approx(metric.compute().item(), abs=1e-6)


def test_miou_is_that_of_scikit_learn(tmp_path):
    module = dm.SegmentationDataModule(data_dir=write_masks(tmp_path), image_size=48, batch_size=4, val_split=7)
    model, trainer = Segmenter(module.num_classes), quiet_trainer(max_steps=3)
    trainer.fit(model, module)
    (found,) = trainer.validate(model, module, verbose=False)
    masks = torch.cat([masks for _, masks in module.val_dataloader()])
    predicted = torch.cat(quiet_trainer().predict(model, module.val_dataloader()))[masks != 255]
    assert found["val_miou"] == pytest.approx(jaccard_score(masks[masks != 255], predicted, average="macro"))


def validated(kind, options, checkpoint, devices):
    model = (Detector if "path" in options else Segmenter).load_from_checkpoint(checkpoint)
    trainer = quiet_trainer(devices=devices, strategy="ddp" if devices > 1 else "auto")
    return trainer.validate(model, kind(**options), verbose=False)[0]


@pytest.mark.parametrize("task", ["miou", "map"])
def test_metrics_are_the_same_on_two_ranks(task, tmp_path):
    kind = dm.DetectionDataModule if task == "map" else dm.SegmentationDataModule
    options = write_boxes(tmp_path) if task == "map" else {"data_dir": write_masks(tmp_path)}
    module = kind(**(options := options | {"image_size": 64, "batch_size": 4, "val_split": 11, "num_workers": 0}))
    torch.manual_seed(0)
    model, trainer = (
        Detector(4, (3, 64, 64)) if task == "map" else Segmenter(4),
        quiet_trainer(max_epochs=2, limit_val_batches=0),
    )
    trainer.fit(model, module)
    trainer.save_checkpoint(path := tmp_path / "last.ckpt")
    alone = validated(kind, options, path, 1)
    assert alone[f"val_{task}"] > 0
    assert run_ranks(2, validated, kind, options, path, 2) == [pytest.approx(alone, rel=1e-4)] * 2


@pytest.mark.slow
def test_the_segmenter_beats_the_commonest_class_on_camvid(real_data):
    run(
        "fit",
        "--config",
        ROOT / "configs/segmentation.yaml",
        "--data.data_dir",
        real_data / "camvid",
        "--trainer.check_val_every_n_epoch=20",
    )
    module = dm.SegmentationDataModule(data_dir=real_data / "camvid", ignore_index=11, image_size=(144, 192))
    pixels = module.sample_batch(12, "val")[1].flatten().bincount()[:11]
    commonest = (pixels.max() / pixels.sum()).item()
    assert logged("val_acc")[-1] > 2 * commonest
    assert logged("val_miou")[-1] > 5 * commonest / 11


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*in both train and val")
def test_the_detector_overfits_a_few_coco_images(real_data, tmp_path):
    content = json.loads((real_data / "coco/instances_val2017.json").read_text())
    content["images"] = [image for image in content["images"] if image["id"] in (25560, 403817, 418281, 555705)]
    content["annotations"] = [a for a in content["annotations"] if a["image_id"] in (25560, 403817, 418281, 555705)]
    (file := tmp_path / "few.json").write_text(json.dumps(content))
    data = f"--data.data_dir={real_data}/coco/val2017", f"--data.path={file}", f"--data.val_path={file}"
    short = (
        "--data.image_size=128",
        "--data.augment=false",
        "--trainer.max_epochs=100",
        "--trainer.check_val_every_n_epoch=100",
    )
    run("fit", "--config", ROOT / "configs/detection.yaml", *data, *short, "--trainer.enable_checkpointing=false")
    assert logged("val_map")[-1] > 0.7
