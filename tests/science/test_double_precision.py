"""Science data under a Trainer with `precision="64-true"`, or in half precision."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import datamodules as dm
from datamodules.science.transforms import Scale
from tests.golden.release1 import cases as release
from tests.support.cli import run
from tests.support.training import Recorder, SaveEverywhere, default_dtype, fit, quiet_trainer, tensors_of

VALUES = np.random.default_rng(0).normal(size=(40, 2))


def arrays(values=VALUES, **options):
    data = {"x": values[:, :1], "u": values[:, 1:]}
    return dm.ArrayDataModule(arrays=data, labels=["u"], weights={"u": 0.1}, **options)


def table(**options):
    np.savetxt("rows.csv", VALUES, "%.17g", ",", header="x,u", comments="")
    return dm.TableDataModule(path=Path("rows.csv"), labels=["u"], **options)


def on_a_line(size, generator):
    return {"x": torch.rand(size, 1, generator=generator, dtype=torch.float64)}


points = partial(dm.CollocationDataModule, steps_per_epoch=4, labels={"u": 0.1})
MODULES = {
    "arrays": arrays,
    "standardize": partial(arrays, standardize=True, transforms=[Scale({"x": 0.3})]),
    "CSV": table,
    "box": partial(points, bounds={"x": (0, 0.3)}),
    "sample_fn": partial(points, sample_fn=on_a_line),
    "combined": lambda **options: dm.CombinedDataModule(modules={"rows": arrays(**options)}),
}


@pytest.mark.parametrize("set_up_before", [False, True])
@pytest.mark.parametrize("name", MODULES)
def test_no_value_is_rounded_through_float32(name, set_up_before):
    make = partial(MODULES[name], batch_size=10, seed=0)
    with default_dtype(torch.float64):
        expected = list(map(tensors_of, make().train_dataloader()))
    assert all((tensor != tensor.float()).any() for tensor in expected[0])
    module = make()
    if set_up_before:
        module.setup()
    model = fit(module, view=tensors_of, precision="64-true", max_epochs=1)
    torch.testing.assert_close(model.trained, expected, rtol=0, atol=0)
    after = fit(module, view=tensors_of, max_steps=1)
    assert {tensor.dtype for tensor in after.trained[0]} == {torch.float32}


@pytest.mark.parametrize(("saved", "resumed"), [("32-true", "64-true"), ("64-true", "32-true")])
@pytest.mark.parametrize("name", ["standardize", "CSV", "sample_fn"])
def test_a_checkpoint_resumes_in_another_precision(name, saved, resumed, tmp_path):
    make, saver = partial(MODULES[name], batch_size=10), SaveEverywhere(tmp_path, ["train_batch_end"])
    whole = fit(make(seed=0), view=tensors_of, precision=saved, max_steps=3, callbacks=[saver])
    rest = fit(make(), saver.saved[0][0], view=tensors_of, precision=resumed, max_steps=3)
    assert rest.trained[0][0].dtype != whole.trained[0][0].dtype
    torch.testing.assert_close(rest.trained, whole.trained[1:], rtol=0, atol=1e-6, check_dtype=False)


@pytest.mark.parametrize("name", ["standardize", "table", "sobol_points"])
def test_a_checkpoint_of_release_1_resumes_in_double_precision(name):
    release.write_files()
    model = release.train(release.make(name), release.FOLDER / f"{name}.checkpoint.pt", precision="64-true")
    expected = torch.load(release.FOLDER / f"{name}.batches.pt", weights_only=True)["train"][release.SAVED_AT :]
    torch.testing.assert_close(model.trained, expected, rtol=0, atol=1e-5, check_dtype=False)


def test_loaded_statistics_outlast_the_change_of_precision():
    trained = arrays(standardize=True)
    fit(trained, max_steps=1)
    module = arrays(VALUES + 5, standardize=True, val_split=0.5, batch_size=40)
    module.load_state_dict({"standardize": trained.state_dict()["standardize"]})
    module.setup()
    model = Recorder(lambda batch: batch.inputs["x"])
    quiet_trainer(precision="64-true").validate(model, datamodule=module, verbose=False)
    rows, statistics = torch.from_numpy(VALUES + 5)[module.split_indices("val"), :1], trained.standardizer
    assert torch.equal(model.validated[0], (rows - statistics.mean["x"]) / statistics.std["x"])


def test_the_command_line_refuses_float32_only_if_it_trains_in_it():
    np.savez("times.npz", t=1.7e9 + np.arange(40.0)[:, None], u=VALUES)
    fit = "fit", "--data=ArrayDataModule", "--data.path=times.npz", "--data.labels=[u]", "--trainer.fast_dev_run=1"
    run(*fit, "--trainer.precision=64-true")
    with pytest.raises((SystemExit, dm.DataError), match="does not fit float32"):
        run(*fit)


@pytest.mark.parametrize(
    ("precision", "first", "standardize", "fault"),
    [
        ("bf16-true", 2015, False, "rounds it"),
        ("bf16-true", 2015, True, None),
        ("16-true", 2015, False, None),
        ("16-true", 70_000, False, "makes 70009 infinite"),
    ],
)
def test_values_that_half_precision_spoils_are_refused(precision, first, standardize, fault):
    module = arrays(np.stack([first + np.arange(40) % 10, VALUES[:, 1]], 1), standardize=standardize, val_split=20)
    with (
        pytest.raises(dm.DataError, match=f"'x' does not fit `{precision}`, which {fault}") if fault else nullcontext()
    ):
        quiet_trainer(precision=precision).validate(Recorder(len), datamodule=module, verbose=False)
