import pickle
import shutil
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from datamodules import DataError, ImageFolderDataModule, ImageTableDataModule, MissingDataError, OptionError
from datamodules.models import Classifier
from tests.support.cli import csv_rows, last_checkpoint, logged, run
from tests.vision.layouts import write_class_folders, write_photo
from tests.vision.tables import NAMES, write_tables


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("tables"))


def make(files, train=None, **options):
    """A table that is given as text is written to a file."""
    given = files | {"num_workers": 0} | ({} if train is None else {"path": train, "test_path": None}) | options
    for name, text in given.items():
        if isinstance(text, str) and "\n" in text:
            Path(f"{name}.csv").write_text(text)
            given[name] = f"{name}.csv"
    return ImageTableDataModule(**given)


def targets(module, name="train"):
    module.sampler = "sequential"
    module.setup()
    return torch.cat([batch[1] for batch in getattr(module, f"{name}_dataloader")()])


@pytest.mark.parametrize("form", ["csv", "csvs", "pandas", "arrow", "dataset", "dataset of paths", "parquets"])
def test_every_form_gives_the_batches_of_class_folders(form):
    root = write_class_folders(Path("photos")).absolute()
    paths = sorted(root.glob("*/*.jpg"))
    frame = pd.DataFrame(
        {"image": [f"{p.parent.name}/{p.stem}" for p in paths], "kind": [p.parent.name for p in paths]}
    )
    features = datasets.Features({"image": datasets.Image(), "kind": datasets.ClassLabel(names=list(NAMES))})
    cells = [{"bytes": p.read_bytes() if form != "dataset of paths" else None, "path": str(p)} for p in paths]
    dataset = datasets.Dataset.from_dict({"image": cells[::-1], "kind": list(frame.kind)[::-1]}, features)
    dataset = dataset.select(range(len(paths) - 1, -1, -1))
    frame.to_csv("all.csv", index=False)
    for number, rows in enumerate([range(20), range(20, len(paths))]):
        frame.iloc[rows].to_csv(f"part{number}.csv", index=False)
        dataset.select(rows).to_parquet(f"part{number}.parquet")
    forms = {"csv": "all.csv", "csvs": ["part0.csv", "part1.csv"], "parquets": "part*.parquet"}
    forms |= {"pandas": frame, "arrow": pa.table(frame)}
    common = {"data_dir": root, "image_size": 16, "num_workers": 0}
    ours, folder = ImageTableDataModule(path=forms.get(form, dataset), **common), ImageFolderDataModule(**common)
    assert (ours.task, ours.class_names) == ("multiclass", list(NAMES))
    assert ours.file_names("val") == folder.file_names("val")
    for loader in "train_dataloader", "val_dataloader":
        torch.testing.assert_close(list(getattr(ours, loader)()), list(getattr(folder, loader)()), rtol=0, atol=0)
    source = ours.opened_sources("train")[0]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(source)).read(np.array([7])), source.read(np.array([7])))


@pytest.mark.parametrize(
    ("cells", "options", "task", "names", "expected"),
    [
        ("y 10 2 2.0", {}, "multiclass", ["2", "10"], [1, 0, 0]),
        ("y 01 02 01", {}, "multiclass", ["01", "02"], [0, 1, 0]),
        ("y 1.5 2 -3", {}, "regression", ["y"], [[1.5], [2], [-3]]),
        ("y 1 2 3", {"task": "regression"}, "regression", ["y"], [[1], [2], [3]]),
        ("y b|a  a", {"label_separator": "|"}, "multilabel", ["a", "b"], [[1, 1], [0, 0], [1, 0]]),
        ("a,b 1,1 0,0 1,0", {"labels": ["b", "a"]}, "multilabel", ["b", "a"], [[1, 1], [0, 0], [0, 1]]),
        ("a,b 0,1 1,0 0,1", {"labels": ["a", "b"], "task": "multiclass"}, "multiclass", ["a", "b"], [1, 0, 1]),
    ],
)
def test_the_labels_decide_the_task(files, cells, options, task, names, expected):
    text = "".join(f"{id_},{row}\n" for id_, row in zip(["id", "000", "001.jpg", "007"], cells.split(" "), strict=True))
    module = make(files, text, val_split=0, **options)
    assert (module.task, module.class_names or module.label_names, module.num_outputs) == (task, names, len(names))
    assert module.hparams["task"] == options.get("task")
    dtype = torch.int64 if task == "multiclass" else torch.float32
    torch.testing.assert_close(targets(module), torch.tensor(expected, dtype=dtype))


