"""The model's vocabulary: the text's token ids, plus the special tokens that the training objective needs."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from datamodules.columns.tokens.tokenizers import Tokenizer
from datamodules.errors import OptionError
from datamodules.index import Ints

Role = tuple[str, ...]
"""A special token that an objective needs, such as the mask token, given as its usual spellings."""


class Vocabulary:
    """Finds the id of each special token. Those that the tokenizer lacks get the top ids, counting down.

    Args:
        tokenizer: None for token files whose vocabulary is unknown.
        text_size: How many ids the text is known to need. If 0, it is inferred from `size`.
        size: The model's number of ids, if the user gave it.
        eod_token: The id that ends a document, if there is one.
        roles: The special tokens that the objective needs.
        spare: How many unused ids to add if no `size` is given.
    """

    def __init__(
        self,
        tokenizer: Tokenizer | None,
        text_size: int,
        size: int | None,
        eod_token: int | None,
        roles: Sequence[Role],
        spare: int = 0,
    ) -> None:
        self._tokenizer, self._eod_token = tokenizer, eod_token
        found = [first_known(tokenizer, role) for role in roles]
        lacking = [role[0] for role, token in zip(roles, found, strict=True) if token is None]
        least = max(text_size, (eod_token or 0) + 1) + len(lacking)
        if size is not None and size < least:
            added = f", {len(lacking)} of them for special tokens such as {lacking[0]}" if lacking else ""
            raise OptionError(f"`vocab_size` must be {least} or more{added}, not {size}.")
        self.size = size or least + spare
        self.id_limit = self.size - len(lacking)
        """The text's ids are all below this."""
        self._text_size = text_size or self.id_limit
        self._added = {self.size - 1 - place: name for place, name in enumerate(lacking)}
        added_ids = iter(self._added)
        self.roles = [next(added_ids) if token is None else token for token in found]
        """The id for each role."""

    def special(self) -> NDArray[np.bool_]:
        """Return a mask of the ids that are special tokens."""
        special = np.zeros(self.size, bool)
        special[[*self.roles, *(self._tokenizer.special.values() if self._tokenizer else ())]] = True
        if self._eod_token is not None:
            special[self._eod_token] = True
        return special

    def ordinary(self) -> Ints:
        """Return the ids of the text's tokens, without the special ones."""
        if not (ids := np.flatnonzero(~self.special()[: self._text_size])).size:
            raise OptionError(f"`vocab_size` is {self.size}, which leaves no id for text beside the special tokens.")
        return ids

    def word_starts(self) -> NDArray[np.bool_]:
        """Return for each id whether it begins a word. Without a tokenizer, each token is a word."""
        starts = np.ones(self.size, bool)
        if self._tokenizer:
            starts[: self._tokenizer.size] = self._tokenizer.word_starts()
        return starts

    def decode(self, ids: list[int]) -> str:
        """Return the text. Tokens added here are shown by name, and ids unknown to the tokenizer as numbers."""
        known = self._tokenizer.size if self._tokenizer else 0
        pieces = []
        for is_known, run in groupby((token for token in ids if token >= 0), lambda token: token < known):
            if is_known and self._tokenizer:
                pieces.append(self._tokenizer.decode(list(run)))
            else:
                pieces.append(" ".join(self._added.get(token, str(token)) for token in run))
        return "".join(pieces)


def first_known(tokenizer: Tokenizer | None, role: Role) -> int | None:
    """Return the id of the first of these spellings that the tokenizer has."""
    tokens = map(tokenizer.find, role) if tokenizer else ()
    return next((token for token in tokens if token is not None), None)
