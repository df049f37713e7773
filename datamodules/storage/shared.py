"""Compute once what every rank needs alike, such as a split or an epoch's order, and map it from the cache."""

import hashlib
import json
import pickle
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from datamodules.errors import OptionError
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.digest import octets
from datamodules.storage.eviction import could_fit
from datamodules.storage.inventory import Inventory, cache_folder
from datamodules.storage.mapped_entries import CONTENT, entry_content, name_of
from datamodules.storage.snapshot import NO_FILES

SHARED_FROM = 500_000
"""Samples. For fewer, each rank's own copy takes a few megabytes."""
_FOLDER = cache_folder("orders", "splits and orders of large data sets")
_FORMAT = 1
_SPARED = 2
"""So many of a name stay though no process holds them. A slower rank may yet want one, and so may a restart."""


class Shared:
    """Arrays of int64 that depend on nothing but `inputs` and a key. The inputs are compared by their whole content.

    If the cache cannot take them, each process computes its own.
    """

    def __init__(self, cache_root: Path, name: str, samples: int, *inputs: object) -> None:
        self._root, self._name, self._samples, self._inputs = cache_root, name, samples, inputs

    def array(self, key: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Like `arrays`, for one."""
        return self.arrays(key, lambda: [compute()])[0]

    def arrays(self, key: object, compute: Callable[[], Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
        """Return what `compute` does, and give its warnings, whichever process has called it."""
        if self._samples < SHARED_FROM or not could_fit(self._root / _FOLDER, 8 * self._samples):
            return compute()
        entry = self._root / _FOLDER / f"{self._name}-{cache_key(_FORMAT, self._digest, key)}"
        try:
            held = cached_folder(entry, lambda folder: self._build(folder, compute), made_from=NO_FILES)
        except OptionError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            return compute()
        lengths, told = json.loads((held / "about.json").read_bytes())
        for message in told:
            warnings.warn(message, stacklevel=2)
        return np.split(entry_content(held).view(np.int64), np.cumsum(lengths)[:-1])

    def _build(self, folder: Path, compute: Callable[[], Sequence[np.ndarray]]) -> None:
        own = (entry for entry in Inventory(self._root, [_FOLDER]).entries() if entry.path.name.startswith(self._name))
        for entry in sorted((each for each in own if not each.is_in_use()), key=lambda each: -each.used)[_SPARED:]:
            entry.remove()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            arrays = compute()
        with (folder / CONTENT).open("wb") as file:
            file.writelines(octets(np.asarray(array, np.int64)) for array in arrays)
        (folder / "about.json").write_text(json.dumps([list(map(len, arrays)), [str(own.message) for own in caught]]))

    @cached_property
    def _digest(self) -> str:
        summary = hashlib.sha256()
        inputs = [name_of(own) if isinstance(own, np.ndarray) and own.dtype != object else own for own in self._inputs]
        summary.update(pickle.dumps(inputs, 5, buffer_callback=lambda buffer: summary.update(buffer.raw())))
        return summary.hexdigest()
