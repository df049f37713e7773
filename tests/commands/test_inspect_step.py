"""`inspect --step` names the lines that a real run trained on at that step, and prints what skips them."""

import json
import re
import shlex
from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from lightning.pytorch import seed_everything

import datamodules as dm
from datamodules.inspection.step import origins_of
from datamodules.inspection.step_text import _NAMED
from tests.support.cli import last_checkpoint, run
from tests.support.training import Recorder, SaveEverywhere, quiet_trainer


def inspected(capsys, step, *args):
    capsys.readouterr()
    run("inspect", "--step", step, *args)
    return json.loads(Path(f"inspection/step_{step}.json").read_text()), capsys.readouterr().out


def lines_in(origins):
    return [int(line) for origin in origins for line in re.findall(r"line (\d+)", origin)]


def write_table(rows=45):
    """The column `at` has the line on which its row starts."""
    lines = ["Survey of 2024", "", "at,note,y"]
    for row in range(rows):
        lines += [""] * (row % 4 == 1)
        lines += f'{len(lines) + 1},"so{chr(10) * (row % 3 == 0)}on",{row % 7 / 2}'.split("\n")
    Path("t.csv").write_text("\n".join(lines) + "\n")
    return {"path": "t.csv", "inputs": ["at"], "labels": ["y"], "val_split": 0, "batch_size": 4}


def flags(options):
    return [
        f"--data.{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in options.items()
    ]


class LogsSteps(Recorder):
    def __init__(self):
        super().__init__()
        self.lines = defaultdict(list)

    def training_step(self, batch, batch_idx):
        self.lines[self.global_step] += batch.inputs["at"].int().ravel().tolist()
        return self.weight.sum()


def lines_trained(options, ckpt_path=None, **trainer):
    quiet_trainer(**trainer).fit(model := LogsSteps(), datamodule=dm.TableDataModule(**options), ckpt_path=ckpt_path)
    return model.lines


def test_it_names_the_lines_of_a_trainers_step_and_its_option_skips_them(tmp_path, capsys):
    options, trainer = write_table() | {"batch_size": 5, "seed": 3}, {"accumulate_grad_batches": 2, "max_epochs": 3}
    saver = SaveEverywhere(tmp_path, ["train_epoch_end"])
    lines = lines_trained(options | {"skip_steps": [2, 3]}, callbacks=[saver], **trainer)
    first, data = saver.saved[0][0], ["--data=TableDataModule", *flags(options)]
    for step in 1, 3, 11, 6:  # The last of an epoch has one batch.
        report, text = inspected(capsys, step, "--ckpt_path", first, *data)
        assert [line for sample in report["samples"] for line in lines_in(sample["origins"])] == lines[step]
        assert [int(sample["values"]["input: at"]) for sample in report["samples"]] == lines[step]
        assert ("is past this step" in text) == (step < 4)
    flag, value = shlex.split(text.splitlines()[-1])
    assert (flag, json.loads(value)[:2]) == ("--data.skip_steps", [2, 3])
    resumed = lines_trained(options | {"skip_steps": json.loads(value)}, first, **trainer)
    assert list(resumed.values()) == [own for step, own in lines.items() if step >= 4 and step != 6]


def test_without_a_checkpoint_it_takes_the_ranks_and_the_seed_of_a_config(capsys):
    options = write_table()
    config = {"seed_everything": 11, "trainer": {"devices": [0, 1], "accumulate_grad_batches": 3}}
    Path("c.yaml").write_text(json.dumps(config | {"data": {"class_path": "TableDataModule", "init_args": options}}))
    report, _ = inspected(capsys, 2, "--config=c.yaml", "--trainer.accumulate_grad_batches=2")
    seed_everything(11, verbose=False)
    expected = lines_trained(options | {"batch_size": 8}, accumulate_grad_batches=2, max_steps=3)[2]
    assert [lines_in(sample["origins"])[0] for sample in report["samples"]] == expected
    assert [(own["batch"], own["rank"]) for own in report["samples"][::4]] == [(4, 0), (4, 1), (5, 0), (5, 1)]


def test_a_checkpoint_is_enough_and_users_text_stays_text(capsys):
    talks = [{"prompt": f"Say {n} \x1b[2J⟧", "completion": f"It is {n}."} for n in range(40)]
    Path("c.jsonl").write_text("".join(f"\n{json.dumps(talk)}\n" for talk in talks))
    data = "--data=ChatDataModule", "--data.path=c.jsonl", "--data.packing=true", "--data.seq_length=160"
    run("fit", *data, "--data.batch_size=2", "--trainer.max_steps=1", "--trainer.limit_val_batches=0")
    report, text = inspected(capsys, 2, "--ckpt_path", last_checkpoint())
    assert len(report["samples"]) == 2
    for sample in report["samples"]:
        (pieces,) = sample["texts"].values()
        learned = [int(re.search(r"It is (\d+)", piece)[1]) for piece, has_loss in pieces if has_loss]
        assert len(learned) > 1
        assert lines_in(sample["origins"]) == [2 * number + 2 for number in learned]
        assert f"⟦It is {learned[-1]}." in text
    assert "\x1b" not in text
    assert text.count("⟧") == text.count("⟦")


