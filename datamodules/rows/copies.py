"""Find the identical samples of several sources, reading as little as will tell."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datamodules.index import Ints, Keys, Permutation, are_in, as_array, by_first_place, hashes, pick
from datamodules.loader import Identities, Source
from datamodules.storage.cache import cache_key
from datamodules.storage.inventory import cache_folder
from datamodules.storage.snapshot import Snapshot, Stamp
from datamodules.storage.stamped import Found, while_unchanged

REPEATS_FOLDER = cache_folder("repeats", "lists of identical samples")
_VERSION = 2
_PROBED = 64
_SEARCHED_AT_ONCE = 1 << 18


class Copies(NamedTuple):
    """The samples of one source that have a copy, in it or in another."""

    indices: Ints
    """Ascending."""
    sets: Ints
    """For each, a number that it shares with its copies."""

    def where(self, mask: np.ndarray) -> "Copies":
        """Return those that a mask marks."""
        return Copies(self.indices[mask], self.sets[mask])


def find_copies(sources: Sequence[Source], cache_root: Path | None) -> list[Copies]:
    """Compare sources that have `identities`. Without a cache, all is read anew."""
    identities = [source.identities for source in sources if source.identities]
    versions = [own.version() for own in identities] if cache_root else [None]

    def find() -> tuple[Found, dict[str, Stamp]]:
        seen = Snapshot([path for own in identities for path in own.watched()], tells=False)
        stamps = {path: seen.stamp_of(number) for number, path in enumerate(seen.paths)}
        return {"copies": _compared(sources, identities)}, stamps  # type: ignore[return-value]

    if cache_root and all(versions):
        entry = cache_root / REPEATS_FOLDER / cache_key(_VERSION, versions) / "copies.bin"
        owners, indices, sets = while_unchanged(entry, find, "The list of identical samples")["copies"]
    else:
        owners, indices, sets = _compared(sources, identities)
    bounds = owners.searchsorted(np.arange(len(sources) + 1))
    return [Copies(indices[start:stop], sets[start:stop]) for start, stop in pairwise(bounds)]


def is_distribution(source: Source, copies: Copies) -> bool:
    """Whether the source is a table or an array of which under half of the rows are distinct."""
    if not (source.identities and source.identities.may_be_distribution):
        return False
    total = len(_usable(source))
    return 2 * (total - len(copies.sets) + len(np.unique(copies.sets))) < total


def is_plainly_distribution(source: Source) -> bool:
    """Whether a few samples of a large source leave no doubt of that. A sample has fewer repeats than the whole."""
    if not (source.identities and source.identities.is_large and len(source) > _PROBED):
        return False
    probed = np.sort(Permutation(len(source), 0).take(np.arange(_PROBED)))
    return 8 * len(np.unique(source.identities.digests(probed))) <= _PROBED


def _usable(source: Source) -> Sequence[int] | Ints:
    return range(len(source)) if source.usable_indices is None else source.usable_indices


def _compared(sources: Sequence[Source], identities: Sequence[Identities]) -> Ints:
    """Return three rows: the source, the index and the set of each sample that has a copy."""
    hints = [own.hints() for own in identities]
    are_alike = len({(type(own), len(each)) for own, each in zip(identities, hints, strict=True)}) == 1
    left: list[Any] = [_usable(source) for source in sources]
    keys = None
    for stage in (*(zip(*hints, strict=True) if are_alike else ()), [own.digests for own in identities]):
        asked = [digest(as_array(own)) for digest, own in zip(stage, left, strict=True) if len(own)]
        digests = asked.pop() if len(asked) == 1 else np.concatenate([np.empty(0, np.uint64), *asked])
        keys = digests if keys is None else hashes(0, keys.view(np.int64)) + digests
        kept = _repeated(keys)
        marks = np.split(kept, np.cumsum(list(map(len, left)))[:-1])
        left = [pick(own, np.flatnonzero(mark)) for own, mark in zip(left, marks, strict=True)]
        keys, digests = keys[kept], digests[kept]
    owners = np.repeat(np.arange(len(left)), list(map(len, left)))
    return np.stack([owners, np.concatenate(left), by_first_place(keys)])[:, digests != 0]  # type: ignore[arg-type]


def _repeated(keys: Keys) -> np.ndarray:
    """Mark the keys that occur more than once. `np.unique` takes far longer."""
    ordered = np.sort(keys)
    ordered = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.concatenate([are_in(part, ordered) for part in np.array_split(keys, len(keys) // _SEARCHED_AT_ONCE + 1)])
