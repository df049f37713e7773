"""Cut corpora into splits, and blend each split into one stream."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from datamodules.columns.tokens.display import passages
from datamodules.columns.tokens.loading import load_model_tokenizer
from datamodules.core import Split
from datamodules.core.sampling import warn_of_unused_window
from datamodules.errors import DataError, OptionError
from datamodules.index import Blend, Order, SequentialOrder, ShuffledOrder, derive, split_documents
from datamodules.loader import Passages, Recipe, running
from datamodules.text.library import Library
from datamodules.text.options import CUT, TextOptions
from datamodules.text.read.samples import Samples
from datamodules.text.read.sentence_table import Part
from datamodules.text.read.stream import TokenStream
from datamodules.text.read.token_file import IndexedFile
from datamodules.text.vocabulary import Role, Vocabulary

_CORPORA = "corpora", "val_corpora", "test_corpora"


class _Portion(NamedTuple):
    """What one corpus gives to a split."""

    path: Path
    weight: float | None
    documents: list[Part]


class TextSplits(TextOptions):
    """A subclass says how documents become samples, which special tokens it needs, and how batches are made."""

    linked_to_model: ClassVar[tuple[str, ...]] = ("vocab_size", "seq_length")
    most_useful_workers: ClassVar[int] = 2
    by_sentence: ClassVar[bool] = False
    """Whether raw text is stored as sentences, or as documents that end with `eod_token`."""
    _kept_tokens: tuple[Any, dict[str, str] | None] = None, None
    """A tokenizer, and the declared tokens that a checkpoint used with it."""

    def _samples(self, parts: Sequence[Part]) -> list[Samples]:
        raise NotImplementedError

    def _roles(self) -> list[Role]:
        return []

    def _recipe(self, stream: TokenStream) -> Recipe:
        raise NotImplementedError

    def decode(self, ids: Any) -> str:
        """Return the text of one row of ids, special tokens included. Ignored labels are left out."""
        return self._vocabulary().decode(np.ravel(ids.tolist() if isinstance(ids, torch.Tensor) else ids).tolist())

    def save_tokenizer(self, folder: str | Path) -> None:
        """Write the tokenizer as transformers does."""
        self.require("tokenizer", self.tokenizer is not None, "given, or there is none to save")
        load_model_tokenizer(self.locations.of(self.tokenizer)).save(folder)

    def documents(self, name: str) -> list[tuple[Path, IndexedFile, range]]:
        """Return a split's documents: for each token file, its corpus and its range of them."""
        return [found for portions in self._portion_sets(name) for found in _documents_of(portions)]

    def loader_names(self, name: str) -> list[str] | None:
        return list(given) if isinstance(given := getattr(self, f"{name}_corpora", None), Mapping) else None

    @property
    def class_names(self) -> None:
        return None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.seq_length,)

    def prepare_data(self) -> None:
        """Tokenise what the Trainer's stage reads, or everything. `setup` does so too if this was skipped."""
        if running(self.trainer):
            super().prepare_data()
        else:
            for path in self._library.paths:
                self._library.files(path)

    def shard_jobs(self) -> Sequence[Callable[[], object]]:
        return self._library.jobs()

    def missing_split_advice(self, name: str) -> str:
        return f"Give `{'val' if name == 'val' else 'test'}_corpora`, or a share in `splits`."

    def cut_splits(self, name: str) -> list[Split]:
        """Split the documents first, so that no sample spans two splits. Each split is then a source of its own."""
        if name == "train" and len(self._library.paths) > 1:
            self._warn_of_shared_files()
        sets = [] if name == "predict" or self._count(name) == 0 else self._portion_sets(name)
        streams = (self._stream(name, portions, self.sample_cap(name)) for portions in sets)
        return [Split(stream, range(len(stream)), None) for stream in streams if stream is not None]

    def _warn_of_shared_files(self) -> None:
        """Folders and patterns overlap easily, and then a model is evaluated on text that it was trained on."""
        holders: dict[str, Path] = {}
        for path, weight, shares in self._entries():
            if weight == 0 or not shares[0]:
                continue
            shared = [file for file in self._library.stored_files(path) if holders.setdefault(file, path) != path]
            for file in shared[:1]:
                warnings.warn(
                    f"The `corpora` {holders[file]} and {path} both hold {file}, so it is read twice.", stacklevel=2
                )
        for option in _CORPORA[1:]:
            files = (file for path in self._paths(option) for file in self._library.stored_files(path))
            if leaked := [file for file in files if file in holders]:
                warnings.warn(
                    f"{len(leaked):,} files of `{option}`, such as {leaked[0]}, are trained on too, as part of "
                    f"{holders[leaked[0]]}.",
                    stacklevel=2,
                )

    def recipe(self, split: Split, training: bool) -> Recipe:
        return self._recipe(_stream_of(split))

    def shown_sample(self, split: Split, sample: Any) -> Passages:
        return passages(sample, self.decode)

    def train_order(self, split: Split) -> Order:
        warn_of_unused_window(self)
        # A stream that advances shuffles itself, and shuffling a blend would break its proportions.
        as_it_is = _stream_of(split).advances or self.mix_weights is not None or self.sampler == "sequential"
        return SequentialOrder(split.indices) if as_it_is else ShuffledOrder(split.indices)

    def apply_options(self) -> None:
        super().apply_options()
        paths = [path for name in _CORPORA for path in self._paths(name)]
        folders = self.data_root, self.is_given("data_dir"), self.cache_root / "text"
        tokens = self.locations.of(self.tokenizer), self.as_given("vocab_size"), self.as_given("eod_token")
        kept = self._kept_tokens[1] if self._kept_tokens[0] == self.tokenizer else None
        entries = (entry for name in _CORPORA for own in self._sets(name).values() for entry in own)
        tables = {path: table for path, table in entries if table is not None}
        reading = self.text_field, self.token_dtype, tables
        self._library = Library(paths, *folders, self.by_sentence, *tokens, *reading, kept)
        self._known_vocabulary: Vocabulary | None = None

    def _vocabulary(self) -> Vocabulary:
        if self._known_vocabulary is None:
            self._known_vocabulary = self._library.vocabulary(self._roles())
        return self._known_vocabulary

    def _find_vocab_size(self) -> int:
        return self._vocabulary().size

    def _find_eod_token(self) -> int | None:
        return self._library.eod_token

    def _paths(self, option: str) -> list[Path]:
        return [path for entries in self._sets(option).values() for path, _ in entries]

    def _entries(self) -> list[tuple[Path, Any, Any]]:
        """Return each of `corpora` with its weight, or None, and its three shares."""
        paths = self._paths("corpora")
        weights: Any = [None] * len(paths) if self.mix_weights is None else self.mix_weights
        return list(zip(paths, weights, self._shares(), strict=True))

    def _portion_sets(self, name: str) -> list[list[_Portion]]:
        """Return the portions of each of the split's loaders."""
        files, corpus = self._library.files, self._library.corpus
        return [
            [_Portion(corpus(path).path, None, [(file, range(len(file))) for file in files(path)]) for path, _ in own]
            for own in self._sets(f"{name}_corpora").values()
        ] or [self._portions(name)]

    def _portions(self, name: str, count: int | None = None) -> list[_Portion]:
        """Return the split's share of each of `corpora`, or of the first `count`."""
        files, corpus, place = self._library.files, self._library.corpus, CUT.index(name)
        return [
            _Portion(
                corpus(path).path, weight, [(file, split_documents(len(file), shares)[place]) for file in files(path)]
            )
            for path, weight, shares in self._entries()[:count]
            if shares[place]
        ]

    def _count(self, name: str) -> int | None:
        return None if self.num_samples is None else self.num_samples[CUT.index(name)]

    def _stream(self, name: str, portions: list[_Portion], cap: int | None) -> TokenStream | None:
        count = self._count(name)
        groups, weights, held = [], [], 0
        cut = iter(self._samples([part for portion in portions for part in portion.documents]))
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
        shuffled = self.sampler != "sequential" if name == "train" else length < held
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


def _documents_of(portions: list[_Portion]) -> list[tuple[Path, IndexedFile, range]]:
    return [(portion.path, *part) for portion in portions for part in portion.documents]


def _stream_of(split: Split) -> TokenStream:
    assert isinstance(split.source, TokenStream)
    return split.source
