"""Sentence pairs, masking and span corruption, on ids that count up so that every row can be checked."""

import hashlib
from functools import partial

import numpy as np
import pytest

from datamodules import BERTDataModule, OptionError, RoBERTaDataModule, T5DataModule, write_token_file
from datamodules.text.t5 import Corruption
from tests.text.files import counting, lengths, prose, whole, write_txt

SIZE = 200_000
MASK, CLS, SEP, PAD = range(SIZE - 1, SIZE - 5, -1)


def restored(batch):
    return np.where(batch["labels"] >= 0, batch["labels"], batch["input_ids"])


def rebuilt(inputs, labels, sentinels):
    """Put each span of a T5 target back in place of its sentinel."""
    spans = {}
    for token in labels[:-1]:
        if token in sentinels:
            span = spans[token] = []
        else:
            span.append(token)
    assert list(spans) == [token for token in inputs if token in sentinels] == sentinels[: len(spans)]
    assert all(spans.values())
    return [piece for token in inputs[:-1] for piece in spans.get(token, [token])]


def sentences(module, documents, **options):
    return module(corpora=[counting("a", documents)], splits=[1, 0, 0], vocab_size=SIZE, **options).train_dataloader()


def test_a_pair_is_a_run_of_one_document_cut_between_sentences():
    documents = [lengths(count, seed, longest=9) for seed, count in enumerate(lengths(600, longest=20) + 1)]
    sentence_starts = set(np.cumsum(np.concatenate(documents)).tolist())
    owner = np.repeat(np.arange(600), [document.sum() for document in documents])
    batch, seen = whole(sentences(BERTDataModule, documents, seq_length=40)), []
    for row, visible, types, swapped in zip(
        restored(batch).tolist(),
        *(batch[name] for name in ("attention_mask", "token_type_ids", "next_sentence_label")),
        strict=True,
    ):
        middle = row.index(SEP)
        end = row.index(SEP, middle + 1)
        first, second = (row[1:middle], row[middle + 1 : end])[:: -1 if swapped else 1]
        assert first + second == list(range(first[0], second[-1] + 1))
        assert second[0] in sentence_starts
        assert owner[first[0]] == owner[second[-1]]
        assert [row[0], *row[end + 1 :]] == [CLS] + [PAD] * (39 - end)
        assert visible.tolist() == [place <= end for place in range(40)]
        assert types.tolist() == [middle < place <= end for place in range(40)]
        seen += first + second
    assert sorted(seen) == list(range(len(owner)))
    assert batch["next_sentence_label"].mean() == pytest.approx(0.5, abs=0.05)


def test_long_and_lone_sentences_are_cut_and_not_lost():
    documents = [[25], [1], [3, 0, 12, 2], [0]]
    rows = restored(whole(sentences(RoBERTaDataModule, documents, seq_length=12, sampler="sequential")))
    runs = [(row[1], row[row < PAD][-1] + 1) for row in rows]
    assert runs == [(0, 10), (10, 20), (20, 25), (25, 26), (26, 29), (29, 39), (39, 43)]
    assert [row[row >= PAD][:2].tolist() for row in rows] == [[CLS, SEP]] * 7
    pairs = restored(whole(sentences(BERTDataModule, documents, seq_length=13)))
    assert sorted(pairs[pairs < PAD].tolist()) == [token for token in range(43) if token != 25]


@pytest.mark.parametrize("max_ngram", [1, 3])
def test_runs_of_n_words_come_in_proportion_to_one_over_n(max_ngram):
    loader = sentences(RoBERTaDataModule, [4000] * 40, seq_length=4002, mask_prob=0.01, max_ngram=max_ngram)
    chosen = np.concatenate([whole(loader)["labels"] >= 0 for _ in range(5)])
    assert set(chosen.sum(1)) == {40}
    edges = np.flatnonzero(np.diff(chosen.ravel()))
    shares = np.bincount(edges[1::2] - edges[::2], minlength=4)[1:4] / (len(edges) / 2)
    assert shares == pytest.approx([1, 0, 0] if max_ngram == 1 else [6 / 11, 3 / 11, 2 / 11], abs=0.035)


