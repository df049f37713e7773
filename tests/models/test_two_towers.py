import csv
from itertools import product
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageDraw
from sklearn.metrics import top_k_accuracy_score
from torch.nn.functional import cross_entropy

import datamodules as dm
from datamodules.models import TwoTowers, two_towers
from tests.support.cli import last_checkpoint, last_run, logged, run
from tests.support.processes import ROOT, run_ranks
from tests.support.training import quiet_trainer
from tests.vision import captioned

CONFIG = "--config", ROOT / "configs/image_text.yaml", "--data.image_size=24", "--model.width=8", "--model.layers=1"


def small():
    torch.manual_seed(0)
    return TwoTowers((3, 16, 16), 257, 64, width=4, text_width=32, layers=1)


def test_the_metrics_are_those_of_the_whole_split_in_any_batches(monkeypatch):
    monkeypatch.setattr(two_towers, "PAIRS_AT_ONCE", 50)
    options = captioned.table(Path("data"), captioned.pairs(40)) | {"image_size": 16, "val_split": 17, "num_workers": 0}
    model, found = small().eval(), []
    for size in 3, 17:
        data = dm.ImageTextDataModule(**options, batch_size=size)
        found += quiet_trainer().validate(model, datamodule=data, verbose=False)
    (batch,) = data.val_dataloader()
    scores, own = (model(batch["pixel_values"]) @ model.embed_captions(batch).T).detach(), torch.arange(17)
    expected = {"val_loss": (cross_entropy(scores / 0.1, own) + cross_entropy(scores.T / 0.1, own)).item() / 2}
    for k in 1, 5:
        one, other = (top_k_accuracy_score(own, way, k=k) for way in (scores, scores.T))
        ways = {"image_to_text_": one, "text_to_image_": other, "": (one + other) / 2}
        expected |= {f"val_{way}recall_at_{k}": share for way, share in ways.items()}
    assert found == [pytest.approx(expected)] * 2
    assert model.measure(batch)["loss"][0].item() == pytest.approx(expected["val_loss"])


@pytest.mark.parametrize("noise", [1e-7, torch.nan])
def test_a_collapsed_model_recalls_nothing(noise):
    images, texts = 0.5 + noise * torch.randn(2, 12, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    found = small().compared(images, texts, torch.arange(12) % 3)
    assert not any(hits.any() for name, hits in found.items() if "recall" in name)


def test_images_with_one_caption_do_not_count_against_each_other():
    model, ids = small().eval(), torch.tensor([[5, 6, 0], [6, 5, 0], [5, 6, 9], [5, 6, 0]])
    batch = {"pixel_values": torch.rand(4, 2, 3, 16, 16), "input_ids": ids}
    *_, names = model.embedded(batch | {"attention_mask": torch.tensor([[1, 1, 0]] * 3 + [[1, 1, 1]])})
    found = model.compared(*[torch.eye(3)[[0, 1, 0, 2]]] * 2, names)
    assert found["recall_at_1"].all()
    assert found["loss"].max() < 1e-3


def write_shapes():
    """Each of 108 pictures has a caption of its own, so val's are new combinations of known words."""
    colours, rows = ("red", "green", "blue", "yellow", "white", "purple"), []
    Path("data").mkdir()
    for number, (one, other, ground) in enumerate(product(colours, colours, ("black", "gray", "cyan"))):
        draw = ImageDraw.Draw(image := Image.new("RGB", (32, 32), ground))
        draw.rectangle((2, 2, 29, 9), one)
        draw.ellipse((9, 14, 23, 28), other)
        image.save(f"data/{number}.png")
        rows += [(number, f"{one:6} bar {word} {other:6} dot on {ground}") for word in ("over", "plus")]
    captioned.write_csv(Path("data/captions.csv"), ["image", "caption"], rows)


@pytest.mark.slow
def test_the_config_learns_and_two_ranks_measure_and_predict_what_one_does():
    write_shapes()
    options = *CONFIG, "--data.val_split=0.2", "--data.batch_size=29"
    run("fit", *options, "--trainer.max_epochs=30", "--trainer.check_val_every_n_epoch=30")
    names = "val_image_to_text_recall_at_1", "val_text_to_image_recall_at_1", "val_recall_at_5"
    recalls, options = list(map(logged, names)), (*options, "--ckpt_path", last_checkpoint())
    assert min(recalls) > [0.6]
    run_ranks(2, run, "validate", *options, "--trainer.devices=2", "--data.batch_size=4")
    assert list(map(logged, names)) == recalls
    run("predict", *options, "--data.predict_on=val", "--output=embeddings.csv")
    rows = list(csv.DictReader(Path("embeddings.csv").read_text().splitlines()))
    saved = torch.load(last_run() / "predictions.pt")
    assert [row["name"] for row in rows] == saved["files"]
    written = torch.tensor([[float(row[f"prediction_{n}"]) for n in range(64)] for row in rows])
    torch.testing.assert_close(written, saved["predictions"])
    torch.testing.assert_close(written.norm(dim=1), torch.ones(22))
