"""Read a `.bin` file of bare ids, as nanoGPT writes it, through an index that is made in the cache."""

from pathlib import Path

import numpy as np

from datamodules.columns.tokens.entries import VERSION, opened_entry
from datamodules.errors import DataError
from datamodules.storage.cache import cache_key
from datamodules.storage.files import reading
from datamodules.storage.snapshot import Snapshot
from datamodules.text.read.remote_ids import blocks_of, stored_bytes
from datamodules.text.read.token_file import IndexedFile, pair_of
from datamodules.text.read.token_writer import write_index

_SCANNED_AT_ONCE = 1 << 22
_PIECES, _LONGEST_PIECE = 10_000, 1 << 16
_LLM_C_MARKS = 20240520, 20240801


class BareFile(IndexedFile):
    """Its documents end at `eod_token`. If the file has none, it is one text."""

    def __init__(self, prefix: Path, folder: Path) -> None:
        self._folder = folder.absolute()
        self.is_one_text = (folder / "one text").exists()
        super().__init__(prefix)

    def _paths_of_pair(self) -> tuple[Path, Path]:
        return pair_of(self.prefix)[0], self._folder / "tokens.idx"

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"is_one_text": self.is_one_text}


def open_bare(prefix: Path, dtype: str, eod_token: int | None, cache: Path) -> BareFile:
    """Open `<prefix>.bin`, which is read through once to find its documents."""
    path, kind = pair_of(prefix)[0].absolute(), np.dtype("int32" if dtype == "uint32" else dtype)

    def build(folder: Path) -> None:
        with reading(path):
            tokens = _checked(stored_bytes(path), kind, dtype)
        blocks = enumerate(() if eod_token is None else blocks_of(tokens, _SCANNED_AT_ONCE))
        found = [np.flatnonzero(ids == eod_token) + number * _SCANNED_AT_ONCE + 1 for number, ids in blocks]
        if not any(map(len, found)):
            (folder / "one text").touch()
            found = [np.arange(0, len(tokens), min(-(-len(tokens) // _PIECES), _LONGEST_PIECE))]
        lengths = np.diff(np.unique(np.concatenate([[0, len(tokens)], *found])))
        if lengths.max() >= 2**31:
            raise DataError(f"{path} has a document of 2^31 tokens or more. Check `eod_token`.")
        write_index(folder / "tokens.idx", lengths, np.arange(len(lengths) + 1), kind)

    seen = Snapshot.of(path)
    key = cache_key(VERSION, seen.version(), dtype, eod_token)
    with seen:  # The file that is mapped must be the one that was indexed.
        return opened_entry(cache / f"index-{key}", build, lambda folder: BareFile(prefix, folder), seen)


def _checked(data: np.ndarray, kind: np.dtype, dtype: str) -> np.ndarray:
    if not len(data) or len(data) % kind.itemsize:
        raise ValueError(f"its {len(data):,} bytes are not ids of the `token_dtype` {dtype}")
    if int.from_bytes(data[:4].tobytes(), "little") in _LLM_C_MARKS:
        raise ValueError("it starts with the header of llm.c, and not with ids. Remove its first 1,024 bytes")
    tokens = data.view(kind)
    first = tokens[: 1 << 16]
    if len(first) > 64 and first[::2].any() and (first[1::2] <= 3).all() and first[::2].max() > 16:
        raise ValueError(f"every second id is nearly 0, so its ids are wider than the `token_dtype` {dtype}")
    return tokens
