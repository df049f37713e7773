"""Version 2 of a checkpoint's `standardize`. A failure here is a broken promise, not a value to update."""

from functools import partial
from pathlib import Path

import torch

from datamodules import TableDataModule
from tests.science.support import lists_of

OPTIONS = {"time_by": "t", "series_by": "id", "lookback": 2, "horizon": 1, "val_split": 0}
doubles = partial(torch.tensor, dtype=torch.float64)
STATE = {
    "version": 2,
    "mean": {"y": doubles([[2], [8]])},
    "std": {"y": doubles([[1], [5]])},
    "series": '{"id": ["a", "b"]}',
    "pooled": doubles([[5], [22**0.5]]),
    "usual": doubles([[1], [0.5]]),
    "are_labels": torch.tensor([True]),
    "are_runs": False,
}


def test_the_same_state_is_written_and_reads_a_new_file():
    Path("train.csv").write_text("id,t,y\na,0,1\na,1,3\na,2,1\na,3,3\nb,0,3\nb,1,13\nb,2,3\nb,3,13\n")
    state = TableDataModule(path="train.csv", standardize=True, standardize_over="series", **OPTIONS).state_dict()
    own = dict(state["standardize"])
    assert own.pop("series") == STATE["series"]
    torch.testing.assert_close(own, {name: value for name, value in STATE.items() if name != "series"})

    Path("new.csv").write_text("id,t,y\nb,4,8\nb,5,18\nb,6,23\nc,4,10\nc,5,14\nc,6,20\nd,4,0\nd,5,0\nd,6,7\n")
    module = TableDataModule(test_path="new.csv")
    module.load_state_dict(state | {"standardize": STATE})
    assert lists_of(module, "test") == {"y": [3, 4, 7]}
