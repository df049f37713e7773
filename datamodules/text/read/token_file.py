"""Read and write Megatron's token files.

`<prefix>.bin` holds the ids end to end, and `<prefix>.idx` says where each begins.
"""

import hashlib
import struct
import uuid
from array import array
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from datamodules.errors import DataError, MissingDataError, OptionError
from datamodules.index import Ints, run_starts
from datamodules.storage.files import reading

MAGIC, VERSION = b"MMIDIDX\0\0", 1
HEADER = struct.Struct("<9sQBQQ")
"""The magic, the version, the code of the ids' type, the number of sequences, and the number of documents plus 1."""
DTYPES = {code: np.dtype(name) for code, name in {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}.items()}

_CHECKED_AT_ONCE = 1 << 20
_DIGESTED_BLOCKS, _DIGESTED_BLOCK = 256, 1 << 15
_LONGEST_SEQUENCE = 2**31 - 1


def pair_of(prefix: str | Path) -> tuple[Path, Path]:
    """Return the paths of the `.bin` and the `.idx` file."""
    return Path(f"{prefix}.bin"), Path(f"{prefix}.idx")


class TokenFile:
    """A memory-mapped `.bin` and `.idx` pair. `file[n]` is document n, as a read-only array of ids.

    Args:
        prefix: The path of both files, without the ending.
    """

    tokens: np.ndarray
    """All ids, end to end."""

    def __init__(self, prefix: str | Path) -> None:
        self.prefix = Path(prefix).absolute()
        self._bin, self._idx = pair_of(self.prefix)
        for path in self._bin, self._idx:
            if not path.is_file():
                raise MissingDataError(f"{path} is missing. A Megatron corpus is a .bin and an .idx file of one name.")
        with reading(self.prefix):
            dtype = self._map_index(_mapped(self._idx))
            self.tokens = self._checked_tokens(_mapped(self._bin), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenFile, (self.prefix,)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, document: int) -> np.ndarray:
        number = range(len(self))[document]
        start, stop = self._starts_of(self._bounds[number : number + 2])
        return self.tokens[start:stop]

    def sentences(self, document: int) -> list[np.ndarray]:
        """Return a document's sentences, or the whole document as one item if the file is not split into sentences."""
        number = range(len(self))[document]
        starts = self._starts_of(np.arange(self._bounds[number], self._bounds[number + 1] + 1)).tolist()
        return [self.tokens[start:stop] for start, stop in pairwise(starts)]

    def _starts_of(self, sequences: Ints) -> Ints:
        """Return the token offset of each sequence. An index past the last sequence gives the file's end."""
        starts, inside = np.full(len(sequences), len(self.tokens)), sequences < len(self._offsets)
        starts[inside] = self._offsets[sequences[inside]] // self.tokens.itemsize
        return starts

    def _map_index(self, index: np.ndarray) -> np.dtype:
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
        self._lengths = np.frombuffer(index.data, "<i4", sequences, HEADER.size)
        self._offsets = np.frombuffer(index.data, "<i8", sequences, HEADER.size + 4 * sequences)
        self._bounds = np.frombuffer(index.data, "<i8", bounds, HEADER.size + 12 * sequences)
        ends = self._bounds[:1].tolist() + self._bounds[-1:].tolist()
        if ends != [0, sequences] or (self._bounds[1:] < self._bounds[:-1]).any():
            raise DataError(f"{self._idx} is damaged: its documents do not run through its {sequences:,} sequences.")
        return DTYPES[code]

    def _checked_tokens(self, data: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Check that the sequences are contiguous and end with the file, since the kernels check no bounds."""
        reach = 0
        for first in range(0, len(self._lengths), _CHECKED_AT_ONCE):
            chunk = slice(first, first + _CHECKED_AT_ONCE)
            sizes = self._lengths[chunk].astype(np.int64) * dtype.itemsize
            ends = reach + np.cumsum(sizes)
            if (wrong := np.flatnonzero((sizes < 0) | (self._offsets[chunk] != ends - sizes))).size:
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

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexedFile, (self.prefix,)

    def document_starts(self, documents: range) -> Ints:
        """Return the token offset of each document, followed by the end of the last one."""
        return self._starts_of(self.document_bounds(documents))

    def document_bounds(self, documents: range) -> Ints:
        """Return the index of each document's first sequence, followed by the end of the last document."""
        return self._bounds[documents.start : documents.stop + 1]

    @property
    def sequences(self) -> tuple[np.ndarray, Ints]:
        """Each sequence's length in tokens, and its start in bytes."""
        return self._lengths, self._offsets

    @cached_property
    def digest(self) -> str:
        """A hash of the whole index and of the ids. Above eight million ids, only evenly spaced blocks are hashed."""
        summary = hashlib.sha256(self.tokens.dtype.str.encode())
        summary.update(self._lengths.view(np.uint8).data)
        summary.update(self._bounds.view(np.uint8).data)
        for start in range(0, len(self.tokens), max(len(self.tokens) // _DIGESTED_BLOCKS, _DIGESTED_BLOCK)):
            summary.update(self.tokens[start : start + _DIGESTED_BLOCK].data)
        return summary.hexdigest()[:16]


def _mapped(path: Path) -> np.ndarray:
    return np.asarray(np.memmap(path, np.uint8, "r")) if path.stat().st_size else np.frombuffer(b"", np.uint8)


def write_token_file(prefix: str | Path, documents: Iterable[Any], dtype: DTypeLike = "int32") -> None:
    """Write `<prefix>.bin` and `<prefix>.idx`, one document at a time. They appear only once both are whole.

    Args:
        prefix: The path of both files, without the ending.
        documents: Each is a list or array of ids, or a list of those, one per sentence. No special token is added.
        dtype: How ids are stored. Megatron takes `uint16` for a vocabulary under 65,500, else `int32`.
    """
    codes = {known: code for code, known in DTYPES.items()}
    if (kind := np.dtype(dtype)) not in codes:
        raise OptionError(f"`dtype` must be one of {', '.join(map(str, codes))}, not {kind}.")
    data, index = pair_of(prefix)
    new_data, new_index = pair_of(f"{prefix}.{uuid.uuid4().hex}.unfinished")
    data.parent.mkdir(parents=True, exist_ok=True)
    try:
        with new_data.open("wb") as file:
            lengths, bounds = _write_ids(file, documents, kind, data)
        with new_index.open("wb") as file:
            file.write(HEADER.pack(MAGIC, VERSION, codes[kind], len(lengths), len(bounds)))
            for column in lengths.astype("<i4"), run_starts(lengths) * kind.itemsize, bounds:
                file.write(column.data)
        index.unlink(missing_ok=True)  # Or an old index could be left beside the new ids.
        new_data.replace(data)
        new_index.replace(index)
    finally:
        new_data.unlink(missing_ok=True)
        new_index.unlink(missing_ok=True)


def _write_ids(file: BinaryIO, documents: Iterable[Any], dtype: np.dtype, path: Path) -> tuple[np.ndarray, np.ndarray]:
    lengths, bounds, largest = array("q"), array("q", [0]), np.iinfo(dtype).max
    for number, document in enumerate(documents):
        for sequence in document if len(document) and np.ndim(document[0]) else [document]:
            ids = np.asarray(sequence)
            if ids.ndim != 1 or len(ids) > _LONGEST_SEQUENCE or (ids.size and ids.dtype.kind not in "iu"):
                raise DataError(f"Cannot write {path}: document {number} is not lists of under 2^31 whole numbers.")
            fits = ids.dtype.kind == "u" and np.can_cast(ids.dtype, dtype)
            if ids.size and not fits and (ids.min() < 0 or ids.max() > largest):
                raise DataError(f"Cannot write {path}: document {number} has an id outside 0 to {largest} ({dtype}).")
            file.write(np.ascontiguousarray(ids, dtype).data)
            lengths.append(len(ids))
        bounds.append(len(lengths))
    return np.asarray(lengths, np.int64), np.asarray(bounds, np.int64)
