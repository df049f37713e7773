"""Runs in a process of their own, since determinism and the start of CUDA cannot be undone."""

from pathlib import Path

import pytest
import torch

from tests.support.cli import last_checkpoint
from tests.support.processes import ROOT, finish, start_python


def test_the_default_model_trains_deterministically():
    weights = []
    for _ in range(2):
        trainer = "accelerator=cuda", "devices=1", "deterministic=true", "max_epochs=1"
        finish(start_python(ROOT / "cli.py", "fit", "--data=DigitsDataModule", *(f"--trainer.{o}" for o in trainer)))
        weights.append(torch.load(last_checkpoint(), "cpu", weights_only=True)["state_dict"])
    assert len(list(Path("lightning_logs").iterdir())) == 2
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("mode", ["thread", "process"])
def test_ddp_fork_works_after_a_peek(mode):
    finish(start_python("-m", "tests.gpu.peek_then_fork", mode))
    assert Path("trained on").read_text() == "cuda"
