"""The base of the DataModules whose samples are whole examples, such as conversations, and not windows of a corpus."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from datamodules.columns.tokens.auto_tokenizer import auto_tokenizer
from datamodules.columns.tokens.token_rows import TokenRows
from datamodules.columns.tokens.tokenizers import TOKENIZERS, TrainedTokenizer, is_tokenizer
from datamodules.core import BaseDataModule, is_whole
from datamodules.index import Ints
from datamodules.loader import BufferPool, Source
from datamodules.storage.outputs import writing_into


class Examples(Source):
    """Reads stored examples, each cut to `limit` tokens, and pads a batch with `pad` to its longest."""

    quick_groups = True

    def __init__(self, rows: TokenRows, limit: int, pad: int) -> None:
        self.rows, self.limit, self.pad = rows, limit, pad
        self.lengths = np.minimum(rows.lengths, limit)
        self._buffers = BufferPool(np.int64)

    def __len__(self) -> int:
        return len(self.rows)

    def fingerprint(self) -> dict[str, str]:
        return {"tokens": self.rows.facts["digest"]}

    def padded(self, indices: Ints, as_labels: bool) -> np.ndarray:
        """Return the ids, the attention mask, and the labels or else the marks."""
        from datamodules.columns.tokens.kernels import fill_padded

        lengths = self.lengths[indices]
        out = self._buffers.take((3, len(indices), int(lengths.max())))
        fill_padded(self.rows.ids, self.rows.bounds[indices], lengths, self.pad, as_labels, out)
        return out


@dataclass(kw_only=True, eq=False, repr=False)
class ExamplesDataModule(BaseDataModule):
    """Holds the tokenizer."""

    tokenizer: str | Path | None = None
    """A Hugging Face name, or the folder of a saved tokenizer; from Python also a tokenizer. By default, text is read
    as bytes."""

    seq_length: int = 512
    may_have_blocks: ClassVar[bool] = True
    set_by_pretrained: ClassVar[str | None] = "tokenizer"
    most_useful_workers: ClassVar[int] = 0  # Handing a batch from thread to thread costs as much as making it.

    def check_options(self) -> None:
        super().check_options()
        self.require("tokenizer", self.tokenizer is None or is_tokenizer(self.tokenizer), TOKENIZERS)
        self.require("seq_length", is_whole(self.seq_length) and 2 <= self.seq_length <= 2**24, "from 2 to 2^24")

    def apply_options(self) -> None:
        super().apply_options()
        for name in "_auto_tokenizer", "_encoder":
            vars(self).pop(name, None)

    @property
    def vocab_size(self) -> int:
        """The number of ids that the tokenizer has."""
        return self._encoder.size

    @property
    def input_shape(self) -> None:
        return None

    def decode(self, ids: Any) -> str:
        """Return the text of one row of ids, special tokens included. Ignored labels are left out."""
        row = np.ravel(ids.tolist() if isinstance(ids, torch.Tensor) else ids).tolist()
        return self._encoder.decode([token for token in row if token >= 0])

    def save_tokenizer(self, folder: str | Path) -> None:
        """Write the tokenizer as transformers does."""
        with writing_into(folder, "folder") as unfinished:
            self._auto_tokenizer.save_pretrained(unfinished)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        return state and state | {"vocabulary": self._encoder.meaning}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._encoder.require_meaning(state_dict.get("vocabulary"))
        super().load_state_dict(state_dict)

    @cached_property
    def _auto_tokenizer(self) -> Any:
        return auto_tokenizer(self.locations.of(self.tokenizer))

    @cached_property
    def _encoder(self) -> TrainedTokenizer:
        return TrainedTokenizer(self._auto_tokenizer)

    @property
    def _pad(self) -> int:
        """Padding is known by its place and never by its id, so the end token can serve."""
        tokenizer = self._auto_tokenizer
        return next(token for token in (tokenizer.pad_token_id, tokenizer.eos_token_id, 0) if token is not None)
