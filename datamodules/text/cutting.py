"""Cut corpora into splits, and blend each split into one stream."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from datamodules.errors import DataError, OptionError
from datamodules.index import Blend, derive, split_documents
from datamodules.storage.cache import cache_key
from datamodules.text.library import Library
from datamodules.text.options import CORPORA_OPTIONS
from datamodules.text.read.samples import Samples
from datamodules.text.read.sentence_table import DocumentRange
from datamodules.text.read.token_file import IndexedFile
from datamodules.text.read.token_stream import TokenStream


class SharedCorpus(NamedTuple):
    """One of `corpora`, which the splits share."""

    path: Path
    weight: float | None
    shares: Sequence[float]
    """Those of train, val and test."""


class Portion(NamedTuple):
    """What one corpus gives to a split."""

    path: Path
    weight: float | None
    documents: list[DocumentRange]


@dataclass(kw_only=True, eq=False)
class CorpusCutter:
    """Splits the documents first, so that no sample spans two splits. Each split is then a stream of its own."""

    library: Library
    corpora: list[SharedCorpus]
    held_out: Mapping[str, list[list[Path]]]
    """For "val" and "test", the corpora of each loader that is given its own."""
    counts: Mapping[str, int | None]
    """Each split's entry of `num_samples`."""
    samples: Callable[[Sequence[DocumentRange]], list[Samples]]
    """Turns documents into the objective's samples."""
    shuffles: bool
    split_seed: int
    seq_length: int

    def streams(self, name: str, cap: int | None) -> list[TokenStream]:
        """Return a stream of at most `cap` samples for each of a split's loaders."""
        if name == "train" and len(self.library.paths) > 1:
            self._warn_of_shared_files()
        sets = [] if name == "predict" or self.counts[name] == 0 else self._portion_sets(name)
        return [stream for portions in sets if (stream := self._stream(name, portions, cap)) is not None]

    def documents(self, name: str) -> list[tuple[Path, IndexedFile, range]]:
        """Return a split's documents: for each token file, its corpus and its range of them."""
        return [found for portions in self._portion_sets(name) for found in _documents_of(portions)]

    def portions(self, name: str, corpora: Sequence[SharedCorpus]) -> list[Portion]:
        """Return the split's share of each of these corpora, if it has one."""
        files, corpus, place = self.library.files, self.library.corpus, list(CORPORA_OPTIONS).index(name)
        return [
            Portion(
                corpus(path).path, weight, [(file, split_documents(len(file), shares)[place]) for file in files(path)]
            )
            for path, weight, shares in corpora
            if shares[place]
        ]

    def digests(self, corpora: Sequence[SharedCorpus]) -> tuple[str, str]:
        """Return a digest of these corpora's tokens, and one of which documents are trained on."""
        trained_on = (documents for portion in self.portions("train", corpora) for _, documents in portion.documents)
        return self.library.digest([corpus.path for corpus in corpora]), cache_key(*trained_on)

    def _portion_sets(self, name: str) -> list[list[Portion]]:
        """Return the portions of each of the split's loaders."""
        files, corpus = self.library.files, self.library.corpus
        return [
            [Portion(corpus(path).path, None, [(file, range(len(file))) for file in files(path)]) for path in paths]
            for paths in self.held_out.get(name, ())
        ] or [self.portions(name, self.corpora)]

    def _warn_of_shared_files(self) -> None:
        """Folders and patterns overlap easily, and then a model is evaluated on text that it was trained on."""
        holders: dict[str, Path] = {}
        for path, weight, shares in self.corpora:
            if weight == 0 or not shares[0]:
                continue
            if shared := [file for file in self.library.stored_files(path) if holders.setdefault(file, path) != path]:
                warnings.warn(
                    f"The `corpora` {holders[shared[0]]} and {path} both hold {shared[0]}, so it is read twice.",
                    stacklevel=2,
                )
        for name, sets in self.held_out.items():
            files = (file for paths in sets for path in paths for file in self.library.stored_files(path))
            if leaked := [file for file in files if file in holders]:
                warnings.warn(
                    f"{len(leaked):,} files of `{CORPORA_OPTIONS[name]}`, such as {leaked[0]}, are trained on too, as "
                    f"part of {holders[leaked[0]]}.",
                    stacklevel=2,
                )

    def _stream(self, name: str, portions: list[Portion], cap: int | None) -> TokenStream | None:
        count = self.counts[name]
        groups, weights, held = [], [], 0
        cut = iter(self.samples([part for portion in portions for part in portion.documents]))
        for portion in portions:
            group = list(islice(cut, len(portion.documents)))
            held += sum(map(len, group))
            if portion.weight != 0:
                groups.append(self._not_empty(group, portion.path, name))
                weights.append(float(portion.weight or 1))
        if not groups:
            if count:
                raise OptionError(
                    f"`num_samples` asks for {count} {name} samples, but no corpus has a share of {name}."
                )
            return None
        sizes = [sum(map(len, group)) for group in groups]
        once = name != "train" and count is None
        held = sum(sizes) if once else held
        whole = int(count or held)
        length = min(whole, cap or whole)
        repeats = once and any(drawn > sizes[group] for group, drawn in Blend(weights).counts(length).items())
        if portions[0].weight is None or repeats:
            groups, weights = [[samples for group in groups for samples in group]], [1.0]
        advances = name == "train" and length == whole
        # Evaluation that leaves samples out takes them from everywhere, and otherwise reads in file order.
        shuffled = self.shuffles if name == "train" else length < held
        seed = derive(self.split_seed, name) if shuffled else None
        return TokenStream(groups, weights, length, seed, advances, _documents_of(portions))

    def _not_empty(self, group: list[Samples], path: Path, name: str) -> list[Samples]:
        if filled := [samples for samples in group if len(samples)]:
            unread = [samples for samples in group if samples.extent and not len(samples)]
            if short := [samples.file for samples in unread if len(samples.file.tokens) < samples.width]:
                warnings.warn(
                    f"{len(short):,} token files of {path}, such as {short[0].prefix}.bin, are too short for a sample "
                    f"at `seq_length` {self.seq_length}, and are left out. Merge them, since no sample spans two.",
                    stacklevel=2,
                )
            return filled
        documents, total = sum(len(samples.documents) for samples in group), sum(len(samples.file) for samples in group)
        tokens = sum(len(samples.extent) for samples in group)
        raise DataError(
            f"The {name} split of {path} is empty: it gets {documents:,} of {total:,} documents, and their {tokens:,} "
            f"tokens make no sample at `seq_length` {self.seq_length}. Give {name} a larger share in `splits`, or 0. "
            "Documents end at blank lines in a .txt file, and at each line in a .jsonl file."
        )


def _documents_of(portions: list[Portion]) -> list[tuple[Path, IndexedFile, range]]:
    return [(portion.path, *part) for portion in portions for part in portion.documents]
