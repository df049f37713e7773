"""Ragged arrays, gathered a whole batch at a time. Each sample owns a run: a slice with a length of its own."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from datamodules.index import Ints, run_starts


class Field(NamedTuple):
    """One attribute of all samples, concatenated along `axis`. `lengths` has each sample's size on that axis."""

    values: np.ndarray
    lengths: Ints
    axis: int = 0
    increments: Ints | None = None
    """For indices such as `edge_index`: what each sample adds to later samples' values in a batch (PyG's `__inc__`)."""


class Gathered(NamedTuple):
    """One field of a batch."""

    values: np.ndarray
    bounds: Ints
    """Where each sample's run starts, and where the last one ends."""
    offsets: Ints | None
    """What was added to each sample's values."""


class _Runs:
    """Fields with the same lengths, such as all node attributes. A gather computes their positions only once."""

    def __init__(self, lengths: Ints) -> None:
        self.lengths, self.starts = lengths, run_starts(lengths)
        self.fields: dict[str, Field] = {}

    def gather(self, indices: Ints) -> Iterator[tuple[str, Gathered]]:
        from datamodules.graphs.read.ragged_kernels import join_runs, totals

        bounds, positions, slots = join_runs(self.starts, self.lengths, indices)
        for name, (stored, _, axis, increments) in self.fields.items():
            values, offsets = stored.take(positions, axis), None
            if increments is not None:
                offsets = totals(increments, indices)[:-1]
                values += offsets.take(slots).reshape(-1, *[1] * (values.ndim - 1 - axis))
            yield name, Gathered(values, bounds, offsets)


class Ragged:
    """Named ragged fields of the same samples, from which batches are gathered."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self.fields = dict(fields)
        self._runs: list[_Runs] = []
        for name, field in fields.items():
            runs = next((runs for runs in self._runs if np.array_equal(runs.lengths, field.lengths)), None)
            if runs is None:
                self._runs.append(runs := _Runs(field.lengths))
            runs.fields[name] = field

    def gather(self, indices: Ints) -> dict[str, Gathered]:
        """Concatenate these samples' values for each field, into new arrays."""
        gathered = {name: field for runs in self._runs for name, field in runs.gather(indices)}
        return {name: gathered[name] for name in self.fields}
