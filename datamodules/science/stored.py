"""What arrays and tables fit on the train split, apply to every batch, and keep in a checkpoint."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from torch.utils.data import DataLoader

from datamodules.columns.arrays.assembly import encoded
from datamodules.columns.arrays.batch import Batch, Tensors
from datamodules.columns.arrays.encoding import Encoding
from datamodules.columns.arrays.forecasting import has_few_steps, standardized
from datamodules.columns.arrays.read.arrays import chunk_rows, row_bytes, steps_of
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.recipe import ScienceRecipe
from datamodules.columns.arrays.schema import Schema
from datamodules.columns.arrays.standardizer import Standardizer, fit_standardizer, from_state, to_state
from datamodules.core import Predictions, PredictionTable, Split, value_columns
from datamodules.errors import DataError
from datamodules.index import Indices, Order, SequentialOrder, as_array, fixed_ticket
from datamodules.loader import Fingerprint, Source, begins_run, running
from datamodules.rows.tables.store import listed
from datamodules.science.opening import OpeningDataModule
from datamodules.science.transforms import BuiltIn

_FITTED_AT_ONCE = 1 << 22
_READ_AT_MOST = 1 << 26  # Reading a file's chunk in several parts unpacks it once for each.
_OWN_STATE = {"standardize", "schema", "encoding"}


class StoredDataModule(OpeningDataModule):
    """A loaded checkpoint's statistics and encoding take the place of the train split's, until a new run begins."""

    baseline_with: ClassVar[Mapping[str, str]] = {"lookback": "datamodules.models.Forecaster"}
    linked_to_model: ClassVar[tuple[str, ...]] = (*OpeningDataModule.linked_to_model, "input_shapes", "category_counts")

    def __post_init__(self) -> None:
        self._restored: Standardizer | None = None
        self._restored_encoding: Encoding | None = None
        self._in_loaders: tuple[Standardizer | None, Encoding | None] = None, None
        super().__post_init__()

    def apply_options(self) -> None:
        super().apply_options()
        self._fitted: tuple[Split, Standardizer] | None = None
        self._fitted_encoding: tuple[Split, Encoding] | None = None
        self._encoded: dict[ArraySource, tuple[Encoding, ArraySource]] = {}
        self._standardized: dict[ArraySource, tuple[Standardizer, ArraySource]] = {}

    @property
    def standardizer(self) -> Standardizer | None:
        """The statistics of `standardize`: a loaded checkpoint's, or else the train split's."""
        if not self.standardize:
            return None
        if self._restored:
            return self._restored
        train = self._train_split()
        if self._fitted is None or self._fitted[0] is not train:
            self._fitted = train, fit_standardizer(self._values_to_standardize(train), self.standardize_over == "name")
        return self._fitted[1]

    @property
    def category_counts(self) -> dict[str, int]:
        """For each input of categories, how many numbers it can have, 0 included: the rows of its embedding."""
        names = self._schema().named("categories")
        return {name: len(values) + 1 for name, values in self._encoding().categories.items()} if names else {}

    def recipe(self, split: Split, training: bool) -> ScienceRecipe:
        recipe = self._recipe_of(source := self._ready_source(split.source), split)
        recipe.train_transforms = self._train_transforms if training else ()
        recipe.standardizer, recipe.batch_transforms = self.standardizer, self.batch_transforms or ()
        if recipe.standardizer and not (recipe.transforms or recipe.train_transforms) and has_few_steps(source):
            assert isinstance(source, ArraySource)
            # Each step is in many windows, so it is standardised once, and not in each of them.
            if source not in self._standardized or self._standardized[source][0] is not recipe.standardizer:
                self._standardized[source] = recipe.standardizer, standardized(source, recipe.standardizer)
            recipe.source, recipe.standardizer = self._standardized[source][1], None
        return recipe

    def loaders(self, name: str) -> list[DataLoader]:
        if name == "train":
            self._expect_classes(())
        if splits := self.splits_named(name):
            is_raw = any(getattr(split.source, "is_raw", False) for split in splits)
            self._in_loaders = self.standardizer, self._encoding() if is_raw else self._in_loaders[1]
        return super().loaders(name)

    def train_order(self, split: Split) -> Order:
        return SequentialOrder(split.indices) if self.full_batch and not self.sampler else super().train_order(split)

    def global_batch(self, name: str) -> int:
        if self.full_batch and (name == "train" or not self.eval_batch_size) and (splits := self.splits_named(name)):
            return len(splits[0])
        return super().global_batch(name)

    def prepare_data(self) -> None:
        if (trainer := running(self.trainer)) and trainer.state.fn == "fit":
            self._use_schema(None)
        super().prepare_data()

    def setup(self, stage: str | None = None) -> None:
        if begins_run(self.trainer, stage):
            self._restored = self._restored_encoding = None
            self._use_schema(None)
        super().setup(stage)
        if stage == "fit":
            self._expect_classes(())

    def fingerprint(self) -> Fingerprint:
        whole = super().fingerprint()
        return (
            whole | {"split_options": whole["split_options"] | {"stride": int(self.stride)}} if self.lookback else whole
        )

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if standardizer := self.standardizer:
            state["standardize"] = to_state(standardizer)
        if state or (self._all_floats and any(getattr(s, "is_raw", False) for s in self.opened_sources("train"))):
            state["schema"] = (self._saved_schema or self._schema()).to_state()
            if self._all_floats:  # Even with nothing to fill, as a file to predict on may have.
                state["encoding"] = self._encoding().to_state()
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Also take all that was fitted for the model, whatever data is read now."""
        saved, trainer = state_dict.get("standardize"), running(self.trainer)
        if state_dict and bool(saved) != bool(self.standardize):
            warnings.warn(
                f"The checkpoint was trained {'with' if saved else 'without'} `standardize`, which is now "
                f"{self.standardize}, so the model gets values on another scale. Pass the run's options.",
                stacklevel=2,
            )
        super().load_state_dict(state_dict if state_dict.keys() - _OWN_STATE else {})
        self._restored = from_state(saved) if saved else None
        self._restore(state_dict, resumes=trainer is not None and trainer.state.fn == "fit")
        standardizer, encoding = self._in_loaders
        other_statistics = self._restored and standardizer and self._restored.differs(standardizer)
        if not trainer and (other_statistics or (encoding and self._restored_encoding not in (None, encoding))):
            warnings.warn("Make the loaders again: they hold other statistics than the checkpoint's.", stacklevel=2)

    def use_classes_of(self, state_dict: dict[str, Any]) -> None:
        """Also take its categories, and how it read each column."""
        self._restore(state_dict, resumes=False)
        super().use_classes_of(state_dict)

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> PredictionTable:
        """A forecast's columns start with its series, and the time `after` which it begins."""
        columns = super().prediction_columns(split, predictions, output)
        known = split.source.window_columns(as_array(split.indices)) if isinstance(split.source, ArraySource) else {}
        known = {heading: cells for name in known for heading, cells in value_columns(name, known[name]).items()}
        return {heading + "_" * (heading in columns): cells for heading, cells in known.items()} | columns

    @property
    def label_shapes(self) -> dict[str, tuple[int, ...]]:
        if self.opened_sources("train"):
            return super().label_shapes
        return {name: tuple(shape) for name, shape in self._schema().label_shapes.items()}

    def _first_samples(self) -> Batch:
        if self.opened_sources("train"):
            return super()._first_samples()
        # The command line asks for shapes before the checkpoint's statistics are loaded, and those change none.
        split = next(split for name in ("predict", "val") for split in self.splits_named(name))
        recipe = self._recipe_of(self._ready_source(split.source), split)
        recipe.batch_transforms = self.batch_transforms or ()
        return recipe.batch(fixed_ticket(split.indices, 0, 2))

    def _restore(self, state: Mapping[str, Any], resumes: bool) -> None:
        """A resumed run reads its data as before, or the fingerprint would not notice a change of options."""
        self._restored_encoding = Encoding.from_state(state["encoding"]) if "encoding" in state else None
        self._use_schema(Schema.from_state(state["schema"]) if "schema" in state and not resumes else None)

    def _train_split(self) -> Split:
        self._train_source()  # It names the data that is missing.
        return self.splits_named("train")[0]

    def _train_rows(self, train: Split) -> Indices:
        """Return the rows to fit on. With `lookback`, those are the steps of the train period, each once."""
        if not self.lookback or not (timeline := self._train_source().timeline):
            return train.indices
        if type(self).cut_splits is OpeningDataModule.cut_splits:
            return timeline.rows_in(self._periods()["train"])
        marks, starts = np.zeros(timeline.bounds[-1] + 1, np.int64), as_array(train.indices)
        marks[starts] += 1
        marks[starts + self.lookback + (self.horizon or 0)] -= 1
        return np.flatnonzero(marks.cumsum())  # A subclass has cut the split, so only its windows show what is in it.

    def _encoding(self) -> Encoding:
        if self._restored_encoding:
            return self._restored_encoding
        train = self._train_split()
        if self._fitted_encoding is None or self._fitted_encoding[0] is not train:
            self._fitted_encoding = train, Encoding.fit(self._train_source(), self._train_rows(train))
        return self._fitted_encoding[1]

    def _ready_source(self, source: Source) -> Source:
        """Return the source that batches are read from. Splits hold the raw one, which is the same for every fold."""
        if not (isinstance(source, ArraySource) and source.is_raw):
            return source
        encoding = self._encoding()
        if source not in self._encoded or self._encoded[source][0] != encoding:
            is_other = source.schema is not self._train_schema
            self._encoded[source] = encoding, encoded(source, encoding, self.weights or {}, warn=is_other)
        return self._encoded[source][1]

    def _recipe_of(self, source: Source, split: Split) -> ScienceRecipe:
        """Return a recipe that stops after `transforms`."""
        return ScienceRecipe(
            source,
            split.source_labels,
            self.transforms or (),
            class_label=self.class_label,
            precise=getattr(split.source, "precise", frozenset()),
            double=self._precision.batches,
            categorical=frozenset(self._schema().named("categories")),
        )

    def _values_to_standardize(self, train: Split) -> Iterator[Tensors]:
        source, indices = self._ready_source(train.source), train.indices
        sized = source if isinstance(source, ArraySource) else self._train_source()
        # A user's function is written for whole windows, so only without one can each step be counted once.
        if sized.timeline and all(isinstance(transform, BuiltIn) for transform in self.transforms or ()):
            source = sized = sized.steps()
            indices = self._train_rows(train)
        recipe, arrays = self._recipe_of(source, train), [*sized.inputs.values(), *sized.outputs.values()]
        each, chunk = sum(map(row_bytes, arrays)), max(chunk_rows(steps_of(array)) for array in arrays)
        size = max(_FITTED_AT_ONCE // each, 1)
        read = max(size, min(chunk, _READ_AT_MOST // each))
        for start in range(0, len(indices), read):
            values = self._to_standardize(recipe.transformed(fixed_ticket(indices, start, start + read)))
            for first in range(0, read, size):
                yield {
                    name: rows[first : first + size].flatten(0, int(bool(self.lookback)))
                    for name, rows in values.items()
                }

    def _to_standardize(self, batch: Batch) -> Tensors:
        # A name in both has the inputs' statistics, so that a forecast can be fed back in.
        numbered = self.class_label, *self._schema().named("categories")
        values = {name: rows for name, rows in (batch.labels | batch.inputs).items() if name not in numbered}
        if isinstance(self.standardize, bool):
            values = {name: rows for name, rows in values.items() if rows.is_floating_point() or rows.is_complex()}
        else:
            self.require("standardize", values.keys() >= set(self.standardize), f"among {listed(list(values))}")
            values = {name: values[name] for name in self.standardize}
        for name, rows in values.items() if self.lookback else ():
            if rows.ndim < 2 or (
                self.standardize_over == "entry" and rows.shape[1] not in (1, self.lookback, self.horizon)
            ):
                raise DataError(
                    f"With `lookback`, `standardize` needs a sample's first axis to be time, but `transforms` give "
                    f"{name!r} the shape {tuple(rows.shape[1:])}. Reshape it in `batch_transforms`."
                )
        return values
