"""Every format of a corpus gives the same tokens, and only new shards are tokenised."""

import gzip
import json
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tokenizers
import torch
from pyarrow import parquet
from transformers import PreTrainedTokenizerFast

from datamodules import BERTDataModule, DataError, GPTDataModule, MissingDataError, OptionError, T5DataModule
from datamodules.text.read import tokenising
from tests.text.files import prose, whole, windows, write_jsonl

TEXTS = [*prose(40), "Zoë wrote:\n\n  \u2028two lines "]
gpt = partial(GPTDataModule, splits=[3, 1, 0], seq_length=16, batch_size=7)


def lines(texts, field="text"):
    return "".join(
        json.dumps({"id": n, field: text}, ensure_ascii=False) + "\n" for n, text in enumerate(texts)
    ).encode()


def write(name, texts, field="text"):
    path, table = Path(name), pa.table({"id": range(len(texts)), field: pa.array(texts, pa.string())})
    path.parent.mkdir(exist_ok=True)
    if name.lower().endswith(".parquet"):
        parquet.write_table(table, path, row_group_size=7)
    elif name.endswith(".zst"):  # Two frames, as parallel compressors write.
        halves = lines(texts[:5], field), lines(texts[5:], field)
        path.write_bytes(b"".join(pa.compress(half, "zstd", asbytes=True) for half in halves))
    elif name.startswith("list"):
        path.write_text(json.dumps(table.to_pylist(), indent=1))
    else:
        path.write_bytes((gzip.compress if name.endswith(".gz") else bytes)(lines(texts, field)))
    return name


def served(corpora, module=gpt, **options):
    data = module(corpora=corpora, **options)
    return [whole(loader)["input_ids"].tolist() for loader in (data.train_dataloader(), data.val_dataloader())]


@pytest.fixture
def expected():
    return served([write_jsonl("plain.jsonl", TEXTS)])


@pytest.mark.parametrize(
    "name", ["a.parquet", "A.PARQUET", "a.json.gz", "a.jsonl.zst", "a.json", "list.json", "a.ndjson"]
)
def test_each_format_gives_the_same_batches(name, expected):
    assert served([write(name, TEXTS)]) == served([write(name, TEXTS, "Body")], text_field="body") == expected
    with pytest.raises(DataError, match=rf"{name}, \w+ 1, .*Set `text_field` to one of: .*Body"):
        served([name])


def test_tables_in_memory_and_saved_datasets_do_too(expected):
    dataset = datasets.Dataset.from_dict({"text": TEXTS[::-1], "n": range(len(TEXTS))}).select(range(len(TEXTS))[::-1])
    dataset.save_to_disk("saved")
    assert served([dataset]) == served([pd.DataFrame({"text": TEXTS})]) == served(["saved"]) == expected
    assert served([dataset.select(range(30))]) != expected
    assert served([pa.table({"meta": [{"body": text} for text in TEXTS]})], text_field="meta.body") == expected


@pytest.mark.parametrize("module", [GPTDataModule, BERTDataModule, T5DataModule])
def test_shards_are_split_and_windowed_as_one(module):
    make = partial(module, splits=[3, 1, 0], seq_length=24)
    for name, texts in (
        ("0.parquet", TEXTS[:9]),
        ("1.json.gz", TEXTS[9:10]),
        ("2.parquet", []),
        ("3.jsonl.zst", TEXTS[10:]),
    ):
        write(f"shards/part-0{name}", texts)
    one = served([write_jsonl("plain.jsonl", TEXTS)], make)
    assert (
        served(["shards"], make) == served(["shards/part-*"], make) == served(["shards/part-{00..03}.*"], make) == one
    )
    with pytest.raises(MissingDataError, match="lacks 1 of its 5 files"):
        served(["shards/part-{00..04}.*"], make)


def test_an_added_shard_or_a_killed_run_costs_only_what_is_new(monkeypatch, expected):
    read, original = [], tokenising.read_documents

    def noted(shard, *args):
        read.append(shard.name)
        if read == ["0.parquet", "1.parquet"]:
            raise KeyboardInterrupt
        return original(shard, *args)

    monkeypatch.setattr(tokenising, "read_documents", noted)
    for number in 0, 1:
        write(f"shards/{number}.parquet", TEXTS[15 * number : 15 * number + 15])
    with pytest.raises(KeyboardInterrupt):
        gpt(corpora=["shards"]).prepare_data()
    gpt(corpora=["shards"]).prepare_data()
    write("shards/2.parquet", TEXTS[30:])
    assert served(["shards"]) == expected
    assert read == ["0.parquet", "1.parquet", "1.parquet", "2.parquet"]


@pytest.mark.parametrize("name", ["a.parquet", "a.json.gz", "a.jsonl.zst"])
def test_a_file_that_was_cut_short_is_refused_by_name(name):
    path = Path(write(name, TEXTS))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DataError, match=name):
        served([name])


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_null_text_is_left_out_with_a_warning(name, expected):
    with pytest.warns(UserWarning, match=rf"2 records, such as {name}, \w+ 3, have null"):
        assert served([write(name, [*TEXTS[:2], None, *TEXTS[2:], None])]) == expected


