"""A column that only numbers or names the rows needs a decision, and `id_column` names them everywhere."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import datamodules as dm
from tests.science.support import lists_of, table_of
from tests.support.cli import csv_rows, last_run, run
from tests.vision.shards import jpeg, write_tar

pytestmark = pytest.mark.filterwarnings("error::UserWarning:datamodules")

RNG, COUNT = np.random.default_rng(0), 320
NOISE = {"noise": RNG.normal(size=COUNT), "y": np.repeat(["a", "b"], COUNT // 2)}
SPARSE = np.sort(RNG.choice(10**5, COUNT, replace=False))
IDS = [f"{7 * n:04d}" for n in range(12)]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", SPARSE),
        ("PassengerId", SPARSE),
        ("order_no", SPARSE),
        ("Unnamed: 0", np.arange(COUNT) % 40),
        ("n", np.arange(COUNT)),
        ("case", RNG.permutation(COUNT) + 1),
        ("customer", np.arange(COUNT) + 5001),
        ("who", [f"user {n}" for n in SPARSE]),
        ("postcode", ["01067", "10115"] * (COUNT // 2)),
    ],
)
def test_a_column_that_is_no_measurement_needs_a_decision(name, values):
    with pytest.raises(dm.DataError, match=f"'{name}'.*`id_column` or `exclude`.*`inputs`"):
        table_of({name: values} | NOISE, labels="y").setup()


@pytest.mark.parametrize("values", [SPARSE, [f"user {n}" for n in SPARSE]], ids=["numbers", "names"])
def test_each_way_out_works(values):
    columns = {"id": values} | NOISE
    for way, inputs in ("id_column", ["noise"]), ("exclude", ["noise"]), ("inputs", ["id"]):
        assert list(table_of(columns, labels="y", **{way: "id"}).input_shapes) == inputs
    with pytest.warns(UserWarning, match="let pass"):
        assert "id" in table_of(columns, labels="y", rules_version=1).input_shapes


def test_measurements_coordinates_and_codes_that_repeat_are_ordinary():
    columns = {"population": SPARSE, "reynolds_number": SPARSE, "acid": SPARSE, "x": np.arange(COUNT)}
    columns |= {"store_id": SPARSE % 9, "row": np.arange(COUNT) // 16, "index": SPARSE / 8}
    assert list(table_of(columns | NOISE, labels="y").input_shapes) == [*columns, "noise"]
    assert "year" in table_of({"year": range(1900, 2020), "rain": NOISE["noise"][:120]}).input_shapes
    assert "depth" in table_of({"depth": range(COUNT), "y": NOISE["noise"]}, labels="y").input_shapes


def test_ids_join_the_one_error():
    with pytest.raises(dm.DataError, match="Several columns") as error:
        table_of({"id": SPARSE, "size": [None, *SPARSE[1:]], "who": [f"u{n}" for n in SPARSE]} | NOISE).setup()
    assert [line.split("'")[1] for line in str(error.value).splitlines()[1:]] == ["size", "id", "who"]


@pytest.fixture
def rows():
    frame = pd.DataFrame({"key": IDS, "size": np.arange(12) / 4, "label": ["a", "b"] * 6})
    frame = frame.assign(text=[f"note {n}" for n in range(12)], image=[f"{n}.jpg" for n in range(12)])
    files = {f"{n}.jpg": jpeg(n) for n in range(12)}
    files |= {f"{n}.json": json.dumps({"key": IDS[n]}).encode() for n in range(12)}
    for name, content in files.items():
        (folder := Path("data", "ab"[int(name.split(".")[0]) // 6])).mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        Path(name).write_bytes(content)
    write_tar(Path("rows.tar"), files | {f"{n}.cls": str(n % 2) for n in range(12)})
    frame.to_csv("rows.csv", index=False)
    frame[["key", "text", "label"]].rename(columns={"text": "note", "label": "kind"}).to_csv("texts.csv", index=False)
    frame[["key", "image", "label"]].rename(columns={"label": "kind"}).to_csv("images.csv", index=False)
    np.savez("rows.npz", key=IDS, size=frame["size"], label=frame["label"].tolist())


@pytest.mark.usefixtures("rows")
@pytest.mark.parametrize(
    "make",
    [
        lambda: dm.TableDataModule(path="rows.csv", labels="label", exclude=["text", "image"], id_column="Key"),
        lambda: dm.ArrayDataModule(path="rows.npz", labels="label", id_column="key"),
        lambda: dm.TextClassificationDataModule(path="texts.csv", labels="kind", id_column="key"),
        lambda: dm.ImageTableDataModule(path="images.csv", data_dir=".", id_column="key"),
        lambda: dm.WebDatasetDataModule(path="rows.tar", id_column="json.key"),
        lambda: dm.RecordsDataModule(path="rows.csv", columns={"facts": dm.TableColumns("size")}, id_column="key"),
        lambda: dm.RecordsDataModule(path="data", columns={"image": dm.ImageColumn()}, id_column="json.key"),
    ],
)
def test_every_container_keeps_the_text_of_its_ids(make):
    module = make()
    assert sorted(module.splits_named("train")[0].source.row_ids.values) == IDS
    assert module.class_names in (["a", "b"], ["0", "1"])


@pytest.mark.usefixtures("rows")
@pytest.mark.parametrize(
    "data",
    [
        ["--data=TableDataModule", "--data.path=rows.csv", "--data.labels=label", "--data.exclude=[text,image]"],
        ["--data=ImageTableDataModule", "--data.path=images.csv", "--data.data_dir=.", "--data.image_size=8"],
    ],
)
def test_every_file_of_predictions_has_the_ids(data):
    run(
        "crossval", *data, "--data.id_column=key", "--data.num_folds=2", "--data.num_workers=0", "--trainer.max_steps=1"
    )
    assert [(row["name"], row["key"]) for row in csv_rows("crossval/predictions.csv")] == list(
        zip(IDS, IDS, strict=True)
    )
    Path("new.jpg").write_bytes(jpeg(99))
    Path("new.csv").write_text("key,size,image\n00501,9,new.jpg\n")
    run("predict", "--ckpt_path=crossval/fold_0/final.ckpt", "--data.test_path=new.csv", "--output=p.csv")
    assert csv_rows("p.csv")[0]["key"] == torch.load(last_run() / "predictions.pt")["ids"][0] == "00501"


def test_messages_name_a_row_by_its_id():
    with pytest.raises(dm.DataError, match=r"row 2 \(line 3\), key '007', column 'x': the cell is empty"):
        table_of({"key": ["006", "007"], "x": [1, None]}, id_column="key").setup()
    module = table_of({"key": ["006", "007", ""], "x": [None, 1, 2]}, id_column="key", missing="impute")
    names = list(map(module.splits_named("train")[0].source.describe, (1, 2)))
    assert names == ["sample 1 of table.csv, key '007'", "sample 2 of table.csv"]


def test_a_window_has_the_id_of_its_last_input():
    columns = {"key": IDS[::-1], "day": pd.date_range("2024", periods=12)[::-1], "v": np.arange(12)[::-1] + 0.5}
    module = table_of(columns, id_column="key", time_by="day", lookback=3, horizon=1)
    lasts = lists_of(module)["v"]
    assert len(lasts) == 9
    assert module.splits_named("train")[0].source.row_ids.values[:9].tolist() == [IDS[int(v) - 1] for v in lasts]


@pytest.mark.usefixtures("rows")
def test_it_is_never_an_input_and_only_train_needs_it():
    for module in (
        dm.TableDataModule(path="rows.csv", inputs=["key", "size"], id_column="key"),
        dm.TextClassificationDataModule(path="rows.csv", text_columns="key", id_column="key"),
    ):
        with pytest.raises(dm.OptionError, match="`id_column` names 'key', which is an input"):
            module.setup()
    with pytest.raises(dm.DataError, match="`id_column` names 'nope'"):
        dm.TextClassificationDataModule(path="rows.csv", id_column="nope").setup()
    module = dm.TableDataModule(path="rows.csv", inputs="size", id_column="key", test_path=pd.DataFrame({"size": [9]}))
    assert lists_of(module, "test") == {"size": [9]}


def test_only_the_new_rows_of_a_checkpoint_may_have_ids():
    trained = dm.TableDataModule(path=(old := pd.DataFrame(NOISE)), labels="y")
    next(iter(trained.train_dataloader()))
    new = pd.DataFrame({"id": IDS, "noise": 0.5})
    data = dm.TableDataModule(path=old, labels="y", test_path=new, id_column="id")
    data.load_state_dict(trained.state_dict())
    assert list(data.splits_named("predict")[0].source.row_ids.values) == IDS
    data = dm.TableDataModule(path=old, labels="y", test_path=new, id_column="key")
    data.load_state_dict(trained.state_dict())
    with pytest.raises(dm.DataError, match="`id_column` names 'key'"):
        data.predict_dataloader()
