"""Counter-based randomness: every draw is a hash of what it is for, such as (seed, epoch, position, operation).

A key is a 64-bit hash that acts as the seed of one random choice, or of all the draws for one sample. Stored splits and
checkpoints depend on these exact bits, so no library's generator is used.
"""

import hashlib
from functools import lru_cache

import numpy as np

from datamodules.index.vectors import Floats, Ints, Keys


def derive(*parts: int | str) -> int:
    """Hash values such as `(seed, epoch, "order")` to a 64-bit key. Unlike in a sum, (1, 0) and (0, 1) differ."""
    path = "/".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(path, digest_size=8).digest(), "little")


def _scramble(bits: Keys) -> Keys:
    """SplitMix64's output function, in place. It is a bijection, so distinct counters never tie."""
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def hashes(key: int | Keys, counters: Ints) -> Keys:
    """Return one 64-bit key for each counter."""
    bits = counters.astype(np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(key)
    return _scramble(bits)


def row_hashes(key: int, rows: np.ndarray) -> Keys:
    """Return one key for the bytes of each row."""
    octets = np.ascontiguousarray(rows).reshape(len(rows), -1).view(np.uint8)
    words = (np.pad(octets, [(0, 0), (0, spare)]) if (spare := -octets.shape[1] % 8) else octets).view(np.uint64)
    salted = _scramble(words ^ hashes(key, np.arange(words.shape[1])))
    return salted[:, 0] if salted.shape[1] == 1 else salted.sum(axis=1)


def to_unit(keys: Keys) -> Floats:
    """Map keys to floats in [0, 1)."""
    return np.multiply((keys >> np.uint64(11)).view(np.int64), 2.0**-53)


@lru_cache(maxsize=128)
def salts(operation: str, count: int) -> Keys:
    """Return what sets each of an operation's draws apart. The array is shared, so do not change it."""
    return hashes(derive(operation), np.arange(count))


def uniform(keys: Keys, operation: str, count: int) -> Floats:
    """Draw floats in [0, 1) of shape (count, len(keys)). Each `operation` name gets independent draws."""
    return to_unit(_scramble(keys ^ salts(operation, count)[:, None]))
