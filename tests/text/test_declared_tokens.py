"""Special tokens are those that the tokenizer declares, and a checkpoint keeps those that it had."""

import json
from functools import partial
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from datamodules import BERTDataModule, DataError, GPTDataModule, T5DataModule, write_token_file
from tests.support.training import Recorder, SaveEverywhere, epoch_of, fit, quiet_trainer
from tests.text.files import WORDS, prose, whole, write_txt

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<M>", "<C>", "<S>", "<P>", "?"]
gpt = partial(GPTDataModule, corpora=["a.txt"], tokenizer="t", splits=[3, 1, 0], seq_length=16, batch_size=4)


@pytest.fixture(autouse=True)
def folder(isolated):
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(SPECIAL + WORDS)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(SPECIAL[:-1])
    Path("t").mkdir()
    tokenizer.save("t/tokenizer.json")
    write_txt("a.txt", prose(24))


def declare(file="tokenizer_config.json", **tokens):
    Path("t", file).write_text(json.dumps(tokens))


@pytest.mark.parametrize(
    ("config", "older", "expected"),
    [
        ({"eos_token": "<|im_end|>"}, None, 2),
        (None, {"eos_token": {"content": "<|im_end|>"}}, 2),
        ({"eos_token": "<|im_start|>"}, {"eos_token": "<|im_end|>"}, 2),
        ({"eos_token": "<|im_start|>", "added_tokens_decoder": {}}, {"eos_token": "<|im_end|>"}, 1),
    ],
)
def test_the_end_token_is_the_one_that_transformers_finds(config, older, expected):
    from transformers import PreTrainedTokenizerFast

    for file, tokens in ("tokenizer_config.json", config), ("special_tokens_map.json", older):
        if tokens:
            declare(file, **tokens)
    assert gpt().eod_token == gpt(tokenizer="t/tokenizer.json").eod_token == expected
    assert PreTrainedTokenizerFast.from_pretrained("t").eos_token_id == expected
    assert gpt(eod_token=5).eod_token == 5


def test_spelling_is_the_fallback():
    declare(eos_token=None)
    assert gpt().eod_token == 0
    declare(eos_token="<absent>")
    with pytest.raises(DataError, match=r"declares the eos_token <absent>.*`eod_token`"):
        gpt().setup()
    gpt(eod_token=0).setup()
    with pytest.warns(UserWarning, match="declares the eos_token <absent>"):
        assert gpt(rules_version=1).eod_token == 0
    Path("t/tokenizer_config.json").write_text("{")
    with pytest.raises(DataError, match=r"tokenizer_config\.json"):
        gpt().setup()


def test_a_hub_name_is_read_with_its_settings(monkeypatch):
    declare(eos_token="<|im_end|>")
    inner = Tokenizer.from_file("t/tokenizer.json")
    monkeypatch.setattr("tokenizers.Tokenizer", type("Hub", (), {"from_pretrained": lambda name: inner}))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, file: f"t/{file}")
    assert gpt(tokenizer="someone/model").eod_token == 2


def test_masking_uses_the_declared_tokens():
    bert = partial(BERTDataModule, val_corpora=["a.txt"], tokenizer="t", seq_length=40)
    declare(pad_token="<|im_end|>")
    assert bert().vocab_size == len(SPECIAL + WORDS) + 4
    declare(mask_token="<M>", cls_token="<C>", sep_token="<S>", pad_token="<P>")
    batch = whole(bert().val_dataloader())
    ids = batch["input_ids"]
    assert bert().vocab_size == len(SPECIAL + WORDS) + 4  # So that the models of older checkpoints still fit.
    assert ids.max() < len(SPECIAL + WORDS)
    assert (set(ids[:, 0]), set(ids[batch["attention_mask"] == 0]), set((ids == 5).sum(1))) == ({4}, {6}, {2})
    assert (ids[batch["labels"] >= 0] == 3).mean() > 0.5


@pytest.mark.parametrize("end", [0, 2])
def test_a_megatron_file_keeps_its_own_end_token(end):
    declare(eos_token="<|im_end|>")
    write_token_file("pair", [[9, 10, end]] * 30)
    assert gpt(corpora=["pair"]).eod_token == end


@pytest.mark.parametrize("kind", [GPTDataModule, T5DataModule, BERTDataModule])
def test_a_run_that_guessed_by_spelling_keeps_its_tokens(kind, tmp_path):
    make = partial(kind, **gpt.keywords, num_workers=0)
    saver = SaveEverywhere(tmp_path, ["train_batch_end"])
    before = fit(make(), max_steps=4, callbacks=[saver]).trained
    validation, path = epoch_of(make().val_dataloader()), saver.saved[1][0]
    declare(eos_token="<|im_end|>", mask_token="<M>")
    assert epoch_of(make().val_dataloader()) != validation
    resumed, model = make(), Recorder()
    assert fit(resumed, path, max_steps=4).trained == before[2:]
    assert "declared_tokens" not in resumed.state_dict()
    quiet_trainer().validate(model, datamodule=make(), ckpt_path=path)
    assert model.validated == validation


def state_after_a_batch(module):
    batches = iter(module.train_dataloader())
    next(batches)
    return module.state_dict(), epoch_of(batches)


def test_a_checkpoint_keeps_a_declared_or_a_given_token():
    given = state_after_a_batch(gpt(eod_token=2))
    declare(eos_token="<|im_end|>")
    declared = state_after_a_batch(gpt())
    for (state, rest), now in (given, "<|im_end|>"), (declared, "<|im_end|>"), (declared, "<|im_start|>"):
        declare(eos_token=now)
        module = gpt()
        module.load_state_dict(state)
        assert (module.eod_token, epoch_of(module.train_dataloader())) == (2, rest)


def test_a_loader_that_has_another_token_than_the_checkpoint_is_refused():
    state, _ = state_after_a_batch(gpt())
    declare(eos_token="<|im_end|>")
    module = gpt()
    module.train_dataloader()
    with pytest.raises(DataError, match="Load it before making them, or give `eod_token=0`"):
        module.load_state_dict(state)
