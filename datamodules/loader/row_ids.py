"""The user's own names for rows, from `id_column`."""

from typing import NamedTuple

import numpy as np


class RowIds(NamedTuple):
    """A text for each row. They may repeat, and one that is empty names nothing."""

    column: str
    values: np.ndarray


def with_id(place: str, ids: RowIds | None, row: int) -> str:
    """Add a row's id, if it has one, to what a message says of it."""
    return f"{place}, {ids.column} {str(ids.values[row])!r}" if ids and ids.values[row] else place
