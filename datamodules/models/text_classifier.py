"""A model of the classes, tags or numbers of texts: a small transformer, or a pretrained one."""

from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from datamodules.errors import OptionError
from datamodules.models.baseline import Measures, widened
from datamodules.models.data import NamesOutputs
from datamodules.models.pretrained import save_text_model, text_inputs, text_model
from datamodules.models.supervised import Supervised
from datamodules.models.transformer import Transformer

TokenBatch = dict[str, torch.Tensor]

_PROBLEMS = {
    "multiclass": "single_label_classification",
    "multilabel": "multi_label_classification",
    "regression": "regression",
}


class TextClassifier(Supervised):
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
        self._pretrained_lr_scale = pretrained_lr_scale
        self.net: Any
        if pretrained is None:
            self.net = _Small(vocab_size, seq_length, width, layers, self.outputs)
        else:
            kind = "AutoModelForSequenceClassification"
            self.net = text_model(kind, pretrained, vocab_size, seq_length, num_labels=self.outputs)
            if self.net.config.pad_token_id is None:  # A decoder finds a text's last token by it.
                self.net.config.pad_token_id = self.net.config.eos_token_id or 0

    def parameter_groups(self) -> Any:
        if isinstance(self.net, _Small):
            return super().parameter_groups()
        slow = list(self.net.base_model.parameters())
        known = set(map(id, slow))
        head = [parameter for parameter in self.net.parameters() if id(parameter) not in known]
        return [{"params": slow, "lr": self._lr * self._pretrained_lr_scale}, {"params": head}]

    def forward(self, batch: TokenBatch) -> torch.Tensor:
        """Return the logits, or a regression's values in the targets' own units."""
        if isinstance(self.net, _Small):
            return self.in_units(self.net(batch))
        ids = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, self.net.config.pad_token_id)
        return self.in_units(self.net(**text_inputs(self.net, batch) | {"input_ids": ids}).logits)

    def measure(self, batch: TokenBatch) -> Measures:
        return self.score(batch, batch["labels"])

    def predict_step(self, batch: TokenBatch, batch_idx: int, dataloader_idx: int = 0) -> torch.Tensor:
        """Return the probability of each class, or a regression's values."""
        return self.predicted(batch)

    def untrained_part(self) -> str | None:
        """A model that was published with a head of this size is whole."""
        if not isinstance(self.net, _Small):
            published = type(self.net.config).from_pretrained(self.hparams["pretrained"])
            if type(self.net).__name__ in (published.architectures or ()) and published.num_labels == self.outputs:
                return None
        return super().untrained_part()

    def save_pretrained(self, folder: str | Path, data: NamesOutputs, without_mean: bool = False) -> None:
        """Write a `pretrained` model for transformers, with the tokenizer and the names of its DataModule.

        A decoder's head has no bias to hold a regression's mean. `without_mean` saves it all the same, and you then
        add its `config.target_mean` to its outputs.
        """
        net = deepcopy(self.net)
        if not isinstance(net, _Small):
            names = (data.label_names if self.task == "regression" else data.predicted_classes) or []
            net.config.id2label, net.config.label2id = dict(enumerate(names)), {name: n for n, name in enumerate(names)}
            net.config.problem_type = _PROBLEMS[self.task]
            if self.task == "regression":
                self._fold_units_into(net, without_mean)
        save_text_model(net, folder, data)

    @torch.no_grad()
    def _fold_units_into(self, net: Any, without_mean: bool) -> None:
        *_, last = (layer for layer in net.modules() if isinstance(layer, nn.Linear))
        last.weight *= self.target_std[:, None]
        if last.bias is not None:
            last.bias.copy_(self.in_units(last.bias))
        elif without_mean:
            net.config.target_mean = self.target_mean.tolist()
        else:
            raise OptionError(
                "This model's head has no bias, so its saved outputs would lack the targets' mean. Pass "
                "`without_mean=True`, and add the saved `config.target_mean` to them."
            )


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
