"""Make batches whose samples are standardised by their own series."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch

from datamodules.columns.arrays.absent import overwrite
from datamodules.columns.arrays.batch import Batch, Tensors
from datamodules.columns.arrays.read.arrays import Arrays, steps_of
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.recipe import ArrayRecipe
from datamodules.columns.arrays.scaled_batch import carrying
from datamodules.columns.arrays.series_ids import SeriesNumbers
from datamodules.columns.arrays.series_standardizer import SeriesStandardizer, scaled
from datamodules.index import Ints, Ticket
from datamodules.storage.mapped_entries import content_name


@dataclass(frozen=True, eq=False)
class SeriesScaling:
    """How the samples of one source are standardised."""

    standardizer: SeriesStandardizer
    places: SeriesNumbers
    """Each row's place in the standardiser's table."""
    source: ArraySource
    is_windows: bool
    steps: ArraySource | None
    """The same windows, cut from standardised steps. Those of a series that train lacks are NaN."""
    empty: Arrays
    """The cells of standardised inputs that take their series' mean."""

    @classmethod
    def of(
        cls,
        standardizer: SeriesStandardizer,
        source: ArraySource,
        once: bool,
        is_windows: bool,
        is_given: bool,
        empty: Arrays,
    ) -> "SeriesScaling":
        """Find the source's series. With `once`, standardise its steps now, and not in each window.

        `is_given` says that it is not the data of `path`.
        """
        places = SeriesNumbers.of(source).among(standardizer.series)
        if is_given and standardizer.are_runs:
            places = replace(places, numbers=np.full_like(places.numbers, -1))
        steps = _standardized(source, standardizer, places) if once else None
        empty = {name: cells for name, cells in empty.items() if name in standardizer.mean}
        return cls(standardizer, places, source, is_windows, steps, empty)

    def pasts(self, inputs: Tensors, indices: Ints) -> Tensors:
        """Return the look-back of each standardised input, with an axis of steps."""
        names, lookback = self.standardizer.mean.keys() & inputs.keys() if self.is_windows else (), self.source.lookback
        pasts = {name: inputs[name][:, :lookback] if lookback else inputs[name][:, None] for name in names}
        if (timeline := self.source.timeline) is None or timeline.filled is None:
            return pasts
        steps = np.add.outer(indices, np.arange(lookback or 1))
        for name, past in pasts.items():
            absent = timeline.filled[steps].reshape(*steps.shape, *[1] * (past.ndim - 2))
            if name in timeline.empty and timeline.empty[name].shape[1:] == past.shape[2:]:
                absent = absent | timeline.empty[name][steps]
            if steps.shape == past.shape[:2]:  # What was filled in counts only where there is nothing else.
                pasts[name] = past.double().masked_fill(
                    torch.from_numpy(absent & ~absent.all(1, keepdims=True)), torch.nan
                )
        return pasts


@dataclass(eq=False)
class SeriesRecipe(ArrayRecipe):
    """Its batches carry their scales."""

    scaling: SeriesScaling | None = None

    @cached_property
    def _of_steps(self) -> ArrayRecipe | None:
        steps = self.scaling.steps if self.scaling else None
        return None if steps is None else ArrayRecipe(steps, None, (), double=self.double)

    def batch(self, ticket: Ticket) -> Batch:
        scaling = self.scaling
        assert scaling
        standardizer = scaling.standardizer
        table = standardizer.table.take(scaling.places.at(ticket.indices), 0)
        are_known = not np.isnan(table).any()
        if self._of_steps and are_known:
            batch, scales = self._of_steps.read(ticket), torch.from_numpy(table)
        else:
            batch = self.transformed(ticket)
            if not are_known:
                overwrite(batch.inputs, scaling.empty, ticket.indices, torch.nan)
                table = standardizer.completed(table, scaling.pasts(batch.inputs, ticket.indices))
            scales = torch.from_numpy(table)
            for part in batch.inputs, batch.labels:
                for name in standardizer.mean.keys() & part.keys():
                    part[name] = scaled(part[name], *standardizer.fitting(name, part[name], scales), self._floats)
        overwrite(batch.inputs, scaling.empty, ticket.indices, 0)
        return carrying(self.finished(batch, ticket, not self.precise <= standardizer.mean.keys()), scales)


def _standardized(source: ArraySource, standardizer: SeriesStandardizer, places: SeriesNumbers) -> ArraySource:
    windows = source.outputs | source.inputs
    floats = torch.float64 if source.precision.batches else torch.float32
    table = torch.from_numpy(standardizer.table)
    steps: Arrays = {}

    def by_series(name: str, rows: np.ndarray, owners: Ints) -> np.ndarray:
        values = torch.tensor(rows)
        shape = values.shape[1:]
        mean, std = standardizer.fitting(name, values[:1].expand(len(table), *shape), table)
        return scaled(values, mean[owners], std[owners], floats).numpy()

    owners = places.at(np.arange(len(steps_of(next(iter(windows.values()))))))
    key = content_name([standardizer.table]), list(standardizer.mean)
    for name in standardizer.mean.keys() & windows.keys():
        rows = np.asarray(steps_of(windows[name]))
        source.shelf.put(steps, name, source.shelf.by_rows(partial(by_series, name), [rows, owners], name, key))
    source.shelf.flush()
    return source.over(steps)
