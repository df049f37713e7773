"""Write Megatron's token files."""

import os
import shutil
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from datamodules.errors import DataError, OptionError
from datamodules.index import run_starts
from datamodules.storage.cache import NO_ROOM
from datamodules.storage.outputs import mark_written, require_writable
from datamodules.storage.scratch import SCRATCH_PREFIX, scratch_folder
from datamodules.storage.urls import written_path
from datamodules.text.read.token_file import DTYPES, HEADER, MAGIC, VERSION, IndexedFile, pair_of

_CODES = {kind: code for code, kind in DTYPES.items()}
_LONGEST_SEQUENCE = 2**31 - 1


class Block(NamedTuple):
    """What is written at once."""

    ids: np.ndarray
    lengths: list[int]
    """Of the sequences that the ids make."""
    sizes: list[int]
    """The number of sequences in each document that ends here."""


def write_token_file(prefix: str | Path, documents: Iterable[Any], dtype: DTypeLike = "int32") -> None:
    """Write `<prefix>.bin` and `<prefix>.idx`, one document at a time. They appear only once both are whole.

    They replace a pair that this function wrote, and no other files.

    Args:
        prefix: The path of both files, without the ending.
        documents: Each is a list or array of ids, or a list of those, one per sentence. No special token is added.
        dtype: How ids are stored. Megatron takes `uint16` for a vocabulary under 65,500, else `int32`.
    """
    written_path(prefix, "prefix")
    if (kind := np.dtype(dtype)) not in _CODES:
        raise OptionError(f"`dtype` must be one of {', '.join(map(str, _CODES))}, not {kind}.")
    for path in pair_of(prefix):
        require_writable(path, "prefix")
    try:
        write_pair(prefix, _checked(documents, kind, pair_of(prefix)[0]), kind)
        for path in pair_of(prefix):
            mark_written(path)
    except OSError as error:
        named = Path(os.fsdecode(error.filename)) if isinstance(error.filename, str | bytes) else None
        ours = named and (SCRATCH_PREFIX in str(named) or named in Path(prefix).parents)
        if not ours and error.errno not in NO_ROOM:
            raise  # It comes from reading `documents`.
        message = f"Cannot write {prefix}.bin: {error.strerror}. Make room, or give another `prefix`"
        raise OSError(error.errno, message) from error


def write_pair(prefix: str | Path, blocks: Iterable[Block], kind: np.dtype) -> None:
    """Write the `.bin` and `.idx` files, from ids that are known to fit `kind`. The caller explains any `OSError`."""
    data, index = pair_of(prefix)
    data.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(data.parent) as scratch:
        new_data, new_index = pair_of(scratch / "tokens")
        lengths, sizes = array("q"), array("q", [0])
        with new_data.open("wb") as file:
            for block in blocks:
                file.write(np.ascontiguousarray(block.ids, kind).data)
                lengths.extend(block.lengths)
                sizes.extend(block.sizes)
        write_index(new_index, np.asarray(lengths, np.int64), np.cumsum(sizes, dtype=np.int64), kind)
        index.unlink(missing_ok=True)  # Or an old index could be left beside the new ids.
        new_data.replace(data)
        new_index.replace(index)


def write_index(path: Path, lengths: np.ndarray, bounds: np.ndarray, kind: np.dtype) -> None:
    """Write an `.idx` file, from each sequence's length and each document's first sequence."""
    with path.open("wb") as file:
        file.write(HEADER.pack(MAGIC, VERSION, _CODES[kind], len(lengths), len(bounds)))
        for column in lengths.astype("<i4"), run_starts(lengths) * kind.itemsize, bounds:
            file.write(column.data)


def join_pairs(prefix: Path, parts: Sequence[Path]) -> None:
    """Write one pair with the documents of several, which store their ids alike. Only one is open at a time."""
    (data, index), totals = pair_of(prefix), np.zeros(2, np.int64)
    with data.open("wb") as file:
        for part in parts:
            with pair_of(part)[0].open("rb") as ids:
                shutil.copyfileobj(ids, file)
            totals += len((opened := IndexedFile(part)).sequences[0]), len(opened)
    kind = opened.tokens.dtype
    with index.open("wb") as file:
        file.write(HEADER.pack(MAGIC, VERSION, _CODES[kind], totals[0], totals[1] + 1))
        places = HEADER.size + np.array([0, 4, 12]) * totals[0]
        size = sequences = 0
        for opened in map(IndexedFile, parts):
            (lengths, offsets), firsts = opened.sequences, opened.document_bounds(range(len(opened)))[:-1]
            for column, values in enumerate((lengths, offsets + size, firsts + sequences)):
                file.seek(places[column])
                places[column] += file.write(values.data)
            size, sequences = size + opened.tokens.nbytes, sequences + len(lengths)
        file.write(totals[:1].data)


def _checked(documents: Iterable[Any], dtype: np.dtype, path: Path) -> Iterator[Block]:
    largest = np.iinfo(dtype).max
    for number, document in enumerate(documents):
        sequences = document if len(document) and np.ndim(document[0]) else [document]
        for count, ids in enumerate(map(np.asarray, sequences), 1):
            if ids.ndim != 1 or len(ids) > _LONGEST_SEQUENCE or (ids.size and ids.dtype.kind not in "iu"):
                raise DataError(f"Cannot write {path}: document {number} is not lists of under 2^31 whole numbers.")
            fits = ids.dtype.kind == "u" and np.can_cast(ids.dtype, dtype)
            if ids.size and not fits and (ids.min() < 0 or ids.max() > largest):
                raise DataError(f"Cannot write {path}: document {number} has an id outside 0 to {largest} ({dtype}).")
            yield Block(ids, [len(ids)], [count] if count == len(sequences) else [])
