"""Several columns of the same rows, as one source and one recipe."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch

from datamodules.columns.column import Column
from datamodules.index import Floats, Ints, Ticket, as_array, derive, hashes
from datamodules.index.windows import StoredOrder
from datamodules.loader import Recipe, Source, Split
from datamodules.storage.digest import digest
from datamodules.storage.reads import Read

LABELS = "labels"
"""Their key in a batch."""


class JoinedSource(Source):
    """A source for each column, by key. `identifying` are the keys of those that say which sample a row is."""

    def __init__(self, parts: Mapping[str, Source], identifying: Sequence[str]) -> None:
        self.parts, self._identifying = dict(parts), list(identifying)
        self._main = parts[next(iter(identifying or parts))]
        self.reads_remotely = any(part.reads_remotely for part in parts.values())
        self.block_starts = next((part.block_starts for part in parts.values() if part.block_starts is not None), None)
        if usable := [as_array(part.usable_indices) for part in parts.values() if part.usable_indices is not None]:
            self.usable_indices = reduce(np.intersect1d, usable)

    def __len__(self) -> int:
        return len(self._main)

    def read(self, indices: Ints) -> dict[str, Any]:
        return {key: part.read(indices) for key, part in self.parts.items()}

    def remote_reads(self, indices: Ints) -> Sequence[Read]:
        return [read for part in self.parts.values() if part.reads_remotely for read in part.remote_reads(indices)]

    def stored_order(self) -> StoredOrder | None:
        return next(filter(None, (part.stored_order() for part in self.parts.values())), None)

    def sample_lengths(self) -> Ints | Floats | None:
        """Add up the columns' lengths. Beside a clip's samples, a text's tokens hardly count."""
        found = [lengths for part in self.parts.values() if (lengths := part.sample_lengths()) is not None]
        return reduce(np.add, found) if found else None

    def fingerprint(self) -> dict[str, str]:
        own = {} if self.row_parts is None else {"file offsets and durations": digest(self.row_parts)}
        return own | {
            f"{key}: {name}": value for key, part in self.parts.items() for name, value in part.fingerprint().items()
        }

    def describe(self, index: int) -> str:
        return self._main.describe(index)

    def column_sources(self) -> Mapping[str, Source]:
        return self.parts

    def identifying_columns(self) -> Sequence[str]:
        return self._identifying


def part_of(split: Split, key: str) -> Split:
    """Return the same samples of one column."""
    assert isinstance(split.source, JoinedSource)
    return replace(split, source=split.source.parts[key])


class JoinedRecipe(Recipe):
    """Yields a dict with each column's key, and `labels` if there are any. If it `is_flat`, a column's own dict is
    merged into that. If they `draw_alike`, all columns get the same keys."""

    def __init__(
        self,
        split: Split,
        columns: Mapping[str, Column],
        training: bool,
        is_flat: bool = False,
        draw_alike: bool = False,
    ) -> None:
        super().__init__(split.source, split.source_labels)
        self._is_flat = is_flat
        self.parts = {key: column.recipe(part_of(split, key), training) for key, column in columns.items()}
        self.sample_bytes = sum(part.sample_bytes for part in self.parts.values())
        self._entries = {key: column.for_workers().entries for key, column in columns.items()}
        # Columns of one class would make the same draws, so all but the first get keys of their own.
        seen = Counter[type]()
        self._salts: dict[str, int] = {}
        for key, column in columns.items():
            if seen[type(column)] and not draw_alike:
                self._salts[key] = derive("column", key)
            seen[type(column)] += 1

    def batch(self, ticket: Ticket) -> dict[str, Any]:
        made = {key: part.batch(self._ticket_of(key, ticket)) for key, part in self.parts.items()}
        if self.targets is not None:
            made[LABELS] = torch.from_numpy(self.targets.take(ticket.indices, 0))
        return self._finished(made, on_device=False)

    def on_device(self, batch: dict[str, Any]) -> dict[str, Any]:
        return self._finished(dict(batch), on_device=True) if self.uses_device else batch

    @property
    def uses_device(self) -> bool:
        return any(part.uses_device for part in self.parts.values())

    @cached_property
    def reads_remotely(self) -> bool:
        return any(part.reads_remotely for part in self.parts.values())

    def remote_reads(self, ticket: Ticket) -> Sequence[Read]:
        return [read for part in self.parts.values() if part.reads_remotely for read in part.remote_reads(ticket)]

    def _ticket_of(self, key: str, ticket: Ticket) -> Ticket:
        if key not in self._salts:
            return ticket
        return ticket._replace(keys=hashes(self._salts[key], ticket.keys.view(np.int64)))

    def _finished(self, batch: dict[str, Any], on_device: bool) -> dict[str, Any]:
        """Lay out the parts that are finished here. Those for the device travel as their recipes made them."""
        for key, part in self.parts.items():
            if part.uses_device == on_device:
                batch |= self._entries[key](key, part.on_device(batch[key]))
                if self._is_flat and isinstance(batch[key], dict):
                    batch |= batch.pop(key)
        return batch
