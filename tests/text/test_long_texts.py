"""How long a labelled text may be, and what becomes of longer ones."""

from functools import partial

import pandas as pd
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from datamodules import DataError, RecordsDataModule, TextClassificationDataModule, TextColumn
from tests.support.cli import csv_rows, last_checkpoint, run


def table(long, count=40, words=1500):
    texts = [f"{n} " + "a " * (words if n < long else 3) for n in range(count)]
    return pd.DataFrame({"text": texts, "label": ["x", "y"] * (count // 2)})


def by_words(**limit):
    words = Tokenizer(models.WordLevel({"?": 0, "a": 1}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, **limit)


def alone(path, val_split=0, tokenizer=None, seq_length=None, on_too_long=None, **options):
    own = {"tokenizer": tokenizer, "seq_length": seq_length, "on_too_long": on_too_long}
    return TextClassificationDataModule(path=path, val_split=val_split, **own, **options)


def as_column(path, val_split=0, tokenizer=None, seq_length=None, on_too_long=None, **options):
    column = TextColumn(tokenizer=tokenizer, seq_length=seq_length, on_too_long=on_too_long)
    return RecordsDataModule(path=path, val_split=val_split, columns={"text": column}, **options)


def lengths(loader):
    return sorted(n for batch in loader for n in batch.get("text", batch)["attention_mask"].sum(1).tolist())


@pytest.fixture(params=[alone, as_column])
def make(request):
    return request.param


@pytest.mark.parametrize(
    ("tokenizer", "limit"), [(lambda: None, 2048), (by_words, 512), (partial(by_words, model_max_length=700), 700)]
)
def test_the_default_length_is_the_tokenizers(make, tokenizer, limit):
    data = make(table(4), tokenizer=tokenizer())
    with pytest.warns(UserWarning, match=r"4 of 40 rows, .* are cut to that") as said:
        assert lengths(data.train_dataloader())[-4:] == [limit] * 4
    assert sum("are cut" in str(warning.message) for warning in said) == 1
    assert make is as_column or (data.seq_length, data.hparams["seq_length"]) == (limit, None)


@pytest.mark.filterwarnings("error:.*`seq_length`")
def test_over_a_tenth_needs_a_choice(make):
    for options in {}, {"seq_length": 100}:
        with pytest.raises(DataError, match=r"5 of 40 rows.*The longest has 3,003.*`on_too_long`"):
            make(table(5), **options).setup()
    with pytest.raises(DataError, match="1 of 40 rows"):
        make(table(1), on_too_long="error").setup()
    with pytest.warns(UserWarning, match="are cut to that"):
        assert lengths(make(table(5), on_too_long="truncate").train_dataloader()).count(2048) == 5
    assert max(lengths(make(table(40, words=400)).train_dataloader())) == 804


def test_dropping_moves_no_other_row(make):
    whole, short = make(table(20), 0.3, seq_length=4000), make(table(20), 0.3, on_too_long="drop")
    with pytest.warns(UserWarning, match="20 of 40 rows, .* are left out"):
        short.setup()
    for name in "train", "val":
        assert short.split_indices(name).tolist() == [n for n in whole.split_indices(name) if n >= 20]


@pytest.mark.parametrize("on_too_long", [None, "error", "drop"])
@pytest.mark.parametrize("columns", [["text"], ["text", "label"]])
def test_predicting_cuts_and_never_refuses(make, on_too_long, columns):
    data = make(table(0), test_path=table(6, 6)[columns], on_too_long=on_too_long)
    with pytest.warns(UserWarning, match="6 of 6 rows"):
        assert lengths(data.predict_dataloader()) == [2048] * 6
    if "label" in columns:
        with pytest.raises(DataError, match="6 of 6 rows"):
            data.test_dataloader()


def test_a_checkpoint_keeps_what_its_run_took(make):
    trained = make(table(9), tokenizer=by_words(model_max_length=700), on_too_long="truncate")
    next(iter(trained.train_dataloader()))
    resumed = make(table(9), tokenizer=by_words(model_max_length=900))
    resumed.load_state_dict(trained.state_dict())
    assert lengths(resumed.train_dataloader())[-1] == 700
    assert lengths(make(table(9), rules_version=1).train_dataloader())[-9:] == [512] * 9


def test_the_commands_take_the_default_length():
    table(0).to_csv("train.csv", index=False)
    table(4, 4).to_csv("new.csv", index=False)
    run("fit", "--data=TextClassificationDataModule", "--data.path=train.csv", "--trainer.max_steps=1")
    run("predict", f"--ckpt_path={last_checkpoint()}", "--data.test_path=new.csv", "--output=p.csv")
    assert len(csv_rows("p.csv")) == 4
