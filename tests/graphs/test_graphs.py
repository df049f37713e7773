from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import Subset
from torch_geometric.data import Batch, Data, HeteroData, InMemoryDataset

from datamodules import DataError, GraphDataModule, GridMeshDataModule, OptionError
from datamodules.graphs.read.sources import PackedGraphs
from tests.graphs.samples import assert_same, grid_meshes, random_graphs
from tests.support.training import epoch_of

OPTIONS = {"batch_size": 8, "val_split": 0, "return_indices": True, "num_workers": 0}
graph_module, grid_module = partial(GraphDataModule, **OPTIONS), partial(GridMeshDataModule, **OPTIONS)


class InMemory(InMemoryDataset):
    def __init__(self, graphs, transform=None):
        super().__init__(transform=transform)
        self.data, self.slices = self.collate(graphs)


class Stacked(Data):
    def __cat_dim__(self, key, *args):
        return None if key == "image" else super().__cat_dim__(key, *args)

    def __inc__(self, key, *args):
        return 2 if key == "cluster" else super().__inc__(key, *args)


class Bipartite(Data):
    def __inc__(self, key, *args):
        return torch.tensor([[len(self.x)], [9]]) if key == "edge_index" else 0


def with_extras(graph):
    nodes = len(graph.x)
    extras = {"pos": graph.x.double(), "face": torch.zeros(3, nodes, dtype=torch.int32), "mask": graph.x[:, 0] > 0.5}
    return graph.update(extras | {"aoa": graph.x.sum(), "mach": nodes / 3, "root_index": 1, "title": f"of {nodes}"})


def hetero(graph):
    return HeteroData(a={"x": graph.x}, b={"x": torch.ones(9, 1)}, a__to__b={"edge_index": graph.edge_index})


KINDS = {
    "plain": (lambda g: g, True),
    "extra attributes": (with_extras, True),
    "no features": (lambda g: Data(edge_index=g.edge_index, num_nodes=len(g.x), y=int(g.y)), True),
    "targets on nodes": (lambda g: Data(g.x, g.edge_index, y=g.x * 2), True),
    "own rules": (lambda g: Stacked(g.x, g.edge_index, image=g.x[:2], cluster=(g.x > 0.5).long()), True),
    "bipartite": (lambda g: Bipartite(g.x, g.edge_index), False),
    "nested": (lambda g: g.update({"more": {"x": g.x}}), False),
    "large": (lambda g: g.update({"field": torch.ones(70_000)}), False),
    "heterogeneous": (hetero, False),
}


def assert_like_geometric(module, graphs):
    batches = list(module.train_dataloader())
    assert sum(map(len, batches)) == len(graphs)
    for batch in batches:
        assert_same(batch, Batch.from_data_list([graphs[index] for index in batch.sample_index.tolist()]))


@pytest.mark.parametrize("kind", KINDS)
def test_batches_equal_pytorch_geometrics(kind):
    change, gathered = KINDS[kind]
    graphs = [change(graph) for graph in random_graphs(20)]
    module = graph_module(graphs=graphs)
    assert_like_geometric(module, graphs)
    assert isinstance(module.splits_named("train")[0].source, PackedGraphs) == gathered


def test_a_batch_of_only_edgeless_graphs_equals_pytorch_geometrics():
    graphs = random_graphs(20)
    module = graph_module(graphs=graphs, sampler=lambda: [0, 7, 14])
    assert_same(next(iter(module.train_dataloader())), Batch.from_data_list(graphs[::7]))


def test_an_edgeless_graph_may_have_empty_tensors_of_any_type():
    graphs, loose = random_graphs(20), random_graphs(20)
    loose[0].edge_index = loose[7].edge_attr = torch.tensor([])
    assert_like_geometric(graph_module(graphs=loose), graphs)


@pytest.mark.parametrize(
    "hold",
    [
        lambda graphs: InMemory(graphs[::-1])[list(range(19, -1, -1))],
        lambda graphs: Subset(graphs, range(20)),
        lambda graphs: [{key: value.numpy() for key, value in graph} for graph in graphs],
    ],
    ids=["a shuffled data set", "a torch Dataset", "dicts of arrays"],
)
def test_any_collection_gives_its_graphs_and_classes(hold):
    graphs = random_graphs(20)
    module = graph_module(graphs=hold(graphs))
    assert_like_geometric(module, graphs)
    assert (module.class_counts("train").tolist(), module.input_shape, module.target_shape) == ([7, 7, 6], (3,), ())


def jitter(graph):
    return graph.update({"x": graph.x + torch.rand(1)})


