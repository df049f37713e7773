"""Read tokenised examples, such as conversations or texts to classify, from the cache.

An entry has `ids.bin`, with all rows' ids end to end as int32, and a `.bin` file for each array that is kept beside
them. `bounds.npy` says where the rows start, and `facts.json` has the arrays' types.
"""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.index import Ints
from datamodules.storage.files import reading
from datamodules.storage.mapping import mapped


class TokenRows:
    """The rows of one entry, mapped into memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        with reading(folder):
            self.bounds: Ints = np.load(folder / "bounds.npy")
            """Where each row starts in the arrays of tokens, and where the last one ends."""
            self.facts: dict[str, Any] = json.loads((folder / "facts.json").read_bytes())
            """What was noted while they were tokenised, and the `digest` of their tokens."""

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "arrays"}

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The `ids`, and the other arrays by name. Each has a value for each token, or for each row."""
        with reading(self._folder):
            return {name: mapped(self._folder / f"{name}.bin").view(kind) for name, kind in self.facts["types"].items()}

    @property
    def lengths(self) -> Ints:
        """The number of tokens in each row."""
        return np.diff(self.bounds)
