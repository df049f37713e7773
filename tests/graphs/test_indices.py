"""Indices that would name another graph's nodes in a batch, and numbers that would ask for all the memory."""

import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import Subset
from torch_geometric.data import Batch, Data, HeteroData

from datamodules import DataError, DatasetDataModule, GraphDataModule, GridMeshDataModule, TUGraphDataModule
from tests.graphs.samples import grid_meshes, random_graphs, tu_tables, write_tu

OPTIONS = {"val_split": 0, "sampler": "sequential", "num_workers": 0}
TYPES = [torch.int8, torch.uint8, torch.int16, torch.uint16, torch.uint32, torch.uint64]
EDGES = torch.tensor([[0, 99], [99, 1]])
either_source = pytest.mark.parametrize("hold", [list, lambda g: Subset(g, range(len(g)))], ids=["list", "Dataset"])


def first_batch(graphs, module=GraphDataModule, **options):
    return next(iter(module(graphs=graphs, **OPTIONS | options).train_dataloader()))


class Clustered(Data):
    def __inc__(self, key, *args):
        return 20_000 if key == "cluster" else super().__inc__(key, *args)


def plain(edges):
    indices = {"edge_index": edges, "face": torch.cat([edges, edges[1:]]), "root_index": edges[0], "cluster": edges[0]}
    return Clustered(x=torch.ones(20_000, 1), **indices)


def nested(edges):
    return Data(x=torch.ones(20_000, 1), hop_index=[edges, edges], more={"edge_index": edges})


def hetero(edges):
    return HeteroData(a={"x": torch.ones(20_000, 1)}, b={"num_nodes": 200}, a__to__b={"edge_index": edges})


@either_source
@pytest.mark.parametrize("build", [plain, nested, hetero])
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_narrow_indices_give_the_batch_of_int64_ones(hold, build, dtype):
    graphs, expected = [build(EDGES.to(dtype)) for _ in range(5)], Batch.from_data_list([build(EDGES)] * 5)
    for collate_fn in None, Batch.from_data_list:
        batch = first_batch(hold(graphs), collate_fn=collate_fn)
        torch.testing.assert_close(batch.to_dict(), expected.to_dict())
    torch.testing.assert_close(graphs[0].to_dict(), build(EDGES.to(dtype)).to_dict())


def test_other_narrow_attributes_keep_their_type():
    graph = Data(x=torch.ones(100, 1, dtype=torch.uint8), edge_index=EDGES.byte(), kind=EDGES[0].short())
    batch = first_batch([graph] * 5)
    assert (batch.x.dtype, batch.kind.dtype, batch.edge_index.max()) == (torch.uint8, torch.int16, 499)


def test_int32_is_widened_only_if_it_would_wrap():
    graphs = [Data(edge_index=EDGES.int(), num_nodes=100, part_batch=torch.tensor([0, 2**30 - 1]).int())] * 3
    batch = first_batch(graphs)
    assert (batch.edge_index.dtype, batch.part_batch[-1].item()) == (torch.int32, 3 * 2**30 - 1)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "uint64"])
def test_grid_meshes_take_any_integers(dtype):
    samples = [sample | {"grid_node_feat": np.ones((200, 1))} for sample in grid_meshes(5)]
    narrow = [{key: v.astype(dtype) if "index" in key else v for key, v in sample.items()} for sample in samples]
    torch.testing.assert_close(*(first_batch(s, GridMeshDataModule).to_dict() for s in (narrow, samples)))


@either_source
@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Data(x=torch.ones(0, 1), edge_index=EDGES), "`edge_index` of graph 0 .* its 0 nodes"),
        (Data(num_nodes=0, edge_index=EDGES), "its 0 nodes"),
        (Data(pos=torch.ones(9, 3), face=EDGES[[0, 1, 1]]), "`face` .* node 99, but its 9 nodes"),
        (Data(x=torch.ones(9, 1), edge_label_index=EDGES), "`edge_label_index` .* node 99"),
        (HeteroData(a={"num_nodes": 100}, a__to__b={"edge_index": EDGES}), "nodes that the graph does not have"),
        (Data(edge_index=EDGES * 10**10), "990,000,000,001 nodes. The limit is 10,000,000"),
        (Data(num_nodes=10**12, y=0), "The limit is 10,000,000"),
        ({"x": np.ma.masked_less([[1.0], [-9]], 0)}, "`x` of graph 0 .* masked values"),
    ],
    ids=range(8),
)
@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
def test_nodes_that_are_not_there_are_named(hold, graph, message):
    with pytest.raises(DataError, match=message):
        GraphDataModule(graphs=hold([graph] * 2), **OPTIONS).setup()


def measured(number):
    floats = {"refractive_index": torch.tensor([1.5, number]), "heat_index": number / 2, "face": torch.tensor(0.5)}
    others = {"batch_mean": torch.tensor([2.5]), "is_indexed": torch.tensor([True]), "root_index": torch.tensor([99])}
    return Data(x=torch.ones(100, 1), edge_index=EDGES, **floats, **others)


