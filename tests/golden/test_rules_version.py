"""A run of an earlier release keeps its rules, whatever it is resumed from. A failure here is a broken promise."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml

import datamodules as dm
from datamodules.commands.checkpoint import Checkpoint
from datamodules.commands.defaults import find_data_class
from datamodules.core.upgrade import upgraded_config
from tests.golden.release1 import cases as release1
from tests.golden.release2.cases import CROSSVAL, Idle, arguments, fit
from tests.golden.test_golden import for_this_lightning
from tests.golden.test_release2 import files, stored  # noqa: F401
from tests.support.cli import last_run, run
from tests.support.datasets import Numbers
from tests.support.training import quiet_trainer

OLD = "runs/repeats/run.ckpt"
"""Its table has repeated rows, which today's rules would split otherwise."""


def repeats(**options):
    return dm.TableDataModule(path="files/repeats.csv", labels=["kind"], batch_size=8, **options)


def trained(module, steps, checkpoint=None, saved="next.ckpt"):
    trainer = quiet_trainer(max_steps=steps)
    trainer.fit(Idle(), datamodule=module, ckpt_path=checkpoint)
    trainer.save_checkpoint(saved)
    return module


def old_val_split():
    return torch.load("runs/repeats/expected.pt")["val_split"]


def test_a_run_that_is_resumed_from_python_stays_old_in_its_next_checkpoint():
    assert repeats().split_indices("val").tolist() != old_val_split()
    trained(repeats(), 3, OLD)
    for module in trained(repeats(), 4, "next.ckpt", "last.ckpt"), dm.TableDataModule.load_from_checkpoint("next.ckpt"):
        assert module.split_indices("val").tolist() == old_val_split()
    assert Checkpoint("last.ckpt").data_options(dm.TableDataModule, {})["rules_version"] == 1


def test_a_new_run_of_the_same_datamodule_has_todays_rules():
    module = trained(trained(repeats(), 3, OLD), 1)
    assert module.split_indices("val").tolist() == repeats().split_indices("val").tolist()
    assert "rules_version" not in Checkpoint("next.ckpt").data_options(dm.TableDataModule, {})


def test_a_run_from_an_old_config_saves_its_rules():
    Path("saved.yaml").write_text(for_this_lightning(Path("runs/repeats/config.yaml").read_text()))
    fit("--config=saved.yaml")
    config = last_run() / "config.yaml"
    assert yaml.safe_load(config.read_text())["data"]["init_args"]["rules_version"] == 1
    assert fit(*arguments("repeats"), "--ckpt_path=run.ckpt")["val_split"] == old_val_split()


def test_an_old_checkpoint_is_not_scored_on_what_it_trained_on_either():
    for options, message in ({"val_split": 0.5}, "were trained on"), ({"group_repeats": True}, "`group_repeats` was"):
        with pytest.raises(dm.DataError, match=message):
            dm.TableDataModule.load_from_checkpoint(OLD, **options).val_dataloader()
    with pytest.raises(dm.DataError, match="what the checkpoint was trained on"):
        dm.TableDataModule.load_from_checkpoint(OLD, path=None, test_path="files/repeats.csv").test_dataloader()


def test_a_later_refusal_only_warns_when_an_old_run_resumes():
    def module(**options):
        return dm.DatasetDataModule(train=Numbers(20, classes=2), val=Numbers(8), num_workers=0, **options)

    with pytest.warns(UserWarning, match="val data has the label 3"):
        trained(module(rules_version=1, train_transform=abs), 1)
    content = torch.load("next.ckpt")
    state = content["DatasetDataModule"]
    for name in [name for name in state if name.startswith("default_") or name == "trained_version"]:
        del state[name]
    del content["datamodule_hyper_parameters"]["rules_version"]
    torch.save(content, "old.ckpt")
    with pytest.warns(UserWarning, match="has the label 3"), pytest.warns(UserWarning, match="`train_transform`"):
        trained(module(), 2, "old.ckpt")
    with pytest.raises(dm.DataError, match="val data has the label 3"):
        trained(module(), 1)


def test_the_parts_of_an_old_combined_run_are_old():
    release1.write_files()
    parts, old = release1.make("combined").modules, release1.FOLDER / "combined.checkpoint.pt"
    (module := dm.CombinedDataModule(modules=parts)).load_state_dict(torch.load(old)["CombinedDataModule"])
    assert {state["default_rules_version"] for state in module.state_dict()["modules"].values()} == {1}
    data = {"class_path": "datamodules.CombinedDataModule"}
    data["init_args"] = dict.fromkeys(("split_seed", "prefetch_factor", "worker_init_fn"))
    text = upgraded_config(f"# lightning.pytorch==2.5\n{yaml.safe_dump({'data': data})}", find_data_class, "It")
    module = dm.CombinedDataModule(
        modules=parts, rules_version=yaml.safe_load(text)["data"]["init_args"]["rules_version"]
    )
    assert {part.rules_version for part in module.parts.values()} == {1}


def test_old_and_new_folds_never_mix():
    shutil.copytree("runs/crossval", "crossval")
    shutil.rmtree("crossval/fold_2")
    for option in "rules_version=2", "group_repeats=true":
        with pytest.raises(SystemExit, match="holds folds with other options"):
            run("crossval", *CROSSVAL, f"--data.{option}")
    record = json.loads(Path("crossval/options.json").read_text())
    Path("crossval/options.json").write_text(json.dumps(record | {"trained_version": 2}))
    with pytest.raises(SystemExit, match="rules_version` was None and is now 1"):
        run("crossval", *CROSSVAL, "--data.rules_version=1")
