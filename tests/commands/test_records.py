"""Every command on a RecordsDataModule, from a YAML file."""

import io
import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import LightningModule
from PIL import Image

from datamodules import FileColumn
from datamodules.commands.data_parser import DataParser
from datamodules.storage.outputs import writing
from tests.support.cli import csv_rows, last_checkpoint, last_run, run

ROWS, COLOURS = 24, {"red": (200, 30, 30), "blue": (30, 30, 200)}
FIT = "--config=records.yaml", f"--model={__name__}.Model", "--trainer.max_steps=2"


def load_array(content: bytes):
    return np.load(io.BytesIO(content))


class Notes(FileColumn):
    """Numbers in a CSV file, less their mean on train."""

    suffixes = (".csv",)

    def read(self, content):
        return np.array([len(content)], np.float32)

    def fit(self, samples):
        return float(np.mean(list(samples)))

    def batch(self, samples, keys, training):
        return torch.from_numpy(np.stack(samples)) - self.fitted


class Model(LightningModule):
    def __init__(self, num_classes: int):
        super().__init__()
        self.head = torch.nn.Linear(3, num_classes)

    def forward(self, batch):
        assert batch["volume"].shape[1:] == (4, 5, 6)
        assert len(batch["caption"]["input_ids"]) == len(batch["notes"]) == len(batch["facts"]["age"])
        return self.head(batch["image"].mean((2, 3)))

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch), batch["labels"])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), batch_size=len(batch["labels"]))

    test_step = validation_step

    def predict_step(self, batch):
        return self(batch).softmax(1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def caption(row):
    return f"A {[*COLOURS][row % 2]} square, which is " + "very " * row + "plain."


def write_table(name, rows):
    lines = [f'{n}.png,"{caption(n)}",{n}.npy,{n}.csv,{20 + n},{[*COLOURS][n % 2]}' for n in rows]
    Path(name).write_text("\n".join(["file,caption,scan,notes,age,label", *lines]))


def column(kind, name, **options):
    return {"class_path": kind, "init_args": {"name": name, **options}}


@pytest.fixture(autouse=True)
def config():
    Path("data").mkdir()
    for row in range(ROWS):
        random = np.random.default_rng(row)
        pixels = random.integers(0, 50, (20, 24, 3)) + COLOURS[[*COLOURS][row % 2]]
        Image.fromarray(pixels.astype(np.uint8)).save(f"data/{row}.png")
        np.save(f"data/{row}.npy", random.integers(-500, 500, (4, 5, 6), np.int16))
        Path(f"data/{row}.csv").write_text("1," * (row + 1))
    write_table("train.csv", range(18))
    write_table("test.csv", range(18, ROWS))
    columns = {
        "caption": column("TextColumn", "caption"),
        "image": column("ImageColumn", "file", image_size=16, cache=True),
        "volume": column("FileColumn", "scan", decode=f"{__name__}.load_array"),
        "notes": column(f"{__name__}.Notes", "notes"),
        "facts": {"class_path": "TableColumns", "init_args": {"names": ["age"], "standardize": True}},
    }
    options = {"path": "train.csv", "test_path": "test.csv", "columns": columns, "batch_size": 4, "num_workers": 0}
    data = {"class_path": "RecordsDataModule", "init_args": options}
    Path("records.yaml").write_text(yaml.safe_dump({"data": data}, sort_keys=False))


def report():
    return json.loads(Path("inspection/report.json").read_text())


def test_a_run_is_tested_and_predicted_on_from_its_config_and_checkpoint(capsys):
    run("fit", *FIT)
    saved = f"--config={last_run()}/config.yaml", f"--ckpt_path={last_checkpoint()}"
    assert "--config lightning_logs/version_0/config.yaml" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="--config"):
        run("test", saved[1])
    run("test", *saved)
    Path("train.csv").unlink()
    run("predict", *saved, "--output=p.csv")
    files = [str(Path(f"data/{row}.png").absolute()) for row in range(18, ROWS)]
    predicted = torch.load(last_run() / "predictions.pt")
    assert predicted["files"] == [row["name"] for row in csv_rows("p.csv")] == files
    assert [float(row["red"]) for row in csv_rows("p.csv")] == pytest.approx(predicted["predictions"][:, 1].tolist())


def test_fit_says_that_it_needs_a_model():
    with pytest.raises(SystemExit, match=r"RecordsDataModule has no default model.*`--model`"):
        run("fit", FIT[0])


def test_crossval_puts_each_rows_label_beside_its_prediction():
    run("crossval", *FIT, "--data.num_folds=2")
    rows = csv_rows("crossval/predictions.csv")
    assert [(Path(r["name"]).name, r["label"]) for r in rows] == [(f"{n}.png", [*COLOURS][n % 2]) for n in range(18)]


