"""A model of the classes, tags or numbers of texts: a small transformer, or a pretrained one."""

from pathlib import Path
from typing import Literal

import torch
from torch import nn

from datamodules.models.baseline import widened
from datamodules.models.data import NamesOutputs
from datamodules.models.pretrained import save_text_model, text_inputs, text_model
from datamodules.models.sequence_classifier import SequenceClassifier
from datamodules.models.transformer import Transformer

TokenBatch = dict[str, torch.Tensor]


class TextClassifier(SequenceClassifier):
    """Averages a small transformer's states, or fine-tunes a pretrained model with a new head.

    Args:
        num_classes: The number of classes. The command line takes it from the data, as it does the next four.
        vocab_size: The number of ids.
        seq_length: The most tokens in a row.
        task: One class for each text, several, or numbers.
        num_outputs: How many numbers a regression predicts.
        width: The hidden size, a multiple of 32.
        layers: The number of transformer blocks.
        lr: The highest learning rate of the cycle.
        weight_decay: AdamW's weight decay.
        pretrained: A Hugging Face model to fine-tune, such as `distilbert/distilbert-base-uncased`. It is `net`.
        pretrained_lr_scale: The pretrained layers learn at this share of `lr`, and the new head at `lr` itself.
    """

    def __init__(
        self,
        num_classes: int | None,
        vocab_size: int,
        seq_length: int,
        task: Literal["multiclass", "multilabel", "regression"] = "multiclass",
        num_outputs: int | None = None,
        width: int = 64,
        layers: int = 2,
        lr: float = 5e-3,
        weight_decay: float = 0.01,
        pretrained: str | None = None,
        pretrained_lr_scale: float = 0.02,
    ) -> None:
        super().__init__(task, num_outputs if task == "regression" else num_classes, lr, weight_decay)
        self.save_hyperparameters()
        if pretrained is None:
            self.net = _Small(vocab_size, seq_length, width, layers, self.outputs)
        else:
            kind = "AutoModelForSequenceClassification"
            self.net = text_model(kind, pretrained, vocab_size, seq_length, num_labels=self.outputs)
            if self.net.config.pad_token_id is None:  # A decoder finds a text's last token by it.
                self.net.config.pad_token_id = self.net.config.eos_token_id or 0

    def forward(self, batch: TokenBatch) -> torch.Tensor:
        """Return the logits, or a regression's values in the targets' own units."""
        if isinstance(self.net, _Small):
            return self.in_units(self.net(batch))
        ids = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, self.net.config.pad_token_id)
        return self.in_units(self.net(**text_inputs(self.net, batch) | {"input_ids": ids}).logits)

    def save_pretrained(self, folder: str | Path, data: NamesOutputs, without_mean: bool = False) -> None:
        """Write a `pretrained` model for transformers, with the tokenizer and the names of its DataModule.

        A decoder's head has no bias to hold a regression's mean. `without_mean` saves it all the same, and you then
        add its `config.target_mean` to its outputs.
        """
        save_text_model(self._net_to_save(data, without_mean), folder, data)


class _Small(nn.Module):
    def __init__(self, vocab_size: int, seq_length: int, width: int, layers: int, outputs: int) -> None:
        super().__init__()
        self.encoder = Transformer(seq_length, width, layers)
        self.embedding, self.second = nn.Embedding(vocab_size, width), nn.Parameter(0.1 * torch.randn(width))
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.head = nn.Linear(width, outputs)

    def forward(self, batch: TokenBatch) -> torch.Tensor:
        mask = batch["attention_mask"]
        types = batch.get("token_type_ids", torch.zeros_like(mask))
        states = self.encoder(self.embedding(batch["input_ids"]) + types[..., None] * self.second, attention_mask=mask)
        means = (widened(states) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return self.head(means.to(states.dtype))
