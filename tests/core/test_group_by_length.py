import datasets
import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image
from torch.utils.data import Subset

import datamodules as dm
from tests.index.test_lengths import padding, skewed
from tests.support.datasets import Counter, Numbers
from tests.support.training import SaveEverywhere, epoch_of, fit, flat, indices_of

LENGTHS = skewed(600)
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant:{% endif %}"


def make(**options):
    defaults = {"lengths": LENGTHS, "group_by_length": True, "global_batch_size": 12, "val_split": 0, "num_workers": 0}
    return dm.DatasetDataModule(**{"train": Numbers(600), "return_indices": True} | defaults | options)


def planned(module):
    return [indices.tolist() for indices in module.train_dataloader().sampler]


def masked(batches):
    masks = [batch["attention_mask"] for batch in batches]
    return 1 - sum(mask.sum() for mask in masks) / sum(mask.numel() for mask in masks)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sampler": "shuffle"},
        {"sampler": "balanced", "labels": np.arange(600) // 400},
        {"sampler": "weighted", "sample_weights": np.arange(600) % 3},
        {"sampler": lambda indices: indices[::2]},
        {"train": [Numbers(200), Numbers(400)], "mix_weights": [1, 1]},
        {"val_split": 0.2},
        {"max_batches": 40},
    ],
    ids=lambda options: "-".join(options),
)
def test_it_groups_what_any_sampler_draws(options):
    plain, batches = planned(make(group_by_length=False, **options)), planned(make(**options))
    assert sorted(flat(batches)) == sorted(flat(plain))
    assert list(map(len, batches)) == list(map(len, plain))
    assert padding(batches, LENGTHS) < 0.1 < 0.4 < padding(plain, LENGTHS)


def test_evaluation_keeps_its_order():
    module = make(val_split=0.2)
    assert flat(epoch_of(module.val_dataloader(), indices_of)) == module.split_indices("val").tolist()


def test_lengths_come_in_any_form_and_unit():
    expected, fingerprint = planned(make()), make().fingerprint()
    for lengths in LENGTHS.tolist(), tuple(LENGTHS), torch.tensor(LENGTHS, dtype=torch.int32), pd.Series(LENGTHS):
        assert (planned(make(lengths=lengths)), make(lengths=lengths).fingerprint()) == (expected, fingerprint)
    assert planned(make(lengths=LENGTHS / 16000)) == expected


def test_each_of_several_sets_may_have_its_own_lengths():
    train = [Numbers(100), Numbers(500)]
    assert planned(make(train=train, lengths=[LENGTHS[:100], LENGTHS[100:].tolist()])) == planned(make(train=train))
    with pytest.raises(dm.OptionError, match=r"500 entries for the 100 samples of `train\[0]`"):
        make(train=train, lengths=[LENGTHS[100:], LENGTHS[:100]])


@pytest.mark.parametrize("column", ["length", "ids", "text"])
def test_lengths_come_from_a_column(column):
    columns = {"length": LENGTHS, "ids": [[0] * n for n in LENGTHS], "text": ["é" * n for n in LENGTHS]}
    rows = datasets.Dataset.from_dict(columns).shuffle(seed=0)
    train, lengths = [rows.select(range(100)), Subset(rows, range(100, 600))], list(rows["length"])
    assert planned(make(train=train, lengths=column)) == planned(make(train=train, lengths=lengths))


@pytest.mark.filterwarnings("ignore:The global batch was")
def test_a_trainer_that_accumulates_restarts_twice_in_an_epoch_at_other_global_batches(tmp_path):
    seen, path = [], None
    for number, size in enumerate([24, 15, 20, 20]):
        (folder := tmp_path / str(number)).mkdir()
        saver = SaveEverywhere(folder, ["train_batch_end"])
        options = {"max_epochs": 1, "callbacks": [saver], "accumulate_grad_batches": 2}
        trained = fit(make(global_batch_size=size), path, indices_of, **options).trained
        assert sorted(seen + flat(trained)) == list(range(600))
        assert padding(trained, LENGTHS) < 0.15
        path, _ = saver.saved[0 if number == 3 else 2]
        position = torch.load(path)["DatasetDataModule"]["position"]
        seen += flat(trained)[: position - len(seen)]


