import torch
from torch_geometric.data import Batch, Data

from datamodules.loader.tensors import call_on_tensors


def test_pinning_reaches_the_tensors_inside_a_graph(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self + 1)
    graphs = Batch.from_data_list([Data(x=torch.zeros(2, 1))])
    pinned = call_on_tensors({"a": (torch.zeros(1), "text"), "b": graphs}, "pin_memory")
    assert pinned["a"] == (1, "text")
    assert pinned["b"].x.tolist() == [[1], [1]]
