"""Batches of every shape that the loaders must pin and move, and a DataModule of each modality."""

from dataclasses import dataclass
from functools import partial

import torch
from torch.nn.utils.rnn import pack_sequence
from torch_geometric.data import Batch, Data, HeteroData

from tests.contract.cases import CASES
from tests.support.training import tensors_of


@dataclass(frozen=True)
class Frozen:
    values: torch.Tensor


@dataclass(frozen=True, slots=True)
class Slotted:
    values: torch.Tensor


class Movable:
    def __init__(self, values):
        self.values, self.whole = values, self

    def to(self, device):
        return Movable(self.values.to(device))


class Pinnable:
    __slots__ = ("values",)

    def __init__(self, values):
        self.values = values

    def pin_memory(self):
        return Pinnable(self.values.pin_memory())


def values_of(batch):
    return batch.values


def packed(values):
    return pack_sequence([values[:1], values[1:]], enforce_sorted=False)


def hetero(values):
    return Batch.from_data_list([HeteroData({"paper": {"x": values}})])


SHAPES = {
    "frozen dataclass": (Frozen, values_of),
    "dataclass with slots": (Slotted, values_of),
    "class with to": (Movable, values_of),
    "class with pin_memory": (Pinnable, values_of),
    "nested": (lambda values: {"a": [("text", Frozen(values))]}, lambda batch: batch["a"][0][1].values),
    "PackedSequence": (packed, lambda batch: batch.data[[1, 0, 2, 3]]),
    "sparse COO": (torch.Tensor.to_sparse, torch.Tensor.to_dense),
    "sparse CSR": (torch.Tensor.to_sparse_csr, torch.Tensor.to_dense),
    "graphs": (lambda values: Batch.from_data_list([Data(x=values)]), lambda batch: batch.x),
    "heterogeneous graphs": (hetero, lambda batch: batch["paper"].x),
}
"""How to put a matrix of four rows in a batch, and how to get it out."""

MODALITIES = {
    "images": ("CIFAR10", {}),
    "mixed images": ("Digits", {"mixup_alpha": 0.4, "cutmix_alpha": 1.0}),
    "images for the device": ("Digits", {"augment_on_device": True, "mixup_alpha": 0.4, "cutout": 2}),
    "photos": ("ImageFolder", {}),
    "GPT": ("GPT", {}),
    "BERT": ("BERT", {}),
    "science": ("Table", {"standardize": True}),
    "graphs": ("Graph", {}),
    "Dataset": ("Dataset", {"train_transform": None}),
}


def modality(name, root):
    """Write a modality's files, and return what makes its DataModule."""
    case, options = MODALITIES[name]
    return partial(CASES[case](root), cache_dir=root / "cache", batch_size=16, seed=0, num_workers=0, **options)


def all_tensors(batch):
    return tensors_of(batch.to_dict() if isinstance(batch, Data) else batch)


def assert_same_tensors(batches, expected):
    ours, theirs = ([all_tensors(batch) for batch in each] for each in (batches, expected))
    assert theirs[0]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_device=False)
