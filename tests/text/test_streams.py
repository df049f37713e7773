"""Splits, packing, blending and restarts, seen through GPT's windows."""

import os
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from lightning.fabric import Fabric

from datamodules import DataError, GPTDataModule, OptionError, write_token_file
from datamodules.index.blend import Blend
from datamodules.index.documents import split_documents
from tests.support.processes import run_ranks
from tests.support.training import Recorder, SaveEverywhere, epoch_of, fit, flat, joined, quiet_trainer
from tests.text.files import counting, lengths, whole, windows

STEP = 100_000  # Corpus n's ids start at n times this.


def corpora(*counts):
    return [counting(f"c{n}", lengths(count, seed=n), first=n * STEP) for n, count in enumerate(counts)]


def gpt(*counts, **options):
    return GPTDataModule(**{"corpora": corpora(*counts), "seq_length": 8, "splits": [8, 1, 1]} | options)


def worst_stretch(drawn, weights):
    shares = np.asarray(weights) / np.sum(weights)
    return max(np.ptp(np.cumsum(np.r_[0, (drawn == n) - share])) for n, share in enumerate(shares))


@pytest.mark.parametrize(
    ("shares", "count", "bounds"),
    [
        ((949, 50, 1), 1000, [949, 999, 1000]),
        ((949, 50, 1), 1500, [1424, 1498, 1500]),
        ((949, 50, 1), 10, [9, 10, 10]),
        ((1, 1, 1), 10, [3, 7, 10]),
        ((0, 1, 1), 3, [0, 2, 3]),
    ],
)
def test_documents_are_split_as_megatron_core_splits_them(shares, count, bounds):
    assert split_documents(count, shares) == list(map(range, [0, *bounds], bounds))


def test_each_split_reads_its_own_documents_once():
    ends = np.cumsum(lengths(3000))
    module = gpt(3000, splits=None)
    for name, low, high in ("train", 0, ends[2846]), ("val", ends[2846], ends[2996]), ("test", ends[2996], ends[-1]):
        rows = windows(getattr(module, f"{name}_dataloader")())
        assert len(rows) == (high - low - 1) // 8 == len(np.unique(rows[:, 1:])) / 8
        assert low <= rows.min() <= rows.max() < high
        assert name == "train" or rows[:, :-1].ravel().tolist() == list(range(low, low + 8 * len(rows)))


def test_a_pass_is_whole_documents_in_a_new_order():
    starts, orders = set(np.cumsum(lengths(40)).tolist()) | {0}, []
    loader = gpt(40, splits=[1, 0, 0]).train_dataloader()
    for _ in range(2):
        by_first = {row[0]: row for row in windows(loader).tolist()}
        (token,) = by_first.keys() - {row[-1] for row in by_first.values()}
        stream = [token]
        while stream[-1] in by_first:
            stream += by_first.pop(stream[-1])[1:]
        assert not by_first
        jumps = np.flatnonzero(np.diff(stream) != 1)
        assert all(stream[at] + 1 in starts and stream[at + 1] in starts for at in jumps)
        orders.append([token for token in stream if token in starts])
    assert orders[0] != orders[1] != sorted(orders[1])


def test_num_samples_goes_over_the_data_as_epochs_do():
    loader, val = gpt(40).train_dataloader(), windows(gpt(40).val_dataloader())
    passes = np.concatenate([windows(loader) for _ in range(3)])
    module = gpt(40, num_samples=[len(passes) - 5, 2 * len(val) + 1, 0])
    assert np.array_equal(windows(module.train_dataloader()), passes[:-5])
    assert np.array_equal(windows(module.val_dataloader()), np.concatenate([val, val, val[:1]]))
    assert module.test_dataloader() == []


@given(st.lists(st.floats(1e-6, 1) | st.sampled_from([1, 2, 300]), min_size=1, max_size=40), st.integers(0, 10**13))
@example([20] + [1] * 20, 0)
@example([1e-3, 1, 1.01, 1.02, 2.03, 3.05, 5.1, 8.2], 0)
def test_every_stretch_of_a_blend_is_within_three_samples(weights, start):
    drawn = np.full(3000, -1)
    for corpus, slots, counts in Blend(weights).deal(np.arange(start, start + 3000)):
        drawn[slots] = corpus
        assert (np.diff(counts) == 1).all()
        assert abs(counts[0] - (start + slots[0]) * weights[corpus] / sum(weights)) < 3
    assert worst_stretch(drawn, weights) < 3


