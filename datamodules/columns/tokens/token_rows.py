"""Keep tokenised examples, such as conversations or texts to classify, in the cache.

An entry has `ids.bin`, with all examples' ids end to end as int32, `bounds.npy`, and `facts.json`. A token is marked by
storing `~id`: in a conversation if it carries no loss, and in a pair of texts if it is of the second.
"""

import json
from array import array
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.columns.tokens.entries import opened_entry
from datamodules.index import Ints, run_starts
from datamodules.storage.files import reading, save_array
from datamodules.storage.mapping import mapped
from datamodules.storage.snapshot import Snapshot, content_digest


class TokenRows:
    """The examples of one entry, mapped into memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        with reading(folder):
            self.bounds: Ints = np.load(folder / "bounds.npy")
            """Where each example starts in `ids`, and where the last one ends."""
            self.facts: dict[str, Any] = json.loads((folder / "facts.json").read_bytes())
            """What was noted while they were tokenised, and the `digest` of their ids."""

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.ids[self.bounds[index] : self.bounds[index + 1]]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "ids"}

    @cached_property
    def ids(self) -> np.ndarray:
        """All the tokens."""
        with reading(self._folder):
            return mapped(self._folder / "ids.bin").view(np.int32)

    @property
    def lengths(self) -> Ints:
        """The number of tokens in each example."""
        return np.diff(self.bounds)


def cached_rows(
    folder: Path, tokenise: Callable[[dict[str, Any]], Iterable[np.ndarray]], made_from: Snapshot
) -> TokenRows:
    """Open an entry. If it is missing, `tokenise` yields each example's ids, and may add to the facts it is given."""

    def build(unfinished: Path) -> None:
        facts: dict[str, Any] = {}
        lengths = array("q")
        with (unfinished / "ids.bin").open("wb") as file:
            for ids in tokenise(facts):
                file.write(ids.astype(np.int32, copy=False).data)
                lengths.append(len(ids))
        save_array(unfinished / "bounds.npy", run_starts(np.array([*lengths, 0], np.int64)))
        facts["digest"] = "".join(content_digest(unfinished / name)[:12] for name in ("ids.bin", "bounds.npy"))
        (unfinished / "facts.json").write_text(json.dumps(facts))

    return opened_entry(folder, build, TokenRows, made_from)