def test_lists_of_class_labels_are_tags(files):
    features = datasets.Features({"id": datasets.Value("string"), "y": [datasets.ClassLabel(names=["z", "a", "m"])]})
    dataset = datasets.Dataset.from_dict({"id": ["000", "001"], "y": [[2, 0], []]}, features)
    module = make(files, dataset, val_split=0)
    assert (module.class_names, targets(module).tolist()) == (["z", "a", "m"], [[1, 0, 1], [0, 0, 0]])


@pytest.mark.parametrize(
    ("train", "options", "message"),
    [
        ("id,y\n000,a\n001,\n", {}, "row 2.*is empty"),
        ("id,y\n000,a\n,b\n", {}, "row 2.*'id'.*is empty"),
        ("000.jpg,a\n001.jpg,b\n", {}, "not with a header"),
        ("id,a,b\n000,1,0\n", {}, "Set `labels`"),
        ("id,a,b\n000,1,0\n001,-1,0\n", {"labels": ["a", "b"], "task": "multilabel"}, "row 2.*neither 0 nor 1"),
        ("id,y\n000,a b\n001,a\n", {"task": "multilabel"}, "label_separator"),
        ("id,y\n000,a\n001,b\n", {"val_path": "id,y\n002,a\n003,c\n"}, "row 2.*the class 'c'"),
        ("id,y\n000,a\n001,b\n", {"val_path": "id,y\n./001.jpg,a\n"}, "1 rows have an image that `path` has too"),
    ],
)
def test_a_wrong_table_is_refused_by_name(files, train, options, message):
    with pytest.raises((DataError, OptionError), match=message):
        make(files, train, **options).setup()


def test_missing_files_are_reported_together_or_skipped(files):
    text = "id,y\n000,0.5\n7,1.5\n001,2.5\nx/002,3.5\n"
    with pytest.raises(MissingDataError, match=r"(?s)2 of the 4 rows.*row 2: '7'.*row 4: 'x/002'"):
        make(files, text).setup()
    with pytest.warns(UserWarning, match="Skipped 2"):
        assert targets(make(files, text, val_split=0, on_bad_image="skip")).tolist() == [[0.5], [2.5]]


def test_an_id_that_fits_two_files_is_refused(files):
    for name in "1.jpg", "1.png":
        write_photo(Path("both", name))
    with pytest.raises(DataError, match=r"1\.jpg.*1\.png"):
        make(files, "id,y\n1,a\n", data_dir="both").setup()


def test_rows_that_share_an_image_or_a_group_stay_together(files):
    rows = [(f"{n:03d}{suffix}", f"p{(n + bool(suffix)) // 2}{n // 3}") for n in range(45) for suffix in ("", ".jpg")]
    frame = pd.DataFrame(rows, columns=["id", "patient"]).assign(y=["a", "b"] * 45)
    for fold in range(3):
        module = make(files, frame, group_by="patient", num_folds=3, fold=fold)
        assert set(module.file_names("train")).isdisjoint(module.file_names("val"))
        assert set(frame.patient[module.split_indices("train")]).isdisjoint(frame.patient[module.split_indices("val")])


@pytest.mark.parametrize("options", [{"labels": ["price"]}, {"labels": ["label"], "stratify_by": "price"}])
def test_numbers_are_stratified_by_quantiles(files, options):
    for seed in range(3):
        held = make(files, val_split=8, split_seed=seed, **options).split_indices("val")
        assert np.histogram(held, [0, 11, 22, 33, 45])[0].tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize("test", ["id\n1\n0\n", "id,y\n1,\n0,\n"])
def test_kaggles_test_table_is_predicted_on(files, test):
    for name in "train/0.jpg", "train/1.jpg", "test/0.jpg", "test/1.jpg":
        write_photo(Path("kaggle", name))
    module = make(files, "id,y\n0,a\n1,b\n", test_path=test, data_dir="kaggle", val_split=0)
    assert not module.has_split("test")
    assert module.file_names("predict") == [str(Path(f"kaggle/test/{n}.jpg").absolute()) for n in (1, 0)]


def test_tags_are_matched_by_name_with_other_tables_and_a_checkpoint(files):
    trained = make(files, "id,y\n000,a b\n001,c\n", val_path="id,y\n002,c\n", label_separator=" ")
    assert targets(trained, "val").tolist() == [[0, 0, 1]]
    next(iter(trained.train_dataloader()))
    other = make(files, path=None, test_path="id,y\n003,c\n004,b\n", label_separator=" ")
    other.follow_checkpoint(trained.state_dict())
    assert targets(other, "test").tolist() == [[0, 0, 1], [0, 1, 0]]