@pytest.mark.filterwarnings("ignore:The global batch was")
def test_a_part_of_a_combined_module_restarts_at_other_global_batches():
    seen, state = [], {}
    for size, steps in (12, 10), (6, 5), (15, 30):
        module = dm.CombinedDataModule(modules={"a": make(global_batch_size=size)}, steps_per_epoch=99)
        module.load_state_dict(state)
        batches = iter(module.train_dataloader())
        seen += [indices_of(next(batches)["a"]) for _ in range(steps)]
        state = module.state_dict()
    assert sorted(flat(seen)) == list(range(600))
    assert padding(seen, LENGTHS) < 0.08


def test_a_run_that_begins_inside_a_step_has_tight_steps_and_restarts():
    first, second = make(consumed_samples=30), make()
    expected = planned(first)
    assert sorted(flat(expected)) == sorted(flat(planned(make()))[30:])
    assert padding(expected, LENGTHS) < 0.08
    next(iter(first.train_dataloader()))
    second.load_state_dict(first.state_dict())
    assert planned(second) == expected[1:]


@pytest.mark.parametrize(
    ("before", "after", "name"),
    [
        ({}, {"group_by_length": False}, "group_by_length"),
        ({"group_by_length": False}, {}, "group_by_length"),
        ({}, {"lengths": LENGTHS[::-1]}, "lengths"),
    ],
)
def test_a_restart_notices_another_order(before, after, name):
    first, second = make(**before), make(**after)
    next(iter(first.train_dataloader()))
    second.load_state_dict(first.state_dict())
    with pytest.raises(dm.DataError, match=f"order differs from the checkpoint's, in `{name}`"):
        second.train_dataloader()


def test_a_checkpoint_does_not_hold_the_lengths():
    module = make(train=Numbers(2000), lengths=list(range(2000)))
    next(iter(module.train_dataloader()))
    assert len(str((module.hparams, module.state_dict()))) < 4000


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make(lengths=None), "needs `lengths`"),
        (lambda: make(lengths=[1, 2]), "2 entries for the 600 samples"),
        (lambda: make(lengths=-LENGTHS), "`lengths` must be numbers"),
        (lambda: make(lengths=[None] * 600), "`lengths` must be numbers"),
        (lambda: make(lengths=len), "`lengths` must be numbers"),
        (lambda: make(lengths="size"), "no Hugging Face Dataset with that column"),
        (lambda: make(group_by_length="yes"), "true or false"),
        (lambda: make(sampler="sequential"), "so does the `sequential` sampler"),
        (lambda: make(samples_per_class=2), "so does `samples_per_class`"),
        (lambda: make(train=Counter(9), return_indices=False), "`group_by_length` cannot.*no indices"),
        (lambda: dm.ChatDataModule(path="a.csv", packing=True, group_by_length=True), "with `packing`"),
        (lambda: dm.SpeechDataModule(path="a.csv", shuffle_window=9, group_by_length=True), "`shuffle_window`"),
        (lambda: dm.CIFAR10DataModule(group_by_length=True), "pads no sample"),
        (lambda: dm.CombinedDataModule(modules={"a": make()}, group_by_length=True), "each part has its own"),
    ],
)
def test_the_constructor_refuses_what_cannot_work(build, message):
    with pytest.raises(dm.OptionError, match=message):
        build()


