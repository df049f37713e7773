"""Real tokenizers on real text, with the models of transformers as the oracle."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from tokenizers import Tokenizer
from torch.nn.functional import cross_entropy

from datamodules import BERTDataModule, GPTDataModule, OptionError, RoBERTaDataModule, T5DataModule
from tests.text.files import whole, windows, write_jsonl
from tests.text.test_objectives import rebuilt, restored

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@cache
def fetched(name):
    try:
        return Tokenizer.from_pretrained(name)
    except LocalEntryNotFoundError as error:  # The hub is out of reach, and the file is not in its cache.
        pytest.skip(f"The tokenizer {name} cannot be fetched: {error}")


@pytest.fixture(scope="module")
def paragraphs(real_data):
    lines = (real_data / "text/wikitext-2/valid.txt").read_text(encoding="utf-8").splitlines()
    return [line.strip() for line in lines if 200 < len(line) < 1500][:600]


@pytest.fixture
def make(paragraphs):
    def make(module, name, **options):
        fetched(name)
        return module(val_corpora=[write_jsonl(Path("a.jsonl"), paragraphs)], tokenizer=name, **options)

    return make


def model(name, **settings):
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings)).eval()


def by_hand(logits, labels):
    scored = labels != -100
    return -logits.log_softmax(-1)[scored].gather(1, labels[scored][:, None]).mean().item()


def encoded(name, paragraphs):
    return fetched(name).encode_batch(paragraphs, add_special_tokens=False)


@pytest.mark.parametrize("at_ends", [False, True])
def test_gpt2(make, paragraphs, at_ends):
    module = make(
        GPTDataModule, "gpt2", seq_length=200, batch_size=2, eod_mask_loss=at_ends, reset_position_ids=at_ends
    )
    assert (module.vocab_size, module.eod_token) == (50257, 50256)
    stream = torch.tensor([token for text in encoded("gpt2", paragraphs) for token in (*text.ids, 50256)])
    rows = windows(module.val_dataloader())
    assert rows[:, :-1].ravel().tolist() == stream[: (len(stream) - 1) // 200 * 200].tolist()
    assert module.decode(rows[0]).startswith(f"{paragraphs[0]}<|endoftext|>")
    batch, targets = next(iter(module.val_dataloader())), stream[1:401].view(2, 200)
    if at_ends:
        targets = targets.masked_fill(stream[:400].view(2, 200) == 50256, -100)
    gpt = model("GPT2LMHeadModel", **SMALL, initializer_range=0.5)
    output = gpt(**batch)
    assert output.loss.item() == pytest.approx(by_hand(output.logits, targets), rel=1e-5)
    del batch["shift_labels"]
    assert gpt(**batch).loss.item() == pytest.approx(by_hand(output.logits[:, :-1], targets[:, :-1]), rel=1e-5)


@pytest.mark.parametrize(
    ("module", "name"), [(BERTDataModule, "bert-base-uncased"), (RoBERTaDataModule, "roberta-base")]
)
def test_masking_is_whole_words_at_15_and_80_10_10(make, paragraphs, module, name):
    batch, tokenizer = whole(make(module, name, seq_length=512).val_dataloader()), fetched(name)
    text, chosen = restored(batch), batch["labels"] != -100
    special = list(tokenizer.get_added_tokens_decoder())
    mask = tokenizer.token_to_id("[MASK]") or tokenizer.token_to_id("<mask>")
    assert not np.isin(text[chosen], special).any()
    assert chosen.sum() / (~np.isin(text, special)).sum() == pytest.approx(0.15, abs=0.002)
    shown = batch["input_ids"][chosen]
    shares = (shown == mask).mean(), (shown == text[chosen]).mean(), np.isin(shown[shown != mask], special).sum()
    assert shares == pytest.approx((0.8, 0.1, 0), abs=0.012)
    assert len(text) == len(paragraphs)
    swaps = batch.get("next_sentence_label", np.zeros(len(text)))
    for row, paragraph in enumerate(encoded(name, paragraphs)):
        places = np.arange(1, batch["attention_mask"][row].sum() - 1)
        if module is BERTDataModule:
            middle = text[row].tolist().index(102)
            places = np.concatenate((places[places < middle], places[places > middle])[:: -1 if swaps[row] else 1])
        assert text[row, places].tolist() == paragraph.ids
        assert not np.diff(chosen[row, places])[np.diff(paragraph.word_ids) == 0].any()


@pytest.mark.parametrize(
    ("module", "name", "settings"),
    [
        (GPTDataModule, "BloomForCausalLM", {}),
        (GPTDataModule, "GPT2LMHeadModel", {}),
        (GPTDataModule, "LlamaForCausalLM", {"intermediate_size": 16}),
        (BERTDataModule, "BertForPreTraining", {}),
        (RoBERTaDataModule, "RobertaForMaskedLM", {}),
        (T5DataModule, "T5ForConditionalGeneration", {"decoder_start_token_id": 0}),
    ],
)
def test_a_model_takes_every_key_that_an_option_adds(module, name, settings):
    corpus = write_jsonl(Path("a.jsonl"), ["One two three. Four five six."] * 8)
    options = {"reset_position_ids": True, "eod_mask_loss": True} if module is GPTDataModule else {}
    data = module(val_corpora=[corpus], seq_length=40, batch_size=2, return_indices=True, **options)
    batch = next(iter(data.val_dataloader()))
    network = model(name, **SMALL, **settings, vocab_size=data.vocab_size)
    loss = network(**batch).loss
    del batch["sample_index"]
    assert loss == network(**batch).loss


def test_bert(make):
    module = make(BERTDataModule, "bert-base-uncased", seq_length=200, batch_size=3)
    batch = next(iter(module.val_dataloader()))
    output = model("BertForPreTraining", **SMALL, vocab_size=module.vocab_size, initializer_range=0.5)(**batch)
    order = cross_entropy(output.seq_relationship_logits, batch["next_sentence_label"]).item()
    assert output.loss.item() == pytest.approx(by_hand(output.prediction_logits, batch["labels"]) + order, rel=1e-5)
    assert (module.vocab_size, batch["input_ids"][0, 0], batch["input_ids"][0, -1]) == (30522, 101, 0)


def test_roberta(make):
    module = make(RoBERTaDataModule, "roberta-base", seq_length=200, batch_size=3)
    batch = next(iter(module.val_dataloader()))
    output = model("RobertaForMaskedLM", **SMALL, vocab_size=module.vocab_size, initializer_range=0.5)(**batch)
    assert output.loss.item() == pytest.approx(by_hand(output.logits, batch["labels"]), rel=1e-5)
    assert (module.vocab_size, batch["input_ids"][0, 0], batch["input_ids"][0, -1]) == (50265, 0, 1)


def test_t5(make, paragraphs):
    module = make(T5DataModule, "t5-small", batch_size=2)
    epoch, sentinels = whole(module.val_dataloader()), list(range(32099, 31999, -1))
    assert (module.vocab_size, epoch["input_ids"].shape[1], epoch["labels"].shape[1]) == (32100, 512, 114)
    assert not np.isin(epoch["labels"][:, :-1], [0, 1, 2]).any()
    rows = zip(epoch["input_ids"].tolist(), epoch["labels"].tolist(), strict=True)
    text = [token for inputs, labels in rows for token in rebuilt(inputs, labels, sentinels)]
    stream = [token for paragraph in encoded("t5-small", paragraphs) for token in (*paragraph.ids, 1)]
    assert text == stream[: len(stream) // 568 * 568]
    batch = next(iter(module.val_dataloader()))
    t5 = model("T5ForConditionalGeneration", d_model=16, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=0)
    before = torch.nn.functional.pad(batch["labels"][:, :-1], (1, 0))
    logits = t5(input_ids=batch["input_ids"], decoder_input_ids=before).logits
    assert t5(**batch).loss.item() == pytest.approx(by_hand(logits, batch["labels"]), rel=1e-5)
    with pytest.raises(OptionError, match="takes 114 sentinels, and the tokenizer has 100"):
        make(T5DataModule, "t5-small", seq_length=2048).val_dataloader()
