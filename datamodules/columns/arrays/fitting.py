"""Fit the encoding and the statistics on the train split, and make the recipes that apply them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from datamodules.columns.arrays.absent import as_stored, empty_cells, overwrite
from datamodules.columns.arrays.assembly import encoded
from datamodules.columns.arrays.batch import Batch, Tensors
from datamodules.columns.arrays.encoding import Encoding
from datamodules.columns.arrays.forecasting import TimeCut, has_few_steps, standardized
from datamodules.columns.arrays.future import FutureSource
from datamodules.columns.arrays.processing import are_built_in
from datamodules.columns.arrays.read.arrays import Arrays, chunk_rows, row_bytes, steps_of
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.reader import ArrayReader
from datamodules.columns.arrays.recipe import ArrayRecipe
from datamodules.columns.arrays.schema import Schema
from datamodules.columns.arrays.series_ids import SeriesNumbers
from datamodules.columns.arrays.series_recipe import SeriesRecipe, SeriesScaling
from datamodules.columns.arrays.series_standardizer import SeriesStandardizer, standardizer_from
from datamodules.columns.arrays.standardizer import Standardizer, fit_standardizer
from datamodules.errors import DataError, OptionError
from datamodules.index import Indices, Ints, as_array, fixed_ticket
from datamodules.loader import Source, Split
from datamodules.rows.tables.names import listed

State = dict[str, Any]
"""Plain values, as a checkpoint holds them."""

_FITTED_AT_ONCE = 1 << 22
_READ_AT_MOST = 1 << 26  # Reading a file's chunk in several parts unpacks it once for each.


class ArrayFitting:
    """What is fitted on the sources of one reader. A loaded checkpoint's values take the place of the train split's.

    Args:
        reader: What opened the sources.
        time_cut: With `lookback`, gives how time is cut. Without it, the train split's windows show its steps.
    """

    def __init__(self, reader: ArrayReader, time_cut: Callable[[], TimeCut] | None = None) -> None:
        self._reader, self._time_cut = reader, time_cut
        self._plan, self._processing, self._fixed = reader.plan, reader.plan.processing, reader.fixed
        self._standardizer: tuple[State, Standardizer] | None = None
        self._encoded: dict[ArraySource, tuple[Encoding, ArraySource]] = {}
        self._standardized: dict[ArraySource, tuple[Standardizer, ArraySource]] = {}
        self._by_series: dict[tuple[ArraySource, bool], SeriesScaling] = {}

    @property
    def encoding(self) -> Encoding:
        """A table's categories, fills and first dates."""
        return Encoding.from_state(self._fixed.fitted("encoding", self._fit_encoding))

    @property
    def standardizer(self) -> Standardizer | None:
        """The statistics of `standardize`, if that is set."""
        if not self._processing.standardize:
            return None
        state = self._fixed.fitted("standardize", self._fit_statistics, _statistics_differ)
        if self._standardizer is None or self._standardizer[0] is not state:
            self._standardizer = state, standardizer_from(state)
        return self._standardizer[1]

    def categories(self) -> dict[str, list[Any]]:
        """Return the values of each input of categories, in the order of their numbers."""
        return {name: list(values) for name, values in self.encoding.categories.items()}

    def category_counts(self) -> dict[str, int]:
        """Return how many numbers each input of categories can have, 0 included."""
        return {name: len(values) + 1 for name, values in self.encoding.categories.items()}

    def fixed(self, has_begun: bool) -> State:
        """Return what a checkpoint keeps. Before training has begun, that is nothing unless something is fitted."""
        standardizer, train, is_table = self.standardizer, self._reader.train, self._plan.all_floats
        if not (has_begun or standardizer or (train and train.is_raw)):
            return {}
        state: State = {"standardize": standardizer.to_state()} if standardizer else {}
        state["schema"] = (self._reader.saved_schema() or self._reader.schema).to_state()
        if is_table:  # Even with nothing to fill, as a file to predict on may have.
            state["encoding"] = self.encoding.to_state()
        return state | ({"task": task} if (task := self._reader.task) else {})

    def check_trained(self, saved: Mapping[str, Any]) -> None:
        """Refuse a checkpoint's values if they are in a later format, or if its model expects another scale."""
        for name, kind in ("schema", Schema), ("encoding", Encoding):
            if name in saved:
                kind.from_state(saved[name])
        standardizer = standardizer_from(saved["standardize"]) if "standardize" in saved else None
        if saved and ("standardize" in saved) != bool(standardize := self._processing.standardize):
            raise OptionError(
                f"The checkpoint was trained {'without' if standardize else 'with'} `standardize`, which is now "
                f"{standardize}, so the model would get values on another scale. Leave it unset."
            )
        if standardizer and isinstance(standardizer, SeriesStandardizer) != (by_series := self._processing.by_series):
            raise OptionError(
                f"The checkpoint was trained {'without' if by_series else 'with'} `standardize_over: series`, so the "
                "model would get values on another scale. Leave it unset."
            )

    def recipe(self, split: Split, training: bool) -> ArrayRecipe:
        """Return what makes a split's batches."""
        recipe = self._transforming(source := self._ready(split.source), split)
        recipe.train_transforms = self._processing.train_transforms if training else ()
        recipe.batch_transforms = self._processing.batch_transforms
        standardizer = recipe.standardizer = self.standardizer
        once = bool(standardizer) and not (recipe.transforms or recipe.train_transforms) and has_few_steps(source)
        if isinstance(recipe, SeriesRecipe):
            assert isinstance(standardizer, SeriesStandardizer)
            key = self._with_series(source), once
            if key not in self._by_series or self._by_series[key].standardizer is not standardizer:
                is_given = self._reader.train is None or key[0].origin != self._train.origin
                is_given = not key[0].is_of_path if isinstance(key[0], FutureSource) else is_given
                is_windows, empty = bool(self._plan.horizon), self._empty_cells(self._with_series(split.source))
                self._by_series[key] = SeriesScaling.of(standardizer, *key, is_windows, is_given, empty)
            recipe.scaling = self._by_series[key]
        elif standardizer and once:
            assert isinstance(source, ArraySource)
            # Each step is in many windows, so it is standardised once, and not in each of them.
            if source not in self._standardized or self._standardized[source][0] is not standardizer:
                self._standardized[source] = standardizer, standardized(source, standardizer)
            recipe.source, recipe.standardizer = self._standardized[source][1], None
        return recipe

    @property
    def _train(self) -> ArraySource:
        assert self._reader.train
        return self._reader.train

    def _ready(self, source: Source) -> Source:
        """Return the source that batches are read from. Splits hold the raw one, which is the same for every fold."""
        if not (isinstance(source, ArraySource) and source.is_raw):
            return source
        encoding = self.encoding
        if source not in self._encoded or self._encoded[source][0] != encoding:
            is_train = self._reader.train is not None and source.schema is self._train.schema
            self._encoded[source] = encoding, encoded(source, encoding, self._plan.weights, warn=not is_train)
        return self._encoded[source][1]

    def _with_series(self, source: Source) -> ArraySource:
        if not isinstance(source, ArraySource):
            raise OptionError(f"`standardize_over: series` cannot tell the series of a {type(source).__name__}.")
        return source

    def _empty_cells(self, raw: ArraySource) -> Arrays:
        """The median of all series suits none. After a user's function, though, nothing tells where it is."""
        own = self._processing
        return empty_cells(raw) if own.by_series and are_built_in([*own.transforms, *own.train_transforms]) else {}

    def _transforming(self, source: Source, split: Split) -> ArrayRecipe:
        """Return a recipe that stops after `transforms`."""
        schema = self._reader.schema
        return (SeriesRecipe if self._processing.by_series else ArrayRecipe)(
            source,
            split.source_labels,
            self._processing.transforms,
            class_label=schema.class_label,
            tag_labels=self._reader.tag_labels,
            precise=source.precise if isinstance(source, ArraySource) else frozenset(),
            double=self._plan.precision.batches,
            categorical=frozenset(schema.named("categories")),
        )

    def _train_rows(self, train: Split) -> Indices:
        """Return the rows to fit on. With `lookback`, those are the steps of the train period, each once."""
        if (timeline := self._train.timeline) is None:
            return train.indices
        if (groups := self._train.step_groups) is not None:
            return np.flatnonzero(np.isin(groups, groups[as_array(train.indices)]))
        if self._time_cut:
            return timeline.rows_in(self._time_cut().periods(timeline.length)["train"])
        return _reached(train.indices, (self._plan.lookback or 1) + (self._plan.horizon or 0))

    def _fit_encoding(self, train: Split) -> State:
        stored = as_stored(self._train, self._plan.computes_on)
        return Encoding.fit(stored, self._train_rows(train), self._plan.leave_out, self._fixed.is_old_run).to_state()

    def _fit_statistics(self, train: Split) -> State:
        if self._processing.by_series:
            series = SeriesNumbers.of(self._with_series(train.source))
            owned = ((series.at(rows), values) for rows, values in self._train_values(train))
            are_runs = self._plan.each_file == "series" and self._train.groups is not None
            return SeriesStandardizer.fit(series, owned, self._train.outputs, are_runs).to_state()
        steps = ({name: rows.flatten(0, 1) for name, rows in part.items()} for _, part in self._train_values(train))
        by_name, skips_nan = self._processing.pools_entries, self._plan.on_gap == "impute"
        return fit_standardizer(steps, by_name, skips_nan, self._fixed.is_old_run).to_state()

    def _train_values(self, train: Split) -> Iterator[tuple[Ints, Tensors]]:
        """Yield some samples and what is to be standardised of them, a few megabytes with an axis of steps."""
        source, indices = self._ready(train.source), train.indices
        if isinstance(source, ArraySource) and are_built_in(self._processing.transforms):
            source = as_stored(source, self._plan.computes_on)
        has_steps = self._plan.horizon if self._processing.by_series else self._plan.lookback
        sized = source if isinstance(source, ArraySource) else self._train
        # A user's function is written for whole windows, so only without one can each step be counted once.
        if by_step := has_steps and are_built_in(self._processing.transforms):
            span = 1 + (self._plan.horizon or 0)
            indices = self._train_rows(train) if self._train.timeline else _reached(indices, span)
            source = sized = sized.steps()
        recipe, arrays = self._transforming(source, train), [*sized.inputs.values(), *sized.outputs.values()]
        each, chunk = sum(map(row_bytes, arrays)), max(chunk_rows(steps_of(array)) for array in arrays)
        size = max(_FITTED_AT_ONCE // each, 1)
        read = max(size, min(chunk, _READ_AT_MOST // each))
        empty = self._empty_cells(self._train)
        empty = {n: np.asarray(steps_of(cells))[:, None] for n, cells in empty.items()} if by_step else empty
        unscaled = {recipe.class_label, *recipe.tag_labels, *recipe.categorical}
        for start in range(0, len(indices), read):
            ticket = fixed_ticket(indices, start, start + read)
            overwrite((batch := recipe.transformed(ticket)).inputs, empty, ticket.indices, np.nan)
            values = self._to_standardize(batch, unscaled)
            if not (by_step or self._plan.lookback):
                values |= {n: rows[:, None] for n, rows in values.items() if n in batch.inputs or not has_steps}
            for part in (slice(first, first + size) for first in range(0, len(ticket.indices), size)):
                yield ticket.indices[part], {name: rows[part] for name, rows in values.items()}

    def _to_standardize(self, batch: Batch, unscaled: set[str | None]) -> Tensors:
        plan, wanted = self._plan, self._processing.standardize
        # A name in both has the inputs' statistics, so that a forecast can be fed back in.
        values = {name: rows for name, rows in (batch.labels | batch.inputs).items() if name not in unscaled}
        if isinstance(wanted, bool):
            values = {name: rows for name, rows in values.items() if rows.is_floating_point() or rows.is_complex()}
        elif values.keys() >= set(wanted):
            values = {name: values[name] for name in wanted}
        else:
            raise OptionError(f"`standardize` must be among {listed(list(values))}, not {wanted!r}.")
        lengths = 1, plan.lookback, plan.horizon, (plan.lookback or 1) + (plan.horizon or 0)
        for name, rows in values.items():
            if plan.lookback and (rows.ndim < 2 or not (self._processing.pools_entries or rows.shape[1] in lengths)):
                raise DataError(
                    f"With `lookback`, `standardize` needs a sample's first axis to be time, but `transforms` give "
                    f"{name!r} the shape {tuple(rows.shape[1:])}. Reshape it in `batch_transforms`."
                )
        return values


def _reached(windows: Indices, span: int) -> Ints:
    """Return the steps that are in some of these windows."""
    starts = as_array(windows)
    marks = np.zeros(starts.max(initial=0) + span + 1, np.int64)
    marks[starts] += 1
    marks[starts + span] -= 1
    return np.flatnonzero(marks.cumsum())


def _statistics_differ(own: State, saved: State) -> bool:
    return standardizer_from(saved).differs(standardizer_from(own))