@pytest.fixture
def rows(tmp_path):
    """A clip and a text of each length."""
    sizes = np.random.default_rng(0).permutation(np.arange(10, 90))
    for size in sizes:
        soundfile.write(tmp_path / f"{size}.wav", np.zeros(size * 10), 16000)
        Image.new("RGB", (4, 4), (size, 0, 0)).save(tmp_path / f"{size}.png")
    lines = [f"{size}.wav,{size}.png,{'a' * size},{size % 2}\n" for size in sizes]
    (tmp_path / "rows.csv").write_text("".join(["audio,image,text,label\n", *lines]))
    return {"data_dir": tmp_path, "path": "rows.csv", "batch_size": 4, "num_workers": 0, "val_split": 0}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (dm.AudioDataModule, {}),
        (dm.TextClassificationDataModule, {}),
        (dm.ImageTextDataModule, {"image_size": 4}),
        (dm.ChatDataModule, {"prompt_column": "audio", "response_column": "text"}),
        (dm.RecordsDataModule, {"columns": {"x": dm.AudioColumn(duration=0.01), "own": dm.TextColumn()}}),
        (dm.RecordsDataModule, {"columns": {"x": dm.TextColumn(), "own": dm.AudioColumn()}}),
    ],
)
def test_it_is_off_until_it_is_asked_for(rows, kind, options):
    if kind is dm.ChatDataModule:  # It refuses a conversation about an image, or with a bad label.
        (table := rows["data_dir"] / "rows.csv").write_text(table.read_text().replace("image,text,label", "a,text,b"))
    on, off = (kind(**rows, **options, **own).train_dataloader() for own in ({"group_by_length": True}, {}))
    assert masked(b.get("own", b) for b in on) < 0.06 < 0.15 < masked(b.get("own", b) for b in off)


def test_clips_of_one_duration_are_refused(rows):
    with pytest.raises(dm.OptionError, match=r"`group_by_length` cannot apply.*with a `duration`"):
        dm.AudioDataModule(duration=0.01, group_by_length=True, **rows).train_dataloader()


@pytest.mark.filterwarnings("ignore:`shuffle_window` is ignored")
@pytest.mark.parametrize(
    ("options", "is_on"),
    [
        ({}, True),
        ({"sampler": "shuffle"}, True),
        ({"group_by_length": False}, False),
        ({"sampler": "sequential"}, False),
        ({"sampler": lambda indices: indices}, False),
        ({"sampler": lambda indices: indices, "group_by_length": True}, True),
        ({"shuffle_window": 50}, False),
    ],
)
def test_speech_is_grouped_unless_another_order_is_asked_for(rows, options, is_on):
    module = dm.SpeechDataModule(**rows, **options)
    assert module.group_by_length is is_on
    assert bool(masked(module.train_dataloader()) < 0.06) is is_on


def paddings(module, lengths, ranks=1):
    """Return the padded share of the cells, on all ranks together, in four epochs with each of three seeds."""
    found = []
    for seed, epoch in np.ndindex(3, 4):
        batches = []
        for rank in range(ranks):
            module.seed = seed
            module.set_ranks(rank=rank, num_replicas=ranks)
            module.setup("fit")
            (loader := module.train_dataloader()).set_epoch(epoch)
            batches += loader.sampler
        found.append(padding(batches, lengths))
    assert len(set(found)) > 6
    return np.array(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"tokenizer": "distilbert/distilgpt2", "chat_template": TEMPLATE}], ids=["bytes", "gpt2"]
)
def test_gsm8k_has_little_padding(real_data, options):
    columns = {"path": real_data / "text/gsm8k_test.jsonl", "prompt_column": "question", "response_column": "answer"}
    module = dm.ChatDataModule(batch_size=32, group_by_length=True, **columns, **options)
    assert masked(module.train_dataloader()) < 0.05
    lengths = module.splits_named("train")[0].source.sample_lengths()
    assert paddings(module, lengths).max() < 0.05
    assert paddings(module, lengths, ranks=2).max() < 0.09


@pytest.mark.parametrize(("takes", "val_split", "count", "most"), [(0, 0, 900, 0.06), (5, 0.1, 540, 0.095)])
def test_the_spoken_digits_have_little_padding(real_data, tmp_path, takes, val_split, count, most):
    files = [file for file in sorted((real_data / "speech").rglob("*.wav")) if int(file.stem.split("_")[2]) >= takes]
    (tmp_path / "rows.csv").write_text("".join(["audio,text\n", *(f"{file},{file.name[0]}!\n" for file in files)]))
    module = dm.SpeechDataModule(path=tmp_path / "rows.csv", val_split=val_split, sample_rate=8000, num_workers=0)
    assert (len(module.split_indices("train")), module.batch_size) == (count, 32)
    assert masked(module.train_dataloader()) < most
    found = paddings(module, np.array([soundfile.info(file).frames for file in files]))
    assert found.max() < most
    assert np.mean(found / (1 - found)) < 0.1  # Against the real cells too.
