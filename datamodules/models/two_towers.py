"""A small model that brings images and their captions together, as CLIP does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from datamodules.errors import OptionError
from datamodules.index import derive, hashes
from datamodules.models.baseline import Measures, widened
from datamodules.models.classifier import _convolutions
from datamodules.models.contrastive import PAIRS_AT_ONCE, Embedder
from datamodules.models.text_classifier import _Small

_TIE = 1e-5
"""Closer similarities are equal. Rounding, which differs with a batch's shape, moves them by less."""


class TwoTowers(Embedder):
    """Embeds images with a small convolutional network, and captions with a small transformer.

    Evaluation ranks all images and captions of a split against each other, and logs the recall at 1 and 5. A tie is a
    miss, and images with the very same caption do not count against each other.

    Args:
        input_shape: The shape of one image. The command line takes it from the data, as it does the next two.
        vocab_size: The number of ids.
        seq_length: The most tokens in a caption.
        embedding_size: The length of an embedding.
        temperature: Similarities are divided by it. The lower it is, the more the closest negatives count.
        width: The channels of the first layer for images. Later layers have up to eight times as many.
        text_width: The transformer's hidden size, a multiple of 32.
        layers: The number of transformer blocks.
        lr: The highest learning rate of the cycle.
        weight_decay: AdamW's weight decay.
    """

    def __init__(
        self,
        input_shape: tuple[int, ...],
        vocab_size: int,
        seq_length: int,
        embedding_size: int = 64,
        temperature: float = 0.1,
        width: int = 24,
        text_width: int = 64,
        layers: int = 2,
        lr: float = 3e-3,
        weight_decay: float = 0.05,
    ) -> None:
        super().__init__(temperature, lr, weight_decay)
        self.save_hyperparameters()
        self.images = nn.Sequential(*_convolutions(tuple(input_shape), width), nn.Linear(8 * width, embedding_size))
        self.texts = _Small(vocab_size, seq_length, text_width, layers, embedding_size)

    def forward(self, pixel_values: torch.Tensor) -> torch.Tensor:
        """Return an embedding of length 1 for each image. Several views of one are averaged."""
        if not isinstance(pixel_values, torch.Tensor):
            raise OptionError("TwoTowers needs one tensor of images. Set `--data.views`, or give your own `--model`.")
        views = pixel_values.flatten(0, -4).to(self.dtype, memory_format=torch.channels_last)
        return nn.functional.normalize(widened(self.images(views)).unflatten(0, (len(pixel_values), -1)).mean(1))

    def embed_captions(self, batch: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Return the same for each row of `input_ids` and `attention_mask`."""
        return nn.functional.normalize(widened(self.texts(batch)))

    def measure(self, batch: Any) -> Measures:
        images, texts, names = self.embedded(batch)
        losses = [self._ranked(*pair, names)[0] for pair in ((images, texts), (texts, images))]
        return {"loss": (torch.cat(losses).mean(), len(names))}

    def embedded(self, batch: Any) -> tuple[torch.Tensor, ...]:
        ids = (batch["input_ids"] + 1) * batch["attention_mask"]
        weights = torch.from_numpy(hashes(derive("caption"), np.arange(ids.shape[1])).view(np.int64))
        names = (ids * weights.to(ids.device)).sum(1)  # A hash of each caption, whatever its padding.
        return self(batch["pixel_values"]), self.embed_captions(batch), names

    def compared(self, *embedded: torch.Tensor) -> dict[str, torch.Tensor]:
        images, texts, names = embedded
        ways = {
            "image_to_text": self._ranked(images, texts, names),
            "text_to_image": self._ranked(texts, images, names),
        }
        losses, ranks = map(torch.cat, zip(*ways.values(), strict=True))
        each = {"": ranks} | {f"{way}_": own for way, (_, own) in ways.items()}
        return {"loss": losses} | {f"{way}recall_at_{k}": own < k for way, own in each.items() for k in (1, 5)}

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> torch.Tensor:
        """Return the images' embeddings."""
        return self(batch["pixel_values"])

    def _ranked(self, queries: torch.Tensor, keys: torch.Tensor, names: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return each query's loss, and how many keys with another caption are no further than its own."""
        losses, ranks, places = [], [], torch.arange(len(names), device=names.device)
        with torch.autocast(queries.device.type, enabled=False):
            for rows in places.split(max(PAIRS_AT_ONCE // len(places), 1)):
                scores, alike = queries[rows] @ keys.T, names[rows, None] == names
                own = scores.gather(1, rows[:, None])
                ranks.append((~((scores < own - _TIE) | alike)).sum(1))  # So that NaN is a miss too.
                rivals = (scores - own).masked_fill(alike & (rows[:, None] != places), -torch.inf)
                losses.append((rivals / self._temperature).logsumexp(1))
        return torch.cat(losses), torch.cat(ranks)
