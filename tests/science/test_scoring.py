"""A table's checkpoint gets the inputs that it knows, and is scored on no time that it was trained on."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

from datamodules import ArrayDataModule, DataError, OptionError, TableDataModule
from datamodules.columns.arrays import trained_times
from tests.science.support import lists_of
from tests.support.training import fit

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

ROWS = pd.DataFrame(np.random.default_rng(0).random((60, 3), np.float32), columns=["x", "z", "y"])
SALES = pd.DataFrame(
    [(day, shop, n + 0.5) for n, day in enumerate(pd.date_range("2024", periods=60)) for shop in "abc"],
    columns=["day", "shop", "y"],
)
table = partial(TableDataModule, labels="y", num_workers=0)


def saved(rows, name):
    rows.to_csv(name, index=False)
    return name


def checkpoint_of(module):
    fit(module, max_epochs=1)
    module.trainer.save_checkpoint("run.ckpt")
    return module.state_dict()


def following(state, **options):
    module = table(**options)
    module.follow_checkpoint(state)
    return module


@pytest.mark.parametrize("path", [None, ROWS[:40]], ids=["alone", "with train"])
def test_the_inputs_are_the_checkpoints(path):
    given = partial(following, checkpoint_of(table(path=ROWS[:40])), path=path, test_path=ROWS[40:])
    assert list(lists_of(given(inputs=["z", "x"]), "test")) == ["x", "z", "y"]
    for options in {"exclude": "z"}, {"inputs": "x"}:
        with pytest.raises(OptionError, match="takes the inputs 'x', 'z', but the options give 'x'"):
            given(**options).predict_dataloader()
    with pytest.raises(DataError, match="to leave the column out, train a new model"):
        given(test_path=ROWS[40:].assign(z=ROWS.z.where(ROWS.index != 45))).test_dataloader()


@pytest.mark.parametrize("windows", [{}, {"lookback": 3, "horizon": 2}], ids=["rows", "windows"])
def test_given_data_is_judged_by_the_trained_period(windows):
    state = checkpoint_of(
        table(path=SALES[SALES.y < 40], series_by="shop", val_split=0, time_by="day", inputs="shop", **windows)
    )
    first = 40 - windows.get("lookback", 0)
    for path in None, SALES, SALES[SALES.y < 20]:
        given = partial(following, state, path=path)
        assert min(lists_of(given(test_path=SALES[first < SALES.y]), "test")["y"]) == 40.5
        for option, split in ("test_path", "test"), ("val_path", "val"):
            with pytest.raises(DataError, match=f"trained on, from 2024-02-09, in a. .*`{option}`"):
                lists_of(given(**{option: SALES[first - 1 < SALES.y]}), split)
        assert len(given(test_path=SALES).predict_dataloader())
    with pytest.warns(UserWarning, match="which the train split lacks"):
        assert lists_of(following(state, test_path=SALES[SALES.shop == "a"].assign(shop="new")), "test")


def test_a_file_may_have_grown_when_a_trainer_loads_the_checkpoint():
    make = partial(table, path=saved(SALES[SALES.y < 40], "sales.csv"), series_by="shop", lookback=3, horizon=1)
    checkpoint_of(trained := make())
    saved(SALES, "sales.csv")
    later = make(test_path=SALES[SALES.y > 37])
    trained.trainer.test(trained.trainer.lightning_module, datamodule=later, ckpt_path="run.ckpt", verbose=False)
    assert len(later.split_indices("test")) == 3 * 20


def test_a_sample_of_very_many_series_stands_for_them(monkeypatch):
    monkeypatch.setattr(trained_times, "_MOST_SERIES", 2)
    state = checkpoint_of(table(path=SALES, series_by="shop", horizon=1))
    assert len(state["periods"]["series"]) == 2
    for shop in "abc":
        with pytest.raises(DataError, match="period that the checkpoint was trained on"):
            following(state, test_path=SALES[SALES.shop == shop]).test_dataloader()


def test_a_new_test_path_replaces_the_checkpoints_test_split():
    checkpoint_of(table(path=saved(ROWS[:40], "train.csv"), test_split=0.2))
    module = TableDataModule.load_from_checkpoint("run.ckpt", test_path=saved(ROWS[40:], "new.csv"))
    assert lists_of(module, "test")["x"] == ROWS.x[40:].tolist()


@pytest.mark.parametrize("kind", [TableDataModule, ArrayDataModule])
def test_a_test_path_without_labels_is_predicted_on_beside_a_cut_test(kind):
    def written(rows, name):
        if kind is TableDataModule:
            return saved(rows, f"{name}.csv")
        np.savez(name, **rows)
        return f"{name}.npz"

    make = partial(kind, path=written(ROWS[:40], "train"), labels="y", test_split=8)
    for module in (
        make(test_path=written(ROWS[40:][["x", "z"]], "new")),
        make(test_path=written(ROWS[40:], "all"), labels=None),
    ):
        assert len(cut := lists_of(module, "test")["x"]) == 8
        assert set(cut) < set(ROWS.x[:40])
        assert lists_of(module, "predict")["x"] == ROWS.x[40:].tolist()
    with pytest.raises(OptionError, match=r"`test_path` cannot apply.*it has labels"):
        make(test_path=written(ROWS[40:], "all")).setup("fit")


@pytest.mark.parametrize("columns", [["x", "z"], ["x", "z", "y"]])
def test_no_row_to_predict_on_is_dropped(columns):
    make = partial(table, path=ROWS[:40], test_path=ROWS.assign(z=ROWS.z.where(ROWS.index != 45))[40:][columns])
    with pytest.warns(UserWarning, match="`missing: drop`"):
        (module := make(missing="drop")).setup()
    predicted = lists_of(module, "predict")
    assert predicted["x"] == ROWS.x[40:].tolist()
    assert predicted["z"] == lists_of(make(missing="impute"), "predict")["z"]


def test_a_single_value_among_arrays_has_a_way_out():
    np.savez("a.npz", **ROWS, dt=0.1)
    with pytest.raises(DataError, match=r"'dt' .* single value.*`inputs`"):
        ArrayDataModule(path="a.npz", labels="y").setup()
    assert list(ArrayDataModule(path="a.npz", labels="y", inputs=["x", "z"]).input_shapes) == ["x", "z"]
