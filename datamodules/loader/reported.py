"""What a source can tell `fit`, `predict` and `crossval`. Each protocol is optional, as those of `inspected` are."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch

from datamodules.index import Ints


@runtime_checkable
class ReadsFiles(Protocol):
    """Has a file for each sample. Predictions name these files, and no command writes over one."""

    @property
    def file_suffixes(self) -> Sequence[str]:
        """How their names may end, in lower case. An empty one stands for any."""

    def __len__(self) -> int:
        """The number of samples."""

    def files_of(self, index: int) -> Sequence[str]:
        """Return the path of a sample's file, and then those of any others that it needs, such as its mask."""


@runtime_checkable
class CutByTime(Protocol):
    """May have its latest samples held out."""

    cut_by: str | None
    """The name of the time, if so."""
    about_future: str
    """Says which steps are taken for the future, if any are."""


@runtime_checkable
class HasNoMean(Protocol):
    """A DataModule or a model whose predictions are numbers that cannot be averaged over folds."""

    predicts_without_mean: str
    """What those are, such as boxes."""


@runtime_checkable
class LeavesRowsOut(Protocol):
    """A source to predict on, whose samples may not reach all the rows that were given."""

    unpredicted: str
    """Tells a user of those rows, if there are any."""


@runtime_checkable
class HoldsTranscripts(Protocol):
    """Has the text that a model learns to write for each sample."""

    def transcripts(self, indices: Ints) -> list[str]:
        """Return those texts as the data has them."""


class WholeSentences(NamedTuple):
    """Sentences of which no word is cut off. A long one takes several rows."""

    inputs: dict[str, torch.Tensor]
    firsts: torch.Tensor
    """Marks one token for each word, in order."""
    lengths: list[int]
    """The words in each sentence."""


@runtime_checkable
class TagsWords(Protocol):
    """Has sentences, and a model learns a tag for each of their words."""

    def whole_sentences(self, indices: Ints) -> WholeSentences:
        """Return what a model needs to tag all their words."""

    def word_tags(self, indices: Ints) -> list[list[str]]:
        """Return the true tags of each."""

    def tag_counts(self, indices: Ints) -> Ints:
        """Count their words in each of the source's classes."""


@runtime_checkable
class HoldsTargets(Protocol):
    """Returns what the model learns from `read`, so that `Source.targets` does not have it."""

    def true_values(self, indices: Ints) -> Mapping[str, np.ndarray | None]:
        """Return each target by name, with a row for each sample. None stands for the classes."""
