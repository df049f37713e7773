import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from datamodules import GraphDataModule, OptionError
from datamodules.models.graph_network import GraphNetwork
from tests.graphs.samples import random_graphs
from tests.support.cli import last_checkpoint, last_run, logged, run
from tests.support.processes import ROOT
from tests.support.training import quiet_trainer


def test_mutag_beats_the_commonest_class_from_its_config(real_data):
    options = "--config", ROOT / "configs/mutag.yaml", f"--data.data_dir={real_data}/graphs", "--data.download=false"
    accuracies = []
    for fold in range(3):
        run("fit", *options, f"--data.fold={fold}", "--trainer.max_epochs=15", "--trainer.check_val_every_n_epoch=15")
        accuracies += logged("val_acc")
    assert np.mean(accuracies) > 13 / 19 + 0.05


def test_a_data_set_comes_from_yaml_and_is_tested_and_predicted_on():
    run("fit", "--config", ROOT / "configs/graphs.yaml", "--trainer.max_epochs=1")
    saved = "--config", last_run() / "config.yaml", "--ckpt_path", last_checkpoint()
    run("test", *saved)
    assert len(logged("test_acc")) == 1
    run("predict", *saved)
    assert torch.load(last_run() / "predictions.pt")["predictions"].shape == (20, 2)


def trained_on(target):
    graphs = [Data(graph.x, graph.edge_index, y=target(graph.x)) for graph in random_graphs()]
    module, trainer = GraphDataModule(graphs=graphs, batch_size=12, val_split=12), quiet_trainer(max_epochs=12)
    torch.manual_seed(0)
    trainer.fit(GraphNetwork(module.num_classes, module.input_shape, module.target_shape, depth=1), datamodule=module)
    return trainer.callback_metrics["val_loss"], next(iter(module.val_dataloader())).y


@pytest.mark.parametrize("target", [lambda x: x.mean(0, True), lambda x: x[:, 0]], ids=["graphs", "nodes"])
def test_the_baseline_regresses_better_than_the_mean(target):
    loss, y = trained_on(target)
    assert loss < y.var(0).mean() / 2


@pytest.mark.parametrize("target", [lambda x: None, lambda x: x[:, 0].long()], ids=["none", "node classes"])
def test_the_baseline_names_targets_that_it_cannot_learn(target):
    with pytest.raises(OptionError, match=r"`y`.*--model"):
        trained_on(target)
