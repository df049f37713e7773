"""Finding documents and sentences in raw text, and the cache of its tokens."""

import gzip
import hashlib
import os
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from datamodules import BERTDataModule, DataError, GPTDataModule, MissingDataError, TokenFile
from datamodules.text.read.raw_text import split_sentences
from tests.text.files import counting, prose, windows, write_jsonl, write_txt

DOCUMENTS = ["First line.\n  Second, indented", "Naïve café \u2028 日本語"]
TXT = "\n\n".join(DOCUMENTS).encode()
JSONL = '{"id": 1, "text": "First line.\\n  Second, indented"}\n{"text": "Naïve café \u2028 日本語"}\n'.encode()


def ids_of(*corpora, **options):
    """Return every token of the corpora, in order."""
    rows = windows(
        GPTDataModule(val_corpora=list(corpora), seq_length=1, cache_dir="cache", **options).val_dataloader()
    )
    return [*rows[:, 0].tolist(), int(rows[-1, 1])]


def as_bytes(documents):
    return [token for text in documents for token in (*text.encode(), 256)]


def entries():
    return sorted(Path("cache/text").glob("tokens-*/tokens.bin"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", TXT),
        ("WINDOWS.TXT", b"\xef\xbb\xbf" + TXT.replace(b"\n", b"\r\n") + b"\r\n"),
        ("spaced.txt", b"\n \n" + TXT.replace(b"\n\n", b"\n \t\n\n") + b"\n\n\n"),
        ("packed.txt.gz", gzip.compress(TXT)),
        ("plain.jsonl", JSONL),
        ("windows.jsonl", b"\xef\xbb\xbf" + JSONL.replace(b"\n", b"\r\n\r\n") + b'{"text": " "}'),
        ("packed.jsonl.gz", gzip.compress(JSONL)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_way_of_saving_gives_the_same_documents(name, content):
    Path(name).write_bytes(content)
    assert ids_of(name) == as_bytes(DOCUMENTS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSONL + b'\n{"text": "cut', r"a\.jsonl, line 4, is not JSON"),
        ("a.jsonl", JSONL + b'{"body": "x"}', r'a\.jsonl, line 3, is not an object with a string under "text".*body'),
        ("a.jsonl", b'{"text": 7}', "line 1, is not an object"),
        ("a.jsonl", b'["text"]', "line 1, is not an object"),
        ("a.jsonl", b'{"text": "\\ud83d"}', "line 1, has half of"),
        ("a.txt", "one\n\ncafé".encode("cp1252"), r"a\.txt is not text in UTF-8, where it has .*\\xe9"),
        ("a.txt", "one".encode("utf-16-le"), "line 1, is not UTF-8"),
        ("a.txt.gz", gzip.compress(TXT)[:-12], r"Cannot read a\.txt\.gz"),
        ("a.txt.gz", TXT, r"Cannot read a\.txt\.gz"),
        ("a.csv", TXT, r"a\.csv must be, or hold, files that end in \.txt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_text_is_named_and_leaves_no_cache(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        ids_of(name)
    assert not entries()


def test_a_corpus_with_no_text_is_refused_also_once_it_is_cached():
    Path("a.txt").write_text(" \n\n")
    for _ in range(2):
        with pytest.raises(DataError, match=r"a\.txt holds no text"):
            ids_of("a.txt")


def test_a_folder_gives_its_pairs_and_then_its_text_by_name():
    for folder in "corpus/sub", "corpus/.git":
        os.makedirs(folder)
    os.symlink("..", "corpus/sub/loop")
    write_txt("corpus/b.txt", ["two"])
    write_jsonl("corpus/a.jsonl", ["one"])
    write_txt("corpus/sub/a.txt", ["three"])
    for name in ".git/a.txt", "._b.txt", "notes.md":
        write_txt(f"corpus/{name}", ["never"])
    assert ids_of("corpus") == ids_of(".", data_dir="corpus") == as_bytes(["one", "two", "three"])
    counting("corpus/z", [3], first=300)
    with pytest.raises(DataError, match=r"read as bytes beside the ids of corpus/z.*Give the `tokenizer`"):
        ids_of("corpus")
    with pytest.warns(UserWarning, match="It is let pass"):
        assert ids_of("corpus", rules_version=1) == [300, 301, *as_bytes(["one", "two", "three"])]
    counting("corpus/z", [3], first=254)  # As bytes are written: the id 256 ends the document.
    assert ids_of("corpus") == [254, 255, *as_bytes(["one", "two", "three"])]
    with pytest.raises(MissingDataError, match="The corpus absent does not exist"):
        ids_of("absent")


@pytest.mark.parametrize("separator", ["\n", " "], ids=["no blank line", "one line"])
def test_a_huge_text_document_is_cut_between_words(separator):
    text = separator.join(prose(3000))
    module = GPTDataModule(corpora=[write_txt("a.txt", [text])], splits=[2, 1, 1], cache_dir="cache")
    module.setup()
    assert all(len(module.split_indices(name)) for name in ("train", "val", "test"))
    pieces = [module.decode(document[:-1]) for document in TokenFile(entries()[0].with_suffix(""))]
    assert separator.strip(" ").join(pieces) == text
    assert [word for piece in pieces for word in piece.split()] == text.split()


def test_one_json_document_ends_in_a_message():
    with pytest.raises(DataError, match=r"val split of a\.jsonl is empty: it gets 0 of 1 documents.*each line"):
        GPTDataModule(corpora=[write_jsonl("a.jsonl", [" ".join(prose(50))])]).setup("fit")


def test_sentences():
    pieces = ["One, 3.5 of them.", ' "Two?"', " Three", "\n  Four!", "  日本。", "語. \n"]
    assert split_sentences("".join(pieces)) == pieces


def word_tokenizer(*words):
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(["?", *words])}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(1)
    tokenizer.enable_padding(length=9)
    tokenizer.save("tokenizer.json")
    return "tokenizer.json"


@pytest.mark.parametrize("always_read", [0, 1 << 25], ids=["large", "small"])
def test_the_cache_follows_the_text_and_the_tokenizer(always_read, monkeypatch, capsys):
    monkeypatch.setattr("datamodules.columns.tokens.entries.ALWAYS_READ", always_read)
    write_txt("a.txt", ["x y y"])
    assert ids_of("a.txt", tokenizer=word_tokenizer("x", "y")) == [1, 2, 2]
    assert "Tokenising a.txt" in capsys.readouterr().err
    os.rename("a.txt", "b.txt")
    assert ids_of("b.txt", tokenizer=Path()) == [1, 2, 2]
    assert (len(entries()), capsys.readouterr().err) == (1, "")
    before = os.stat("b.txt")
    os.utime(write_txt("b.txt", ["y x x"]), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ids_of("b.txt", tokenizer="tokenizer.json") == [2, 1, 1]
    assert ids_of("b.txt", tokenizer=word_tokenizer("y", "x")) == [1, 2, 2]
    assert ids_of("b.txt", tokenizer="tokenizer.json", eod_token=7) == [1, 2, 2, 7]


def test_a_damaged_cache_is_rebuilt_and_a_damaged_tokenizer_is_named():
    ids_of(write_txt("a.txt", ["text"]))
    entries()[0].write_bytes(b"")
    assert ids_of("a.txt") == as_bytes(["text"])
    with pytest.raises(DataError, match=r"`tokenizer` is a\.txt, which is not a tokenizer\.json"):
        ids_of("a.txt", tokenizer="a.txt")
    with pytest.raises(MissingDataError, match=r"`tokenizer` is absent\.json"):
        ids_of("a.txt", tokenizer="absent.json")


def test_the_cache_keeps_its_names_and_content():
    """A change of content calls for a new `VERSION`, and stops every restart from a checkpoint."""
    BERTDataModule(corpora=[write_txt("a.txt", DOCUMENTS)], splits=[1, 0, 0], seq_length=20, cache_dir="cache").setup()
    files = sorted(Path("cache/text").glob("*/t*"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]
    assert [path.relative_to("cache/text").as_posix() for path in files] == [
        "sentences-0e79dd490e64326e0521d7cf/table.npy",
        "tokens-b0179876f108d2b7791f5982/tokens.bin",
        "tokens-b0179876f108d2b7791f5982/tokens.idx",
    ]
    assert digest == "4d69a4edc5fcd73d"
