"""Evaluation sees no file and no long document that training has."""

import pickle
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tokenizers import Tokenizer, models

from datamodules import BERTDataModule, DataError, GPTDataModule, RoBERTaDataModule, T5DataModule, write_token_file
from datamodules.inspection.audit import audit
from datamodules.text.read import copies
from tests.text.files import WORDS, whole, write_jsonl, write_txt

gpt = partial(GPTDataModule, seq_length=32, batch_size=16)
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def long_texts(count, first=0):
    words = np.random.default_rng(first).choice(WORDS, (count, 3, 12))
    return [f"<{n}> " + " ".join(" ".join(row) + "." for row in rows) for n, rows in enumerate(words, first)]


def ids(loader):
    return whole(loader)["input_ids"].tolist()


def as_version_1(module):
    """Return the state after a step, as release 2 wrote it."""
    next(iter(module.train_dataloader()))
    state = {name: value for name, value in module.state_dict().items() if "default_" not in name}
    return state | {"trained_version": 1}


@pytest.fixture
def planted():
    """Of 20 documents to validate on, 3 are long copies of train's, and one is a short copy."""
    train, val = [*long_texts(59), "Contents."], [*long_texts(19, 100), "Contents."]
    val[0], val[7], val[8] = train[3], train[3], train[50]
    write_jsonl("all.jsonl", train + val), write_txt("train.txt", train), write_jsonl("val.jsonl", val)
    write_jsonl("clean.jsonl", val[1:7] + val[9:])


@pytest.mark.parametrize("module", [GPTDataModule, BERTDataModule, RoBERTaDataModule, T5DataModule])
def test_evaluation_is_that_of_the_text_without_the_copies(module, planted):
    make = partial(module, seq_length=32, batch_size=16, seed=0)
    clean = make(corpora="train.txt", val_corpora="clean.jsonl")
    train = ids(clean.train_dataloader())
    for data in make(corpora="all.jsonl", splits=[3, 1, 0]), make(corpora="train.txt", val_corpora="val.jsonl"):
        with pytest.warns(UserWarning, match="3 of the 20 val documents"):
            assert ids(data.val_dataloader()) == ids(clean.val_dataloader())
        assert ids(data.train_dataloader()) == train


def test_inspect_agrees_and_names_documents_as_the_corpus_does(planted):
    make = partial(gpt, corpora="all.jsonl", splits=[3, 1, 0])
    assert audit(make(group_repeats=False))[0].leaks.count == 2
    with pytest.warns(UserWarning, match="leaves them out"):
        report, _ = audit(data := make())
    assert report.passed
    assert [found["sample"] for found in report.repeats.listed[0]] == [f"document {n} of all.jsonl" for n in (59, 79)]
    source = data.splits_named("val")[0].source
    assert np.array_equal(pickle.loads(pickle.dumps(source)).read(np.arange(9)), source.read(np.arange(9)))


def test_a_blend_compares_all_that_is_trained_on():
    a, b, unused = long_texts(20), long_texts(20, 100), long_texts(20, 200)
    a[12], a[13], b[19], b[18] = b[0], unused[0], a[1], a[11]
    corpora = [write_jsonl(f"{n}.jsonl", texts) for n, texts in enumerate((a, b, unused))]
    data = gpt(corpora=corpora, mix_weights=[1, 2, 0], splits=[2, 1, 1])
    for name, expected in ("val", a[10:12] + a[13:15] + b[10:15]), ("test", a[15:] + b[15:18]):
        with pytest.warns(UserWarning, match=f"{name} leaves them out"):
            parts = data.documents(name)[:2]
        assert [data.decode(file[n][:-1]) for _, file, own in parts for n in own] == expected


def test_digests_are_made_once_and_never_of_token_files(planted, monkeypatch):
    make = partial(gpt, corpora="train.txt", val_corpora="clean.jsonl")
    make().prepare_data()
    monkeypatch.setattr(copies, "_digests_of", None)
    make().setup()
    write_token_file("same", [list(range(200))] * 8)
    assert len(gpt(corpora="same", splits=[1, 1, 0]).documents("val")[0][2]) == 4


def test_a_split_that_is_mostly_copies_is_refused(planted):
    shutil.copy("train.txt", "copy.txt")
    with pytest.raises(DataError, match=r"59 of the 60 test documents.*over half.*`group_repeats`"):
        gpt(corpora="train.txt", test_corpora="copy.txt").setup()
    with pytest.warns(UserWarning, match="leaves"), pytest.raises(DataError, match=r"no sample .*`group_repeats`"):
        gpt(corpora=write_txt("twice.txt", long_texts(5) * 2), splits=[1, 1, 0]).setup()