def test_a_checkpoint_after_setup_gives_the_test_table_its_task(files):
    trained = make(files, "id,y\n000,0.5\n001,2.5\n", val_split=0)
    next(iter(trained.train_dataloader()))
    other = make(files, path=None, test_path="id,y\n003,4\n004,7\n")
    other.setup("test")
    other.load_state_dict(trained.state_dict())
    assert (next(iter(other.test_dataloader()))[1].tolist(), other.class_names) == ([[4.0], [7.0]], None)


def test_copies_of_an_embedded_image_stay_together(files):
    contents = [Path(files["data_dir"], f"{n % 10:03d}.jpg").read_bytes() for n in range(30)]
    held = make(files, pa.table({"bytes": contents, "y": [0, 1] * 15}), val_split=0.3).split_indices("val")
    assert set(np.bincount(held % 10).tolist()) == {0, 3}


def test_a_regression_predicts_in_the_files_units_without_its_training_data():
    write_tables(Path("data"))
    options = "--data=ImageTableDataModule", "--data.path=data/train.csv", "--data.labels=[price,weight]"
    run("fit", *options, "--data.image_size=16", "--model.width=2", "--trainer.max_epochs=1")
    assert logged("val_mae")[0] < 20_000
    checkpoint = last_checkpoint()
    shutil.rmtree("data")
    write_photo(Path("new/a.jpg"))
    run("predict", f"--ckpt_path={checkpoint}", "--data.predict_dir=new", "--output=p.csv")
    (row,) = csv_rows("p.csv")
    assert 150_000 < float(row["price"]) < 300_000
    assert -10 < float(row["weight"]) < 30


@pytest.mark.parametrize("labels", ["tags", "label"])
def test_out_of_fold_predictions_stand_beside_the_tables_labels(files, labels):
    options = f"--data.data_dir={files['data_dir']}", f"--data.path={files['path']}", f"--data.labels={labels}"
    short = "--data.image_size=16", "--model.width=2", "--trainer.max_epochs=1", "--data.num_folds=2"
    run(
        "crossval",
        "--data=ImageTableDataModule",
        *options,
        *short,
        *["--data.label_separator= "] * (labels == "tags"),
    )
    rows = csv_rows("crossval/predictions.csv")
    assert [row["label"] for row in rows] == [row[labels] for row in csv_rows(files["path"])]
    run(
        "predict", "--ckpt_path=crossval/fold_0/final.ckpt", f"--data.predict_dir={files['data_dir']}", "--output=p.csv"
    )
    for row in rows + csv_rows("p.csv"):
        likely = " ".join(name for name in NAMES if float(row[name]) > 0.5)
        assert row["class"] == (likely if labels == "tags" else max(NAMES, key=lambda name: float(row[name])))


@pytest.mark.parametrize(
    ("cells", "task"), [([[0, 1, 1], [1, 0, 0]], "multilabel"), ([[0.25, 1.5], [2.0, -1.0]], "regression")]
)
def test_lists_of_numbers_are_columns_and_paths_are_names(files, cells, task):
    module = make(files, pd.DataFrame({"id": [Path("000.JPG"), Path("001.jpg")], "y": cells}), val_split=0)
    assert (module.task, targets(module).tolist()) == (task, cells)


def test_an_image_with_two_labels_gives_a_warning(files):
    with pytest.warns(UserWarning, match="other labels than an earlier row does, such as .*row 3"):
        make(files, "id,y\n000,a\n001,a\n000.jpg,b\n", val_split=0).setup()


class Own(Classifier):
    def __init__(self, task: str, num_outputs: int):
        super().__init__(num_outputs, (3, 16, 16), 2, task=task)


@pytest.mark.parametrize("model", [[], [f"--model={__name__}.Own"]])
def test_other_images_are_tested_and_predicted_without_the_training_table(model):
    write_tables(Path("data"))
    options = "--data=ImageTableDataModule", "--data.path=data/train.csv", "--data.image_size=16"
    run("fit", *options, *model, "--trainer.max_epochs=1")
    checkpoint = f"--ckpt_path={last_checkpoint()}"
    Path("data/train.csv").unlink()
    run("test", checkpoint, *model, "--data.test_path=data/test.csv")
    accuracy = logged("test_acc")
    run("predict", checkpoint, *model, "--data.predict_dir=data", "--output=p.csv")
    found = {Path(row["name"]).stem: row["class"] for row in csv_rows("p.csv")}
    assert accuracy == pytest.approx([np.mean([found[row["id"]] == row["label"] for row in csv_rows("data/test.csv")])])
