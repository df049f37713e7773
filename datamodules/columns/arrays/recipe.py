"""Make a batch: read it, then run `transforms`, `train_transform`, the standardiser and `batch_transforms`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from datamodules.columns.arrays.batch import Batch, Tensors
from datamodules.columns.arrays.built_in import BuiltIn
from datamodules.columns.arrays.read.arrays import batch_dtype, row_bytes
from datamodules.columns.arrays.read.gather import Gather, gathers_of
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.standardizer import Standardizer
from datamodules.errors import DataError, OptionError
from datamodules.generators import borrowed_generators, seeded
from datamodules.generators.own import own_seeding
from datamodules.index import Ints, Ticket, derive, hashes
from datamodules.loader import Recipe, Source, as_numpy

Transform = Callable[..., Any]
_LARGE_INTEGERS = torch.int32, torch.int64, torch.uint32, torch.uint64
_SINGLE = {torch.float64: torch.float32, torch.complex128: torch.complex64}


@dataclass(eq=False)
class ArrayRecipe(Recipe):
    """For a source that reads `(inputs, labels, weights)`."""

    source: Source
    labels: Ints | None
    transforms: Sequence[Transform]
    batch_transforms: Sequence[Transform] = ()
    standardizer: Standardizer | None = None
    class_label: str | None = None
    precise: frozenset[str] = frozenset()
    """The names that stay in double precision until built-in transforms and the standardiser are done with them."""
    double: bool = False
    """Whether batches are in double precision throughout."""
    categorical: frozenset[str] = frozenset()
    """The inputs that hold category numbers."""
    tag_labels: frozenset[str] = frozenset()
    """The labels that hold tags."""
    train_transforms: Sequence[Transform] = ()

    def __post_init__(self) -> None:
        if isinstance(source := self.source, ArraySource):
            self.sample_bytes = sum(map(row_bytes, [*source.inputs.values(), *source.outputs.values()]))

    @property
    def _floats(self) -> torch.dtype:
        return torch.float64 if self.double else torch.float32

    @cached_property
    def _gathers(self) -> list[Gather]:
        return gathers_of(self.source, self._floats)

    def read(self, ticket: Ticket) -> Batch:
        """Return the ticket's samples as tensors that nothing else holds."""
        if gathers := self._gathers:
            return Batch(*[gather(ticket.indices) for gather in gathers])
        inputs, labels, weights = self.source.read(ticket.indices)
        if (name := self.class_label) and self.labels is not None:
            labels[name] = self.labels.take(ticket.indices).reshape(labels[name].shape)  # As `classes` renumbers them.
        return Batch(
            {name: torch.from_numpy(rows) for name, rows in inputs.items()},
            {name: torch.from_numpy(rows) for name, rows in labels.items()},
            {
                n: torch.full(labels[n].shape, w, dtype=self._floats) if isinstance(w, float) else torch.from_numpy(w)
                for n, w in weights.items()
            },
        )

    def batch(self, ticket: Ticket) -> Batch:
        batch = self.transformed(ticket)
        if self.standardizer:
            apply = self.standardizer.apply
            batch = Batch(apply(batch.inputs, self._floats), apply(batch.labels, self._floats), batch.weights)
        return self.finished(batch, ticket, bool(self.precise))

    def finished(self, batch: Batch, ticket: Ticket, is_wide: bool) -> Batch:
        """Run `batch_transforms`. `is_wide` says whether some precise name is still in double precision."""
        for number, transform in enumerate(self.batch_transforms):
            if isinstance(transform, BuiltIn):
                batch = self._built_in(transform, batch)
                continue
            batch = narrowed(batch) if is_wide else batch
            with seeded(derive(int(ticket.keys[0]), "batch_transforms", number)):
                batch = as_batch(transform(*batch), "batch_transforms", self.double)
        return narrowed(batch) if is_wide else batch

    def transformed(self, ticket: Ticket) -> Batch:
        """Return the samples before they are standardised, with the precise names still in double precision."""
        batch = self.read(ticket)
        for option, transforms in ("transforms", self.transforms), ("train_transform", self.train_transforms):
            for number, transform in enumerate(transforms):
                if isinstance(transform, BuiltIn):
                    batch = self._built_in(transform, batch)
                else:
                    batch = self._on_each_sample(transform, batch, ticket, option, number)
        return batch

    def _built_in(self, transform: BuiltIn, batch: Batch) -> Batch:
        """Classes, tags and categories are not quantities, so built-in transforms do no arithmetic on them."""
        others = {n: rows for n, rows in batch.labels.items() if n != self.class_label and n not in self.tag_labels}
        hidden = {name for name in self.categorical if transform.computes_on("inputs", name)}
        seen = batch._replace(inputs={n: rows for n, rows in batch.inputs.items() if n not in hidden}, labels=others)
        for part, tensors in ("inputs", seen.inputs), ("labels", seen.labels):
            for name, rows in tensors.items():
                if not (rows.is_floating_point() or rows.is_complex()) and transform.computes_on(part, name):
                    wide = name in self.precise and rows.dtype in _LARGE_INTEGERS
                    tensors[name] = rows.to(torch.float64 if wide else self._floats)
        done = transform.on_batch(seen)
        done = done._replace(inputs=batch.inputs | done.inputs) if hidden else done
        return done._replace(labels=batch.labels | done.labels) if len(others) < len(batch.labels) else done

    def _on_each_sample(self, transform: Transform, batch: Batch, ticket: Ticket, option: str, number: int) -> Batch:
        seeding = own_seeding(transform) or nullcontext
        keys, samples = hashes(derive(option, number), ticket.keys.view(np.int64)).tolist(), []
        with borrowed_generators() as seed:
            for row, key in enumerate(keys):
                seed(key)
                try:
                    with seeding(key):
                        result = transform(*({name: rows[row] for name, rows in part.items()} for part in batch))
                except Exception as error:
                    sample = self.source.describe(int(ticket.indices[row]))
                    raise RuntimeError(f"Transforming {sample} raised {type(error).__name__}: {error}") from error
                samples.append(as_batch(result, option, self.double, bool(self.precise)))
        return Batch(*(_stacked(part, option) for part in zip(*samples, strict=True)))


