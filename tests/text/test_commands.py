"""The configs, the baselines and `prepare`."""

import shutil
from pathlib import Path

import pytest
import torch

from datamodules import GPTDataModule
from datamodules.models.language import CausalLanguageModel
from tests.support.cli import last_checkpoint, last_run, logged, run
from tests.support.processes import ROOT
from tests.text.files import prose, write_txt


@pytest.mark.parametrize(("name", "vocab_size"), [("gpt", 257), ("bert", 261), ("roberta", 261), ("t5", 357)])
def test_each_config_trains_and_its_saved_config_serves_every_command(name, vocab_size, capsys):
    shutil.copytree(ROOT / "configs", "configs")
    run(
        "fit",
        f"--config=configs/{name}.yaml",
        "--data.num_samples=[64,null,null]",
        "--data.batch_size=8",
        "--data.seq_length=48",
    )
    config, checkpoint, losses = last_run() / "config.yaml", last_checkpoint(), logged("val_loss")
    assert losses[-1] < losses[0]
    assert torch.load(checkpoint)["state_dict"]["embedding.weight"].shape == (vocab_size, 64)
    run("validate", "--config", config, "--ckpt_path", checkpoint, "--data.eval_batch_size=1")
    assert logged("val_loss") == pytest.approx(losses[-1:], rel=1e-5)
    run("predict", "--config", config, "--ckpt_path", checkpoint)
    saved = torch.load(last_run() / "predictions.pt")
    assert saved["predictions"].shape == saved["indices"].shape
    capsys.readouterr()
    run("prepare", "--config", config)
    assert "64 samples, 8 steps of 8" in capsys.readouterr().out


def test_the_baseline_sees_no_future_and_scores_alike_in_parts(monkeypatch):
    batch = GPTDataModule(corpora=[write_txt("a.txt", prose(30))], seq_length=16).sample_batch(3)
    batch["shift_labels"][:, 8:] = -100
    model = CausalLanguageModel(257, 16)
    expected, counts = model(batch)
    batch["input_ids"][:, 8:] = 0
    monkeypatch.setattr("datamodules.models.language._LOGITS_AT_ONCE", 257 * 5)
    torch.testing.assert_close(model(batch)[0], expected)
    assert counts.tolist() == [8, 8, 8]


def test_prepare_tokenises_what_fit_then_finds(capsys):
    data = "--data", "GPTDataModule", "--data.corpora", f"[{write_txt('a.txt', prose(99))}]", "--data.seq_length=16"
    run("prepare", *data)
    assert "Tokenising a.txt" in capsys.readouterr().err
    run("fit", *data, "--trainer.max_steps=1")
    assert "Tokenising" not in capsys.readouterr().err


def test_prepare_takes_any_datamodule_and_leaves_the_model_alone(capsys):
    Path("a.yaml").write_text("model: {class_path: absent.Model}\ndata: {class_path: DigitsDataModule}")
    run("prepare", "-c", "a.yaml", "--data.max_samples=50")
    assert "50 samples" in capsys.readouterr().out
    run("prepare", "--data=lightning.pytorch.demos.boring_classes.BoringDataModule")
    assert capsys.readouterr().out == "The data is ready.\n"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("", "required"),
        ("--data GPTDataModule", "needs text: give `corpora`"),
        ("--data GPTDataModule --data.corpora [absent.txt]", "absent.txt does not exist"),
        ("--config absent.yaml", "absent.yaml, which cannot be read"),
        ("--data Gpt", "no DataModule Gpt"),
    ],
)
def test_a_mistake_in_prepare_ends_in_plain_lines(args, message, capsys):
    with pytest.raises(SystemExit) as caught:
        run("prepare", *args.split())
    text = caught.value.code if isinstance(caught.value.code, str) else capsys.readouterr().err
    assert text.startswith("error: ")
    assert message in text


def test_help_lists_prepare(capsys):
    with pytest.raises(SystemExit):
        run("--help")
    assert {"fit", "prepare"} <= {line.split()[0] for line in capsys.readouterr().out.splitlines() if line.strip()}
