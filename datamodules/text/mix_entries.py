"""Tell the entries of `path` apart, as the sources of a mix."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from datamodules.checks import as_list
from datamodules.columns.tokens.chat.sources import Conversations
from datamodules.core.splitting import DEFAULT_VAL
from datamodules.core.upgrade import DEFAULT
from datamodules.index import Ints
from datamodules.loader import Marks
from datamodules.rows.tables.record_stream import library_of
from datamodules.storage.digest import digest
from datamodules.storage.urls import without_secrets
from datamodules.text.mix_splits import keys_of

if TYPE_CHECKING:
    from datamodules.text.conversations import ConversationDataModule


@dataclass(eq=False)
class Entries:
    """What the options and the training data say of each entry. All lie end to end in `source`."""

    module: "ConversationDataModule"
    source: Conversations

    @cached_property
    def weights(self) -> np.ndarray | None:
        """The `mix_weights`."""
        return None if self.module.mix_weights is None else np.asarray(self.module.mix_weights, np.float64)

    @cached_property
    def bounds(self) -> Ints:
        """Where each entry starts, and where the last one ends."""
        return np.array([*self.source.rows.facts["entries"], len(self.source)])

    @cached_property
    def lengths(self) -> list[int]:
        """The conversations in each entry."""
        return np.diff(self.bounds).tolist()

    @cached_property
    def slices(self) -> list[slice]:
        """Where each entry lies."""
        return [slice(*own) for own in pairwise(self.bounds)]

    @cached_property
    def entry_of(self) -> Ints:
        """Each conversation's entry."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    @cached_property
    def contents(self) -> list[str]:
        """A digest of each source's text. One that equals an earlier one is numbered."""
        found, seen = [], Counter[str]()
        for own in self.slices:
            content = digest(self.source.rows.arrays["identity"][own])
            found.append(content + f"-{seen[content]}" * bool(seen[content]))
            seen[content] += 1
        return found

    @cached_property
    def names(self) -> list[str]:
        """How messages and checkpoints name each entry."""
        each = zip(as_list(self.module.as_given("path")), self.contents, strict=True)
        return [f"the table {own[:6]}" if library_of(entry) else without_secrets(str(entry)) for entry, own in each]

    @cached_property
    def keys(self) -> tuple[Marks, Marks]:
        """What the conversations leave in a checkpoint's records, and what they look for there."""
        return keys_of(self.source, self.by_prompt)

    @property
    def by_prompt(self) -> bool:
        """Whether conversations with one prompt are copies."""
        fixed, option = self.module.fixed_values, self.module.group_repeats
        known = fixed.trained.get(DEFAULT + "group_repeats") if option is None else option
        return not fixed.is_old_so_far() if known is None else known

    def share(self, name: str) -> float:
        """Return how much of `path` is cut for "val" or "test"."""
        module = self.module
        size = module.test_split if name == "test" else 1 / module.num_folds if module.num_folds else module.val_split
        if size is None and name == "val" and not module.opened_sources("val"):
            return DEFAULT_VAL
        assert not isinstance(size, str)
        return size / len(self.source) if size and size >= 1 else size or 0
