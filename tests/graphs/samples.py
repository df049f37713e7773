"""Small random graphs, in memory and in the TU format, and a strict comparison of batches."""

import numpy as np
import torch


def random_graphs(count=60, seed=0):
    """Every seventh has no edge, and the nodes of class 1 have larger features."""
    from torch_geometric.data import Data

    generator, graphs = torch.Generator().manual_seed(seed), []
    for number in range(count):
        nodes, edges, label = 2 + number % 5, number % 7, number % 3
        graphs.append(
            Data(
                x=torch.rand(nodes, 3, generator=generator) + (label == 1),
                edge_index=torch.randint(nodes, (2, edges), generator=generator),
                edge_attr=torch.rand(edges, 2, generator=generator),
                y=torch.tensor([label]),
            )
        )
    return graphs


def grid_meshes(count=60):
    rng, samples = np.random.default_rng(0), []
    for number in range(count):
        nodes = {"grid": 6 + number % 3, "mesh": 2 + number % 2}
        sample = {f"{name}_node_feat": rng.random((size, 1, 3)) for name, size in nodes.items()}
        for start, end, edges in ("grid", "mesh", 5), ("mesh", "mesh", number % 4), ("mesh", "grid", 7):
            sample[f"{start}2{end}_src_index"] = rng.integers(nodes[start], size=edges)
            sample[f"{start}2{end}_dst_index"] = rng.integers(nodes[end], size=edges)
            sample["mesh_edge_feat" if start == end else f"{start}2{end}_edge_feat"] = rng.random((edges, 1, 4))
        samples.append(sample)
    return samples


def tu_tables(count=60):
    """Unsorted edges with self-loops and repeats, two columns of node labels, and a third graph with no edge."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(3, 8, count)
    firsts = np.cumsum(sizes) - sizes + 1
    edges = np.concatenate([firsts[n] + rng.integers(sizes[n], size=(12 * (n != 2), 2)) for n in range(count)])
    return {
        "A": rng.permutation(edges),
        "graph_indicator": np.repeat(np.arange(count) + 1, sizes),
        "graph_labels": np.array([-1, 1, 5])[np.arange(count) % 3],
        "node_labels": rng.integers(2, 5, (sizes.sum(), 2)),
        "node_attributes": rng.normal(size=(sizes.sum(), 2)).round(4),
        "edge_labels": rng.integers(3, size=len(edges)),
        "edge_attributes": rng.integers(64, size=len(edges)) / 8,
    }


def write_tu(root, tables=None, folder="TOY/raw"):
    (root / folder).mkdir(parents=True, exist_ok=True)
    for part, table in (tables or tu_tables()).items():
        np.savetxt(root / folder / f"TOY_{part}.txt", table, "%s", ", ")
    return root


def assert_same(batch, expected):
    """Compare the class, every field with its type, and the graphs that the batches come apart into."""
    for ours, theirs in [(batch, expected), *zip(batch.to_data_list(), expected.to_data_list(), strict=True)]:
        assert type(ours) is type(theirs)
        for store, other in zip(ours.stores, theirs.stores, strict=True):
            assert set(store) - {"sample_index"} == set(other)
            for key, value in other.items():
                assert type(store[key]) is type(value), key
                if isinstance(value, torch.Tensor | dict):
                    torch.testing.assert_close(store[key], value, rtol=0, atol=0)
                else:
                    assert store[key] == value, key
