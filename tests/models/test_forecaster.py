"""The default model of forecasts, on data as businesses have it."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from datamodules import TableDataModule
from datamodules.models import Forecaster
from datamodules.models.forecast_layers import RunningScale, Unit
from tests.support import cli
from tests.support.processes import ROOT
from tests.support.training import quiet_trainer


def trained(table, epochs, **options):
    """Return the forecasts of the validation period in the file's units, and its labels."""
    torch.manual_seed(0)
    data = TableDataModule(path=table, labels="sales", val_split=0.25, **options)
    model = Forecaster(data.input_shapes, data.label_shapes, data.category_counts)
    quiet_trainer(max_epochs=epochs, limit_val_batches=0).fit(model, datamodule=data)
    pairs = [(model.predict_step(b, 0), model.in_file_units(b.labels, b)["sales"]) for b in data.val_dataloader()]
    return (torch.cat(part).detach() for part in zip(*pairs, strict=True))


@pytest.mark.parametrize("scaling", [{}, {"standardize": True}, {"standardize": True, "standardize_over": "series"}])
@pytest.mark.sampled
def test_shops_of_any_size_are_forecast_alike(scaling):
    rng, days = np.random.default_rng(0), pd.date_range("2024", periods=120)
    table = pd.concat([pd.DataFrame({"day": days, "shop": f"s{n}", "area": n}) for n in (20, 200, 20_000)])
    table = table.reset_index(drop=True).assign(promo=rng.random(len(table)) < 0.25)
    table["sales"] = table.area * (1 + 0.5 * table.promo + rng.normal(0, 0.02, len(table)))
    windows = {"series_by": "shop", "lookback": 14, "horizon": 3, "future_inputs": "promo"}
    forecasts, labels = trained(table, 12, inputs=list(table), **windows, **scaling)
    for errors in (forecasts / labels - 1).abs().chunk(3):  # Without the promotions, it would be 0.15.
        assert errors.mean() < 0.05


@pytest.mark.parametrize("scaling", [{}, {"standardize": True}, {"standardize": True, "standardize_over": "series"}])
def test_a_label_that_was_never_negative_is_not_forecast_so(scaling):
    rng, t = np.random.default_rng(0), np.arange(40)
    sales = rng.poisson(2, 40) * np.where(t == 36, -1, 1.1) - (t == 36)
    table = pd.DataFrame({"t": t, "shop": "a", "sales": sales, "profit": rng.normal(size=40)})
    windows = {"time_by": "t", "series_by": "shop", "lookback": 4, "horizon": 1, "val_split": 0, "test_split": 5}
    data = TableDataModule(path=table, labels=["sales", "profit"], **windows, **scaling)
    model, trainer = Forecaster(data.input_shapes, data.label_shapes), quiet_trainer(max_epochs=1, limit_val_batches=0)
    trainer.fit(model, datamodule=data)
    torch.nn.init.constant_(model.own_past.bias, -10)
    forecasts = torch.cat(trainer.predict(model, data)).numpy()
    assert np.sign(forecasts).T.tolist() == [[0, 0, -1, -1, -1], [-1] * 5]  # Three look back on a refund.
    error = np.abs(forecasts - table[["sales", "profit"]][35:].to_numpy()).mean()
    assert trainer.test(model, data, verbose=False)[0]["test_mae"] == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize("woken", [0, 3])
def test_a_flat_past_has_a_unit_as_far_as_such_pasts_ended_in_training(woken):
    unit, past, label = Unit(), torch.rand(10, 1, 6) + torch.arange(6), torch.ones(10, 1, 2)
    past[:4], label[4:], label[:woken] = 1, past[4:].mean(-1, keepdim=True) + 1, 2
    unit.observe(past, label, torch.clone)
    units = unit(past, past.mean(-1, keepdim=True)).flatten()
    assert units[0] / units[-1] == pytest.approx(woken / 4, abs=1e-3)


