"""Read Megatron's token files.

`<prefix>.bin` holds the ids end to end, and `<prefix>.idx` says where each begins.
"""

import hashlib
import struct
import time
import warnings
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datamodules.columns.tokens.entries import TEXT_FOLDER, remembered
from datamodules.errors import DataError, MissingDataError
from datamodules.index import Indices, Ints
from datamodules.storage.bus_errors import LOST, catch_bus_errors
from datamodules.storage.cache import default_cache
from datamodules.storage.files import reading
from datamodules.storage.locations import Locations
from datamodules.storage.mapping import COPIED_UP_TO, mapped
from datamodules.storage.snapshot import ALWAYS_READ, Snapshot, stamp_or_absent
from datamodules.storage.urls import parse_url
from datamodules.storage.virtual import VirtualPath
from datamodules.text.read.remote_ids import RemoteIds, blocks_of, stored_bytes

MAGIC, VERSION = b"MMIDIDX\0\0", 1
HEADER = struct.Struct("<9sQBQQ")
"""The magic, the version, the code of the ids' type, the number of sequences, and the number of documents plus 1."""
DTYPES = {code: np.dtype(name) for code, name in {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}.items()}

_CHECKED_AT_ONCE = 1 << 20
_DIGESTED_BLOCKS, _DIGESTED_BLOCK = 256, 1 << 15
_SECONDS_BETWEEN_CHECKS = 0.001


def pair_of(prefix: str | Path) -> tuple[Path, Path]:
    """Return the paths of the `.bin` and the `.idx` file."""
    if isinstance(prefix, VirtualPath):
        remote: Any = prefix
        return remote.with_name(f"{remote.name}.bin"), remote.with_name(f"{remote.name}.idx")
    return Path(f"{prefix}.bin"), Path(f"{prefix}.idx")


