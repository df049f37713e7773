"""Next-token prediction on packed windows."""

from dataclasses import dataclass
from typing import ClassVar

import torch

from datamodules.errors import OptionError
from datamodules.index.schedule import Ticket
from datamodules.sources.token_samples import Samples, Windows
from datamodules.sources.token_stream import TokenStream
from datamodules.sources.tokens import IndexedFile
from datamodules.text.module import TextDataModule
from datamodules.text.recipe import TokenRecipe

_NO_TOKEN = -1
_ANY_ID = 2**31 - 1


@dataclass(kw_only=True, eq=False, repr=False)
class GPTDataModule(TextDataModule):
    """Windows of documents joined end to end, as `input_ids`, unshifted `labels` and next-token `shift_labels`."""

    eod_mask_loss: bool = False
    """Leave out of the loss the token that follows each `eod_token`."""
    reset_position_ids: bool = False
    """Add `position_ids`, which start again after each `eod_token`."""

    baseline: ClassVar[str | None] = "datamodules.models.language.CausalLanguageModel"
    most_useful_workers: ClassVar[int] = 0  # Handing a batch from thread to thread costs as much as making it.

    def _samples(self, file: IndexedFile, documents: range) -> Samples:
        return Windows(file, documents, self.seq_length + 1, self.seq_length)

    def _recipe(self, stream: TokenStream) -> TokenRecipe:
        ends = []
        for option in "eod_mask_loss", "reset_position_ids":
            end = self.eod_token if getattr(self, option) else _NO_TOKEN
            if end is None:
                raise OptionError(f"`{option}` needs to know where documents end. Give `eod_token`.")
            ends.append(int(end))
        # A size that comes from the largest id would take reading the whole corpus, and could refuse nothing.
        unknown = self._library.given_size is None and self._library.unexplained
        return NextTokenRecipe(stream, _ANY_ID if unknown else self._vocabulary().id_limit, *ends)


class NextTokenRecipe(TokenRecipe):
    """Drops the loss after one token and restarts positions after another. Either can be `_NO_TOKEN`."""

    def __init__(self, stream: TokenStream, id_limit: int, unscored_after: int, restart_after: int) -> None:
        super().__init__(stream, id_limit)
        self._unscored_after, self._restart_after = unscored_after, restart_after
        self._names = ["input_ids", "labels", "shift_labels"] + ["position_ids"] * (restart_after != _NO_TOKEN)

    def batch(self, ticket: Ticket) -> dict[str, torch.Tensor]:
        from datamodules.augment import token_kernels

        windows = self.rows(ticket).ids
        out = self.blank(len(self._names), len(windows), windows.shape[1] - 1)
        token_kernels.shift_windows(windows, self._unscored_after, out)
        if self._restart_after != _NO_TOKEN:
            token_kernels.restart_positions(windows, self._restart_after, out[3])
        return {name: torch.from_numpy(out[plane]) for plane, name in enumerate(self._names)}
