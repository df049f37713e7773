"""What a source can tell `inspect`. Each protocol is optional: a source defines the methods, and inherits nothing.

A source that answers none is compared by what `read` gives, and its samples are drawn as they are.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from datamodules.index import Indices, Ints, Keys, Ticket
from datamodules.loader.durations import Durations
from datamodules.loader.series import Series
from datamodules.loader.source import Source
from datamodules.loader.token_counts import TokenCounts

SHORT_DOCUMENT = 128
"""Documents with fewer tokens, such as headings, repeat in any corpus."""


class Documents(NamedTuple):
    """Consecutive documents of one token file."""

    tokens: np.ndarray
    bounds: Ints
    """Where each document starts in `tokens`, and where the last one ends."""
    numbers: Indices
    origin: str
    """With `numbers`, how messages name the documents."""


class Sizes(dict[str, int]):
    """Counts that stand for a sample in the pictures, such as a graph's nodes and edges."""


class Passages(dict[str, list[tuple[str, bool]]]):
    """Text that stands for a sample in the pictures: under each title, pieces that are marked or not."""


class Sound(NamedTuple):
    """A clip that stands for a sample in the pictures, without its padding."""

    waveform: np.ndarray
    rate: int
    mels: np.ndarray | None
    """If the model takes those, the logarithms of its mel bands from 0 Hz to half the rate, as (bands, frames)."""
    seconds: float
    """Of the whole clip, of which this may be a stretch."""


@runtime_checkable
class ComparesSamples(Protocol):
    """Chooses what is compared to find repeats and leaks."""

    def compared_sample(self, index: int) -> Any:
        """Return a stored sample as text, tensors, arrays or Pillow images, which may be nested.

        A long array may come as a generator of its pieces.
        """


@runtime_checkable
class ComparesInThreads(Protocol):
    """Lets several threads call `compared_sample` at once. The global generators are then not seeded."""

    compared_in_threads: bool


@runtime_checkable
class ComparesRows(Protocol):
    """Gives many samples of one shape at once, which is faster than `compared_sample`."""

    def compared_rows(self, indices: Ints) -> Mapping[str, np.ndarray]:
        """Return named arrays with a row for each sample."""


@runtime_checkable
class ComparesDocuments(Protocol):
    """Cuts its samples from documents at arbitrary places, so the documents are compared instead."""

    def compared_documents(self) -> Sequence[Documents]:
        """Return all of them."""


@runtime_checkable
class MeasuresRows(Protocol):
    """Chooses which of the compared arrays get a mean and a standard deviation, and their channels."""

    def measured_rows(self, name: str, rows: np.ndarray) -> np.ndarray | None:
        """Rearrange an array that has a row for each sample as (channels, ...), or return None to skip it."""


@runtime_checkable
class CountsTokens(Protocol):
    """Holds texts that are padded or cut."""

    def counted_tokens(self, indices: Ints) -> TokenCounts:
        """Return the lengths of these samples."""


@runtime_checkable
class DrawsTexts(Protocol):
    """Holds several texts for each sample, of which a batch takes one."""

    def padding(self, indices: Ints, keys: Keys | None, batch_size: int) -> float:
        """Return its share in batches that take these samples in order. Training has their tickets' `keys`."""


@runtime_checkable
class HoldsClips(Protocol):
    """Holds samples that last some time."""

    def durations(self, indices: Ints) -> Durations:
        """Return those of these samples."""


@runtime_checkable
class ShowsSamples(Protocol):
    """Chooses what is drawn."""

    def shown_sample(self, sample: Any) -> Any:
        """Turn a batch's sample into an image and a label, `Sizes`, `Passages`, `Sound`, or arrays for histograms."""


@runtime_checkable
class ShowsSeries(Protocol):
    """A DataModule whose data may lie in time."""

    def shown_series(self, source: Source) -> Series | None:
        """Return the steps of a split's source, or None if it has no time."""


@runtime_checkable
class NamesOrigins(Protocol):
    """Says where samples come from, if `describe` cannot. A DataModule may answer this for its train split."""

    def origins(self, ticket: Ticket) -> Sequence[Sequence[str]]:
        """Name the places that each sample is read from, such as `talks.jsonl, line 7`."""


@runtime_checkable
class JoinsColumns(Protocol):
    """Joins other sources. Each is read, measured and drawn by itself, and a batch is a dict with their keys."""

    def column_sources(self) -> Mapping[str, Source]:
        """Return each column's source."""

    def identifying_columns(self) -> Sequence[str]:
        """Return the keys of those that are compared to find repeats. With none, all are, and the labels too."""


def columns_of(source: Source) -> Mapping[str, Source]:
    """Return the sources that this one joins, or else itself under an empty key."""
    return source.column_sources() if isinstance(source, JoinsColumns) else {"": source}