@pytest.mark.parametrize("inputs", [["sales"], ["hour"]])
@pytest.mark.slow
def test_a_future_input_need_not_act_linearly(inputs):
    rng, hour = np.random.default_rng(0), np.arange(24 * 60) % 24
    works = rng.random(60).repeat(24) < 0.6
    sales = 100 + 80 * np.where(works, np.isin(hour, [8, 17]), hour == 13) + rng.normal(0, 2, len(hour))
    table = pd.DataFrame({"hour": hour, "works": works, "sales": sales})
    forecasts, labels = trained(table, 10, inputs=inputs, future_inputs=["hour", "works"], lookback=24, horizon=6)
    assert (forecasts - labels).square().mean() < 0.15 * labels.var()


def test_the_scales_are_those_of_all_batches():
    values, moments = torch.randn(3, 5, 2, 4).cumsum(0) + 1000, RunningScale((2,))
    for batch in values:
        moments.observe(batch, torch.clone)
    assert_allclose(moments.mean.flatten(), values.double().mean((0, 1, 3)), rtol=1e-6)
    assert_allclose(moments.std.flatten(), values.double().std((0, 1, 3), correction=0), rtol=1e-3)


@pytest.mark.parametrize("inputs", [["y", "x"], ["x"]])
@pytest.mark.parametrize(("saved", "made"), [(1, None), (None, 1)])
def test_weights_bring_their_own_model(saved, made, inputs):
    shapes, batch = (dict.fromkeys(inputs, (6, 1)), {"y": (2, 1)}), {name: torch.randn(4, 6, 1) for name in inputs}
    first, second = Forecaster(*shapes, rules_version=saved), Forecaster(*shapes, rules_version=made)
    for parameter in first.parameters():
        torch.nn.init.normal_(parameter)
    second.load_state_dict(first.state_dict())
    assert torch.equal(second(batch)["y"], first(batch)["y"])


def error_of(config, file, *options):
    cli.run("fit", "--config", ROOT / "configs" / config, f"--data.path={file}", *options)
    cli.run("test", f"--ckpt_path={cli.last_checkpoint()}")
    return cli.logged("test_mae")[0]


@pytest.mark.slow
def test_tourism_is_forecast_better_than_by_the_year_before(real_data):
    file = real_data / "tables/australia_tourism.csv"
    trips = pd.read_csv(file).pivot(index="date_time", columns=["Region", "Purpose"], values="Trips").to_numpy()
    naive = np.mean([np.abs(trips[first : first + 4] - trips[first - 4 : first]) for first in range(72, 77)])
    assert error_of("tourism.yaml", file) < 0.9 * naive


@pytest.mark.slow
def test_the_calendar_lowers_the_error_on_bike_rentals(real_data):
    given = "bike_sharing.yaml", real_data / "tables/bike_sharing.csv"
    assert error_of(*given) < 0.85 * error_of(*given, "--data.future_inputs=null")


@pytest.mark.parametrize("ahead", [{"sun": (2, 4, 5)}, {"hour": ()}, {"sun": (4, 5), "hour": (1,), "far": (2, 2)}])
@pytest.mark.parametrize("step", [(), (3,), (4, 5), (2, 4, 5)])
def test_future_inputs_of_any_shape_reach_each_step_of_a_label(step, ahead):
    shapes = {"y": (3, *step)} | {name: (5, *own) for name, own in ahead.items()}
    model = Forecaster(shapes, {"y": (2, *step), "z": (2, *step)})
    for parameter in model.effects.parameters():
        torch.nn.init.uniform_(parameter)
    inputs = {name: torch.rand(2, *shape) for name, shape in shapes.items()}
    before = model(inputs)
    inputs[next(iter(ahead))][:, -1] += 1
    for name, after in model(inputs).items():
        assert after.shape == (2, 2, *step)
        assert torch.equal(after[:, 0], before[name][:, 0])
        assert (after[:, 1] != before[name][:, 1]).all()
