import math

import pytest
import torch
from sklearn.neighbors import NearestNeighbors

import datamodules as dm
from datamodules.models import Contrastive, contrastive
from tests.support.cli import last_checkpoint, last_run, logged, run
from tests.support.processes import ROOT, run_ranks
from tests.support.training import quiet_trainer

CONFIG = "--config", ROOT / "configs/metric_learning.yaml", "--model.width=8"


def loss_by_loop(embeddings, are_positive):
    scores, losses = (embeddings @ embeddings.T / 0.1).tolist(), []
    for one, row in enumerate(scores):
        others = [other for other in range(len(row)) if other != one]
        total = sum(math.exp(row[other]) for other in others)
        if terms := [-math.log(math.exp(row[other]) / total) for other in others if are_positive(one, other)]:
            losses.append(sum(terms) / len(terms))
    return sum(losses) / len(losses)


@pytest.mark.parametrize(("views", "use_labels"), [(1, False), (3, False), (2, True)])
def test_the_loss_is_that_of_a_plain_loop(views, use_labels, monkeypatch):
    monkeypatch.setattr(contrastive, "PAIRS_AT_ONCE", 30)
    torch.manual_seed(0)
    labels, images = [0, 1, 0, -1, 2, -1, 0, 1], torch.randn(8, views, 3, 8, 8)
    model = Contrastive((3, 8, 8), use_labels, width=4)

    def are_positive(one, other):
        one, other = one // views, other // views
        return one == other or ((use_labels or views == 1) and labels[one] == labels[other] >= 0)

    loss, _ = model.measure((images.squeeze(1), torch.tensor(labels)))["loss"]
    assert loss.item() == pytest.approx(loss_by_loop(model(images.flatten(0, 1)), are_positive), rel=1e-5)
    loss.backward()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in model.parameters())


@pytest.mark.parametrize("labels", [torch.arange(4), torch.full((4,), -1), torch.full((4, 2), 0.5)])
def test_a_batch_with_no_positives_is_refused(labels):
    with pytest.raises(dm.OptionError, match=r"views 2.*samples_per_class 4"):
        Contrastive((5,)).measure((torch.randn(4, 5), labels))


def test_unlabelled_views_train_and_evaluate_but_cannot_use_labels():
    views, images = [(torch.randn(2, 3, 8, 8), -1) for _ in range(8)], [(torch.randn(3, 8, 8), -1)] * 3
    data, trainer = dm.DatasetDataModule(train=views, val=images, num_workers=0), quiet_trainer(max_epochs=1)
    trainer.fit(Contrastive(data.input_shape, width=4), datamodule=data)
    assert list(trainer.callback_metrics) == ["train_loss"]
    with pytest.raises(dm.OptionError, match="`use_labels` needs"):
        Contrastive((3, 8, 8), use_labels=True).measure(data.sample_batch(4))


def trained():
    run("fit", *CONFIG, "--trainer.max_epochs=2")
    return *CONFIG, "--ckpt_path", last_checkpoint()


@pytest.mark.slow
def test_the_config_learns_and_its_accuracy_is_that_of_the_predicted_embeddings():
    from sklearn.datasets import load_digits

    options = trained()
    run("test", *options)
    (accuracy,), (loss,) = logged("test_acc"), logged("test_loss")
    run("predict", *options)
    saved = torch.load(last_run() / "predictions.pt")
    embeddings, labels = saved["predictions"], load_digits().target[saved["indices"]]
    torch.testing.assert_close(embeddings.norm(dim=1), torch.ones(360))
    nearest = NearestNeighbors(n_neighbors=1).fit(embeddings).kneighbors(return_distance=False)[:, 0]
    assert 0.85 < accuracy == pytest.approx((labels[nearest] == labels).mean())
    assert loss == pytest.approx(loss_by_loop(embeddings, lambda one, other: labels[one] == labels[other]), rel=1e-5)


@pytest.mark.slow
def test_two_ranks_train_and_measure_what_one_does():
    options = *trained(), "--data.max_samples=101"
    run("test", *options)
    accuracy, loss = logged("test_acc"), logged("test_loss")
    run_ranks(2, run, "test", *options, "--trainer.devices=2")
    assert (logged("test_acc"), logged("test_loss")) == (accuracy, pytest.approx(loss))
    run_ranks(2, run, "fit", *CONFIG, "--trainer.devices=2", "--trainer.max_epochs=2")
    assert logged("val_acc")[-1] > 0.8
