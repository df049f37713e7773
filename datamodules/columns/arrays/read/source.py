"""The source of `(inputs, labels, weights)`."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from datamodules.columns.arrays.date_splits import DateSplits
from datamodules.columns.arrays.read.arrays import (
    Array,
    Arrays,
    TimeWindows,
    batch_dtype,
    chunk_rows,
    chunk_starts,
    is_in_file,
    read_ahead,
    reads_remotely,
    remote_reads,
    steps_of,
    take_together,
    with_steps,
)
from datamodules.columns.arrays.schema import Schema
from datamodules.columns.arrays.timeline import Timeline, spelled
from datamodules.index import Ints, Ticket, derive
from datamodules.loader import Precision, Source
from datamodules.loader.row_ids import with_id
from datamodules.rows.tables.partitions import FILE
from datamodules.storage.digest import digest
from datamodules.storage.mapped_entries import let_go
from datamodules.storage.reads import Read
from datamodules.storage.shelf import Shelf

_DIGESTED_BYTES = 1 << 22
_DIGESTED_ROWS = 256
_PACKED_AT_ONCE = 1 << 16
_PACKED_AT_MOST = 1 << 30
_WHOLE_IN_FLOAT32 = 1 << 24
_BLOCK_OVER_REACH = 8


@dataclass(eq=False)
class ArraySource(Source):
    """Reads `(inputs, labels, weights)`: three dicts of fresh arrays. A constant weight stays a single number."""

    inputs: Arrays
    outputs: Arrays
    """What a batch calls its labels. `Source.labels` are the classes alone."""
    weights: dict[str, Array | float]
    origin: str
    precision: Precision
    class_label: str | None = None
    """The label whose values are class numbers."""
    precise: frozenset[str] = frozenset()
    """The names for which float32 is not enough. Their floats are read as float64, for the recipe to cast."""
    spellings: dict[str, list[str]] = field(default_factory=dict)
    """For each input of categories, what its codes from 1 stand for."""
    is_raw: bool = False
    """Whether the inputs wait for an `Encoding`: they hold codes, dates or missing cells."""
    timeline: Timeline | None = None
    """The steps that windows are cut from."""
    row_series: dict[str, np.ndarray] = field(default_factory=dict, init=False)
    """With no timeline, the ids of each row's series, if it is standardised by that."""
    step_groups: Ints | None = field(default=None, init=False)
    """If whole files are held out, a number for each of those steps, which those of one file and group share."""
    cut_by: str | None = None
    """The name of the time, if splits are cut by one."""
    date_splits: DateSplits = field(default_factory=DateSplits, init=False)
    shelf: Shelf = field(default_factory=Shelf)
    """Where its arrays are kept, and those that are made from them."""
    place_of_step: Callable[[int], str] | None = field(default=None, init=False)
    """Says where a sample, or a step of a window, is stored. It holds the store, so only `inspect --step` has it."""
    about_future: str = field(default="", init=False)
    """Says which steps are taken for the future, if any are."""
    lookback: int | None = field(default=None, init=False)
    """The steps of a window before its horizon, if the inputs have an axis of time."""
    schema: Schema = field(init=False)
    losses: list[str] = field(default_factory=list, init=False)
    """A message for each array that float32 spoils. No loader serves such a source."""
    _packed: np.ndarray | None = field(default=None, init=False)
    _columns: list[tuple[int, str, tuple[int, ...], np.dtype]] = field(default_factory=list, init=False)

    def __len__(self) -> int:
        return len(next(iter(self.inputs.values())))

    def pack(self) -> None:
        """Join the arrays that have one float for each sample into a table, so that a row costs one cache miss."""
        parts: tuple[dict[str, Any], ...] = self.inputs, self.outputs, self.weights
        usual = batch_dtype(np.dtype(float), self.precision.batches)
        exact = {name for name, spellings in self.spellings.items() if len(spellings) < _WHOLE_IN_FLOAT32}
        narrow = [
            (part, name, array)
            for part, arrays in enumerate(parts)
            for name, array in arrays.items()
            if _is_narrow(array) and (array.dtype == usual or (name in exact and not part))
        ]
        if len(narrow) < 2 or (len(self) * len(narrow) * usual.itemsize > _PACKED_AT_MOST and not self.shelf.maps):
            return
        self._columns = [(part, name, (-1, *array.shape[1:]), array.dtype) for part, name, array in narrow]
        flat = [array.reshape(-1) for _, _, array in narrow]
        if self.shelf.maps:  # The columns stay too, since a pass over one of them would else read all.
            self._packed = self.shelf.by_rows(lambda *rows: np.array(rows, usual).T, flat, "packed")
            return
        self._packed = np.empty((len(self), len(narrow)), usual)
        step = max(_PACKED_AT_ONCE // len(narrow), 1024)  # Rows stay in the processor's cache until they are full.
        for rows in (slice(start, start + step) for start in range(0, len(self), step)):
            np.stack([values[rows] for values in flat], axis=1, out=self._packed[rows], casting="unsafe")
        for column, (part, name, array) in zip(self._packed.T, narrow, strict=True):
            if array.dtype == usual:
                parts[part][name] = column.reshape(array.shape)  # A view, which frees a table's own copy.

    def read(self, indices: Ints) -> tuple[dict[str, Any], ...]:
        outer = read_ahead.set({})
        try:
            return self._read(indices)
        finally:
            read_ahead.reset(outer)

    def _read(self, indices: Ints) -> tuple[dict[str, Any], ...]:
        parts: tuple[dict[str, Any], ...] = self.inputs, self.outputs, self.weights
        taken = {}
        if self._packed is not None:
            columns = zip(self._columns, self._packed.take(indices, 0).T, strict=True)
            taken = {(part, n): values.astype(dtype).reshape(shape) for (part, n, shape, dtype), values in columns}
        for name in self._shared_in_files:
            taken[0, name], taken[1, name] = take_together([parts[0][name], parts[1][name]], indices)
        return tuple(
            {
                name: taken[part, name] if (part, name) in taken else a if isinstance(a, float) else a.take(indices, 0)
                for name, a in arrays.items()
            }
            for part, arrays in enumerate(parts)
        )

    @cached_property
    def reads_remotely(self) -> bool:  # type: ignore[override]
        return any(map(reads_remotely, self._arrays()))

    def remote_reads(self, indices: Ints) -> list[Read]:
        return [read for array in self._arrays() for read in remote_reads(array, indices)]

    @cached_property
    def block_starts(self) -> Ints | None:  # type: ignore[override]
        """The chunks of the array that has the longest. Windows reach into the next block, so theirs are longer."""
        if not (stored := [steps_of(array) for array in self._arrays() if is_in_file(array)]):
            return None
        size, reach = chunk_rows(longest := max(stored, key=chunk_rows)), self._reach
        starts = chunk_starts(longest)[:: max(_BLOCK_OVER_REACH * -(-reach // size), 1)]
        return starts[starts < len(self)] if size > 1 or reach else None

    @property
    def _reach(self) -> int:
        """How many steps a window has after its first."""
        return max((int(a.offsets.max()) for a in self._arrays() if isinstance(a, TimeWindows)), default=0)

    def _arrays(self) -> list[Array]:
        weights = [array for array in self.weights.values() if not isinstance(array, float)]
        return [*self.inputs.values(), *self.outputs.values(), *weights]

    @cached_property
    def _shared_in_files(self) -> list[str]:
        """The names whose windows of inputs and of labels are read from the same array in a file."""
        windows = [name for name, array in self.outputs.items() if isinstance(array, TimeWindows) and is_in_file(array)]
        return [name for name in windows if name in self.inputs]

    def over(self, steps: Arrays) -> "ArraySource":
        """Return the same windows, with those of these names cut from other steps."""
        done = copy.copy(self)
        done.inputs, done.outputs = (
            {name: with_steps(array, steps[name]) if name in steps else array for name, array in part.items()}
            for part in (self.inputs, self.outputs)
        )
        return done

    def steps(self) -> "ArraySource":
        """Return a source with a window of one step for each of the steps that this one's windows are cut from."""
        count, first = len(steps_of(next(iter(self.inputs.values())))), np.arange(1)
        inputs, outputs = (
            {name: TimeWindows(steps_of(array), count, first) for name, array in part.items()}
            for part in (self.inputs, self.outputs)
        )
        return ArraySource({**inputs}, {**outputs}, {}, self.origin, self.precision, None, self.precise)

    def fingerprint(self) -> dict[str, str]:
        # Weights are left out: a restart may well rebalance the loss.
        parts, timeline = {"inputs": self.inputs, "targets": self.outputs}, self.timeline
        arrays = {part: [steps_of(a) if timeline else a for a in parts[part].values()] for part in parts}
        digests = {part: [_digest(a, self.precision.fingerprint) for a in arrays[part]] for part in parts}
        digests["inputs"] += [digest(np.array(spellings, object)) for spellings in self.spellings.values()]
        if timeline:
            windows = [a for part in parts.values() for a in part.values() if isinstance(a, TimeWindows)]
            digests["`lookback`, `horizon`"] = [str(a.offsets.size) for a in windows]
            digests["times"] = [digest(a) for a in (timeline.bounds, timeline.moments) if a is not None]
            if timeline.filled is not None:
                digests["`on_gap`"] = [digest(marks) for marks in (timeline.filled, *timeline.empty.values())]
        return {part: digest(np.array(each, "S")) for part, each in digests.items()}

    def compared_rows(self, indices: Ints) -> dict[str, np.ndarray]:
        inputs, labels, _ = self.read(indices)
        inputs |= {name: hashed[inputs[name]] for name, hashed in self._hashed_spellings.items()}
        if self.is_raw:  # Floats are compared by their bits, since a NaN that will be filled is no fault.
            inputs |= {n: rows.view(f"i{rows.itemsize}") for n, rows in inputs.items() if rows.dtype.kind == "f"}
        return inputs | {f"{name} (label)" if name in inputs else name: rows for name, rows in labels.items()}

    @cached_property
    def _hashed_spellings(self) -> dict[str, np.ndarray]:
        """Each file has codes of its own, so categories are compared by these."""
        return {name: np.array([0, *map(derive, own)], np.uint64) for name, own in self.spellings.items()}

    def measured_rows(self, name: str, rows: np.ndarray) -> np.ndarray | None:
        if name == self.class_label or name in self.spellings:
            return None
        return rows.view(self.inputs[name].dtype)[None] if self.is_raw and name in self.inputs else rows[None]

    def true_values(self, indices: Ints) -> dict[str, np.ndarray | None]:
        values = {name: None if name == self.class_label else a.take(indices, 0) for name, a in self.outputs.items()}
        for name, a in self.outputs.items():
            if self.timeline and self.timeline.filled is not None and (own := values[name]) is not None:
                absent = with_steps(a, self.timeline.absent(name, steps_of(a).shape)).take(indices, 0)
                values[name] = np.where(absent, np.nan, own) if absent.any() else own
        return values

    def describe(self, index: int) -> str:
        return with_id(f"sample {index}{self.where('of')}{self._about(index)}", self.row_ids, index)

    def where(self, word: str) -> str:
        """Return the origin after this word, unless each series names its own file. The first file would mislead."""
        names_file = self.timeline and next(iter(self.timeline.series), "").rstrip("_") == FILE
        return "" if names_file and self.origin.endswith(" files)") else f" {word} {self.origin}"

    def origins(self, ticket: Ticket) -> list[list[str]]:
        """Name each sample's row, or a window's first and last. Those between may lie anywhere."""
        if (place := self.place_of_step) is None:
            return [[] for _ in ticket.indices]
        if not (reach := self._reach):
            return [[place(index)] for index in ticket.indices.tolist()]
        fills = self.timeline.about_fills if self.timeline else lambda *_: ""
        return [[f"{place(n)} to {place(n + reach)}{self._about(n)}{fills(n, reach)}"] for n in ticket.indices.tolist()]

    def _about(self, index: int) -> str:
        known = self.window_columns(np.array([index]))
        return f" ({', '.join(f'{name} {cells[0]}' for name, cells in known.items())})" if known else ""

    def window_columns(self, indices: Ints) -> dict[str, np.ndarray]:
        """Spell the series of these windows, and the time of their last inputs."""
        if (timeline := self.timeline) is None:
            return {}
        lasts = indices + (self.lookback or 1) - 1
        after = {} if timeline.times is None else {"after": spelled(timeline.times[lasts], timeline.zone)}
        return timeline.series_of(lasts) | after


def _is_narrow(array: Any) -> bool:
    return isinstance(array, np.ndarray) and math.prod(array.shape[1:]) == 1


def _digest(array: Array, double: bool) -> str:
    """Hash the values in this precision, even if they are held in a higher one."""
    dtype = batch_dtype(array.dtype, double)
    if not isinstance(array, np.ndarray):
        size = max(math.prod(array.shape[1:]) * dtype.itemsize, 1)
        count = min(max(_DIGESTED_BYTES // size, 2), _DIGESTED_ROWS)
        array = array.take(np.arange(count) * (len(array) - 1) // (count - 1), 0)
    with np.errstate(over="ignore"):
        found = digest(array, dtype)
    let_go(array)
    return found
