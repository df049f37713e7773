"""An option that shapes batches and is left unset takes a checkpoint's value. A user's function is given again."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import datamodules as dm
from datamodules.science.transforms import Crop, Log1p, Normalize, Scale, Squeeze, Translate
from tests.core.test_unseen import X, datasets, state_of, table
from tests.golden.release1.cases import tensors_by_path
from tests.support.cli import last_checkpoint, last_run, logged, run

pytestmark = pytest.mark.usefixtures("isolated")

FIELDS = np.random.default_rng(0).uniform(1, 2, (40, 2, 1, 4, 4))
TRANSFORMS = {
    "transforms": [Scale({"x": 4}), Translate({"x": np.arange(4)}), Log1p(2, ["labels"]), Crop([1, 0], [3, 4])],
    "batch_transforms": [Normalize([1, 2, 3, 4], 2, ["inputs"]), Squeeze()],
    "train_transform": Scale({"x": -1}),
}


def arrays(**options):
    return dm.ArrayDataModule(**{"arrays": {"x": FIELDS, "u": FIELDS + 1}, "labels": "u"} | options)


def records(**options):
    return dm.RecordsDataModule(path=table(), labels="y", columns={"row": dm.TableColumns("x", **options)})


def combined(**options):
    return dm.CombinedDataModule(modules={"part": arrays(**options)}, seed=1)


def gpt(**options):
    Path("a.txt").write_text("\n\n".join(f"Document {n} has a few words." for n in range(400)))
    return dm.GPTDataModule(corpora="a.txt", splits=[8, 2, 0], batch_size=4, **options)


def first(loader):
    return tensors_by_path(next(iter(loader)))


def same(sample):
    return sample


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (arrays, TRANSFORMS | {"standardize": ["x"], "standardize_over": "name"}),
        (combined, TRANSFORMS | {"standardize": True}),
        (records, {"standardize": True, "batch_transforms": [Scale({"x": 4})]}),
        (dm.DigitsDataModule, {"mean": np.array([0.1]), "std": 2, "image_size": (6, 4), "interpolation": "nearest"}),
        (dm.DigitsDataModule, {"normalize": False}),
        (partial(dm.ArrayDataModule, arrays={"x": X, "u": -X}), {"lookback": 4, "horizon": 2, "inputs": "x"}),
        (gpt, {"seq_length": 16, "eod_mask_loss": True}),
    ],
)
def test_unset_options_give_the_runs_batches(make, options):
    batches = iter((trained := make(**options)).train_dataloader())
    next(batches)
    torch.save(trained.state_dict(), "state.pt")
    (later := make()).setup()
    later.load_state_dict(torch.load("state.pt", weights_only=True))
    torch.testing.assert_close(first(later.val_dataloader()), first(trained.val_dataloader()), rtol=0, atol=0)
    expected = next(batches, None) or next(iter(trained.train_dataloader()))
    torch.testing.assert_close(first(later.train_dataloader()), tensors_by_path(expected), rtol=0, atol=0)


def test_an_option_that_is_named_stays_though_it_has_its_default():
    (later := gpt(seq_length=512)).load_state_dict(state_of(gpt(seq_length=16)))
    assert next(iter(later.val_dataloader()))["input_ids"].shape[1] == 512
    for was, now in (True, False), (False, True):
        with pytest.raises(dm.OptionError, match=f"`standardize`, which is now {now}"):
            arrays(standardize=now).load_state_dict(state_of(arrays(standardize=was)))


def test_another_checkpoint_or_none_gives_the_options_back():
    module = dm.DigitsDataModule()
    for size in 6, 4, None:
        module.load_state_dict(state_of(dm.DigitsDataModule(image_size=size)))
        assert module.input_shape == (1, size or 8, size or 8)


def test_loaders_that_are_already_made_cannot_follow():
    (module := dm.DigitsDataModule()).val_dataloader()
    with pytest.raises(dm.DataError, match="Load it before making them, or give `image_size=6`"):
        module.load_state_dict(state_of(dm.DigitsDataModule(image_size=6)))
    assert module.image_size is None


def test_a_users_function_is_needed_where_it_shapes_the_batches():
    state = state_of(datasets(train_transform=same, eval_transform=same))
    for given, absent, serves, refused in ("train", "eval", "train", "val"), ("eval", "train", "val", "train"):
        (module := datasets(**{f"{given}_transform": same})).load_state_dict(state)
        assert len(getattr(module, f"{serves}_dataloader")())
        with pytest.raises(dm.OptionError, match=f"trained with `{absent}_transform`, which it cannot hold"):
            getattr(module, f"{refused}_dataloader")()


@pytest.mark.parametrize(("make", "name"), [(arrays, ""), (combined, ""), (records, "row.")])
def test_a_subclass_of_a_built_in_transform_is_the_users_own(make, name):
    class Own(Scale):
        pass

    (module := make()).load_state_dict(state_of(make(batch_transforms=[Scale({"x": 2}), Own({"x": 2})])))
    with pytest.raises(dm.OptionError, match=f"trained with `{name}batch_transforms`"):
        module.val_dataloader()


def test_a_checkpoint_names_no_other_class_and_sets_no_other_option():
    state = json.loads(json.dumps(state_of(arrays(transforms=[Scale({"x": 2})]))))
    state["options"] |= {"cache_dir": "elsewhere", "collate_fn": "os.getcwd"}
    (module := arrays()).load_state_dict(state)
    assert (module.collate_fn, module.cache_dir) == (None, None)
    state["options"]["transforms"][0]["name"] = "os.getcwd"
    with pytest.raises(dm.DataError, match="which this release lacks"):
        arrays().load_state_dict(state)


def test_the_command_line_needs_only_the_checkpoint():
    np.savez("runs.npz", x=FIELDS, u=FIELDS + 1)
    crop = {"class_path": "datamodules.science.transforms.Crop", "init_args": {"start": [0], "stop": [2]}}
    scale = {"class_path": "datamodules.science.transforms.Scale", "init_args": {"scale": {"x": 4}}}
    data = "--data=ArrayDataModule", "--data.path=runs.npz", "--data.labels=u", "--data.standardize=true"
    run("fit", *data, f"--data.transforms={json.dumps([crop, scale])}", "--trainer.max_epochs=1")
    checkpoint, loss = f"--ckpt_path={last_checkpoint()}", logged("val_loss")
    run("validate", checkpoint)
    assert logged("val_loss") == pytest.approx(loss)
    with pytest.raises(SystemExit, match="`test_split` was None"):
        run("test", checkpoint, "--data.test_split=0.5")
    run("fit", checkpoint, "--trainer.max_epochs=2")
    saved = yaml.safe_load((last_run() / "config.yaml").read_text())["data"]["init_args"]["transforms"]
    assert [step["class_path"] for step in saved] == [crop["class_path"], scale["class_path"]]
