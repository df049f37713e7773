"""The splits of data with copies, and what a state keeps of them. A failure here is a broken promise."""

import numpy as np
import pytest

from datamodules import ArrayDataModule

X = np.array([*range(24), 0, 1, 2, 3, 3, 7], float)


def arrays(**options):
    return ArrayDataModule(arrays={"x": X, "y": X % 2}, labels="y", stratify_by="y", batch_size=4, **options)


def test_the_cuts():
    assert arrays(val_split=8).split_indices("val").tolist() == [0, 4, 13, 15, 17, 20, 22, 24]
    assert arrays(num_folds=3, fold=1).split_indices("val").tolist() == [2, 7, 8, 10, 11, 13, 14, 23, 26, 29]


def test_the_state_lists_what_left_train():
    np.savez("test.npz", x=[3.0, 50, 51], y=[1.0, 0, 1])
    with pytest.warns(UserWarning, match="^3 train samples"):
        next(iter((module := arrays(test_path="test.npz")).train_dataloader()))
    state = module.state_dict()
    assert state["left_train"] == {"samples": 30, "indices": [3, 27, 28], "compared": ["train", "test"]}
    assert state["default_group_repeats"] is True
    assert state["trained_samples"]["digests"][:24] == "em161KwHQo/SRZwQV/XpuSce"


def test_a_state_of_version_1_keeps_the_split_that_parted_copies():
    next(iter((old := arrays(val_split=8, group_repeats=False)).train_dataloader()))
    newer = "default_", "trained_version", "options"
    module = arrays(val_split=8)
    module.setup()
    module.load_state_dict({name: value for name, value in old.state_dict().items() if not name.startswith(newer)})
    val = module.split_indices("val").tolist()
    assert val == old.split_indices("val").tolist() != arrays(val_split=8).split_indices("val").tolist()