def test_a_large_step_is_named_whole_in_the_written_report(capsys):
    options = write_table(300) | {"batch_size": 300}
    _, text = inspected(capsys, 0, "--data=TableDataModule", *flags(options))
    assert text.count("t.csv, line") == _NAMED
    assert "step_0.txt" in text
    assert Path("inspection/step_0.txt").read_text().count("t.csv, line") == 300


def test_a_checkpoint_needs_a_step():
    with pytest.raises(SystemExit, match="Give `--step` too"):
        run("inspect", "--data=DigitsDataModule", "--trainer.devices=2")
    with pytest.raises(SystemExit, match="ckpt, which is no file"):
        run("inspect", "--ckpt_path=lost.ckpt", "--step=1")


def traced(module, batches=3):
    """Yield the origins of the first samples, with each sample."""
    module.shows_step = True
    loader = module.train_dataloader()
    for ticket in islice(loader.sampler.tickets(peek=True), batches):
        origins = origins_of(module, module.splits_named("train")[0], ticket)
        yield from zip(origins, loader.dataset.recipe.samples(ticket), strict=True)


def test_rows_of_several_files_have_their_own_files_lines():
    for name in "ab":
        rows = (json.dumps({"text": f"{name}.jsonl, line {3 * n + 1}", "label": n % 2}) for n in range(20))
        Path(f"{name}.jsonl").write_text("\n\n\n".join(rows))
    module = dm.TextClassificationDataModule(path=["a.jsonl", "b.jsonl"], batch_size=10)
    for (origin,), sample in traced(module):
        assert Path(origin).name in module.decode(sample["input_ids"][sample["attention_mask"].bool()])


def test_conversations_in_a_csv_file_have_their_lines():
    Path("c.csv").write_text(
        "prompt,completion\n" + "".join(f'"Where\nam I, {n}?",line {3 * n + 2}.\n\n' for n in range(30))
    )
    module = dm.ChatDataModule(path="c.csv")
    for origins, sample in traced(module):
        assert f"line {lines_in(origins)[0]}." in module.decode(sample["labels"])


def test_a_window_is_named_by_its_first_and_last_row():
    days = np.random.default_rng(0).permutation(60)
    Path("t.csv").write_text("day,at\n" + "".join(f"{day},{row + 2}\n" for row, day in enumerate(days)))
    module = dm.TableDataModule(path="t.csv", inputs=["at"], time_by="day", lookback=4, horizon=2, batch_size=8)
    for origins, (inputs, labels, _) in traced(module):
        assert lines_in(origins) == [inputs["at"][0], labels["at"][-1]]


def test_arrays_of_several_files_are_named_by_their_own():
    for number in 1, 2:
        np.savez(f"{number}.npz", x=100.0 * number + np.arange(20))
    for (origin,), (inputs, _, _) in traced(
        dm.ArrayDataModule(path=["1.npz", "2.npz"], each_file="part", batch_size=8)
    ):
        assert origin.endswith("{}.npz, sample {}".format(*divmod(int(inputs["x"]), 100)))


@pytest.mark.parametrize("kind", [dm.GPTDataModule, dm.RoBERTaDataModule])
def test_pretraining_names_the_lines_that_a_sample_holds(kind):
    # Each line is one letter of its own, many times over.
    letters = {("a.txt", line): chr(0x41 + line) for line in range(1, 26) if line % 6}
    letters |= {("b.jsonl", line): chr(0x61 + line) for line in range(1, 26, 2)}
    Path("a.txt").write_text("".join(letters.get(("a.txt", line), "") * 14 + "\n" for line in range(1, 26)))
    records = (json.dumps({"text": letters["b.jsonl", line] * 30}) for line in range(1, 26, 2))
    Path("b.jsonl").write_text("\n\n".join(records))
    options = {"mix_weights": [1, 1], "splits": [1, 0, 0], "seq_length": 40, "batch_size": 6}
    module = kind(corpora=["a.txt", "b.jsonl"], **options, **({} if kind is dm.GPTDataModule else {"mask_prob": 0}))
    for origins, sample in traced(module):
        ids = sample["input_ids"].tolist() + sample.get("shift_labels", sample["input_ids"])[-1:].tolist()
        spans = [(Path(origin.partition(",")[0]).name, lines_in([origin])) for origin in origins]
        named = {letters[file, line] for file, ends in spans for line in range(ends[0], ends[-1] + 1)}
        held = {chr(token) for token in ids if 0x41 < token < 0x7B}
        assert held <= named
        assert len(named - held) <= (256 in ids)  # A window may start with the token that ends a document.


def test_a_token_file_is_named_with_its_documents():
    dm.write_token_file("tokens", [[number] * (number % 9 + 1) for number in range(60)])
    module = dm.GPTDataModule(corpora="tokens", splits=[1, 0, 0], seq_length=12, batch_size=5)
    for origins, sample in traced(module):
        held = dict.fromkeys([*sample["input_ids"].tolist(), int(sample["shift_labels"][-1])])
        assert origins == [f"{Path('tokens.bin').absolute()}, document {number}" for number in held]
