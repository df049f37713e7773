import math
from pathlib import Path

import pytest
import scipy.io
import torch

from examples import burgers
from tests.support.cli import last_checkpoint, run
from tests.support.processes import ROOT


def test_the_residual_vanishes_for_a_travelling_shock(monkeypatch):
    model, (x, t) = burgers.BurgersNetwork(), 0.02 * torch.rand(2, 50, 1, dtype=torch.float64)
    monkeypatch.setattr(model, "forward", lambda x, t: 0.5 - torch.tanh((x - 0.5 * t) * math.pi / 0.02))
    assert model.residual(x, t).abs().max() < 1e-9


def test_the_reference_is_read_on_its_grid(real_data):
    file = scipy.io.loadmat(real_data / "science/burgers_shock.mat")
    expected = torch.broadcast_tensors(*(torch.tensor(a).float() for a in (file["x"], file["t"].T, file["usol"])))
    torch.testing.assert_close(burgers.read_reference(real_data / "science/burgers_shock.mat"), expected)


def test_a_short_run_beats_zero_and_draws(real_data):
    assert burgers.main([str(real_data / "science/burgers_shock.mat"), "--steps=150"]) < 0.7
    assert Path("burgers.png").read_bytes().startswith(b"\x89PNG")


def test_a_missing_reference_stops_before_training(capsys):
    with pytest.raises(SystemExit):
        burgers.main(["absent.mat"])
    assert "absent.mat" in capsys.readouterr().err


def test_the_config_draws_the_scripts_points():
    run("fit", "--config", ROOT / "configs/burgers.yaml", "--trainer.max_steps=1")
    module = burgers.constraints()
    next(iter(module.train_dataloader()))
    assert torch.load(last_checkpoint())["CombinedDataModule"]["modules"] == module.state_dict()["modules"]
