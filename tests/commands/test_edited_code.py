"""`crossval` goes on only with the code that its folds were trained with."""

import importlib
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.cli import run

FILES = {
    "own_net.py": """
        import importlib
        from own_parts.base import Base
        class Net(Base):
            def on_fit_start(self):
                importlib.import_module("own_" + "plugin")
            def never_called_here(self):
                from own_parts import lazy
    """,
    "own_parts/__init__.py": "",
    "own_parts/base.py": """
        from datamodules.models import Classifier
        from . import layers
        class Base(Classifier): pass
    """,
    "own_parts/layers.py": "",
    "own_parts/lazy.py": "",
    "own_plugin.py": "",
    "own_data.py": """
        from datamodules import DigitsDataModule
        class Data(DigitsDataModule): pass
    """,
    "own_transform.py": "def same(image): return image",
    "own_callback.py": """
        import os
        from lightning.pytorch import Callback
        class Stop(Callback):
            def on_fit_start(self, trainer, pl_module):
                if trainer.datamodule.fold == 1 and os.path.exists("stop"):
                    raise RuntimeError("stopped")
    """,
}
PLAIN = "--data=DigitsDataModule", "--data.num_folds=2", "--data.max_samples=20", "--data.num_workers=0"
SHORT = "--trainer.max_steps=1", "--model.width=2"
OWN = "--model=own_net.Net", "--data=own_data.Data", *PLAIN[1:], "--trainer.callbacks=own_callback.Stop"


@pytest.fixture(autouse=True)
def project(monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text.replace("\n        ", "\n"))
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


def crossval():
    """Run as a new process would, which has imported none of the user's modules."""
    importlib.invalidate_caches()
    try:
        run("crossval", *OWN, *SHORT, "--data.train_transform=own_transform.same")
    finally:
        for name in [name for name in sys.modules if name.startswith("own_")]:
            del sys.modules[name]


@pytest.mark.slow
def test_an_edit_to_any_module_of_the_run_is_refused_and_other_changes_are_not(capsys):
    Path("stop").touch()
    with pytest.raises(RuntimeError, match="stopped"):
        crossval()
    Path("stop").unlink()
    for path in map(Path, FILES):
        before, module = path.read_text(), ".".join(path.with_suffix("").parts).removesuffix(".__init__")
        path.write_text(before + "\nRATE = 2\n")
        with pytest.raises(SystemExit, match=f"other code: the module `{module}` has changed"):
            crossval()
        path.write_text("# A comment.\n" + before)
    Path("own_plots.py").write_text("UNUSED = 1")
    capsys.readouterr()
    crossval()
    said = capsys.readouterr().out
    assert ("Fold 0" in said, "Fold 1" in said, "val_loss" in said) == (False, True, True)
    Path("own_plugin.py").write_text("RATE = 2")  # With every fold finished.
    with pytest.raises(SystemExit, match="`own_plugin` has changed"):
        crossval()


def as_an_earlier_release(*newer_options):
    """Leave the folder with no marks, no record of code and none of these options, and with a fold to train again."""
    shutil.copytree(Path("crossval").rename("marked"), "crossval", copy_function=shutil.copyfile)
    record = json.loads(Path("crossval/options.json").read_text())
    options = {name: value for name, value in record["options"].items() if name not in newer_options}
    Path("crossval/options.json").write_text(json.dumps({"options": options, "data": record["data"]}))
    shutil.rmtree("crossval/fold_1")


@pytest.mark.sampled
def test_a_folder_with_no_record_of_code_goes_on_and_gets_one():
    crossval()
    as_an_earlier_release()
    with pytest.warns(UserWarning, match="kept no record of your code"):
        crossval()
    Path("own_parts/layers.py").write_text("RATE = 2")
    with pytest.raises(SystemExit, match="other code"):
        crossval()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("self.extra = torch.nn.Linear(2, 1)", r"`extra.weight` had the shape \(1, 1\) and now has \(1, 2\)"),
        ("del self.extra", "only one of them has `extra.bias`"),
        ("self.hparams.rate = 2", "`rate` was 1 and is now 2"),
        ("self.forward = self.forward", "own_net.py was saved after the folds .* `touch .*options.json`"),
    ],
)
@pytest.mark.sampled
def test_a_folder_with_no_record_of_code_refuses_another_model(edit, message):
    def attempt(line):
        Path("own_net.py").write_text(f"{model}        {line}\n")
        try:
            run("crossval", "--model=own_net.Net", *PLAIN, SHORT[0])
        finally:
            sys.modules.pop("own_net")

    model = """import torch
from datamodules.models import Classifier
class Net(Classifier):
    def __init__(self):
        super().__init__(10, (1, 8, 8), width=2)
        self.extra, self.hparams.rate = torch.nn.Linear(1, 1), 1
"""
    attempt("pass")
    as_an_earlier_release()
    os.utime("crossval/options.json", (1e9, 1e9))
    with pytest.raises(SystemExit, match=message):
        attempt(edit)
    os.utime("crossval/options.json", (4e9, 4e9))
    with pytest.warns(UserWarning, match="kept no record of your code"):
        attempt("pass")


@pytest.mark.slow
def test_a_folder_with_the_earlier_default_of_sharded_streams_goes_on(capsys):
    data = "--data=DatasetDataModule", "--data.train={class_path: tests.support.datasets.Numbers, init_args: {size: 8}}"
    run("crossval", *data, "--data.num_folds=2", *SHORT)
    record = json.loads(Path("crossval/options.json").read_text())
    record["options"]["data.sharded_streams"] = False
    Path("crossval/options.json").write_text(json.dumps(record))
    capsys.readouterr()
    run("crossval", *data, "--data.num_folds=2", *SHORT)
    assert "val_loss" in capsys.readouterr().out


def test_an_option_that_is_newer_than_the_folder_must_have_its_default():
    run("crossval", *PLAIN, *SHORT)
    as_an_earlier_release("data.drop_last", "model.lr", "trainer.inference_mode")
    with pytest.raises(SystemExit, match=r"`data\.drop_last` was False and is now True"):
        run("crossval", *PLAIN, *SHORT, "--data.drop_last=true")
    run("crossval", *PLAIN, *SHORT)
    assert Path("crossval/fold_1/result.json").exists()
