"""The manual's examples run, its links lead somewhere, and its generated page is current."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from docs import options
from tests.generic import recipe_files
from tests.support.cli import run
from tests.support.files import write_cifar10
from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
_REAL_FILES = (
    *(f"tables/{name}.csv" for name in ("winequality-red", "titanic", "ETTh1", "australia_tourism", "bike_sharing")),
    *("science/burgers_shock.mat", "science/eraint_uvz.nc"),
)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def with_blocks(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda page: page.name
    )


@pytest.fixture
def named_files(request, page):
    """Provide the files that the examples name."""
    text, data = page.read_text(), write_cifar10(Path("data"))
    for file in _REAL_FILES:
        if f"data/{Path(file).name}" in text:
            shutil.copy(request.getfixturevalue("real_data") / file, data)
    for folder in "camvid", "coco", "photos":
        if f'data_dir="{folder}"' in text or f'Path("{folder}")' in text:
            Path(folder).symlink_to(request.getfixturevalue("real_data") / folder)
    if page.name == "recipes.md":
        recipe_files.write_all()
    np.savez("probes.npz", **dict.fromkeys("xtu", np.linspace(0, 1, 200)[:, None]))
    with h5py.File(data / "fields.h5", "w") as file:
        file["fields"] = np.ones((40, 1, 70, 70), np.float32)
    shutil.copytree(ROOT / "configs", "configs")


@with_blocks("python")
def test_the_python_examples_run(page, named_files):
    namespace = {"__name__": __name__}
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), namespace)
    assert any(getattr(value, "__module__", "").startswith("datamodules") for value in namespace.values())


@with_blocks("yaml")
def test_the_yaml_examples_train(page, named_files, capsys):
    for config in blocks(page, "yaml"):
        Path("example.yaml").write_text(config)
        model = ["--model=tests.support.training.Recorder"] * bool(re.search("FakeData|Records", config))
        run("fit", "--config=example.yaml", "--trainer.fast_dev_run=1", *model)
        assert "train " in capsys.readouterr().out


def test_a_users_subclass_works_by_class_path_with_every_command(capsys, monkeypatch):
    page = ROOT / "docs/adding.md"
    Path("waves.py").write_text(next(block for block in blocks(page, "python") if "class Waves(" in block))
    monkeypatch.setattr(sys, "path", list(sys.path))
    for line in blocks(page, "sh")[0].splitlines():
        run(*shlex.split(line)[1:], "--data.test_split=10")
    data = "--data=waves.WavesDataModule", "--data.length=32"
    checkpoint = f"--ckpt_path={next(Path().glob('lightning_logs/*/checkpoints/*'))}"
    for command in "validate", "test", "predict":
        run(command, *data, checkpoint)
    run("prepare", *data)
    run("list", *data)
    run("bench", *data, "--seconds=0.01")
    out = capsys.readouterr().out
    for sign in "histograms.png", "test_acc", "predictions.pt", "ready", "downloads", "--data.num_workers":
        assert sign in out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower(), anchor


def test_the_options_page_is_current():
    assert options.PAGE.read_text() == options.page(), "run `python -m docs.options`"


def test_the_architecture_names_files_that_exist():
    named = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    found = {*(ROOT / "datamodules").rglob("*"), *(ROOT / "tests").rglob("*")}
    assert len(named) > 50
    assert not [name for name in named if not any(str(path).endswith(f"/{name.rstrip('/')}") for path in found)]
