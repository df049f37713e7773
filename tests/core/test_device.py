"""Which `transfer_batch_to_device` Lightning calls. The Trainer runs on the CPU, and names a GPU during `setup`."""

from unittest.mock import PropertyMock, patch

import pytest
import torch
from torch_geometric.data import Data

import datamodules as dm
from tests.graphs.samples import random_graphs
from tests.support.training import Recorder, quiet_trainer

GPU = torch.device("cuda", 0)


class OwnTransfer:
    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        return ["the user's"] if device == GPU else batch


class Graphs(dm.GraphDataModule):
    root_device = GPU

    def setup(self, stage=None):
        with patch.object(type(self.trainer.strategy), "root_device", PropertyMock(return_value=self.root_device)):
            super().setup(stage)


class OwnGraphs(OwnTransfer, Graphs):
    pass


class OwnModel(OwnTransfer, Recorder):
    pass


def non_blocking(module, model):
    """Run a Trainer, then have its strategy send a batch to a GPU, and return what the graph was told."""
    trainer = quiet_trainer(limit_val_batches=1)
    trainer.validate(model, datamodule=module, verbose=False)
    with patch.object(Data, "to", lambda graph, device, non_blocking=False: [non_blocking]):
        return trainer.strategy.batch_to_device(next(iter(trainer.val_dataloaders)), GPU)[0]


@pytest.mark.parametrize(
    ("data", "model", "expected"),
    [(Graphs, Recorder, True), (OwnGraphs, Recorder, "the user's"), (Graphs, OwnModel, "the user's")],
)
def test_graphs_go_to_a_gpu_without_blocking_unless_the_user_has_a_hook(data, model, expected, recwarn):
    assert non_blocking(data(graphs=random_graphs()), model()) == expected
    assert not [warning for warning in recwarn if "in both" in str(warning.message)]


def test_the_hook_is_chosen_again_for_each_run():
    module = Graphs(graphs=random_graphs())
    assert non_blocking(module, Recorder()) is True
    assert non_blocking(module, OwnModel()) == "the user's"
    module.root_device = torch.device("cpu")
    assert non_blocking(module, Recorder()) is False
