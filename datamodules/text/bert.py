"""Masked-word prediction, on one segment or on a pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch

from datamodules.columns.tokens.tokenizers import MASKING_TOKENS
from datamodules.index import Ticket
from datamodules.text.module import TextDataModule
from datamodules.text.read.samples import Samples, SentenceRuns
from datamodules.text.read.sentence_table import DocumentRange
from datamodules.text.read.token_stream import TokenStream
from datamodules.text.recipe import TokenRecipe
from datamodules.text.vocabulary import Role, Vocabulary


@dataclass(kw_only=True, eq=False, repr=False)
class MaskedDataModule(TextDataModule):
    """Runs of sentences from one document, with runs of whole words hidden."""

    mask_prob: float = 0.15
    """The share of tokens to predict. Of those, 80% are masked, 10% replaced at random and 10% kept."""
    max_ngram: int = 3
    """The most words in a masked run. A run of n words has a chance in proportion to 1/n."""

    baseline: ClassVar[str | None] = "datamodules.models.language.MaskedLanguageModel"
    by_sentence: ClassVar[bool] = True
    pairs: ClassVar[bool]

    def check_options(self) -> None:
        super().check_options()
        self.require("mask_prob", 0 <= self.mask_prob <= 1, "from 0 to 1")
        self.require_whole(1, "max_ngram")

    def _samples(self, parts: Sequence[DocumentRange]) -> list[Samples]:
        return SentenceRuns.of(parts, int(self.seq_length) - 2 - self.pairs, self.pairs, self._library.cache)

    def _roles(self) -> list[Role]:
        declared = self._library.declared_tokens
        return [(declared[name],) if name in declared else usual for name, usual in MASKING_TOKENS.items()]

    def _recipe(self, stream: TokenStream) -> TokenRecipe:
        return MaskedRecipe(stream, self._vocabulary, self.pairs, self.mask_prob, self.max_ngram)


class BERTDataModule(MaskedDataModule):
    """`[CLS] A [SEP] B [SEP]` with whole words masked, and a `next_sentence_label` of 1 if A and B were swapped."""

    pairs: ClassVar[bool] = True
    shortest_sequence: ClassVar[int] = 5


class RoBERTaDataModule(MaskedDataModule):
    """`<s> text </s>` with whole words masked."""

    pairs: ClassVar[bool] = False
    shortest_sequence: ClassVar[int] = 3


class MaskedRecipe(TokenRecipe):
    """Frames each row with special tokens, pads it and masks it."""

    def __init__(self, stream: TokenStream, vocabulary: Vocabulary, pairs: bool, share: float, max_ngram: int) -> None:
        super().__init__(stream, vocabulary.id_limit)
        self._pairs, self._frame, self._word_starts = pairs, np.array(vocabulary.roles[1:]), vocabulary.word_starts()
        odds = np.cumsum(1 / np.arange(1, max_ngram + 1))
        self._masking = vocabulary.special(), float(share), odds / odds[-1], vocabulary.roles[0], vocabulary.ordinary()

    def batch(self, ticket: Ticket) -> dict[str, torch.Tensor]:
        from datamodules.text import objective_kernels

        ids, lengths, breaks = self.rows(ticket)
        size, width = ids.shape
        out, swapped = self.buffers.take((4, size, width + 2 + self._pairs)), np.empty(size * self._pairs, np.int64)
        objective_kernels.frame_segments(
            ids, lengths, breaks, ticket.keys, self._word_starts, self._frame, out, swapped
        )
        objective_kernels.mask_words(out[0], ticket.keys, self._word_starts, *self._masking, out[3])
        batch = {"input_ids": out[0], "attention_mask": out[1], "labels": out[3]}
        if self._pairs:
            batch |= {"token_type_ids": out[2], "next_sentence_label": swapped}
        return {name: torch.from_numpy(values) for name, values in batch.items()}
