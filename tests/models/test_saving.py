"""A model and a tokenizer that are saved for transformers replace only what we saved before."""

from pathlib import Path

import pytest
import torch
import transformers

from datamodules import OptionError, TextClassificationDataModule
from datamodules.models import TextClassifier


def test_saving_keeps_the_pretrained_model_and_an_edited_tokenizer():
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=8, **sizes)).save_pretrained("bert")
    Path("bert/vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n")
    Path("texts.csv").write_text("text,label\n" + "".join(f"{'a ' * n}b,{'xy'[n % 2]}\n" for n in range(12)))
    data = TextClassificationDataModule(path="texts.csv", tokenizer="bert", seq_length=16)
    before = {path: path.read_bytes() for path in Path("bert").iterdir()}
    for _ in range(2):
        model = TextClassifier(2, 8, 16, pretrained="bert")
        model.save_pretrained("tuned", data)
        saved = transformers.AutoModelForSequenceClassification.from_pretrained("tuned")
        assert torch.equal(saved.classifier.weight, model.net.classifier.weight)
    with pytest.raises(OptionError, match="Cannot write over bert/"):
        model.save_pretrained("bert", data)
    assert {path: path.read_bytes() for path in Path("bert").iterdir()} == before
    Path("tuned/tokenizer_config.json").write_text("mine")
    with pytest.raises(OptionError, match=r"tokenizer_config\.json"):
        data.save_tokenizer("tuned")
