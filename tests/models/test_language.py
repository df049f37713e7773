"""The text baselines follow the keys of a batch that say which tokens may see each other."""

import pytest
import torch
from torch import nn

from datamodules import GPTDataModule, OptionError
from datamodules.models import TextClassifier
from datamodules.models.language import CausalLanguageModel, MaskedLanguageModel, SpanLanguageModel
from tests.models.cases import IDS, TEXT, saved, tokens
from tests.text.files import write_jsonl


def packed():
    path = write_jsonl("a.jsonl", [f"{number} {'word ' * (number % 3)}" for number in range(40)])
    data = GPTDataModule(val_corpora=[path], reset_position_ids=True, seq_length=16, batch_size=4)
    return data.vocab_size, next(iter(data.val_dataloader()))


@pytest.mark.parametrize("kind", [None, "GPT2LMHeadModel"])
def test_a_row_with_reset_positions_is_scored_as_its_documents_are_alone(kind):
    torch.manual_seed(0)
    size, batch = packed()
    model = CausalLanguageModel(size, 16, pretrained=kind and saved(kind, **TEXT, initializer_range=0.5)).eval()
    for row, loss in enumerate(model(batch)[0]):
        starts = (batch["position_ids"][row] == 0).nonzero().flatten().tolist()[1:]
        documents = zip(
            *(batch[name][row, None].tensor_split(starts, 1) for name in ("input_ids", "shift_labels")), strict=True
        )
        assert starts
        torch.testing.assert_close(loss, sum(model({"input_ids": i, "shift_labels": s})[0][0] for i, s in documents))


def test_a_pretrained_model_that_ignores_reset_positions_is_refused():
    size, batch = packed()
    model = CausalLanguageModel(
        size, 16, pretrained=saved("BloomForCausalLM", hidden_size=8, n_layer=1, n_head=2, vocab_size=size)
    )
    with pytest.raises(OptionError, match=r"documents see each other\. Turn `reset_position_ids` off"):
        model(batch)


@pytest.mark.parametrize("baseline", [CausalLanguageModel, MaskedLanguageModel, SpanLanguageModel, TextClassifier])
@pytest.mark.parametrize("padding", [slice(3), slice(-3, None)], ids=["left", "right"])
def test_padding_is_not_seen(baseline, padding):
    torch.manual_seed(0)
    model, batch = tokens(baseline)
    batch.pop("next_sentence_label", None)
    batch["attention_mask"][:, padding] = 0
    if baseline is not TextClassifier:  # Nothing is predicted from padding.
        batch["labels"][nn.functional.pad(batch["attention_mask"], (1, 0), value=1).unfold(1, 2, 1).amin(2) == 0] = -100
    other = batch | {"input_ids": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, IDS - 1)}
    torch.testing.assert_close(model(other), model(batch))


def test_an_attention_mask_does_not_show_a_decoder_the_future():
    model, batch = tokens(CausalLanguageModel)
    torch.testing.assert_close(model(batch), model({name: batch[name] for name in ("input_ids", "labels")}))


def test_a_pretrained_model_gets_the_token_types_that_it_takes():
    sizes = {"d_model": 8, "n_head": 2, "d_head": 4, "d_inner": 8, "block_sizes": [2], "initializer_std": 1.0}
    torch.manual_seed(0)
    model = TextClassifier(
        2, IDS, 8, pretrained=saved("FunnelBaseModel", vocab_size=IDS, pad_token_id=0, **sizes)
    ).eval()
    ids = torch.randint(1, IDS, (2, 8))
    batch = {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "token_type_ids": (torch.arange(8) // 4).expand(2, 8),
    }
    assert torch.equal(model(batch), model.net(**batch).logits)
