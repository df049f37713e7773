"""Windows of steps in memory are copied by one kernel, into parts of one array."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from datamodules import ArrayDataModule
from datamodules.columns.arrays.read.arrays import TimeWindows
from datamodules.columns.arrays.read.gather import Gather


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f4", "f8", "c8"])
def test_windows_of_any_size_equal_slices(dtype):
    steps = [np.random.default_rng(n).integers(0, 100, (1500, 3)).astype(dtype) for n in range(2)]
    for length in 1, 5, 16, 21, 22, 341, 342, 1400:
        count = 1500 - length - 1
        arrays = {n: TimeWindows(own, count, 2 + np.arange(length)) for n, own in enumerate(steps)}
        gather = Gather(arrays, {}, torch.float32)
        for indices in [count - 1, 0, 7, 7], []:
            for name, rows in gather(np.array(indices, np.int64)).items():
                expected = [steps[name][2 + index :][:length] for index in indices]
                assert_array_equal(rows.numpy(), np.array(expected, dtype).reshape(-1, length, 3), strict=True)
        for outside in -1, count:
            with pytest.raises(IndexError):
                gather(np.array([outside]))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda gather: pickle.loads(pickle.dumps(gather))])
def test_a_copy_reads_its_own_steps(duplicate):
    steps = np.arange(10.0)
    twin = duplicate(Gather({"u": TimeWindows(steps, 8, np.arange(3))}, {}, torch.float32))
    steps[:] = -1
    assert twin(np.array([7]))["u"].tolist() == [[7, 8, 9]]


def test_columns_are_contiguous_and_can_be_changed_one_by_one():
    arrays = {"a": np.arange(40.0), "k": np.arange(40), "b": -np.arange(40.0)}
    options = {"lookback": 4, "horizon": 2, "val_split": 0, "sampler": "sequential", "weights": {"a": 0.5}}
    inputs, labels, weights = next(iter(ArrayDataModule(arrays=arrays, **options).train_dataloader()))
    assert list(inputs) == ["a", "k", "b"]
    assert all(rows.is_contiguous() for part in (inputs, labels) for rows in part.values())
    assert torch.equal(weights["a"], torch.full_like(labels["a"], 0.5))
    factor = torch.ones((), requires_grad=True)
    loss = (inputs["b"] * factor).sum()
    inputs["a"].mul_(0).add_(factor)
    loss.backward()
    assert factor.grad == -sum(n + step for n in range(35) for step in range(4))
    # A loop that keeps its labels must not keep the inputs' memory with them.
    assert labels["a"].untyped_storage().data_ptr() != inputs["a"].untyped_storage().data_ptr()