def test_a_data_sets_random_transform_is_fresh_in_each_epoch_and_repeatable():
    make = partial(graph_module, graphs=InMemory(random_graphs(20), jitter), sampler="sequential")
    before, loader, again = torch.get_rng_state(), make().train_dataloader(), make(num_workers=1).train_dataloader()
    first, second = epoch_of(loader), epoch_of(loader)
    assert first != second
    assert [epoch_of(again), epoch_of(again)] == [first, second]
    assert make().fingerprint() == make().fingerprint()
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("hold", [list, lambda graphs: Subset(graphs, range(20))], ids=["gathered", "one by one"])
class TestEitherSource:
    @pytest.mark.parametrize("collate_fn", [None, Batch.from_data_list])
    def test_classes_renumber_y_and_leave_the_users_graphs_alone(self, hold, collate_fn):
        graphs = random_graphs(20)
        for batch in graph_module(graphs=hold(graphs), classes=[2, 0], collate_fn=collate_fn).train_dataloader():
            assert batch.y.tolist() == [{2: 0, 0: 1}[index % 3] for index in batch.sample_index.tolist()]
            batch.x.zero_()
        assert_same(Batch.from_data_list(graphs), Batch.from_data_list(random_graphs(20)))

    def test_a_restart_notices_other_graphs(self, hold):
        module, other = (graph_module(graphs=hold(random_graphs(20, seed))) for seed in (0, 1))
        next(iter(module.train_dataloader()))
        other.load_state_dict(module.state_dict())
        with pytest.raises(DataError, match="data differs"):
            other.train_dataloader()

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"edge_index": torch.tensor([[0], [5]])}, "graph 3 of `graphs` has node 5, but its 5 nodes"),
            ({"edge_index": torch.zeros(3, 2).long()}, r"graph 3 .* shape \(2, edges\)"),
            ({"edge_index": torch.zeros(2, 3)}, "graph 3 .* integers"),
            ({"edge_attr": None}, "has `edge_attr` and graph 3 does not"),
            ({"pos": torch.zeros(5, 2)}, "graph 3 has `pos`"),
            ({"x": torch.zeros(5, 4)}, "3.* cannot be joined"),
        ],
    )
    def test_a_faulty_graph_is_named(self, hold, change, message):
        graphs = random_graphs(20)
        graphs[3].update(change)
        with pytest.raises(DataError, match=message):
            list(graph_module(graphs=hold(graphs)).train_dataloader())


def test_the_digests_that_checkpoints_hold_do_not_change():
    graphs = [Data(torch.ones(2, 1), torch.tensor([[0], [1]]))]
    digests = [graph_module(graphs=held).fingerprint()["data"] for held in (graphs, Subset(graphs, [0]))]
    common = {"length": 1, "labels": None, "groups": None}
    assert digests == [
        common | {"x": "3a7f5665a9dcc14a4f10b8495fcada0f", "edge_index": "7b29175914f14d246e5fe855a431ec85"},
        common | {"graph 0": "cde3af1519c4bdb2"},
    ]


@pytest.mark.parametrize("graphs", [None, [], "data/graphs", random_graphs(2)[1]], ids=lambda g: type(g).__name__)
def test_graphs_must_be_a_collection(graphs):
    with pytest.raises(OptionError, match="`graphs` must be"):
        GraphDataModule(graphs=graphs)


@pytest.mark.parametrize(
    "hold",
    [list, lambda samples: [SimpleNamespace(**s) for s in samples], lambda samples: Subset(samples, range(20))],
    ids=["dicts", "objects", "a Dataset"],
)
def test_a_grid_mesh_batch_equals_that_of_heterogeneous_graphs(hold):
    samples = grid_meshes(20)
    edge_sets = {("grid", "mesh"): "grid2mesh", ("mesh", "mesh"): "mesh", ("mesh", "grid"): "mesh2grid"}
    oracle = [HeteroData() for _ in samples]
    for graph, sample in zip(oracle, samples, strict=True):
        for (start, end), prefix in edge_sets.items():
            graph[start].x = torch.tensor(sample[f"{start}_node_feat"]).float()
            ends = [sample[f"{start}2{end}_{side}_index"] for side in ("src", "dst")]
            graph[start, "to", end].edge_index = torch.tensor(np.stack(ends))
            graph[start, "to", end].edge_attr = torch.tensor(sample[f"{prefix}_edge_feat"]).float()
    for batch in grid_module(graphs=hold(samples)).train_dataloader():
        expected = Batch.from_data_list([oracle[index] for index in batch.sample_index.tolist()])
        assert torch.equal(batch.batch, expected["grid"].batch)
        for (start, end), prefix in edge_sets.items():
            edges = expected[start, "to", end]
            assert torch.equal(batch[f"{start}_node_feat"], expected[start].x)
            assert torch.equal(batch[f"{start}_num_nodes"], expected[start].ptr.diff())
            assert torch.equal(batch[f"{start}2{end}_src_index"], edges.edge_index[0])
            assert torch.equal(batch[f"{start}2{end}_dst_index"], edges.edge_index[1])
            assert torch.equal(batch[f"{prefix}_edge_feat"], edges.edge_attr)
            assert batch[f"{prefix}_num_edges"].sum() == edges.num_edges
    assert_like_geometric(grid_module(graphs=oracle), oracle)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mesh_node_feat": None}, "needs an array `mesh_node_feat`. It has: grid_node_feat"),
        ({"grid2mesh_dst_index": np.full(5, 3)}, "`grid2mesh_dst_index` .* node 3, but its 3 nodes"),
        ({"mesh2grid_dst_index": np.zeros(6, int)}, "6 rows for 7 `mesh2grid` edges"),
        ({"mesh2grid_src_index": np.zeros((7, 1), int)}, r"shape \(edges,\)"),
        ({"grid_num_nodes": 99}, "is 99, but its arrays hold 7"),
    ],
)
def test_a_faulty_grid_mesh_is_named(change, message):
    first, second = grid_meshes(2)
    with pytest.raises(DataError, match=message) as caught:
        grid_module(graphs=[first, second | change]).setup()
    assert "graph 1 of `graphs`" in str(caught.value)