@pytest.mark.parametrize(
    ("names", "doubt"),
    [
        (["0.parquet", "_temporary/0.parquet"], "leaves out train/_temporary/0.parquet"),
        (["0.jsonl", "_temporary/0.jsonl"], "leaves out train/_temporary/0.jsonl"),
        (["latest-00000-of-00002.parquet", "interval-00000-of-00001.parquet", "train.parquet"], None),
        (["val/0.parquet", "val/1.parquet"], None),
    ],
)
def test_a_folder_that_may_hold_more_than_was_meant_gives_a_warning(names, doubt, recwarn):
    Path("train").mkdir()
    for name in names:
        write(f"train/{name}", [name, *TEXTS])
    served(["train"])
    said = [str(warning.message) for warning in recwarn if "The corpus" in str(warning.message)]
    assert [doubt in message for message in said] == [True] * bool(doubt)


def test_shards_with_two_totals_are_refused():
    write("web/data-00000-of-00001.parquet", TEXTS), write("web/data-00000-of-00002.parquet", TEXTS)
    with pytest.raises(DataError, match=r"00002\.parquet and shards of that name"):
        served(["web"])


def test_a_file_that_two_entries_train_on_gives_a_warning(recwarn):
    write("web/0.parquet", TEXTS[:20]), write("web/1.parquet", TEXTS[20:])
    served(["web/0.*", "web"], val_corpora=["web/1.*"], mix_weights=[1, 0], splits=None)
    served(["web", "web"])
    assert not [warning for warning in recwarn if "corpora`" in str(warning.message)]
    with pytest.warns(UserWarning, match=r"both hold 1 files, such as .*1.parquet, which are read twice"):
        gpt(corpora=["web", "web/1.*"], splits=[1, 0, 0]).setup()


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_weights_may_be_an_array(kind):
    corpora = [write("a.parquet", TEXTS[:20]), write("b.parquet", TEXTS[20:])]
    assert served(corpora, mix_weights=kind([1.0, 2.0])) == served(corpora, mix_weights=[1, 2])


def test_bare_ids_have_no_tokenizer_to_save():
    np.arange(100, dtype=np.uint16).tofile("train.bin")
    with pytest.raises(OptionError, match="`tokenizer` must be given"):
        gpt(corpora=["train.bin"], token_dtype="uint16").save_tokenizer("saved")


def test_a_datasets_transform_is_not_passed_over_in_silence(expected):
    dataset = datasets.Dataset.from_dict({"text": TEXTS}).with_transform(lambda rows: {"text": rows["text"][::-1]})
    with pytest.raises(ValueError, match="read without its `with_transform`"):
        served([dataset])
    assert served([dataset.with_format(None)]) == expected


def test_a_tokenizer_object_serves_as_its_file_does_and_is_left_as_it_was():
    inner = tokenizers.ByteLevelBPETokenizer()
    inner.train_from_iterator(TEXTS, 300, special_tokens=["<|endoftext|>", "<stop>"], show_progress=False)
    inner.save("tokenizer.json")
    bare, corpora = tokenizers.Tokenizer.from_file("tokenizer.json"), [write_jsonl("a.jsonl", TEXTS)]
    bare.enable_truncation(3)
    assert served(corpora, tokenizer=bare) == served(corpora, tokenizer="tokenizer.json")
    assert bare.truncation["max_length"] == 3
    wrapped = PreTrainedTokenizerFast(tokenizer_file="tokenizer.json", eos_token="<stop>")
    assert served(corpora, tokenizer=wrapped) == served(corpora, tokenizer="tokenizer.json", eod_token=1)


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "int64"])
def test_a_bare_bin_file_is_read_as_nanogpt_wrote_it(dtype):
    ids = np.arange(100, 1701).astype(dtype)
    ids.tofile("train.bin")
    make = partial(GPTDataModule, corpora=["train.bin"], token_dtype=dtype, splits=[1, 0, 0], seq_length=16)
    expected = [ids[start : start + 17].tolist() for start in range(0, 1600, 16)]
    assert sorted(windows(make().train_dataloader()).tolist()) == expected
    assert make().vocab_size == 1701
    ended = make(eod_token=500, splits=[1, 1, 0], sampler="sequential")
    assert windows(ended.val_dataloader())[0, 0] == 501
    assert sorted(path.name for path in Path().glob("train*")) == ["train.bin"]


def test_a_bare_file_needs_the_right_token_dtype():
    np.arange(100, 1701, dtype=np.uint32).tofile("train.bin")
    with pytest.raises((DataError, MissingDataError), match="token_dtype"):
        served(["train.bin"])
    with pytest.raises(DataError, match="wider than the `token_dtype` uint16"):
        served(["train.bin"], token_dtype="uint16")
