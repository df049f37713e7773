"""A checkpoint is never evaluated on samples that it may have trained on, and always on those that it cannot have."""

import itertools
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import datamodules as dm
from tests.support.training import Recorder, quiet_trainer

pytestmark = pytest.mark.usefixtures("isolated")

X = np.random.default_rng(0).normal(size=(200, 2))
KIND, SITE = np.arange(200) % 4, np.arange(200) // 5


def state_of(module):
    next(iter(module.train_dataloader()))
    return module.state_dict()


def refusal(module, state, name):
    """Return the message with which a split's loader is refused, or None."""
    module.load_state_dict(state)
    try:
        getattr(module, f"{name}_dataloader")()
    except dm.DataError as error:
        return str(error)
    return None


def own(rows=slice(None)):
    dataset = TensorDataset(torch.tensor(X[rows]), torch.tensor(KIND[rows]))
    dataset.targets = KIND[rows]
    return dataset


def datasets(**options):
    return dm.DatasetDataModule(**{"train": own(), "num_workers": 0, "batch_size": 8} | options)


def table(name="all.csv", rows=slice(None)):
    lines = (f"{a},{b},{site}\n" for (a, b), site in zip(X[rows], SITE[rows], strict=True))
    Path(name).write_text("x,y,site\n" + "".join(lines))
    return name


tables = partial(dm.TableDataModule, inputs="x", labels="y")

CUTS = [
    {},
    {"test_split": 0.2},
    {"test_split": 0.1},
    {"test_split": 0.2, "val_split": 0.3},
    {"test_split": 0.2, "val_split": 0.05},
    {"test_split": 0.2, "split_seed": 1},
    {"test_split": 0.2, "stratify": False},
    {"test_split": 0.2, "max_samples": 12},
    {"test_split": 0.2, "max_batches": 2},
    {"test_split": 0.2, "classes": [2, 1]},
    {"test_split": 0.2, "num_folds": 3},
    {"test_split": 0.2, "num_folds": 3, "fold": 1},
]


@pytest.mark.parametrize("cut", [cut for cut in CUTS if "classes" not in cut], ids=str)
def test_a_split_is_refused_exactly_if_it_has_a_sample_of_the_runs_train_split(cut):
    state, seen = state_of(run := datasets(**cut)), run.split_indices("train")
    for other, name in itertools.product(CUTS, ("val", "test")):
        uncapped = {option: value for option, value in other.items() if not option.startswith("max_")}
        count = np.isin(datasets(**uncapped).split_indices(name), seen).sum()
        message = refusal(datasets(**other), state, name)
        assert f"{count} of the" in message if count else message is None, (other, name)


def test_other_groups_are_refused():
    grouped = tables(path=table(), group_by="site")
    assert "`group_by`" in refusal(tables(path="all.csv", group_by="x"), state_of(grouped), "val")
    assert "`group_by`" in refusal(tables(path="all.csv", group_by="site"), state_of(tables(path="all.csv")), "val")
    assert "`groups`" in refusal(datasets(groups=SITE % 7), state_of(datasets(groups=SITE)), "val")


def test_a_run_with_its_own_val_split_trained_on_all_but_the_test_split():
    state = state_of(tables(path=table(rows=slice(150)), val_path=table("val.csv", slice(150, 200)), test_split=0.2))
    later = partial(tables, path="all.csv", test_split=0.2)
    assert "15 of the 15 val samples" in refusal(later(), state, "val")
    assert refusal(later(), state, "test") is None
    del state["test_indices"]  # As in an earlier release's.
    assert refusal(later(), state, "test") is None


@pytest.mark.parametrize("rows", [slice(None, None, -1), slice(199)], ids=["reordered", "edited"])
def test_edited_data_is_neither_cut_anew_nor_scored_whole(rows):
    state = state_of(tables(path=table(rows=slice(200)), test_split=0.2))
    for name in "val", "test", "predict":
        assert "is cut from it anew" in refusal(tables(path=table("new.csv", rows), test_split=0.2), state, name)
    assert "The checkpoint was trained on 1" in refusal(tables(test_path="new.csv"), state, "test")


def test_the_training_data_is_not_scored_as_a_given_split_but_is_predicted_on():
    state = state_of(tables(path=table()))
    assert "trained on 180 or more of the 200" in refusal(tables(test_path="all.csv"), state, "test")
    assert refusal(tables(test_path="all.csv"), state, "predict") is None
    state = state_of(datasets(train=own(slice(100))))
    assert "what the checkpoint was trained on" in refusal(datasets(train=None, val=own(slice(100))), state, "val")
    assert refusal(datasets(train=None, val=own(slice(100, 200))), state, "val") is None


