"""Cut corpora into splits, and blend each split into one stream."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from datamodules.errors import DataError, MissingDataError, OptionError, RefusalError, StoreError
from datamodules.index import Blend, derive, split_documents
from datamodules.loader.inspected import SHORT_DOCUMENT
from datamodules.rules import refuse
from datamodules.storage.cache import cache_key
from datamodules.storage.locations import warn_if_unreachable
from datamodules.text.apart import CorpusUse, check_corpora_apart
from datamodules.text.library import Library
from datamodules.text.options import CORPORA_OPTIONS
from datamodules.text.read.copies import SeenDocuments
from datamodules.text.read.raw_parts import Part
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
    copies: int = 0
    """How many of its documents were left out, since an earlier split has them."""
    twins: str = ""
    """Names a file that they come from, and its copy."""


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
    looks_for_copies: bool
    leaves_out_copies: Callable[[], bool]
    """Is asked only once some are found."""
    _sets: dict[str, list[list[Portion]]] = field(default_factory=dict, init=False)

    def streams(self, name: str, cap: int | None) -> list[TokenStream]:
        """Return a stream of at most `cap` samples for each of a split's loaders."""
        if name == "predict":  # Text that is given stays whole. Without any, the test split serves.
            name = "test"
            given = self._corpora_of(name) if self.held_out[name] and self.counts[name] != 0 else []
            sets = [self.portions(name, corpora) for corpora in given]
        else:
            sets = [] if self.counts[name] == 0 else self._portion_sets(name)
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
        if name not in self._sets:
            if not self._sets:
                check_corpora_apart(self._entries, self.library)
            sets = [self.portions(name, corpora) for corpora in self._corpora_of(name)]
            compares = name != "train" and self.looks_for_copies
            self._sets[name] = [self._without_copies(name, portions) if compares else portions for portions in sets]
        return self._sets[name]

    def _corpora_of(self, name: str) -> list[list[SharedCorpus]]:
        """Return the corpora of each of the split's loaders."""
        whole = [float(name == split) for split in CORPORA_OPTIONS]
        given = [[SharedCorpus(path, None, whole) for path in paths] for paths in self.held_out.get(name, ())]
        return given or [self.corpora]

    @cached_property
    def _entries(self) -> list[CorpusUse]:
        """The corpora that any split reads."""
        return [
            CorpusUse(option, path, tuple(share / sum(shares) for share in map(float, shares)))
            for name, option in CORPORA_OPTIONS.items()
            if name == "train" or self.held_out[name]
            for corpora in self._corpora_of(name)
            for path, weight, shares in corpora
            if weight != 0
        ]

    def _without_copies(self, name: str, portions: list[Portion]) -> list[Portion]:
        """Leave out the long documents of raw text that train has, or for test that val has, and say how many."""
        parts = [None if portion.weight == 0 else self._raw_part(portion) for portion in portions]
        if not any(parts) or not (earlier := self._raw_text_before(name)):
            return portions
        seen, kept, leaking = SeenDocuments(earlier, self.library.cache), [], []
        total = sum(len(own) for *_, own in _documents_of(portions))
        for portion, part in zip(portions, parts, strict=True):
            if part is None:
                kept.append(portion)
                continue
            found = seen.without(part)
            kept.append(Portion(*portion[:2], [*portion.documents[:-1], found.left], found.copies, found.twins))
            total += found.total - len(part.documents)
            leaking += [found.twins] * found.leaks
        copies, others = sum(portion.copies for portion in kept), "train" if name == "val" else "train or val"
        if not (copies or leaking) or not self.leaves_out_copies():
            return portions
        if leaking:
            raise RefusalError(
                f"{leaking[0]}, so {name} would hold text that {others} has. Remove one of them, or set "
                "`group_repeats` to false to evaluate on it all the same."
            )
        example = next(portion for portion in kept if portion.copies)
        these = (
            f"{copies:,} of the {total:,} {name} documents, such as some of {example.path}, have {SHORT_DOCUMENT} "
            f"tokens or more and are in {others} too"
        )
        if self.held_out[name] and 2 * copies > total:
            raise RefusalError(
                f"{these}, which is over half.{_twins_of(example)} Give `{CORPORA_OPTIONS[name]}` other text, or set "
                "`group_repeats` to false to evaluate on them all the same."
            )
        warnings.warn(f"{these}, so {name} leaves them out.{_twins_of(example)}", stacklevel=2)
        return kept

    def _raw_part(self, portion: Portion) -> Part | None:
        file, documents = portion.documents[-1]
        return Part(text, documents) if documents and (text := self.library.raw_text(file)) else None

    def _raw_text_before(self, name: str) -> list[Part]:
        """Return the raw text of the earlier splits, as far as it is at hand. Evaluation needs no training data."""
        found = []
        for place, split in enumerate(["train"] if name == "val" else ["train", "val"]):
            for corpus in (corpus for corpora in self._corpora_of(split) for corpus in corpora):
                try:
                    if corpus.weight != 0 and corpus.shares[place] and self.library.corpus(corpus.path).texts:
                        found.append(self._raw_part(self.portions(split, [corpus])[0]))
                except (MissingDataError, StoreError) as error:
                    warn_if_unreachable(error)
        return list(filter(None, found))

    def _stream(self, name: str, portions: list[Portion], cap: int | None) -> TokenStream | None:
        count = self.counts[name]
        groups, weights, held = [], [], 0
        cut = iter(self.samples([part for portion in portions for part in portion.documents]))
        for portion in portions:
            group = list(islice(cut, len(portion.documents)))
            held += sum(map(len, group))
            if portion.weight != 0:
                groups.append(self._not_empty(group, portion, name))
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

    def _not_empty(self, group: list[Samples], portion: Portion, name: str) -> list[Samples]:
        path = portion.path
        if filled := [samples for samples in group if len(samples)]:
            unread = [samples for samples in group if samples.extent and not len(samples)]
            if short := [samples for samples in unread if len(samples.file.tokens) < samples.width]:
                message = (
                    f"{len(short):,} token files of {path}, such as {short[0].file.prefix}.bin, are too short for a "
                    f"sample at `seq_length` {self.seq_length}, and cannot be read. Merge them, since no sample spans "
                    "two, or lower `seq_length`."
                )
                if 10 * sum(len(samples.extent) for samples in short) > sum(len(samples.extent) for samples in group):
                    refuse(message)
                else:
                    warnings.warn(message, stacklevel=2)
            return filled
        if portion.copies:
            raise RefusalError(
                f"The {name} split of {path} makes no sample without its {portion.copies:,} documents that an earlier "
                f"split has too.{_twins_of(portion)} Remove the copies, or set `group_repeats` to false."
            )
        documents, total = sum(len(samples.documents) for samples in group), sum(len(samples.file) for samples in group)
        tokens = sum(len(samples.extent) for samples in group)
        raise DataError(
            f"The {name} split of {path} is empty: it gets {documents:,} of {total:,} documents, and their {tokens:,} "
            f"tokens make no sample at `seq_length` {self.seq_length}. Give {name} a larger share in `splits`, or 0. "
            "Documents end at blank lines in a .txt file, and at each line in a .jsonl file."
        )


def _twins_of(portion: Portion) -> str:
    return portion.twins and f" {portion.twins}."


def _documents_of(portions: list[Portion]) -> list[tuple[Path, IndexedFile, range]]:
    return [(portion.path, *part) for portion in portions for part in portion.documents]
