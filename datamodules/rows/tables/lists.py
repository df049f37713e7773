"""Read a column whose cells are lists of numbers, such as embeddings, a few rows at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from datamodules.extras import optional
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.loaded import filled
from datamodules.storage.shelf import Shelf, in_parts
from datamodules.storage.snapshot import Snapshot

_ITEMS_AT_ONCE = 1 << 19


def item_count(column: Cells) -> int:
    """Return about how many numbers a cell holds, by the first rows."""
    if not (column.holds_lists and column.loaded.is_direct):
        return 1
    piece = items = next(list_pieces(column))
    for _ in range(column.sql_type.count("[")):
        items = items.flatten()
    return max(len(items) // max(len(piece) - piece.null_count, 1), 1)


def read_lists(column: Cells, dtype: Any, shelf: Shelf, files: Snapshot) -> np.ndarray:
    """Return lists, or lists of those, as one array. A missing item is NaN, as are all those of a missing cell."""
    return column.loaded.space.run(partial(_read, column, dtype, shelf, files))


def _read(column: Cells, dtype: Any, shelf: Shelf, files: Snapshot) -> np.ndarray:
    shape, absent = list[int](), column.nulls()
    for depth in range(column.sql_type.count("[")):
        bounds = np.concatenate([_lengths(piece, depth) for piece in list_pieces(column)])
        shape.append(usual := max(int(np.median(bounds[:, 1])), 1))
        odd = np.zeros(len(column), bool)
        odd[~absent] = (bounds != usual).any(axis=1)
        column.refuse(odd, f"is not a list of {usual}. Give all lists one length")

    def parts() -> Iterator[np.ndarray]:
        step = max(_ITEMS_AT_ONCE // int(np.prod(shape)), 1)
        for piece in (whole[n : n + step] for whole in list_pieces(column) for n in range(0, len(whole), step)):
            items = piece
            for _ in shape:
                items = items.flatten()
            values = items.cast(np.dtype(dtype).name, safe=False).to_numpy(False).reshape(-1, *shape)
            if piece.null_count:
                values, present = np.full((len(piece), *shape), np.nan, dtype), values
                values[piece.is_valid().to_numpy(False)] = present
            yield values

    return shelf.joined(parts, (len(column), *shape), dtype, lambda: ("lists", files.version(), column.name), files)


def lacking_rows(column: Cells, lists: np.ndarray) -> np.ndarray:
    """Mark the rows of what `read_lists` gave that lack a value. Stop at an infinite one."""

    def having(test: np.ufunc) -> np.ndarray:
        return filled((test(part).reshape(len(part), -1).any(axis=1) for (part,) in in_parts(lists)), len(lists))

    column.refuse(having(np.isinf), "has an infinite value")
    return having(np.isnan)


def list_pieces(column: Cells) -> Iterator[Any]:
    """Yield the cells as Arrow arrays."""
    if column.loaded.is_direct and column.loaded.pieces:
        return filter(len, column.loaded.pieces())
    return column.loaded.evaluated(f"{column.key}::DOUBLE{'[]' * column.sql_type.count('[')}")


def _lengths(piece: Any, depth: int) -> np.ndarray:
    """For each cell that is there, return the least and the greatest length at this depth. A missing list has -1."""
    if not (rows := len(piece) - piece.null_count):
        return np.empty((0, 2), np.int32)
    lists = piece.drop_null() if piece.null_count else piece
    for _ in range(depth):
        lists = lists.flatten()
    lengths = optional("pyarrow.compute", "tables").list_value_length(lists).fill_null(-1).to_numpy().reshape(rows, -1)
    return np.stack([lengths.min(axis=1), lengths.max(axis=1)], axis=1)