def narrowed(batch: Batch) -> Batch:
    """Cast all that is in double precision to single."""
    return Batch(*({name: rows.to(_SINGLE.get(rows.dtype, rows.dtype)) for name, rows in p.items()} for p in batch))


def as_batch(result: Any, option: str, double: bool, precise: bool = False) -> Batch:
    """Check what a user's function returned, and make tensors of its values."""
    three = isinstance(result, tuple | list) and len(result) == 3
    if not three or not all(isinstance(part, Mapping | None) for part in result):
        raise OptionError(
            f"A function in `{option}` must return the dicts (inputs, labels, weights), not {repr(result)[:80]}."
        )
    return Batch(*({name: as_tensor(v, double, precise) for name, v in (part or {}).items()} for part in result))


def as_tensor(value: Any, double: bool, precise: bool) -> torch.Tensor:
    """Return a tensor as it is, and other numbers in the precision of a batch, or else in their own."""
    if isinstance(value, torch.Tensor):
        return value
    array = as_numpy(value)
    dtype = array.dtype.newbyteorder("=") if precise else batch_dtype(array.dtype, double)
    return torch.from_numpy(array.astype(dtype, order="C"))


def _stacked(samples: Sequence[Tensors], option: str) -> Tensors:
    shapes = [{name: tuple(value.shape) for name, value in sample.items()} for sample in samples]
    if other := [shape for shape in shapes if shape != shapes[0]]:
        raise DataError(f"`{option}` must give all samples the same shapes, but gave {shapes[0]} and {other[0]}.")
    return {name: torch.stack([sample[name] for sample in samples]) for name in samples[0]}
