import copy
import json
from pathlib import Path

import pytest
import torch
import transformers
from sklearn import metrics
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from datamodules import DataError, OptionError
from datamodules.models import Classifier
from tests.support.cli import csv_rows, run
from tests.support.processes import ROOT
from tests.support.training import quiet_trainer


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 33, 20), (3, 100, 130)])
def test_the_last_pooling_is_not_the_adaptive_one_but_equals_it(shape):
    torch.manual_seed(0)
    model, images = Classifier(5, shape, width=4), torch.randn(4, *shape)
    images[0] = 0  # Its maxima are ties.
    assert not any(isinstance(layer, nn.AdaptiveMaxPool2d) for layer in model.modules())
    adaptive = copy.deepcopy(model)
    adaptive.net[-3] = nn.AdaptiveMaxPool2d(1)

    def logits_and_gradients(net):
        logits = net(images)
        return logits, torch.autograd.grad(logits.square().sum(), list(net.parameters()))

    torch.testing.assert_close(logits_and_gradients(model), logits_and_gradients(adaptive), rtol=0, atol=0)


def validated(model, inputs, targets, batch_size):
    loader = DataLoader(TensorDataset(inputs, targets), batch_size)
    return quiet_trainer().validate(model, loader, verbose=False)[0], model.eval().predict_step((inputs,), 0).detach()


@pytest.mark.parametrize("batch_size", [1, 7])
def test_the_metrics_of_tags_and_numbers_equal_scikit_learns(batch_size):
    torch.manual_seed(0)
    inputs, tags, numbers = 3 * torch.randn(30, 4), (torch.rand(30, 3) < 0.3).float(), torch.randn(30, 2)
    logs, probabilities = validated(Classifier(3, (4,), task="multilabel"), inputs, tags, batch_size)
    assert logs["val_f1"] == pytest.approx(metrics.f1_score(tags, probabilities > 0.5, average="micro"))
    assert logs["val_acc"] == pytest.approx(1 - metrics.hamming_loss(tags, probabilities > 0.5))
    assert logs["val_loss"] == pytest.approx(metrics.log_loss(tags.ravel(), probabilities.ravel()), rel=1e-5)
    logs, values = validated(Classifier(None, (4,), task="regression", num_outputs=2), inputs, numbers, batch_size)
    assert logs["val_mae"] == pytest.approx(metrics.mean_absolute_error(numbers, values), rel=1e-5)
    assert logs["val_mse"] == pytest.approx(metrics.mean_squared_error(numbers, values), rel=1e-5)


def test_each_view_gets_its_images_label():
    model, views, labels = Classifier(3, (3, 8, 8), width=2).eval(), torch.randn(3, 2, 3, 8, 8), torch.arange(3)
    each = [model.measure((views[:, view], labels))["loss"][0] for view in range(2)]
    torch.testing.assert_close(model.measure((views, labels))["loss"][0], sum(each) / 2)
    with pytest.raises(DataError, match="label -1"):
        model.measure((views, labels - 1))


@pytest.fixture
def tiny_resnet():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1], num_labels=3)
    (model := transformers.ResNetForImageClassification(config)).save_pretrained("models/tiny")
    return model.eval()


def test_a_pretrained_model_keeps_its_features_and_gets_a_new_head(tiny_resnet):
    model, images = Classifier(3, (3, 16, 16), pretrained="models/tiny"), torch.randn(2, 3, 16, 16)
    torch.testing.assert_close(model.net[0](images), tiny_resnet.resnet(images).pooler_output.flatten(1))
    assert not model(images).any()


def test_a_pretrained_name_runs_no_code(tiny_resnet):
    config = Path("models/tiny/config.json")
    classes = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Model"}
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "own", "auto_map": classes}))
    config.with_name("own.py").write_text("open('ran', 'w').close()")
    for name in "models/tiny", "local-dir:models/tiny", "no_such_model":
        with pytest.raises(OptionError, match="cannot be loaded"):
            Classifier(3, (3, 16, 16), pretrained=name)
    assert not Path("ran").exists()


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_a_pretrained_resnet_learns_the_flowers_in_cross_validation(real_data):
    run("crossval", f"--config={ROOT}/configs/fine_tune.yaml", f"--data.data_dir={real_data}/photos")
    rows = csv_rows("crossval/predictions.csv")
    assert len(rows) == 120
    assert sum(row["class"] == Path(row["name"]).parent.name for row in rows) >= 0.8 * 120
