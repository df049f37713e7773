"""The few training samples that a checkpoint remembers, by which it knows them once its training data is gone."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.index import Ints, Keys, as_array, pick
from datamodules.loader import Relatives, Source, Split
from datamodules.rows.copies import REPEATS_FOLDER
from datamodules.rows.run_contents import RunContents
from datamodules.storage.cache import cache_key
from datamodules.storage.stamped import while_unchanged

REMEMBERED = "trained_samples"
"""Their entry in a data state."""
_MOST, _MOST_MARKS, _BYTES = 256, 1024, 6


def remember(train: Split, cache_root: Path) -> dict[str, Any]:
    """Return that entry: the digests of evenly spread samples, and whether those are all."""
    source, among = train.source, train.indices
    if isinstance(source.identities, RunContents):  # A run is known as a whole.
        among = source.identities.firsts(as_array(among))
    count = min(len(among), _MOST)
    indices = pick(among, np.arange(count) * len(among) // count)
    if source.reads_remotely and source.identities and (version := source.identities.version()):
        path = cache_root / REPEATS_FOLDER / cache_key(REMEMBERED, version, indices.tolist()) / "digests.bin"
        found = while_unchanged(path, lambda: ({"all": _digests(source, indices)}, {}), "What a checkpoint remembers")
        digests = found["all"]
    else:
        digests = _digests(source, indices)
    entry = {"digests": _as_text(digests), "are_all": count == len(among)}
    if isinstance(source.identities, Relatives):
        owners, keys = source.identities.marks()[0]
        entry["marks"] = _as_text(_short(keys[np.isin(owners, indices)][:_MOST_MARKS]))
    return entry


def recognised(split: Split, entry: Mapping[str, Any]) -> Ints:
    """Return the samples of a split that are among them."""
    known, indices = np.r_[_from_text(entry["digests"]), _from_text(entry.get("marks", ""))], as_array(split.indices)
    found = np.isin(_digests(split.source, indices), known)
    if isinstance(split.source.identities, Relatives):
        owners, keys = split.source.identities.marks()[1]
        found |= np.isin(indices, owners[np.isin(_short(keys), known)])
    return indices[found]


def is_run_data(source: Source, saved: Mapping[str, Any]) -> bool:
    """Whether a source has the length and the digests of a fingerprint's `data`."""
    return saved.get("length") == len(source) and source.fingerprint().items() <= saved.items()


def _digests(source: Source, indices: Ints) -> Keys:
    own = source.identities
    assert own
    return _short(own.run_digests(indices) if isinstance(own, RunContents) else own.digests(indices))


def _short(keys: Keys) -> Keys:
    return keys % np.uint64(256**_BYTES)


def _as_text(keys: Keys) -> str:
    octets = np.unique(keys[keys > 0]).astype("<u8").view(np.uint8).reshape(-1, 8)[:, :_BYTES]
    return base64.b64encode(octets.tobytes()).decode()


def _from_text(text: str) -> Keys:
    octets = np.frombuffer(base64.b64decode(text), np.uint8).reshape(-1, _BYTES)
    return np.pad(octets, [(0, 0), (0, 8 - _BYTES)]).view("<u8").ravel()