def test_weights_blend_and_their_absence_concatenates():
    sizes = [(lengths(count, seed=n).sum() - 1) // 8 for n, count in enumerate((300, 20, 60))]
    plain = windows(gpt(300, 20, 60, splits=[1, 0, 0]).train_dataloader())
    assert np.bincount(plain[:, 0] // STEP).tolist() == sizes
    blended = windows(gpt(300, 20, 60, splits=[1, 0, 0], mix_weights=[2, 5, 3]).train_dataloader())
    drawn = blended[:, 0] // STEP
    assert len(drawn) == sum(sizes)
    assert (blended // STEP == drawn[:, None]).all()
    assert worst_stretch(drawn, [2, 5, 3]) < 3
    assert len(np.unique(blended[drawn == 1][: sizes[1], 1:])) == 8 * sizes[1]


def test_a_long_epoch_is_the_same_in_any_batches():
    make = partial(gpt, 2000, 900, mix_weights=[1, 2], num_samples=[40_000, None, None], seq_length=2)
    at_once = windows(make(batch_size=40_000).train_dataloader())
    assert np.array_equal(windows(make(batch_size=1000, num_workers=2).train_dataloader()), at_once)


def test_a_trillion_samples_cost_nothing_to_skip():
    make = partial(gpt, 50, 50, mix_weights=[1, 3], num_samples=[10**12, None, None], batch_size=4)
    (last,) = make(consumed_samples=10**12 - 4).train_dataloader()
    assert sorted((last["input_ids"][:, 0] // STEP).tolist()) == [0, 1, 1, 1]


def test_each_corpus_can_have_its_own_split_and_evaluation_its_own_corpora():
    module = gpt(50, 50, splits=[[1, 0, 0], [1, 1, 0]], mix_weights=[9, 1])
    assert set(windows(module.val_dataloader()).ravel() // STEP) == {1}
    train, val = corpora(50, 50)
    module = GPTDataModule(corpora=[train], val_corpora=[val], seq_length=8)
    assert len(module.split_indices("train")) == (lengths(50).sum() - 1) // 8
    assert windows(module.val_dataloader())[0].tolist() == list(range(STEP, STEP + 9))
    with pytest.raises(OptionError, match=r"no test split\. Give `test_corpora`"):
        quiet_trainer().test(Recorder(), datamodule=module)


def test_an_empty_split_is_named_but_does_not_stop_another_stage():
    module = gpt(1000, 100, splits=None)
    module.prepare_data()
    module.setup("fit")
    with pytest.raises(DataError, match="test split of c1 is empty: it gets 0 of 100 documents"):
        module.setup("test")


def test_a_cap_keeps_the_same_samples_in_every_epoch():
    loader, other = (gpt(90, max_samples=20, seed=seed).train_dataloader() for seed in (1, 2))
    first, second = flat(epoch_of(loader)), flat(epoch_of(loader))
    assert first != second
    assert len(set(first)) == 20
    assert set(first) == set(second) == set(flat(epoch_of(other)))


def test_document_ends_mask_the_loss_and_restart_positions():
    write_token_file("a", [[1, 2, 9], [3, 9], [4, 5, 6, 9]])
    make = partial(GPTDataModule, val_corpora=["a"], seq_length=8, eod_mask_loss=True, reset_position_ids=True)
    assert {name: rows[0].tolist() for name, rows in whole(make(eod_token=9).val_dataloader()).items()} == {
        "input_ids": [1, 2, 9, 3, 9, 4, 5, 6],
        "labels": [1, 2, 9, -100, 9, -100, 5, 6],
        "shift_labels": [2, 9, -100, 9, -100, 5, 6, 9],
        "position_ids": [0, 1, 2, 0, 1, 0, 1, 2],
        "use_cache": False,
    }
    with pytest.raises(OptionError, match="Give `eod_token`"):
        make().val_dataloader()


@pytest.mark.parametrize("stop", [3, 5, 7, 10], ids="stopped at step {}".format)
def test_raising_the_train_count_at_a_restart_keeps_the_order(stop, tmp_path):
    def run(count, *checkpoint, **options):
        module = gpt(20, 30, mix_weights=[1, 2], num_samples=[count, 4, None], batch_size=4)
        return fit(module, *checkpoint, **options)

    longer, saver = run(48, max_epochs=2).trained, SaveEverywhere(tmp_path, ["train_batch_end", "train_epoch_end"])
    assert run(20, max_steps=stop, callbacks=[saver]).trained == longer[:stop]
    for path, _ in saver.saved[-2:]:
        resumed = run(48, path, max_steps=24)
        assert (resumed.trained, resumed.validations) == (longer[stop:], 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: {"corpora": [counting("other", lengths(50), first=1), "c1"]}, r"data differs.*\(in corpora\)"),
        (lambda: {"seq_length": 4}, r"data differs.*\(in seq_length\)"),
        (lambda: {"splits": [7, 2, 1]}, r"`splits` was \[8, 1, 1\] and is now \[7, 2, 1\]"),
        (lambda: {"mix_weights": [2, 1]}, "order differs.*`mix_weights`"),
    ],
)
def test_a_restart_on_other_data_says_what_differs(change, message):
    module = gpt(50, 50, mix_weights=[1, 2], batch_size=4)
    next(iter(module.train_dataloader()))
    other = gpt(50, 50, **{"mix_weights": [2, 4], "batch_size": 4} | change())
    other.load_state_dict(module.state_dict())
    with pytest.raises(DataError, match=message):
        other.train_dataloader()


def test_validating_on_another_split_is_refused(tmp_path):
    fit(gpt(50), max_steps=1, callbacks=[SaveEverywhere(tmp_path, ["train_batch_end"])])
    with pytest.raises(DataError, match="trained on another split"):
        quiet_trainer().validate(Recorder(), datamodule=gpt(50, splits=[1, 1, 0]), ckpt_path="0-train_batch_end.ckpt")


def blend(**options):
    return GPTDataModule(corpora=["c0", "c1"], mix_weights=[7, 3], seq_length=8, global_batch_size=12, **options)


def train_on(ranks, options, ckpt_path=None):
    return fit(blend(seed=None if ckpt_path else 3), ckpt_path, devices=ranks, strategy="ddp", **options).trained


def loop_under_fabric():
    loader = blend(seed=3 + int(os.environ["RANK"])).train_dataloader()
    fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    return epoch_of(fabric.setup_dataloaders(loader))


def test_real_processes_share_one_blend_and_resume_on_more(tmp_path):
    corpora(100, 40)
    alone = fit(blend(seed=3), max_epochs=2).trained
    saving = {"max_steps": 5, "callbacks": [SaveEverywhere(tmp_path, ["train_batch_end"])]}
    assert joined(run_ranks(2, train_on, 2, saving)) == alone[:5]
    assert joined(run_ranks(3, train_on, 3, {"max_epochs": 2}, tmp_path / "4-train_batch_end.ckpt")) == alone[5:]
    assert joined(run_ranks(2, loop_under_fabric)) == alone[: len(alone) // 2]


def test_the_order_for_a_seed_never_changes():
    sizes = 1 + np.arange(5000) % 7
    pair = [counting("a", sizes), counting("b", sizes[:100], first=STEP)]
    module = GPTDataModule(corpora=pair, mix_weights=[0.7, 0.3], seq_length=3, batch_size=5, seed=1234)
    firsts = [batch["input_ids"][:, 0].tolist() for batch in islice(module.train_dataloader(), 2)]
    assert firsts == [[17977, 100277, 5944, 6047, 100356], [17456, 14852, 2271, 100226, 12701]]


def test_the_vocabulary_is_found_late_and_saved_as_given():
    module = GPTDataModule(corpora=["c0"], seq_length=8)
    corpora(100)
    assert (module.vocab_size, module.eod_token, module.hparams.vocab_size) == (lengths(100).sum(), None, None)
    assert module.decode(torch.tensor([5, -100, 7])) == "5 7"
    module.vocab_size = 50
    module.setup("fit")
    with pytest.raises(DataError, match=r"c0\.bin holds the id \d+, and text may have only 0 to 49"):
        next(iter(module.train_dataloader()))


@pytest.mark.parametrize(
    "options",
    [
        {"corpora": None},
        {"corpora": ""},
        {"val_corpora": []},
        {"mix_weights": [1, 2]},
        {"splits": [9, 1]},
        {"splits": "949,50,1"},
        {"splits": [[8, 1, 1]] * 2},
        {"splits": [8, 1, 1], "val_corpora": ["b"]},
        {"num_samples": 100},
        {"num_samples": [10**15, 1, 1]},
        {"seq_length": 0},
        {"eod_token": 5, "vocab_size": 5},
        {"num_folds": 3},
        {"val_split": 0.1},
        {"sampler": "balanced"},
    ],
    ids=str,
)
def test_a_wrong_option_is_named_in_the_constructor(options):
    with pytest.raises(OptionError, match=f"`{next(iter(options))}`"):
        GPTDataModule(**{"corpora": ["a"]} | options)
