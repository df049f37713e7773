"""What the word error rate compares: the transcripts that the data has, without letter case and punctuation."""

import unicodedata
from collections.abc import Iterator
from typing import Any

from datamodules.loader import Batches, StepSampler
from datamodules.loader.inspected import columns_of
from datamodules.loader.reported import HoldsTranscripts
from datamodules.loader.spelling import spoken


def normalized(text: str) -> str:
    """Return the text as it is `spoken`, in lower case and with its accents composed."""
    return unicodedata.normalize("NFC", spoken(text.lower()))


def transcripts_of(loader: Any) -> Iterator[list[str]]:
    """Yield the transcripts of each batch of an evaluation loader, or nothing if the loader is not ours.

    A batch has only labels, from which any character that the vocabulary lacks is lost.
    """
    batches, sampler = getattr(loader, "dataset", None), getattr(loader, "sampler", None)
    if isinstance(batches, Batches) and isinstance(sampler, StepSampler):
        for source in columns_of(batches.recipe.source).values():
            if isinstance(source, HoldsTranscripts):
                yield from map(source.transcripts, sampler)
