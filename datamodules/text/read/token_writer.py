"""Write Megatron's token files."""

import uuid
from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from datamodules.errors import DataError, OptionError
from datamodules.index import run_starts
from datamodules.text.read.token_file import DTYPES, HEADER, MAGIC, VERSION, pair_of

_LONGEST_SEQUENCE = 2**31 - 1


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
