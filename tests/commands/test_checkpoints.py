"""A user's model and its checkpoint, from the command line."""

import pytest
import torch
from lightning.pytorch import LightningModule

from tests.core.test_classes import write
from tests.support.cli import last_checkpoint, last_run, logged, run

DIGITS = "--data=DigitsDataModule", "--data.max_samples=32", "--data.test_split=10"


class Unsaved(LightningModule):
    def __init__(self, num_classes: int, lr: float = 1e-5, weight_decay: float = 0, width: int = 512):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(num_classes))
        self.given = torch.tensor([num_classes, lr, weight_decay, width])

    def training_step(self, batch):
        return self.bias.sum()

    def test_step(self, batch):
        self.log("least_label", batch[1].min().float())

    def predict_step(self, batch):
        return self.given.expand(len(batch[0]), -1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


class Saved(Unsaved):
    def __init__(self, num_classes: int, **kwargs):
        super().__init__(num_classes, **kwargs)
        self.save_hyperparameters(ignore=["width"])


def given():
    return torch.load(last_run() / "predictions.pt")["predictions"][0].tolist()


@pytest.mark.parametrize("from_release_1", [False, True])
def test_a_model_that_takes_only_num_classes_keeps_its_defaults_and_predicts(from_release_1):
    run("fit", *DIGITS, f"--model={__name__}.Saved", "--trainer.max_epochs=1")
    config, path = last_run() / "config.yaml", last_checkpoint()
    content = torch.load(path)
    assert "input_shape" not in content["hyper_parameters"]
    if from_release_1:
        content["hyper_parameters"]["input_shape"] = (1, 8, 8)
        torch.save(content, path)
    for args in ["--config", config], [f"--model={__name__}.Saved"]:
        run("predict", *args, "--ckpt_path", path)
        assert given() == pytest.approx([10, 1e-5, 0, 512])
    run("fit", "--config", config, "--ckpt_path", path, "--trainer.max_epochs=2")
    assert Saved.load_from_checkpoint(last_checkpoint()).given[0] == 10


@pytest.mark.parametrize("model", ["Saved", "Unsaved"])
def test_a_test_folder_with_some_of_the_classes_fits_the_checkpoints_model(model):
    args = "--data=ImageFolderDataModule", "--data.image_size=8", f"--model={__name__}.{model}"
    run("fit", *args, f"--data.data_dir={write('all', 'abc')}", "--data.val_split=0", "--trainer.max_epochs=1")
    write("few/test", "bc")
    run("test", *args, "--data.data_dir=few", "--ckpt_path", last_checkpoint())
    assert logged("least_label") == [1]


def test_evaluating_with_no_checkpoint_is_refused_or_named():
    with pytest.raises(SystemExit, match="`predict` needs `--ckpt_path`"):
        run("predict", *DIGITS)
    for command in "predict", "test":
        with pytest.warns(UserWarning, match=f"`{command}` runs an untrained model"):
            run(command, *DIGITS, f"--model={__name__}.Unsaved")
