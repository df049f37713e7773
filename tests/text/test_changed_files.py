"""Token files and cache entries that change after `setup`."""

import os
import pickle
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from datamodules import BERTDataModule, DataError, GPTDataModule, TokenFile, write_token_file
from datamodules.text.read.corpora import largest_id
from datamodules.text.read.token_file import IndexedFile
from tests.support.training import epoch_of
from tests.text.files import counting, whole, write_txt

LARGE = [100] * 100


def made(kind=GPTDataModule, **options):
    options = {"num_workers": 0} | options
    return kind(val_corpora=["a"], seq_length=16, vocab_size=20_000, cache_dir="cache", **options)


def replace(prefix, documents):
    write_token_file("new", documents)
    for suffix in ".bin", ".idx":
        os.replace("new" + suffix, prefix + suffix)


@pytest.mark.parametrize("documents", [[[1, 2]], [[3, 2, 1], [5, 4]]], ids=["shorter", "other ids"])
def test_a_pickled_token_file_refuses_other_content(documents):
    write_token_file("a", [[1, 2, 3], [4, 5]])
    sent = pickle.dumps(TokenFile("a"))
    write_token_file("a", [[1, 2, 3], [4, 5]])
    assert pickle.loads(sent)[1].tolist() == [4, 5]
    write_token_file("a", documents)
    with pytest.raises(DataError, match=r"a\.bin or its index has changed"):
        pickle.loads(sent)[0]


@pytest.mark.parametrize("kind", [GPTDataModule, BERTDataModule])
def test_a_spawned_worker_refuses_a_rewritten_file_at_its_first_batch(kind):
    counting("a", LARGE)
    loader = made(kind).val_dataloader()
    replace("a", np.ones((101, 100), int))
    received = pickle.loads(pickle.dumps(loader.dataset))
    with pytest.raises(DataError, match=r"a\.bin or its index has changed"):
        received[0]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_file_overwritten_under_its_map_is_refused(workers):
    counting("a", LARGE)
    loader = made(num_workers=workers, worker_mode="process", multiprocessing_context="fork").val_dataloader()
    os.utime(counting("a", LARGE, first=1) + ".bin", (1, 1))
    with pytest.raises(DataError, match=r"a\.bin or its index has changed"):
        epoch_of(loader)


def test_a_file_that_is_touched_or_replaced_is_read_as_it_was():
    counting("a", LARGE)
    expected = epoch_of(made(BERTDataModule).val_dataloader())
    touched, replaced = (made(BERTDataModule).val_dataloader() for _ in range(2))
    os.utime("a.bin", (1, 1))
    assert epoch_of(touched) == expected
    replace("a", [[1, 2]])
    assert epoch_of(replaced) == expected


@pytest.mark.parametrize("damage", ["deleted", "other rows", "cut off, with no record"])
def test_a_spawned_worker_makes_a_damaged_sentence_table_again(damage):
    counting("a", LARGE)
    dataset = made(BERTDataModule).val_dataloader().dataset
    expected, sent = dataset[7]["input_ids"].tolist(), pickle.dumps(dataset)
    (table,) = Path("cache/text").glob("*/table.npy")
    if damage == "deleted":
        shutil.rmtree(table.parent)
    elif damage == "other rows":
        np.save(table, np.zeros_like(np.load(table)))
        os.utime(table, (1, 1))
    else:
        os.truncate(table, 200)
        os.remove(f"{table.parent}.record")
    assert pickle.loads(sent)[7]["input_ids"].tolist() == expected


def test_damaged_tokens_with_no_record_are_made_again():
    def read():
        return whole(GPTDataModule(val_corpora=["a.txt"], seq_length=3, cache_dir="cache").val_dataloader())

    write_txt("a.txt", ["some text"])
    expected = read()["input_ids"].tolist()
    (tokens,) = Path("cache/text").glob("*/tokens.bin")
    os.truncate(tokens, 2)
    os.remove(f"{tokens.parent}.record")
    assert read()["input_ids"].tolist() == expected


def test_an_edit_between_the_blocks_that_are_hashed_is_refused(monkeypatch):
    monkeypatch.setattr("datamodules.text.read.token_file._DIGESTED_BLOCK", 4)
    counting("a", LARGE)
    file = TokenFile("a")
    sent = pickle.dumps(file)
    with open("a.bin", "r+b") as ids:
        ids.seek(40)
        ids.write(bytes(4))
    for opened in file, pickle.loads(sent):
        with pytest.raises(DataError, match=r"a\.bin or its index has changed"):
            opened[0]


def test_no_digest_is_taken_of_ids_that_were_overwritten():
    counting("a", LARGE)
    file = IndexedFile("a")
    counting("a", LARGE, first=1)
    with pytest.raises(DataError, match=r"a\.bin or its index has changed"):
        _ = file.digest


def test_the_largest_id_of_a_replaced_file_is_not_remembered_for_the_new_one(monkeypatch):
    monkeypatch.setattr("datamodules.columns.tokens.entries.ALWAYS_READ", 0)
    counting("a", LARGE)
    old = IndexedFile("a")
    replace("a", [[1, 20_000]])
    with suppress(DataError):
        largest_id(old, Path("cache"))
    assert largest_id(IndexedFile("a"), Path("cache")) == 20_000
