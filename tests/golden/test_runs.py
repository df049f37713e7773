"""What a checkpoint keeps of files that are runs. A failure here is a broken promise, not a value to update."""

from pathlib import Path

from datamodules import TableDataModule


def test_runs_are_named_and_remembered_alike():
    for name, text in {"a": "y\n1\n2\n4\n", "b": "y\n3\n5\n6\n"}.items():
        Path(name).mkdir()
        Path(name, "x.csv").write_bytes(text.encode())
    module = TableDataModule(path="*/x.csv", each_file="series", lookback=1, horizon=1, val_split=0)
    next(iter(module.train_dataloader()))
    state = module.state_dict()
    assert state["schema"]["name_parts"] == 2
    assert state["trained_samples"] == {"digests": "7PqO6JZBikl4oyyu", "are_all": True}
