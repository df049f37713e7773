"""Lists as Hydra passes them, and lists of graphs."""

import pytest
import torch
from omegaconf import OmegaConf
from torch_geometric.data import Batch

from datamodules import ArrayDataModule, DatasetDataModule, DigitsDataModule, OptionError, TimedLoader
from datamodules.science.transforms import Crop
from tests.graphs.samples import assert_same, random_graphs
from tests.support.datasets import Numbers
from tests.support.training import epoch_of


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (DigitsDataModule, {"policy": [[["Rotate", 1.0, 5]]], "loader_wrappers": [TimedLoader], "classes": [1, 2]}),
        (DatasetDataModule, {"train": [Numbers(20), Numbers(30, offset=50)], "mix_weights": [1, 2]}),
        (ArrayDataModule, {"arrays": {"a": [1.0, 2, 3], "b": [4.0, 5, 6]}, "labels": ["u"], "aliases": {"u": "b"}}),
    ],
)
def test_hydras_containers_are_lists_and_dicts(kind, options):
    from_hydra = kind(**OmegaConf.create(options, flags={"allow_objects": True}), num_workers=0)
    plain = kind(**options, num_workers=0)
    assert epoch_of(from_hydra.train_dataloader()) == epoch_of(plain.train_dataloader())
    assert from_hydra.hparams == plain.hparams


@pytest.mark.parametrize("collate_fn", [None, Batch.from_data_list])
def test_a_list_of_graphs_is_a_dataset(collate_fn):
    graphs = random_graphs(20)
    module = DatasetDataModule(train=graphs, collate_fn=collate_fn, return_indices=True, num_workers=0)
    (batch,) = module.train_dataloader()
    assert_same(batch, Batch.from_data_list([graphs[index] for index in batch.sample_index]))
    assert module.state_dict()["fingerprint"]["data"]["length"] == 20


def test_graphs_that_would_be_joined_wrongly_are_refused():
    graphs = random_graphs(20)
    graphs[3].edge_index = graphs[3].edge_index.to(torch.int16)
    with pytest.raises(OptionError, match="narrow indices"):
        next(iter(DatasetDataModule(train=graphs, val_split=0, num_workers=0).train_dataloader()))


def test_hydras_lists_configure_a_crop():
    crop = Crop(**OmegaConf.create({"start": [1], "stop": [3], "apply_to": ["inputs"]}))
    assert crop({"x": torch.arange(4)}, {}).inputs["x"].tolist() == [1, 2]
