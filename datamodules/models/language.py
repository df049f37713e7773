"""Small language models, one for each kind of text batch."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from datamodules.errors import OptionError
from datamodules.models.baseline import Baseline, Measures
from datamodules.models.transformer import HEAD_WIDTH, Transformer

Batch = dict[str, torch.Tensor]

_LOGITS_AT_ONCE = 1 << 25


class _LanguageModel(Baseline):
    """A small transformer whose output layer shares its weights with the token embedding.

    Args:
        vocab_size: The number of ids. The command line takes it from the data.
        seq_length: The tokens in a row. The command line takes it from the data.
        width: The hidden size, a multiple of 32.
        layers: The number of transformer blocks.
        lr: The peak learning rate of the one-cycle schedule.
        weight_decay: AdamW's weight decay.
    """

    def __init__(
        self,
        vocab_size: int,
        seq_length: int,
        width: int = 64,
        layers: int = 2,
        lr: float = 5e-3,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(lr, weight_decay)
        if width < 1 or width % HEAD_WIDTH:
            raise OptionError(f"The model's `width` must be a multiple of {HEAD_WIDTH}, not {width}.")
        self.save_hyperparameters()
        self.embedding = nn.Embedding(vocab_size, width)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self._build(seq_length, width, layers)

    def _build(self, seq_length: int, width: int, layers: int) -> None:
        raise NotImplementedError

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each row's summed loss, and its number of predictions."""
        raise NotImplementedError

    def measure(self, batch: Batch) -> Measures:
        losses, counts = self(batch)
        return {"loss": (losses.sum() / counts.sum().clamp(min=1), counts.sum())}

    def predict_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> torch.Tensor:
        """Return each row's mean loss."""
        losses, counts = self(batch)
        return losses / counts.clamp(min=1)

    def _score(self, states: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scored = labels >= 0
        # All of a batch's logits can take tens of gigabytes, so compute them in chunks, with checkpointing.
        size = max(_LOGITS_AT_ONCE // self.embedding.num_embeddings, 1)
        parts = list(zip(states[scored].split(size), labels[scored].split(size), strict=True))
        if len(parts) == 1:
            losses = self._losses(*parts[0])
        else:
            losses = torch.cat([checkpoint(self._losses, *part, use_reentrant=False) for part in parts])
        return losses.new_zeros(labels.shape).masked_scatter(scored, losses).sum(1), scored.sum(1)

    def _losses(self, states: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(states @ self.embedding.weight.T, labels, reduction="none")


class CausalLanguageModel(_LanguageModel):
    """Predicts each next token."""

    def _build(self, seq_length: int, width: int, layers: int) -> None:
        self.decoder = Transformer(seq_length, width, layers, causal=True)

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        states = self.decoder(self.embedding(batch["input_ids"]), batch.get("position_ids"))
        return self._score(states, batch["shift_labels"])


class MaskedLanguageModel(_LanguageModel):
    """Predicts the masked tokens and, for a pair of segments, whether they were swapped (one more prediction)."""

    def _build(self, seq_length: int, width: int, layers: int) -> None:
        self.encoder = Transformer(seq_length, width, layers)
        # This vector is both the second segment's embedding and the order classifier. A separate classifier would be
        # unused without pairs, and DDP fails on unused parameters.
        self.second = nn.Parameter(0.1 * torch.randn(width))

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        types = batch.get("token_type_ids", torch.zeros_like(batch["input_ids"]))
        embedded = self.embedding(batch["input_ids"]) + types[..., None] * self.second
        states = self.encoder(embedded, attention_mask=batch["attention_mask"])
        losses, counts = self._score(states, batch["labels"])
        if "next_sentence_label" not in batch:
            return losses, counts
        logits, swapped = states[:, 0] @ self.second, batch["next_sentence_label"].to(states.dtype)
        return losses + nn.functional.binary_cross_entropy_with_logits(logits, swapped, reduction="none"), counts + 1


class SpanLanguageModel(_LanguageModel):
    """An encoder-decoder that predicts the spans removed from its input, as T5 does."""

    def _build(self, seq_length: int, width: int, layers: int) -> None:
        self.encoder = Transformer(seq_length, width, layers)
        self.decoder = Transformer(seq_length + 2, width, layers, causal=True, crossed=True)

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        memory, labels = self.encoder(self.embedding(batch["input_ids"])), batch["labels"]
        before = nn.functional.pad(self.embedding(labels[:, :-1]), (0, 0, 1, 0))
        return self._score(self.decoder(before, memory=memory), labels)
