"""The few training samples that a checkpoint remembers, by which it knows them once its training data is gone."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.index import Ints, Keys, as_array, pick
from datamodules.loader import Source, Split
from datamodules.rows.copies import REPEATS_FOLDER
from datamodules.storage.cache import cache_key
from datamodules.storage.stamped import while_unchanged

REMEMBERED = "trained_samples"
"""Their entry in a data state."""
_MOST, _BYTES = 256, 6


def remember(train: Split, cache_root: Path) -> dict[str, Any]:
    """Return that entry: the digests of evenly spread samples, and whether those are all."""
    source, count = train.source, min(len(train), _MOST)
    indices = pick(train.indices, np.arange(count) * len(train) // count)
    if source.reads_remotely and source.identities and (version := source.identities.version()):
        entry = cache_root / REPEATS_FOLDER / cache_key(REMEMBERED, version, indices.tolist()) / "digests.bin"
        found = while_unchanged(entry, lambda: ({"all": _digests(source, indices)}, {}), "What a checkpoint remembers")
        digests = found["all"]
    else:
        digests = _digests(source, indices)
    octets = np.unique(digests[digests > 0]).astype("<u8").view(np.uint8).reshape(-1, 8)[:, :_BYTES]
    return {"digests": base64.b64encode(octets.tobytes()).decode(), "are_all": count == len(train)}


def recognised(split: Split, entry: Mapping[str, Any]) -> Ints:
    """Return the samples of a split that are among them."""
    octets = np.frombuffer(base64.b64decode(entry["digests"]), np.uint8).reshape(-1, _BYTES)
    known, indices = np.pad(octets, [(0, 0), (0, 8 - _BYTES)]).view("<u8"), as_array(split.indices)
    return indices[np.isin(_digests(split.source, indices), known)]


def is_run_data(source: Source, saved: Mapping[str, Any]) -> bool:
    """Whether a source has the length and the digests of a fingerprint's `data`."""
    return saved.get("length") == len(source) and source.fingerprint().items() <= saved.items()


def _digests(source: Source, indices: Ints) -> Keys:
    assert source.identities
    return source.identities.digests(indices) % np.uint64(256**_BYTES)
