"""`--ckpt_path` alone restores the data and the model, and imports nothing."""

import sys
from pathlib import Path

import pytest
import torch
import yaml

import datamodules
from datamodules.models import Classifier
from tests.support.cli import last_checkpoint, last_run, logged, run
from tests.support.training import quiet_trainer

SMALL = "--data=DigitsDataModule", "--data.max_samples=40", "--data.classes=[3,1]", "--data.test_split=20"
MARKER = """
from pathlib import Path
from datamodules import DigitsDataModule
from datamodules.models import Classifier
Path("imported").touch()
class Data(DigitsDataModule): pass
class Model(Classifier): pass
"""


def saved_data():
    return yaml.safe_load((last_run() / "config.yaml").read_text())["data"]["init_args"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A checkpoint made from Python, and its validation loss."""
    folder = tmp_path_factory.mktemp("trained")
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(Classifier(10, (1, 8, 8), width=2), datamodule=datamodules.DigitsDataModule(max_samples=20))
    trainer.save_checkpoint(folder / "python.ckpt")
    return folder / "python.ckpt", trainer.callback_metrics["val_loss"].item()


@pytest.fixture
def edited(trained, monkeypatch):
    """Return a function that saves that checkpoint with other hyperparameters, beside a module that leaves a mark."""
    Path("marker.py").write_text(MARKER)
    Path("marker.yaml").write_text("class_path: marker.Data")
    monkeypatch.syspath_prepend(Path.cwd())

    def edit(section, **changes):
        content = torch.load(trained[0])
        content["hyper_parameters" if section == "model" else "datamodule_hyper_parameters"].update(changes)
        torch.save(content, "edited.ckpt")
        return "--ckpt_path=edited.ckpt"

    yield edit
    sys.modules.pop("marker", None)


def test_a_checkpoint_alone_validates_tests_and_resumes_and_the_user_overrules_it():
    run("fit", *SMALL, "--data.global_batch_size=16", "--model.width=2", "--trainer.max_epochs=1")
    checkpoint, losses, options = f"--ckpt_path={last_checkpoint()}", logged("val_loss"), saved_data()
    run("validate", checkpoint)
    assert (logged("val_loss"), saved_data()) == (losses, options)
    run("test", checkpoint, "--data.batch_size=7", "--config={data: {init_args: {max_samples: 9}}}")
    assert saved_data() == options | {"batch_size": 7, "global_batch_size": None, "max_samples": 9}
    run("fit", checkpoint, "--trainer.max_epochs=2")
    assert (logged("epoch"), saved_data()) == ([1], options)


def test_a_checkpoint_made_from_python_is_enough(trained):
    run("validate", f"--ckpt_path={trained[0]}")
    assert logged("val_loss") == pytest.approx([trained[1]])


@pytest.mark.parametrize(("section", "name"), [("data", "marker.Data"), ("model", "marker.Model")])
def test_another_class_is_imported_only_when_the_user_names_it(section, name, edited, trained):
    checkpoint = edited(section, _class_path=name)
    with pytest.raises(SystemExit, match=f"{name} from outside.*`--{section}` or `--config`"):
        run("validate", checkpoint)
    assert not Path("imported").exists()
    run("validate", checkpoint, f"--{section}={name}")
    assert Path("imported").exists()
    assert logged("val_loss") == pytest.approx([trained[1]])


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("sampler", "marker.Data"),
        ("collate_fn", "marker.Data"),
        ("eval_transform", {"class_path": "marker.Data"}),
        ("loader_wrappers", ["marker.Data"]),
        ("policy", [[{"class_path": "marker.Data"}]]),
        ("policy", "[{class_path: marker.Data}]"),
        ("multiprocessing_context", "class_path: marker.Data"),
        ("multiprocessing_context", "marker.yaml"),
    ],
)
def test_an_option_cannot_name_code(option, value, edited):
    with pytest.raises(SystemExit, match=f"could run code.*`--data.{option}`"):
        run("validate", edited("data", **{option: value}))
    assert not Path("imported").exists()


def test_what_is_no_option_is_not_followed(edited, trained):
    changes = {"_instantiator": "marker.Model", "sampler.class_path": "marker.Data"}
    for section in "model", "data":
        run("validate", edited(section, **changes))
        assert logged("val_loss") == pytest.approx([trained[1]])
    assert not Path("imported").exists()


class Pretrained(Classifier):
    def __init__(self, num_classes: int, pretrained: str | None = None):
        super().__init__(num_classes, (3, 8, 8), 2)


@pytest.mark.parametrize(
    ("args", "name"),
    [
        (["--model.pretrained=resnet18"], "resnet18"),
        (["--model.pretrained=a/b", "--data.preprocessing=vgg11"], "vgg11"),
    ],
)
def test_a_pretrained_model_sets_the_preprocessing(args, name):
    classes = "--data=DigitsDataModule", "--data.image_size=8", f"--model={__name__}.Pretrained"
    run("fit", *classes, *args, "--data.max_samples=20", "--trainer.max_epochs=1")
    assert saved_data()["preprocessing"] == name
    assert torch.load(last_checkpoint())["datamodule_hyper_parameters"]["preprocessing"] == name


def test_a_saved_config_does_not_undo_an_earlier_ckpt_path():
    run("fit", *SMALL, "--model.width=2", "--trainer.max_epochs=1")
    losses = logged("val_loss")
    run("validate", "--ckpt_path", last_checkpoint(), "--config", last_run() / "config.yaml")
    assert logged("val_loss") == losses