def test_list_prepare_bench_and_help(capsys, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    run("list", FIT[0], "--data.val_split=4")
    assert capsys.readouterr().out.split()[-6:] == ["RecordsDataModule", "14", "4", "6", "2", "no"]
    run("prepare", FIT[0], "--data.cache_dir=cache")
    assert {"images", "text"} <= {path.name for path in Path("cache").iterdir()}
    run("bench", FIT[0], "--seconds=0.01")
    assert "1 process" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        run("fit", "--data.help", "RecordsDataModule")
    assert "--data.columns" in capsys.readouterr().out


def test_no_output_replaces_a_file_of_any_column():
    run("fit", *FIT)
    Path("data/20.csv").unlink()
    with writing(Path("data/20.csv"), "--output") as unfinished:
        unfinished.write_text("1,2")
    with pytest.raises(SystemExit, match=r"20\.csv, which the data is read from"):
        run("predict", *FIT, f"--ckpt_path={last_checkpoint()}", "--output=data/20.csv")
    assert Path("data/20.csv").read_text() == "1,2"


def test_inspect_measures_and_draws_every_column(capsys):
    run("inspect", FIT[0], "--data.val_split=4")
    test = report()["splits"]["test"]
    volumes = np.stack([np.load(f"data/{row}.npy") for row in range(18, ROWS)])
    pixels = np.stack([Image.open(f"data/{row}.png") for row in range(18, ROWS)]) / 255
    assert test["statistics"]["volume"]["std"] == pytest.approx([volumes.std()])
    assert test["statistics"]["image: pixels"]["mean"] == pytest.approx(pixels.mean((0, 1, 2)))
    assert 0 <= test["column_tokens"]["caption"]["longest"] - len(caption(ROWS - 1)) <= 2  # Its special tokens.
    assert test["statistics"]["facts: age"]["mean"] == pytest.approx([20 + 20.5])
    assert "caption: tokens" in capsys.readouterr().out
    drawn = "classes lengths_caption samples_caption samples_image histograms_volume histograms_notes histograms_facts"
    assert {Path(path).stem for path in report()["pictures"]} == set(drawn.split())
    assert all(np.asarray(Image.open(path)).std() > 10 for path in report()["pictures"])


def test_inspect_names_each_bad_file_and_finds_a_leak_under_another_caption():
    for suffix in "png", "npy", "csv":
        shutil.copy(f"data/3.{suffix}", f"data/19.{suffix}")
    for name in "5.png", "5.npy", "6.npy":
        Path("data", name).write_text("damaged")
    np.save("data/7.npy", np.full((4, 5, 6), np.nan))
    with pytest.raises(SystemExit, match="error: the data has"):
        run("inspect", FIT[0], "--data.val_split=0", "--data.group_repeats=false")

    def named(findings):
        return [Path(finding["sample"]).name for finding in findings]

    assert named(report()["unreadable"]["listed"]) == ["5.png", "5.npy", "6.npy"]
    assert named(report()["non_finite"]["listed"]) == ["7.npy"]
    assert list(map(named, report()["leaks"]["listed"])) == [["3.png", "19.png"]]
    assert not report()["notes"]


@pytest.mark.parametrize(
    ("wrong", "advice"),
    [("{class_path: ImageColum}", "`ImageColumn`"), (column("ImageColumn", "a", size=3), "`image_size`")],
)
def test_a_mistyped_column_or_option_gets_advice(wrong, advice, capsys):
    with pytest.raises(SystemExit):
        run("list", "--data=RecordsDataModule", f"--data.columns={{a: {wrong}}}")
    assert f"Did you mean {advice}" in capsys.readouterr().err


def test_a_command_keeps_the_order_of_the_columns_and_changes_one_option():
    module, _ = DataParser("list", "").parse([FIT[0], "--data.columns.image.image_size=8"])
    assert list(module.columns) == ["caption", "image", "volume", "notes", "facts"]
    assert (module.columns["image"].name, module.columns["image"].image_size) == ("file", 8)


@pytest.mark.parametrize("container", ["folders", "shards"])
def test_inspect_takes_any_container_and_a_shared_caption_is_no_leak(container):
    with tarfile.open("rows.tar", "w") as shard:
        for row in range(8):
            (folder := Path("folders", "ab"[row % 2])).mkdir(parents=True, exist_ok=True)
            shutil.copy(f"data/{row}.png", folder)
            (folder / f"{row}.txt").write_text("A square.")
            for suffix in "png", "txt":
                shard.add(folder / f"{row}.{suffix}", f"{row}.{suffix}")
    columns = {"image": column("ImageColumn", None, image_size=16), "a/b": column("TextColumn", "txt")}
    path = "folders" if container == "folders" else "rows.tar"
    run(
        "inspect",
        "--data=RecordsDataModule",
        f"--data.path={path}",
        f"--data.columns={json.dumps(columns)}",
        "--data.val_split=2",
    )
    assert (report()["surplus_samples"], report()["notes"]) == (0, [])
    assert {"samples_image.png", "samples_a%2Fb.png"} <= {Path(path).name for path in report()["pictures"]}


def test_rows_of_table_columns_alone_are_equal_only_if_their_labels_are():
    Path("t.csv").write_text("x,label\n1,a\n1,b\n2,a\n2,a\n3,b\n")
    columns = "--data.columns={x: {class_path: TableColumns, init_args: {names: x}}}"
    run("inspect", "--data=RecordsDataModule", "--data.path=t.csv", columns, "--data.val_split=0")
    assert report()["surplus_samples"] == 1