class _Content(NamedTuple):
    """The arrays of a pair, which are known to agree."""

    tokens: np.ndarray
    lengths: np.ndarray
    """Each sequence's number of tokens."""
    offsets: Ints
    """Each sequence's start, in bytes."""
    bounds: Ints
    """Each document's first sequence, and then their number."""
    unlisted: int
    """How many sequences at the end the index puts in no document. `bounds` takes each of them for one."""

    def digest(self) -> str:
        summary = hashlib.sha256(self.tokens.dtype.str.encode())
        summary.update(self.lengths.view(np.uint8).data)
        summary.update(self.bounds.view(np.uint8).data)
        step = max(len(self.tokens) // _DIGESTED_BLOCKS, _DIGESTED_BLOCK)
        for block in blocks_of(self.tokens, _DIGESTED_BLOCK, step):
            summary.update(block.data)
        return summary.hexdigest()[:16]

    @property
    def is_digested_whole(self) -> bool:
        return len(self.tokens) // _DIGESTED_BLOCKS <= _DIGESTED_BLOCK


class TokenFile:
    """A memory-mapped `.bin` and `.idx` pair. `file[n]` is document n, as a read-only array of ids.

    A pickled copy maps the files on first use, and refuses them if they have changed.

    Args:
        prefix: The path or URL of both files, without the ending.
    """

    def __init__(self, prefix: str | Path) -> None:
        is_virtual = isinstance(prefix, VirtualPath) or parse_url(prefix)
        self.prefix = Locations(None, default_cache()).path(prefix) if is_virtual else Path(prefix).absolute()
        self._bin, self._idx = self._paths_of_pair()
        self._digest: str | None = None
        self._inodes, self.snapshot = self._look()
        self._mapped = [self.snapshot]
        with self.snapshot:
            self._content = self._open()
        if isinstance(self.tokens, RemoteIds):  # Hashing it takes requests, which a restart need not repeat.
            cache = self._bin.store.cache_root / TEXT_FOLDER
            self._digest = remembered("ids", self.snapshot, cache, self._content.digest, always=True)
        if self._content.unlisted:
            warnings.warn(
                f"{self._idx} puts its last {self._content.unlisted:,} of {len(self._content.lengths):,} sequences in "
                "no document, as after a merge by older Megatron and NeMo tools. Each is read as a document. If they "
                "are sentences, merge the parts again with a current Megatron's tools/merge_datasets.py.",
                stacklevel=2,
            )

    def _paths_of_pair(self) -> tuple[Path, Path]:
        return pair_of(self.prefix)

    def __getstate__(self) -> dict[str, Any]:
        with suppress(DataError, MissingDataError):  # The copy reports it, when it is used.
            self._take_digest()
        kept = "prefix", "_bin", "_idx", "_digest", "_inodes", "snapshot"
        return {name: vars(self)[name] for name in kept} | {"_mapped": []}

    def _take_digest(self) -> str:
        if self._digest is None:
            self.require_unchanged()
            digest = self._content.digest()
            self.require_unchanged()
            self._digest = digest
        return self._digest

    def require_unchanged(self) -> None:
        """Refuse a pair that was overwritten in place. One that was replaced or deleted stays mapped as it was."""
        catch_bus_errors()
        self.require_maps_whole()
        for number, path in enumerate(self.snapshot.paths):
            # A new owner or link moves the ctime alone, and without a digest nothing could clear the file.
            was, compared = self.snapshot.stamp_of(number), 3 if self._digest else 2
            if was[0] > COPIED_UP_TO and stamp_or_absent(path)[:compared] != was[:compared]:
                with suppress(OSError):
                    if path.stat().st_ino == self._inodes[number]:
                        self._content = self._reopen()

    def require_maps_whole(self) -> None:
        """Raise if the pair was cut short during a read, even if it has since been written again as it was."""
        for snapshot in self._mapped if LOST else ():
            snapshot.require_maps_whole()

    @property
    def tokens(self) -> np.ndarray:
        """All ids, end to end."""
        return self._content.tokens

    def __len__(self) -> int:
        return len(self._content.bounds) - 1

    def __getitem__(self, document: int) -> np.ndarray:
        self.require_unchanged()
        number = range(len(self))[document]
        start, stop = self._starts_of(self._content.bounds[number : number + 2])
        return self.tokens[start:stop]

    def sentences(self, document: int) -> list[np.ndarray]:
        """Return a document's sentences, or the whole document as one item if the file is not split into sentences."""
        self.require_unchanged()
        number, bounds = range(len(self))[document], self._content.bounds
        starts = self._starts_of(np.arange(bounds[number], bounds[number + 1] + 1)).tolist()
        return [self.tokens[start:stop] for start, stop in pairwise(starts)]

    def _starts_of(self, sequences: Ints) -> Ints:
        """Return the token offset of each sequence. An index past the last sequence gives the file's end."""
        tokens, offsets = self._content.tokens, self._content.offsets
        starts, inside = np.full(len(sequences), len(tokens)), sequences < len(offsets)
        starts[inside] = offsets[sequences[inside]] // tokens.itemsize
        self.require_maps_whole()  # The kernels check no bounds.
        return starts

    @cached_property
    def _content(self) -> _Content:
        """A pickled copy's arrays. Raising while it is unpickled would kill a worker before it could say why."""
        return self._reopen()

    def _reopen(self) -> _Content:
        """Map the pair again. New time stamps pass only if the content is known to be the same."""
        changed = (
            f"{self._bin} or its index has changed since it was opened. Leave token files as they are during a run, "
            "and make a new DataModule or TokenFile to read the new ones."
        )
        try:
            inodes, snapshot = self._look()
            self._mapped.append(snapshot)
            content = self._open()
        except (DataError, MissingDataError) as error:
            if isinstance(error.__cause__, OSError):
                raise
            raise DataError(f"{changed} {error}") from error
        is_quick = content.tokens.nbytes <= ALWAYS_READ and not isinstance(content.tokens, RemoteIds)
        trusted = (inodes, snapshot.key()) == (self._inodes, self.snapshot.key()) and not (self._digest and is_quick)
        is_written = any(snapshot.stamp_of(number)[:2] != self.snapshot.stamp_of(number)[:2] for number in (0, 1))
        if (is_written and not content.is_digested_whole) or (not trusted and content.digest() != self._digest):
            raise DataError(changed)
        self._inodes, self.snapshot = inodes, snapshot
        return content

    def _look(self) -> tuple[list[int], Snapshot]:
        """Return the inodes and the stamps that the files have now."""
        with reading(self.prefix):
            try:
                return [path.stat().st_ino for path in (self._bin, self._idx)], Snapshot([self._bin, self._idx])
            except (FileNotFoundError, NotADirectoryError) as error:
                raise MissingDataError(
                    f"{error.filename} is missing. A Megatron corpus is a .bin and an .idx file of one name. For a "
                    ".bin of bare ids, as nanoGPT writes it, give `token_dtype`."
                ) from None

    def _open(self) -> _Content:
        with reading(self.prefix):
            index = mapped(Path(self._idx), watched=isinstance(self._idx, Path))
            dtype, lengths, offsets, bounds = self._read_index(index)
            tokens = self._checked_tokens(stored_bytes(self._bin), dtype, lengths, offsets)
        if unlisted := len(lengths) - int(bounds[-1]):
            bounds = np.concatenate([bounds, np.arange(bounds[-1], len(lengths)) + 1])
            bounds.flags.writeable = False
        return _Content(tokens, lengths, offsets, bounds, unlisted)

    def _read_index(self, index: np.ndarray) -> tuple[np.dtype, np.ndarray, Ints, Ints]:
        head = index[: HEADER.size].tobytes()
        if head.startswith(b"TNTIDX"):
            raise DataError(f"{self._idx} is in the old `lazy` or `cached` format. Write it again as `mmap`.")
        if len(head) < HEADER.size or not head.startswith(MAGIC):
            raise DataError(f"{self._idx} is cut off or is not a Megatron index: it lacks the MMIDIDX header.")
        _, version, code, sequences, bounds = HEADER.unpack(head)
        if version != VERSION:
            raise DataError(f"{self._idx} has version {version}, and only version {VERSION} can be read.")
        if code not in DTYPES:
            raise DataError(f"{self._idx} has the type code {code}, which is not that of whole numbers.")
        size = HEADER.size + 12 * sequences + 8 * bounds
        if len(index) not in (size, size + sequences):  # Multimodal indexes end with a byte for each sequence.
            raise DataError(f"{self._idx} is cut off or damaged: it has {len(index):,} bytes and should have {size:,}.")
        lengths = np.frombuffer(index.data, "<i4", sequences, HEADER.size)
        offsets = np.frombuffer(index.data, "<i8", sequences, HEADER.size + 4 * sequences)
        firsts = np.frombuffer(index.data, "<i8", bounds, HEADER.size + 12 * sequences)
        if firsts[:1].tolist() != [0] or firsts[-1] > sequences or (firsts[1:] < firsts[:-1]).any():
            raise DataError(f"{self._idx} is damaged: its documents do not run through its {sequences:,} sequences.")
        return DTYPES[code], lengths, offsets, firsts

    def _checked_tokens(self, data: np.ndarray, dtype: np.dtype, lengths: np.ndarray, offsets: Ints) -> np.ndarray:
        """Check that the sequences are contiguous and end with the file, since the kernels check no bounds."""
        reach = 0
        for first in range(0, len(lengths), _CHECKED_AT_ONCE):
            chunk = slice(first, first + _CHECKED_AT_ONCE)
            sizes = lengths[chunk].astype(np.int64) * dtype.itemsize
            ends = reach + np.cumsum(sizes)
            if (wrong := np.flatnonzero((sizes < 0) | (offsets[chunk] != ends - sizes))).size:
                raise DataError(f"{self._idx} is damaged: sequence {first + wrong[0]} has a wrong start or length.")
            reach = int(ends[-1])
        if len(data) != reach:
            raise DataError(
                f"{self._bin} has {len(data):,} bytes, but {self._idx.name} describes {reach:,}. "
                "It is cut off, or the two files do not belong together."
            )
        return data.view(dtype)


class IndexedFile(TokenFile):
    """A token file that exposes its index, for the code that cuts it into samples."""

    _next_check = 0.0
    is_one_text = False
    """Whether its documents are only pieces by which to split it, and must stay in order."""

    def check_for_batch(self) -> None:
        """Raise if the files have changed. It looks at most once a millisecond, since that takes as long as a batch."""
        if (now := time.monotonic()) >= self._next_check:
            self.require_unchanged()
            self._next_check = now + _SECONDS_BETWEEN_CHECKS

    def ends_documents_with(self, token: int) -> bool:
        """Whether any of a few documents, from all over the file, has this last id."""
        return any(token in self[number][-1:] for number in range(0, len(self), len(self) // 16 + 1))

    def numbers_in_corpus(self, documents: range) -> Indices:
        """Return the numbers by which messages name these documents."""
        return documents

    def document_starts(self, documents: range) -> Ints:
        """Return the token offset of each document, followed by the end of the last one."""
        return self._starts_of(self.document_bounds(documents))

    def document_bounds(self, documents: range) -> Ints:
        """Return the index of each document's first sequence, followed by the end of the last document."""
        return self._content.bounds[documents.start : documents.stop + 1]

    @property
    def sequences(self) -> tuple[np.ndarray, Ints]:
        """Each sequence's length in tokens, and its start in bytes."""
        return self._content.lengths, self._content.offsets

    @property
    def digest(self) -> str:
        """A hash of the whole index and of the ids. Above eight million ids, only evenly spaced blocks are hashed."""
        return self._take_digest()