def test_a_forecast_is_judged_by_the_steps_of_its_labels():
    series = partial(dm.ArrayDataModule, arrays={"x": X}, lookback=4, horizon=3)
    state = state_of(series(val_split=20, test_split=20))
    assert "1 of the" in refusal(series(val_split=21, test_split=20), state, "val")
    for options in {"test_split": 40}, {"test_split": 20, "horizon": 5, "lookback": 9}, {"test_split": 9, "stride": 2}:
        assert refusal(series(**options), state, "test") is None
    assert "were trained on" in refusal(series(test_split=41, lookback=9), state, "test")
    state = state_of(series(num_folds=3, fold=1))
    assert [bool(refusal(series(num_folds=3, fold=fold), state, "val")) for fold in range(3)] == [True, False, False]


def test_a_subclass_that_cuts_by_its_own_option():
    class BySite(dm.DatasetDataModule):
        site = 0

        def cut_splits(self, name):
            held = self.site == SITE
            return [self.whole_splits("train")[0].where(held == (name == "val"))] if name in ("train", "val") else []

    state, later = state_of(BySite(train=own(), num_workers=0)), BySite(train=own(), num_workers=0)
    later.site = 1
    assert "5 of the 5 val samples" in refusal(later, state, "val")


def test_each_part_of_a_combined_run_is_judged():
    def combined(**options):
        return dm.CombinedDataModule(modules={"a": datasets(), "b": datasets(**options)})

    state = state_of(combined())
    assert refusal(combined(), state, "val") is None
    assert refusal(combined(split_seed=1), state, "val").startswith("Part `b`: The checkpoint was trained on another")


def test_loaders_that_were_made_before_the_checkpoint_are_judged_too():
    (module := datasets(test_split=0.2)).test_dataloader()
    with pytest.raises(dm.DataError, match="`test_split` was None"):
        module.load_state_dict(state_of(datasets()))


def test_a_corpus_is_judged_by_its_documents():
    for name, first in ("a", 0), ("b", 100), ("edited", 1):
        Path(f"{name}.txt").write_text("\n\n".join(f"Document {n} has a few words." for n in range(first, first + 100)))
    gpt = partial(dm.GPTDataModule, seq_length=8, batch_size=4, num_workers=0)
    state = state_of(gpt(corpora="a.txt", splits=[8, 1, 1]))
    assert refusal(gpt(corpora="a.txt", splits=[6, 2, 2], max_samples=5), state, "test") is None
    assert "`splits` was [8, 1, 1]" in refusal(gpt(corpora="a.txt", splits=[6, 2, 2]), state, "val")
    assert "cut from it anew" in refusal(gpt(corpora="edited.txt", splits=[8, 1, 1]), state, "val")
    assert "was trained on" in refusal(gpt(val_corpora="a.txt"), state, "val")
    assert refusal(gpt(val_corpora="b.txt"), state, "val") is None
    assert refusal(gpt(corpora=["b.txt", "a.txt"], splits=[8, 1, 1]), state, "val") is None


@pytest.mark.parametrize("packing", [False, True])
def test_conversations_keep_their_split_at_another_length(packing):
    rows = (json.dumps({"prompt": f"What is {n}?", "completion": f"It is {n}."}) for n in range(40))
    Path("chats.jsonl").write_text("\n".join(rows))
    chat = partial(dm.ChatDataModule, path="chats.jsonl", packing=packing)
    state = state_of(chat(seq_length=200))
    assert refusal(chat(seq_length=300), state, "val") is None
    assert "`split_seed` was 0" in refusal(chat(split_seed=1), state, "val")


def test_numbered_classes_keep_the_models_outputs():
    state = state_of(datasets(train=own(KIND < 3)))
    (later := datasets(train=None, test=own(slice(40)), classes=[2, 1])).load_state_dict(state)
    assert torch.cat([labels for _, labels in later.test_dataloader()]).tolist() == [1, 2] * 10
    assert "has no class '3'" in refusal(datasets(train=None, test=own(slice(40))), state, "test")
    assert refusal(datasets(train=None, test=own(slice(40))), state, "predict") is None


def test_other_targets_are_refused():
    state = state_of(tables(path=table(rows=slice(100))))
    later = tables(path="all.csv", labels="site", test_path=table("test.csv", slice(100, 200)))
    assert "model predicts 'y', but `labels` gives 'site'" in refusal(later, state, "test")


def test_a_model_in_memory_is_judged_as_its_checkpoint_would_be():
    module, model, trainer = datasets(), Recorder(lambda batch: None), quiet_trainer(max_steps=2)
    trainer.fit(model, datamodule=module)
    module.batch_size = 4
    trainer.validate(model, datamodule=module, verbose=False)
    module.test_split = 0.2
    with pytest.raises(dm.DataError, match=r"\d+ of the 40 test samples were trained on"):
        trainer.test(model, datamodule=module, verbose=False)
    quiet_trainer(max_steps=2).fit(model, datamodule=module)
    trainer.test(model, datamodule=module, verbose=False)