@pytest.mark.parametrize("module", [BERTDataModule, RoBERTaDataModule, T5DataModule])
def test_masks_change_each_epoch_in_training_only(module):
    data = module(corpora=[write_txt("a.txt", prose(60))], splits=[1, 1, 0], seq_length=64, sampler="sequential")
    train, val = data.train_dataloader(), data.val_dataloader()
    assert (whole(train)["labels"] != whole(train)["labels"]).any(1).mean() > 0.5
    assert np.array_equal(whole(val)["labels"], whole(val)["labels"])


def test_bytes_are_masked_a_word_at_a_time_and_no_row_is_without_a_label():
    module = RoBERTaDataModule(val_corpora=[write_txt("a.txt", ["unhurriedly", "x" * 60, *prose(50)])], seq_length=200)
    batch = whole(module.val_dataloader())
    text, chosen = restored(batch), batch["labels"] >= 0
    assert module.decode(text[0, :14]) == "[CLS]unhurriedly[SEP] [PAD]"
    assert chosen.sum(1)[:2].tolist() == [11, 16]
    inside_a_word = (text[2:, 2:] < 256) & (text[2:, 2:] != ord(" "))
    assert (chosen[2:, 2:] == chosen[2:, 1:-1])[inside_a_word].all()
    assert chosen.any(1).all()


def test_span_lengths_are_those_of_the_t5_paper():
    assert Corruption.filling(512, 0.15, 3) == (568, 85, 28)
    for share, mean in (0.15, 3), (0.5, 1), (0.5, 20), (0.001, 3):
        assert all(Corruption.filling(length, share, mean).input_length == length for length in range(3, 200))


@pytest.mark.parametrize("options", [{"seq_length": 512}, {"seq_length": 3}, {"mask_prob": 0.5, "mean_span_length": 1}])
def test_a_t5_input_and_target_rebuild_the_window(options):
    module = T5DataModule(val_corpora=[counting("a", lengths(400))], vocab_size=SIZE, eod_token=SIZE // 2, **options)
    batch, sentinels = whole(module.val_dataloader()), list(range(SIZE - 1, SIZE - 300, -1))
    rows = zip(batch["input_ids"].tolist(), batch["labels"].tolist(), strict=True)
    text = np.array([rebuilt(inputs, labels, sentinels) for inputs, labels in rows])
    assert text.ravel().tolist() == list(range(lengths(400).sum() // text.shape[1] * text.shape[1]))
    assert {*batch["input_ids"][:, -1], *batch["labels"][:, -1]} == {SIZE // 2}
    assert batch["input_ids"].shape[1] == module.seq_length


@pytest.mark.parametrize(("length", "room"), [(9, True), (1, False)])
def test_spans_avoid_document_ends_where_there_is_room(length, room):
    documents = [[*range(1, length + 1), 0]] * 2000
    write_token_file("a", documents)
    module = T5DataModule(val_corpora=["a"], eod_token=0, seq_length=128)
    batch, sentinels = whole(module.val_dataloader()), list(range(module.vocab_size - 1, length, -1))
    rows = zip(batch["input_ids"].tolist(), batch["labels"].tolist(), strict=True)
    text = np.ravel([rebuilt(inputs, labels, sentinels) for inputs, labels in rows])
    assert np.array_equal(text, np.ravel(documents)[: len(text)])
    assert ((batch["labels"][:, :-1] == 0).any(1).mean() < 0.2) == room


def test_added_special_tokens_need_room():
    make = partial(BERTDataModule, corpora=[write_txt("a.txt", prose(5))])
    assert (make().vocab_size, make(vocab_size=300).decode([299, 104, 105])) == (261, "[MASK]hi")
    with pytest.raises(OptionError, match="`vocab_size` must be 261 or more, 4 of them for special tokens"):
        make(vocab_size=257).train_dataloader()


@pytest.mark.parametrize(
    ("module", "digest"),
    [(BERTDataModule, "e6f0b55c5c00f3d9"), (RoBERTaDataModule, "5e00ec3c3e3c72d7"), (T5DataModule, "5a736a52a7a5f62d")],
)
def test_the_masks_for_a_seed_never_change(module, digest):
    batch = whole(sentences(module, [[3 + n % 5, 4, 2 + n % 9] for n in range(50)], seq_length=16, seed=7))
    assert hashlib.sha256(b"".join(batch[name].tobytes() for name in sorted(batch))).hexdigest()[:16] == digest
