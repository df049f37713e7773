"""Ragged arrays, gathered a whole batch at a time. Each sample owns a run: a slice with a length of its own."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from datamodules.index import Ints, run_starts


class RaggedField(NamedTuple):
    """One attribute of all samples, concatenated along `axis`. `lengths` has each sample's size on that axis."""

    values: np.ndarray
    lengths: Ints
    axis: int = 0
    increments: Ints | None = None
    """For indices such as `edge_index`: what each sample adds to later samples' values in a batch (PyG's `__inc__`)."""


class Ragged:
    """Named ragged fields of the same samples, from which batches are gathered."""

    def __init__(self, fields: Mapping[str, RaggedField]) -> None:
        self.fields = dict(fields)
        # Fields with the same lengths, such as all node attributes, share the positions computed for the first of them.
        self._first_alike = {
            name: next(other for other in fields if np.array_equal(fields[other].lengths, field.lengths))
            for name, field in fields.items()
        }
        self._starts = {name: run_starts(fields[name].lengths) for name in set(self._first_alike.values())}
        # How much can be added to each field of indices before its type overflows.
        self._room = {
            name: np.iinfo(values.dtype).max - int(values.max(initial=0))
            for name, (values, _, _, increments) in fields.items()
            if increments is not None and values.dtype.kind == "i"
        }

    def gather(self, indices: Ints) -> Iterator[tuple[str, np.ndarray, Ints, Ints | None]]:
        """Concatenate these samples' values for each field, into new arrays.

        Yield the field's name, the values, the bounds of the samples' runs, and what was added to each sample's values.
        """
        from datamodules.graphs.read.ragged_kernels import join_runs, totals

        joined = {name: join_runs(starts, self.fields[name].lengths, indices) for name, starts in self._starts.items()}
        for name, (stored, _, axis, increments) in self.fields.items():
            bounds, positions, slots = joined[self._first_alike[name]]
            values, offsets = stored.take(positions, axis), None
            if increments is not None:
                offsets = totals(increments, indices)[:-1]
                if values.dtype.kind == "i" and (values.itemsize < 4 or offsets[-1] > self._room[name]):
                    values = values.astype(np.int64)  # The sums would wrap around.
                values += offsets.take(slots).reshape(-1, *[1] * (values.ndim - 1 - axis))
            yield name, values, bounds, offsets