def write_lines(path, lines):
    Path(path).write_text("\n".join(lines) + "\n")
    return path


def texts_of(data, name):
    return [data.decode(file[n][:-1]) for _, file, own in data.documents(name) for n in own]


@pytest.mark.parametrize("module", [GPTDataModule, BERTDataModule])
@pytest.mark.parametrize("write_train", [write_lines, write_txt])
def test_lines_are_compared_where_no_blank_line_parts_documents(module, write_train):
    train, val = [*long_texts(500), "Contents."], [*long_texts(19, 1000), "Contents."]
    val[0], val[7], val[8] = train[3], train[3], train[499]
    make = partial(module, corpora=write_train("train.txt", train), seq_length=32, batch_size=16)
    clean = make(val_corpora=write_lines("clean.txt", val[1:7] + val[9:]))
    with pytest.warns(UserWarning, match="3 of the 20 val documents"):
        assert ids(make(val_corpora=write_lines("val.txt", val)).val_dataloader()) == ids(clean.val_dataloader())
    whole_val = ids(module(val_corpora="val.txt", seq_length=32, batch_size=16).val_dataloader())
    for old in {"rules_version": 1}, {"group_repeats": False}:
        assert ids(make(val_corpora="val.txt", **old).val_dataloader()) == whole_val
    with pytest.raises(DataError, match=r"7 of the 10 val documents.*over half"):
        make(val_corpora=write_lines("most.txt", train[:7] + val[1:4])).setup()


def test_lines_leave_the_cut_where_it_is():
    lines = long_texts(1200)
    make = partial(gpt, corpora=write_lines("all.txt", lines + lines[:9]), splits=[3, 1, 0])
    data, old = make(), make(group_repeats=False)
    with pytest.warns(UserWarning, match="9 of the .* val documents"):
        assert "\n".join(texts_of(data, "val")).split("\n") == "\n".join(texts_of(old, "val")).split("\n")[:-9]
    assert texts_of(data, "train") == texts_of(old, "train")


def test_a_line_is_long_by_its_tokens_and_a_document_may_have_none():
    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1, "c": 2, "</s>": 3}, []))  # It drops all else, line ends too.
    long, short = "a" * 127, "b" * 126 + " " * 9
    train, val = write_txt("train.txt", ["?", short, long]), write_lines("val.txt", ["c" * 40, long, short])
    with pytest.warns(UserWarning, match="gives no token"), pytest.warns(UserWarning, match="1 of the 3 val"):
        ((_, file, _),) = gpt(corpora=train, val_corpora=val, tokenizer=tokenizer, eod_token=3).documents("val")
    assert file.tokens.tolist() == [2] * 40 + [1] * 126 + [3]


def test_a_line_within_a_document_is_no_document():
    (header,) = long_texts(1, 100)
    texts = [f"{header}\n{text}" for text in long_texts(20)]
    for write, name in (write_txt, "a.txt"), (write_jsonl, "a.jsonl"):
        assert texts_of(gpt(corpora=write(name, texts), splits=[3, 1, 0]), "val") == texts[15:]


def test_a_copied_file_is_named_if_it_lies_in_two_splits():
    Path("c").mkdir()
    short = [f"Speech number {n}." for n in range(100)]
    write_txt("c/a.txt", short), write_txt("c/a (1).txt", short)
    for options in {"corpora": "c"}, {"corpora": "c/a (1).txt", "val_corpora": "c/a.txt"}:
        with pytest.raises(DataError, match=r"c/a\.txt has the same bytes as c/a \(1\)\.txt, so val would hold"):
            gpt(**options).setup("fit")
    for old in {"rules_version": 1}, {"group_repeats": False}:
        assert texts_of(gpt(corpora="c", **old), "val") == short[-10:]
    gpt(corpora=["c/a.txt", "c/a (1).txt"]).setup("fit")  # Both are cut alike.
    write_txt("c/b.txt", long := long_texts(40))
    assert texts_of(gpt(corpora="c"), "val") == long[-12:]  # Both are trained on.
    write_txt("c/c.txt", long)
    named = r"no sample .* c/c\.txt has the same bytes as c/b\.txt\."
    with pytest.warns(UserWarning, match="leaves them out"), pytest.raises(DataError, match=named):
        gpt(corpora="c").setup("fit")


def test_text_to_predict_on_stays_whole(planted):
    for name in "train.txt", "val.jsonl":
        data = gpt(corpora="train.txt", test_corpora=name)
        assert ids(data.predict_dataloader()) == ids(gpt(test_corpora=name).test_dataloader())


