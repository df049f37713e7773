"""`list`, `inspect` and `bench`."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from datamodules import BaseDataModule, Source
from datamodules.commands.bench import Trial, recommended
from datamodules.commands.class_paths import public_modules
from datamodules.commands.inspect import _inspect
from datamodules.inspection.scans import Moments
from tests.contract.cases import CASES
from tests.support.cli import run
from tests.support.files import write_cifar10
from tests.vision.layouts import write_photo, write_splits


def inspected(*args, fails=False):
    if fails:
        with pytest.raises(SystemExit, match="error: the data has"):
            run("inspect", *args)
    else:
        run("inspect", *args)
    report = json.loads(Path("inspection/report.json").read_text())
    assert report["passed"] != fails
    return report


def names(members):
    return [(member["split"], Path(member["sample"]).name) for member in members]


def test_a_planted_photograph_and_a_cut_off_file_are_named_after_all_is_written(capsys):
    root = write_splits(Path("data"), ["train", "val"])
    Image.open(root / "train/ant/train_0.jpg").save(root / "val/bee/planted $x$.png")
    shutil.copy(root / "train/bee/train_1.jpg", root / "train/bee/twice.jpg")
    os.truncate(write_photo(root / "train/cow/cut\x1b.jpg", size=(300, 300)), 2000)
    write_photo(root / "train/$\\rare$/only.jpg")
    report = inspected("--data=ImageFolderDataModule", "--data.image_size=16", "--data.cache=true", fails=True)
    assert report["leaks"]["count"] == 0
    assert re.search(r"look the same .*/train_0\.jpg and .*/planted", report["notes"][0])
    assert list(map(names, report["repeats"]["listed"])) == [[("train", "train_1.jpg"), ("train", "twice.jpg")]]
    assert names(report["unreadable"]["listed"]) == [("train", "cut\x1b.jpg")]
    assert report["missing_classes"]["listed"] == [{"split": "val", "class": "$\\rare$"}]
    assert [Image.open(path).format for path in report["pictures"]] == ["PNG", "PNG"]
    out = capsys.readouterr().out
    assert "planted $x$.png. If those" in out
    assert "cut\\x1b.jpg (train): image file is truncated" in out


def test_clean_data_passes_with_numpys_statistics_as_json(capsys):
    from datamodules import CIFAR10DataModule

    report = inspected("--data=CIFAR10DataModule", f"--data.data_dir={write_cifar10(Path('data'))}", "--json")
    assert json.loads(capsys.readouterr().out) == report
    (train,) = CIFAR10DataModule().splits_named("train")
    pixels, measured = train.source.pixels[train.indices] / 255, report["splits"]["train"]
    assert measured["statistics"]["pixels"]["mean"] == pytest.approx(pixels.mean((0, 2, 3)))
    assert measured["statistics"]["pixels"]["std"] == pytest.approx(pixels.std((0, 2, 3)))
    assert (measured["class_counts"], report["surplus_samples"]) == ([18] * 10, 0)


def test_the_wine_tables_repeated_rows_are_found(real_data):
    options = "--data=TableDataModule", f"--data.path={real_data}/tables/winequality-red.csv", "--data.labels=[quality]"
    assert inspected(*options)["repeats"]["count"] == 220
    assert inspected(*options, "--data.group_repeats=false", fails=True)["surplus_samples"] == 1599 - 1359


def test_non_finite_values_are_named_and_left_out_of_the_mean():
    values = np.arange(40.0)[:, None]
    values[7], values[9] = np.nan, np.inf
    np.savez("a.npz", x=values, y=np.arange(40.0)[:, None])
    options = "--data.path=a.npz", "--data.labels=[y]", "--data.val_split=0", "--data.missing=keep"
    report = inspected("--data=ArrayDataModule", *options)
    assert [(f["sample"].split()[1], f["in"]) for f in report["non_finite"]["listed"]] == [("7", "x"), ("9", "x")]
    assert report["splits"]["train"]["statistics"]["x"]["mean"] == pytest.approx([(780 - 16) / 38])


def test_only_a_long_document_in_two_splits_is_a_leak():
    documents = [f"Document {number} goes on. " * 12 for number in range(20)]
    options = "--data=GPTDataModule", "--data.corpora=[a.txt]", "--data.splits=[1,1,0]", "--data.seq_length=16"
    Path("a.txt").write_text("\n\n".join(["Amen.", *documents, "Amen."]))
    assert inspected(*options)["repeats"]["count"] == 1
    Path("a.txt").write_text("\n\n".join([*documents, documents[3]]))
    (leak,) = inspected(*options, "--data.group_repeats=false", fails=True)["leaks"]["listed"]
    assert [member["sample"] for member in leak] == ["document 3 of a.txt", "document 20 of a.txt"]


def test_a_datasets_exception_is_a_finding():
    train = '{"class_path": "tests.support.datasets.Faulty", "init_args": {"fault": "raise"}}'
    (finding,) = inspected("--data=DatasetDataModule", f"--data.train={train}", fails=True)["unreadable"]["listed"]
    assert (finding["sample"], finding["reason"]) == ("sample 17 of `train`", "'bad row'")


class Stamped(Source):
    """Each sample has a number of its own, which hides that the last one repeats the first."""

    def __len__(self):
        return 6

    def read(self, indices):
        return np.stack([indices % 5, indices], 1).astype(np.float32)

    def compared_sample(self, index):
        return np.array(index % 5)

    def shown_sample(self, sample):
        return sample[0].expand(1, 4, 4), 0


class StampedDataModule(BaseDataModule):
    def open_source(self, name):
        return Stamped() if name == "train" else None


def test_a_users_source_chooses_what_is_compared_and_drawn():
    report = inspected(f"--data={__name__}.StampedDataModule", "--data.val_split=0")
    assert list(map(names, report["repeats"]["listed"])) == [[("train", "sample 0"), ("train", "sample 5")]]
    assert report["pictures"] == ["inspection/samples.png"]


DRAWN = {
    "HDF5Image": "samples",
    "Dataset": "histograms",
    "BERT": "samples",
    "T5": "samples",
    "Table": "histograms",
    "Collocation": "histograms",
    "Graph": "sizes",
    "GridMesh": "sizes",
}


@pytest.mark.parametrize("family", DRAWN)
@pytest.mark.sampled
def test_each_family_is_drawn(family, tmp_path):
    case = next(make for name, make in CASES.items() if name.partition(" ")[0] == family)
    report = _inspect(case(tmp_path)(), tmp_path / "out")
    assert (report.notes, report.unreadable.count) == ([], 0)
    assert np.asarray(Image.open(tmp_path / f"out/{DRAWN[family]}.png")).std() > 10


@pytest.mark.slow
def test_a_combined_module_is_inspected_and_benched_by_part(capsys):
    part = {"class_path": "datamodules.DigitsDataModule", "init_args": {"max_samples": 30}}
    data = {"class_path": "datamodules.CombinedDataModule", "init_args": {"modules": {"../a": part}}}
    Path("both.yaml").write_text(yaml.safe_dump({"data": data}))
    assert inspected("--config=both.yaml")["parts"]["../a"]["pictures"][0] == "inspection/___a/classes.png"
    run("bench", "--config=both.yaml", "--seconds=0.01")
    assert "use: --data.num_workers" in capsys.readouterr().out


def test_moments_merge_without_losing_a_small_spread():
    values = 1e9 + np.random.default_rng(0).normal(size=(2, 1000))
    assert (Moments.of(values[:, :300]) + Moments.of(values[:, 300:])).std == pytest.approx(values.std(axis=1))


def test_list_has_every_module_and_reads_no_file(capsys):
    run("list")
    rows = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines()[1:]}
    assert rows.keys() == {kind.__name__ for kind in public_modules()}
    assert rows["CIFAR100DataModule"] == ["50,000", "-", "10,000", "100", "yes"]
    assert rows["ImageNetDataModule"] == ["1,281,167", "50,000", "-", "1,000", "no"]
    assert not os.listdir()
    run("list", "--data=DigitsDataModule", "--data.test_split=97")
    assert capsys.readouterr().out.split()[-6:] == ["DigitsDataModule", "1,520", "180", "97", "10", "no"]


@pytest.mark.slow
def test_bench_ends_with_options_that_work_and_offers_no_threads_for_users_code(capsys, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    run("bench", "--data=DigitsDataModule", "--seconds=0.01")
    out = capsys.readouterr().out
    assert re.findall(r"^(none|\d \w+) .* ms .* MB$", out, re.M) == [
        "none",
        "1 thread",
        "2 threads",
        "1 process",
        "2 processes",
    ]
    run("list", "--data=DigitsDataModule", *out.rpartition("use: ")[2].split())
    run("bench", "--data=DatasetDataModule", "--data.train=tests.support.datasets.Numbers", "--seconds=0.01")
    assert "thread" not in capsys.readouterr().out


def test_the_fewest_workers_about_as_fast_as_any_are_recommended():
    rates = {(0, "process"): 50, (2, "process"): 99, (2, "thread"): 96, (4, "thread"): 100}
    assert recommended([Trial(*setting, rate, 0, 0) for setting, rate in rates.items()])[:2] == (2, "thread")
