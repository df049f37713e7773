"""A restart notices other data in any Dataset that holds its samples."""

import shutil
from dataclasses import dataclass

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

from datamodules import DataError, DatasetDataModule


class Holder(Dataset):
    def __init__(self, content, length=300):
        self.content, self._length = content, length

    def __len__(self):
        return self._length

    def __getitem__(self, index):
        return index


@dataclass
class Record:
    value: int


class Opaque:
    pass


def table(values):
    return datasets.Dataset.from_dict({"x": values})


KINDS = {
    "numbers": list,
    "array": np.array,
    "tensor": torch.tensor,
    "pairs": lambda values: [(torch.tensor([value]), 0) for value in values],
    "dicts": lambda values: [{"ids": [1, value], "tags": {"a", "b"}, "other": Opaque()} for value in values],
    "texts": lambda values: [f"{value} and/or more" for value in values],
    "images": lambda values: [Image.new("I", (2, 2), value) for value in values],
    "dataclasses": lambda values: list(map(Record, values)),
    "hugging face": table,
    "hugging face, reordered": lambda values: table(sorted(values)).select(np.argsort(np.argsort(values))),
    "hugging face, random": lambda values: table(values).with_transform(lambda rows: {"x": torch.rand(len(rows["x"]))}),
    "subset": lambda values: Subset(list(values), range(300)),
    "joined": lambda values: ConcatDataset([values[:100], values[100:]]),
    "held list": lambda values: Holder([{"x": value} for value in values]),
    "held columns": lambda values: Holder({"input_ids": [[value] for value in values]}),
    "held frame": lambda values: Holder(pd.DataFrame({"x": values, "y": "a"})),
    "held table": lambda values: Holder(table(values)),
    "held dataset": lambda values: Holder(TensorDataset(torch.tensor(values))),
}


def make(data):
    return DatasetDataModule(train=data, collate_fn=len, batch_size=8, num_workers=0)


def resume(saved_on, data):
    first, second = make(saved_on), make(data)
    next(iter(first.train_dataloader()))
    second.load_state_dict(first.state_dict())
    return len(list(second.train_dataloader()))


@pytest.mark.filterwarnings("error:.*digest")
@pytest.mark.parametrize("kind", KINDS)
def test_two_swapped_samples_stop_a_restart_and_an_equal_copy_does_not(kind):
    build, swapped = KINDS[kind], [*range(200), 201, 200, *range(202, 300)]
    assert resume(build([*range(300)]), build([*range(300)])) == 33
    with pytest.raises(DataError, match="training data differs"):
        resume(build([*range(300)]), build(swapped))


def test_another_kind_of_dataset_stops_a_restart():
    with pytest.raises(DataError, match="training data differs"):
        resume(TensorDataset(torch.arange(300)), [*range(1, 301)])


def test_data_that_has_moved_is_the_same_data(tmp_path):
    table([*range(300)]).save_to_disk("here")
    shutil.copytree("here", "there")
    assert resume(datasets.load_from_disk("here"), datasets.load_from_disk("there")) == 33
    assert resume(*([(f"/{root}/a b/{n}.jpg", 0) for n in range(300)] for root in ("here", "there"))) == 33


def test_a_cache_that_fills_does_not_stop_a_restart():
    assert resume(Holder([1, *[None] * 299]), Holder([None] * 300)) == 33