@either_source
def test_a_measurement_that_is_named_like_an_index_gets_no_offset(hold):
    graphs = list(map(measured, range(3)))
    batch = first_batch(hold(graphs))
    for key in "refractive_index", "heat_index", "face", "batch_mean", "is_indexed":
        assert torch.equal(batch[key], torch.hstack([torch.as_tensor(graph[key]) for graph in graphs]))
    assert batch.root_index.tolist() == [99, 199, 299]
    assert pickle.loads(pickle.dumps(batch))[2].refractive_index.tolist() == [1.5, 2]
    assert "__inc__" not in vars(graphs[0])


def test_nor_does_it_in_a_dict_on_an_edge_or_in_any_dataset():
    graph, values = hetero(EDGES), torch.tensor([0.5, 1.5])
    graph["a", "to", "b"].flow_index, graph["a"].more = values, {"batch_mean": values}
    (general,) = DatasetDataModule(train=[graph] * 2, **OPTIONS).train_dataloader()
    for batch in first_batch([graph] * 2), general:
        assert batch["a", "to", "b"].flow_index.tolist() == batch["a"].more["batch_mean"].tolist() == [0.5, 1.5] * 2
        assert batch["a", "to", "b"].edge_index[:, -1].tolist() == [20_099, 201]


@either_source
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("graph_index", lambda number: number),
        ("parent_index", lambda number: torch.tensor([-1, 0])),
        ("batch_id", lambda number: torch.tensor([number // 10])),
        ("refractive_index", lambda number: torch.ones(3, 1)),
    ],
)
def test_other_values_that_would_be_joined_as_indices_are_refused(hold, key, value):
    graphs = hold([Data(x=torch.ones(3, 1), **{key: value(number)}) for number in range(20)])
    with pytest.raises(DataError, match=f"For its name, the `{key}` of graph"):
        first_batch(graphs)
    with pytest.warns(UserWarning, match="began before this was refused"):
        first_batch(graphs, rules_version=1)


def test_a_subclass_says_how_its_own_indices_are_joined():
    class Own(Data):
        def __inc__(self, key, *args):
            return {"graph_index": 0, "pair_index": 9}[key] if "index" in key else 0

    batch = first_batch([Own(x=torch.ones(3, 1), graph_index=7, pair_index=torch.tensor([8]))] * 2)
    assert (batch.graph_index.tolist(), batch.pair_index.tolist()) == ([7, 7], [8, 17])


def test_a_huge_class_is_refused_and_large_targets_pass():
    graphs = random_graphs(20)
    graphs[3].y = torch.tensor([10**12])
    with pytest.raises(DataError, match=r"graph 3 .* over the limit of 1,000,000"):
        first_batch(graphs)
    for number, graph in enumerate(graphs):
        graph.y = torch.tensor([number * 10**5])
    assert first_batch(graphs).y.tolist() == list(range(0, 20 * 10**5, 10**5))


@pytest.mark.parametrize("part", ["node_labels", "edge_labels"])
def test_a_huge_tu_label_is_refused(tmp_path, part):
    tables = tu_tables()
    tables[part][4] = 10**14
    module = partial(TUGraphDataModule, name="TOY", data_dir=write_tu(tmp_path, tables), download=False)
    with pytest.raises(DataError, match=rf"TOY_{part}\.txt has labels .* \(row 5\).* The limit is"):
        module().setup()


TIMES = 1_700_000_000.0 + np.arange(60)


@either_source
@pytest.mark.parametrize(
    ("graphs", "message"),
    [
        ([{"x": TIMES[:, None]}] * 2, "`x` in `graphs` does not fit float32, which rounds"),
        ([{"x": np.ones((2, 1)), "y": time} for time in TIMES], "`y` in `graphs` does not fit float32"),
        ([Data(num_nodes=1, when=time) for time in TIMES.tolist()], "`when` in `graphs` does not fit float32"),
        ([{"x": np.ones((2, 1))}, {"x": np.full((2, 1), 1e40)}], "makes 1e.40 infinite"),
    ],
    ids=range(4),
)
def test_numbers_that_float32_spoils_are_refused(hold, graphs, message):
    with pytest.raises(DataError, match=message):
        first_batch(hold(graphs))


def test_large_numbers_pass_if_they_are_far_apart_or_stay_in_float64():
    assert first_batch([{"x": np.outer(TIMES * np.arange(60), [1])}] * 2).x.dtype == torch.float32
    assert first_batch([{"x": torch.from_numpy(TIMES)}]).x.tolist() == TIMES.tolist()


def test_a_tu_file_that_float32_spoils_is_refused(tmp_path):
    write_tu(tmp_path, tu_tables() | {"graph_attributes": TIMES})
    with pytest.raises(DataError, match=r"TOY_graph_attributes\.txt does not fit float32"):
        TUGraphDataModule(name="TOY", data_dir=tmp_path, download=False).setup()
