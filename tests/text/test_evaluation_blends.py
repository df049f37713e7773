"""Evaluation sees each sample once, whatever `mix_weights` says, unless `num_samples` asks for a count."""

import numpy as np
import pytest

from datamodules import GPTDataModule, RoBERTaDataModule
from tests.text.files import counting, whole

STEP = 1000


def firsts(kind=GPTDataModule, name="val", sizes=(40, 120), **options):
    corpora = [counting(f"c{n}", [9] * size, first=n * STEP) for n, size in enumerate(sizes)]
    options |= {"mask_prob": 0} if kind is RoBERTaDataModule else {}
    module = kind(corpora=corpora, splits=[2, 1, 1], seq_length=11, num_workers=0, **options)
    return whole(getattr(module, f"{name}_dataloader")())["input_ids"][:, 1].tolist()


@pytest.mark.parametrize("kind", [GPTDataModule, RoBERTaDataModule])
@pytest.mark.parametrize("name", ["val", "test", "predict"])
def test_each_sample_comes_once(kind, name):
    assert firsts(kind, name, mix_weights=[9, 1]) == firsts(kind, name)


@pytest.mark.parametrize("cap", [3, 9, 10, 20, 31, 500])
def test_a_cap_repeats_nothing(cap):
    capped, everything = firsts(RoBERTaDataModule, mix_weights=[9, 1], max_samples=cap), firsts(RoBERTaDataModule)
    assert len(set(capped)) == len(capped) == min(cap, len(everything))
    assert set(capped) <= set(everything)


def test_a_weight_of_0_leaves_a_corpus_out():
    assert firsts(mix_weights=[1, 0]) == [token for token in firsts() if token < STEP]


def test_weights_hold_for_a_count_and_where_they_repeat_nothing():
    assert np.bincount(np.array(firsts(mix_weights=[9, 1], num_samples=[None, 100, 0])) // STEP).tolist() == [90, 10]
    assert [token // STEP for token in firsts(sizes=(40, 40), mix_weights=[1, 1])] == [1, 0] * 8
