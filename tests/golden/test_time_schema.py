"""What a checkpoint's `schema` adds for data in time. A failure here is a broken promise, not a value to update."""

from pathlib import Path

from datamodules import TableDataModule

OPTIONS = {"time_by": "day", "labels": "y", "lookback": 2, "horizon": 1, "val_split": 0, "missing": "impute"}
ADDED = {"future_inputs": ["promo"], "keeps_local": True, "flags": ["closed"]}


def test_the_same_entries_are_written_and_read_a_new_file():
    rows = [f"2021-03-{25 + n},{n}.5,{n % 2},{'1' * (n == 2)}" for n in range(6)]
    Path("train.csv").write_text("\n".join(["day,y,promo,closed", *rows]))
    module = TableDataModule(path="train.csv", future_inputs="promo", time_zone="Europe/Berlin", **OPTIONS)
    next(iter(module.train_dataloader()))
    state = module.state_dict()
    assert {name: state["schema"][name] for name in ADDED} == ADDED

    Path("new.csv").write_text("day,y,promo,closed\n2021-10-30,7.5,0,1\n2021-10-31,8.5,0,\n2021-11-01,,1,\n")
    later = TableDataModule(test_path="new.csv", predict_on="future")
    later.load_state_dict(state | {"schema": state["schema"] | ADDED})
    inputs = next(iter(later.predict_dataloader())).inputs
    assert {name: rows.ravel().tolist() for name, rows in inputs.items() if name != "y"} == {
        "promo": [0, 0, 1],
        "closed": [1, 0],
    }
