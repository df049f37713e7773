"""Pack items of different lengths into rows of one length, keeping each item whole."""

from bisect import bisect_left, insort
from collections import defaultdict

import numpy as np

from datamodules.index.vectors import Ints


def best_fit(lengths: Ints, width: int) -> Ints:
    """Return each item's row. The longest go first, each into the fullest row that has room. All must fit `width`."""
    order = np.argsort(-lengths, kind="stable")
    rows_by_room: defaultdict[int, list[int]] = defaultdict(list)
    rooms: list[int] = []
    found, count = [], 0
    for length in lengths[order].tolist():
        if (place := bisect_left(rooms, length)) == len(rooms):
            room, row, count = width, count, count + 1
        else:
            row = rows_by_room[room := rooms[place]].pop()
            if not rows_by_room[room]:
                del rooms[place]
        if not rows_by_room[room - length]:
            insort(rooms, room - length)
        rows_by_room[room - length].append(row)
        found.append(row)
    rows = np.empty(len(lengths), np.int64)
    rows[order] = found
    return rows