def test_evaluation_needs_no_training_text(planted):
    tokenizer = Tokenizer(models.BPE({"?": 0}, [], unk_token="?"))
    assert len(gpt(corpora="gone.txt", val_corpora="val.jsonl", tokenizer=tokenizer).documents("val")[0][2]) == 20


def test_an_old_run_keeps_its_validation_text(planted):
    make = partial(gpt, corpora="all.jsonl", splits=[3, 1, 0])
    expected = ids(gpt(val_corpora="val.jsonl").val_dataloader())
    with pytest.warns(UserWarning, match="leaves them out"):
        (resumed := make()).setup()
    resumed.load_state_dict(as_version_1(make()))
    for data in resumed, make(rules_version=1), make(group_repeats=False):
        assert ids(data.val_dataloader()) == expected


@pytest.mark.parametrize(
    "options",
    [
        {"corpora": "web", "val_corpora": "web/1.*"},
        {"corpora": "web/0.txt", "test_corpora": "link.txt"},
        {"corpora": "web/0.txt", "val_corpora": {"a": "web/1.txt"}, "test_corpora": "web/1.txt"},
        {"corpora": ["web", "web/0.txt"], "splits": [3, 1, 0]},
        {"corpora": ["web", "web"], "splits": [[1, 0, 0], [1, 1, 0]]},
        {"corpora": "ids", "val_corpora": "ids.bin"},
        dict.fromkeys(("corpora", "val_corpora"), pd.DataFrame({"text": ["a few words of text"] * 9})),
    ],
)
def test_a_file_in_two_splits_is_refused(options):
    Path("web").mkdir()
    write_txt("web/0.txt", long_texts(9)), write_txt("web/1.txt", long_texts(9, 100))
    Path("link.txt").symlink_to("web/0.txt")
    write_token_file("ids", [list(range(200))])
    for stage in "fit", "test":
        with pytest.raises(DataError, match=r"both hold .* would be in two splits"):
            gpt(**options).setup(stage)
    with pytest.warns(UserWarning, match="It is let pass"):
        gpt(**options, rules_version=1).setup()


@pytest.mark.parametrize(
    ("names", "refused"),
    [
        ("train.txt valid.txt test.txt", "test.txt, c/valid.txt"),
        ("hamlet.txt Test.txt", "Test.txt"),
        ("valid.txt test.txt", "test.txt, c/valid.txt"),
        ("train.jsonl dev.jsonl", "dev.jsonl"),
        ("wiki.train.txt wiki.valid.txt", "wiki.valid.txt"),
        ("c4-train.00000-of-01024.jsonl c4-validation.00000-of-00008.jsonl", "c4-validation"),
        ("train-00000-of-00001-0a1b2c3d4e.jsonl test-00000-of-00001-ffee0a1b2c.jsonl", "test-"),
        ("en/train/a.txt en/test/b.txt", "en/test/b.txt"),
        ("night_train.txt test_pilots.txt LICENSE.txt", None),
        ("latest.txt interval.txt train.txt", None),
        ("dev/setup.txt ops/setup.txt", None),
        ("val/0.txt val/1.txt", None),
        ("test-0.txt test-1.txt", None),
    ],
)
def test_a_folder_that_holds_several_splits_is_refused(names, refused):
    for number, name in enumerate(names.split()):
        Path("c", name).parent.mkdir(parents=True, exist_ok=True)
        (write_txt if name.endswith("txt") else write_jsonl)(f"c/{name}", long_texts(2, 10 * number))
    data = gpt(corpora="c", splits=[1, 0, 0])
    if refused is None:
        assert len(data.documents("train")[0][2]) == 2 * len(set(names.split()) - {"LICENSE.txt"})
        return
    with pytest.raises(DataError, match=f"holds c/{refused}.*`val_corpora`"):
        data.setup()
    with pytest.warns(UserWarning, match="It is let pass"):
        ((_, _, documents),) = gpt(corpora="c", splits=[1, 0, 0], rules_version=1).documents("train")
    assert len(documents) == 2 * len(names.split())


def test_a_folder_to_evaluate_on_may_hold_any_file_but_a_train_split():
    Path("c").mkdir()
    write_txt("c/test.txt", long_texts(2)), write_txt("c/more.txt", long_texts(2, 10))
    gpt(test_corpora="c").setup()
    write_txt("c/train.txt", long_texts(2, 20))
    with pytest.raises(DataError, match=r"c/train\.txt, which by name is for training"):
        gpt(test_corpora="c").setup()
