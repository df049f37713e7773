"""Without `labels`, forecast the inputs whose numbers change in time within some series."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from datamodules.columns.arrays.plan import Plan
from datamodules.columns.arrays.read.arrays import Array, chunk_rows, row_bytes
from datamodules.columns.arrays.read.store import Survey
from datamodules.columns.arrays.run_times import named_as_times, rises
from datamodules.columns.arrays.timeline import series_numbers
from datamodules.errors import DataError, RefusalError
from datamodules.index import Ints
from datamodules.rules import is_old_run

_FIRST_ROWS = 1 << 14
"""Most arrays change within these, and the series of the others need then not be numbered."""
_COMPARED_AT_ONCE = 1 << 22


def default_labels(
    plan: Plan, arrays: Mapping[str, Array], series: Sequence[np.ndarray], survey: Survey, origin: str
) -> list[str]:
    """Choose among `plan.labels`, which hold numbers. If none changes, all stay. A checkpoint's run keeps its own."""
    if not plan.labels:
        raise DataError(f"No input of {origin} holds numbers to forecast. Name some in `labels`.")
    static = _static({n: arrays[n] for n in plan.labels}, series, survey.kept) if len(plan.labels) > 1 else []
    for name in named_as_times(plan.labels) if plan.each_file == "series" else ():  # Such as `step` beside the time.
        if isinstance(values := arrays[name], np.ndarray) and values.size == len(values) and values.dtype.kind in "iuf":
            static += [name] * (len(name) > 1 and rises(values.ravel(), series))
    if static and (len(static) == len(plan.labels) or is_old_run()):
        static = []
    labels = plan.derived("choice of labels", partial(_as_trained, plan.labels, static))
    if faults := [survey.unfilled[name] for name in labels if name in survey.unfilled]:
        raise RefusalError("\n".join(faults))
    return labels


def _as_trained(numbers: Sequence[str], static: Sequence[str], trained: Any) -> list[str]:
    labels = (trained.get("schema") or {}).get("label_shapes", ())
    return [name for name in numbers if name in labels] or [name for name in numbers if name not in static]


def _static(arrays: Mapping[str, Array], series: Sequence[np.ndarray], kept: np.ndarray | None) -> list[str]:
    """Name the arrays that have one value in each series, apart from empty cells."""
    names, count = list(arrays), min(map(len, [*arrays.values(), *series]))
    for stop in sorted({min(count, _FIRST_ROWS), count}):
        if not names:
            break
        rows = np.arange(stop) if kept is None else np.flatnonzero(kept[:stop])
        ids = series_numbers(len(rows), (values[rows] for values in series))
        names = [name for name in names if not _changes(arrays[name], rows, ids)]
    return names


def _changes(array: Array, rows: Ints, ids: Ints) -> bool:
    """Read ever more rows, until one differs from an earlier one of its series."""
    shape = int(ids.max(initial=0)) + 1, row_bytes(array) // array.dtype.itemsize
    seen, is_seen = np.zeros(shape, array.dtype), np.zeros(shape, bool)
    start, most = 0, max(_COMPARED_AT_ONCE // row_bytes(array), 2)
    while start < len(rows):
        stop = start + min(max(start, 2, chunk_rows(array)), most)
        values, own = array.take(rows[start:stop], 0).reshape(len(ids[start:stop]), -1), ids[start:stop]
        present = ~np.isnan(values)
        steps, entries = np.nonzero(present & ~is_seen[own])
        seen[own[steps], entries], is_seen[own[steps], entries] = values[steps, entries], True
        if (present & (values != seen[own])).any():
            return True
        start = stop
    return False
