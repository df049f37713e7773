"""No text of a corpus is left out in silence, and nothing else is taken for its text."""

import gzip
import re
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models

from datamodules import DataError, GPTDataModule
from tests.text.files import counting, write_jsonl, write_txt
from tests.text.test_raw_text import as_bytes, ids_of


@pytest.fixture(autouse=True)
def corpus(isolated):
    Path("c/sub").mkdir(parents=True)
    write_jsonl("c/a.jsonl", ["one"])


@pytest.mark.parametrize("name", ["b.avro", "sub/b.orc", "b.jsonl.lz4", "b.parquet.bz2", "b.zip"])
def test_a_shard_that_cannot_be_read_is_refused(name):
    write_jsonl(f"c/{name}", ["two"])
    with pytest.raises(DataError, match=re.escape(f"cannot be read: c/{name}")):
        ids_of("c")


@pytest.mark.parametrize("name", ["b.parquet", "sub/b.arrow", "b.jsonl.zst", "b.json.gz"])
def test_a_shard_that_is_not_what_its_name_says_is_refused(name):
    write_jsonl(f"c/{name}", ["two"])
    with pytest.raises(DataError, match=re.escape(f"Cannot read c/{name}")):
        ids_of("c")


@pytest.mark.parametrize("name", ["b.ndjson", "b.json"])
def test_json_lines_under_another_ending_are_read(name):
    write_jsonl(f"c/{name}", ["two"])
    assert ids_of("c") == as_bytes(["one", "two"])


def test_a_table_of_text_is_refused():
    Path("c/b.csv").write_text("id,text\n1,two\n")
    with pytest.raises(DataError, match=r"c/b\.csv"):
        ids_of("c")


def test_a_licence_is_no_corpus():
    write_txt("c/sub/LICENSE.txt", ["Permission is granted"])
    with pytest.raises(DataError, match=r"only c/sub/LICENSE\.txt"):
        ids_of("c/sub")
    Path("c/sub/train.parquet").write_bytes(b"PAR1")
    with pytest.raises(DataError, match=r"train\.parquet"):
        ids_of("c/sub")
    assert ids_of("c/sub/LICENSE.txt") == as_bytes(["Permission is granted"])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "name",
    [
        *("LICENSE.txt", "LICENSE-MIT.txt", "README.txt", "requirements-dev.txt", "merges.txt"),
        *("0f-GPTDataset-train-description.txt", "README_zh.md", "CONTRIBUTING.md", "dataset_card.md"),
    ],
)
def test_paperwork_is_left_out_by_name(name):
    write_txt(f"c/{name}", ["never"])
    assert ids_of("c") == as_bytes(["one"])


def test_markdown_is_read_but_an_old_run_keeps_its_files():
    for name, text in ("b.md", "two"), ("index.md", "three"), ("license_plates.txt", "four"), ("sub/a.RST", "five"):
        write_txt(f"c/{name}", [text])
    write_txt("c/README.md", ["never"])
    assert ids_of("c") == as_bytes(["one", "two", "three", "four", "five"])
    assert ids_of("c/b.md") == as_bytes(["two"])
    with pytest.warns(UserWarning, match=r"would differ in c/b\.md"):
        assert ids_of("c", rules_version=1) == as_bytes(["one"])


@pytest.mark.parametrize("name", ["b.html", "wiki_00", "b.pdf", "b.json"])
def test_a_file_that_may_hold_text_is_refused(name):
    Path("c", name).write_text('{"body": "two"}')
    with pytest.raises(DataError, match=rf"would leave out c/{name}.* such as c/\*\.jsonl"):
        ids_of("c")
    with pytest.warns(UserWarning, match="It is let pass"):
        assert ids_of("c/*.jsonl") == ids_of("c", rules_version=1) == as_bytes(["one"])


def test_side_files_change_nothing(recwarn):
    for name in "LICENSE", "README.md", "dataset_info.json", "metadata.csv", "a.jsonl.zst", "get.py", "_SUCCESS":
        write_jsonl(f"c/{name}", ["never"])
    write_txt("c/readme_001.txt", ["two"])
    assert ids_of("c") == as_bytes(["one", "two"])
    assert not [warning for warning in recwarn if warning.category is UserWarning]


def test_a_file_beside_its_unpacked_copy_is_read_once():
    Path("c/a.jsonl.gz").write_bytes(gzip.compress(Path("c/a.jsonl").read_bytes()))
    assert ids_of("c") == as_bytes(["one"])
    with pytest.warns(UserWarning, match=r"would differ in c/a\.jsonl\.gz"):
        assert ids_of("c", rules_version=1) == as_bytes(["one", "one"])


def test_a_git_lfs_pointer_is_not_text():
    Path("c/b.txt").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    with pytest.raises(DataError, match=r"b\.txt is a Git LFS pointer"):
        ids_of("c")


def test_documents_that_get_no_token_are_counted():
    Tokenizer(models.BPE({"a": 0, "b": 1}, [])).save("tokenizer.json")
    with pytest.warns(UserWarning, match=r"no token for 2 documents of d\.txt"):
        ids_of(write_txt("d.txt", ["abab", "日本", "語"]), tokenizer="tokenizer.json")


def test_a_shard_too_short_for_a_sample_is_named():
    counting("c/sub/long", [80])
    counting("c/sub/short", [8])
    with pytest.warns(UserWarning, match=r"short\.bin, are too short"):
        GPTDataModule(val_corpora=["c/sub"], seq_length=8).setup()
    counting("c/sub/long", [40])
    with pytest.raises(DataError, match="Merge them"):
        GPTDataModule(val_corpora=["c/sub"], seq_length=8).setup()


def test_a_folder_of_text_that_a_pair_of_its_name_would_hide_is_refused():
    counting("c", [9])
    with pytest.raises(DataError, match=r"Give c\.bin or c/\*"):
        ids_of("c")
    assert ids_of("c/*") == as_bytes(["one"])
    Path("c/a.jsonl").rename("c/sub/0f-GPTDataset-train-description.txt")
    assert ids_of("c") == ids_of("c.bin") == list(range(9))
