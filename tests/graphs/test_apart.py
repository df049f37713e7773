"""Groups and identical graphs stay in one split."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import Subset
from torch_geometric.data import Data, HeteroData

from datamodules import GraphDataModule, GridMeshDataModule, OptionError, TUGraphDataModule, holdout_split
from tests.graphs.samples import grid_meshes, random_graphs, write_tu


def parts(make, values):
    """Yield the values that each split has, for a cut and for every fold."""
    for options in {}, *({"num_folds": 3, "fold": fold} for fold in range(3)):
        module = make(test_split=0.2, **options)
        yield [set(values[module.split_indices(name)]) for name in ("train", "val", "test")]


@pytest.mark.parametrize("kind", ["list", "Dataset", "grid", "TU"])
def test_groups_stay_whole(kind, tmp_path):
    make = {
        "list": partial(GraphDataModule, graphs=random_graphs(60)),
        "Dataset": partial(GraphDataModule, graphs=Subset(random_graphs(60), range(60))),
        "grid": partial(GridMeshDataModule, graphs=grid_meshes(60)),
        "TU": partial(TUGraphDataModule, name="TOY", data_dir=write_tu(tmp_path)),
    }[kind]
    groups = (np.arange(60) % 20).astype(str)
    for found in parts(partial(make, groups=groups.tolist()), groups):
        assert sum(map(len, found)) == 20
    with pytest.raises(OptionError, match="59 entries for the 60 graphs"):
        make(groups=groups[1:].tolist()).setup()


def plain(number):
    """Graphs that differ in one early number, or only in their names."""
    x = torch.zeros(3 + number % 2, 200)
    x[1, 150] = number // 4
    return Data(x=x, edge_index=torch.tensor([[0, 1], [1, 2]]), name="ab"[number // 2 % 2])


def hetero(number):
    graph = HeteroData(a=plain(number).to_dict())
    graph["a"].links = torch.eye(3).to_sparse()
    return graph


@pytest.mark.parametrize("build", [plain, hetero])
def test_identical_graphs_stay_in_one_split_and_others_are_cut_as_ever(build):
    numbers = np.arange(60) % 20
    make = partial(GraphDataModule, graphs=list(map(build, numbers.tolist())))
    for found in parts(make, numbers):
        assert sum(map(len, found)) == 20
    usual = holdout_split(np.zeros(60, int))[1]
    for module in make(group_repeats=False), make(rules_version=1), make(graphs=list(map(build, range(60)))):
        assert np.array_equal(module.split_indices("val"), usual)


def test_a_tu_set_keeps_copies_together_only_on_request(tmp_path):
    numbers = np.arange(60) % 20
    tables = {"A": np.array([[1, 1]]), "graph_indicator": np.arange(1, 61), "node_attributes": numbers}
    make = partial(TUGraphDataModule, name="TOY", data_dir=write_tu(tmp_path, tables))
    assert np.array_equal(make().split_indices("val"), holdout_split(np.zeros(60, int))[1])
    for found in parts(partial(make, group_repeats=True), numbers):
        assert sum(map(len, found)) == 20
