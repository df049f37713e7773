"""What the text DataModules share: they cut corpora into splits, and blend each split into one stream."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from datamodules.core import Split
from datamodules.errors import DataError, OptionError
from datamodules.index import Blend, Course, Order, Place, SequentialOrder, ShuffledOrder, derive, split_documents
from datamodules.loader import DataState, Fingerprint, Passages, Recipe, running
from datamodules.storage.cache import cache_key
from datamodules.text.blend_history import BlendHistory, Identity
from datamodules.text.display import passages
from datamodules.text.library import Library
from datamodules.text.options import CUT, TextOptions
from datamodules.text.read.samples import Samples
from datamodules.text.read.sentence_table import Part
from datamodules.text.read.stream import TokenStream
from datamodules.text.read.token_file import IndexedFile
from datamodules.text.vocabulary import Role, Vocabulary

log = logging.getLogger(__name__)

_CORPORA = "corpora", "val_corpora", "test_corpora"


class _Portion(NamedTuple):
    """What one corpus gives to a split."""

    path: Path
    weight: float | None
    documents: list[Part]


class TextDataModule(TextOptions):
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

    def missing_split_advice(self, name: str) -> str:
        return f"Give `{'val' if name == 'val' else 'test'}_corpora`, or a share in `splits`."

    def cut_splits(self, name: str) -> list[Split]:
        """Split the documents first, so that no sample spans two splits. Each split is then a source of its own."""
        sets = [] if name == "predict" or self._count(name) == 0 else self._portion_sets(name)
        streams = (self._stream(name, portions, self.sample_cap(name)) for portions in sets)
        return [Split(stream, range(len(stream)), None) for stream in streams if stream is not None]

    def recipe(self, split: Split, training: bool) -> Recipe:
        return self._recipe(_stream_of(split))

    def shown_sample(self, split: Split, sample: Any) -> Passages:
        return passages(sample, self.decode)

    def loaders(self, name: str) -> list[DataLoader]:
        self._has_loaders = True
        return super().loaders(name)

    def train_order(self, split: Split) -> Order:
        # A stream that advances shuffles itself, and shuffling a blend would break its proportions.
        as_it_is = _stream_of(split).advances or self.mix_weights is not None or self.sampler == "sequential"
        return SequentialOrder(split.indices) if as_it_is else ShuffledOrder(split.indices)

    def fingerprint(self) -> Fingerprint:
        portions = self._portions("train")
        weights = None if self.mix_weights is None else np.asarray(self.mix_weights, np.float64)
        plain = self.plain_options()
        return {
            # The length is no part of the data: `num_samples` may change.
            "data": {"length": None, "corpora": self._content_of(self._paths("corpora")), **self._sample_shape()},
            "split": {
                "documents": cache_key(*(documents for portion in portions for _, documents in portion.documents)),
                "cap": (cap := self.sample_cap("train")) and [cap, self.split_seed],
            },
            "split_options": {name: plain.get(name) for name in ("splits", "split_seed", "max_samples", "max_batches")},
            "order": {
                "sampler": self.sampler or "shuffle",
                "mix_weights": None if weights is None else (weights / weights.sum()).tolist(),
            },
        }

    def _content_of(self, paths: Sequence[Path]) -> str:
        return cache_key(*(file.digest for path in paths for file in self._library.files(path)))

    def _sample_shape(self) -> dict[str, Any]:
        """Return what decides where samples begin and end."""
        return {"seq_length": int(self.seq_length)}

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if state:
            state["epoch_length"] = len(self.splits_named("train")[0])
            self._new_blend = self._new_blend or self._blend()
            state["blend"] = (self.train_progress.history or self._new_blend).to_dict()
            if declared := self._library.declared_tokens:
                state["declared_tokens"] = dict(declared)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not state_dict:
            return
        state, trainer = DataState.from_dict(state_dict), running(self.trainer)
        self._keep_tokens(state_dict.get("declared_tokens", {}), state.fingerprint)
        history = BlendHistory.from_dict(state_dict["blend"]) if "blend" in state_dict else None
        if self.on_blend_change == "continue" and self.corpora and (not trainer or trainer.state.fn == "fit"):
            state_dict, history = self._with_new_blend(state_dict, history)
            state = DataState.from_dict(state_dict)
        super().load_state_dict(state_dict)
        if not trainer or trainer.state.fn == "fit":
            self.train_progress.history = history
        if trainer and trainer.state.fn != "fit":
            if self.corpora and all(map(self._library.is_open, self._paths("corpora"))):
                state.check_evaluation(self.fingerprint())
        elif (splits := self.splits_named("train")) and len(splits[0]) != state_dict["epoch_length"]:
            epoch, position = state.progress.place
            place = Place(*divmod(epoch * state_dict["epoch_length"] + position, len(splits[0])))
            # No global batch, so that Lightning's count within the epoch is set anew, as for another batch size.
            self.train_progress.restored = state.progress._replace(place=place, global_batch=0, finished=False)

    def _with_new_blend(self, saved: dict[str, Any], history: BlendHistory | None) -> tuple[dict[str, Any], Any]:
        """Rewrite a checkpoint's state as if its run had changed to today's blend at that point."""
        new, now, was = self._blend(), self.fingerprint(), saved["fingerprint"]
        if any(was["data"].get(name) != value for name, value in self._sample_shape().items()):
            return saved, history  # The restart refuses that.
        history = history or self._earlier_blend(was)
        blend = {"data": "corpora", "split": "documents", "split_options": "splits", "order": "mix_weights"}
        saved = saved | {"fingerprint": {part: was[part] | {name: now[part][name]} for part, name in blend.items()}}
        if history.is_like(new):
            return saved, history
        epoch, position, length = saved["epoch"], saved["position"], len(self.splits_named("train")[0])
        place = epoch * saved["epoch_length"] + position
        if length != saved["epoch_length"]:
            # Too short a rest of an epoch could not be shared among the ranks, and would be skipped.
            ends = position == saved["epoch_length"] or 0 < position > length - saved["global_batch_size"]
            epoch, position = (epoch + 1, 0) if ends else (epoch, position)
        seed = None if self.sampler == "sequential" else saved["seed"]
        history = history.changed_to(new, place, seed, epoch * length + position)
        log.warning("The blend has changed. Each corpus goes on from its own place.")
        # The caller converts the place to today's length of an epoch.
        epoch, position = (
            divmod(epoch * length + position, saved["epoch_length"])
            if length != saved["epoch_length"]
            else (epoch, position)
        )
        return saved | {"epoch": epoch, "position": position}, history

    def _blend(self, count: int | None = None, weights: Any = ...) -> BlendHistory:
        """Describe today's blend as that of a new run, or its first `count` corpora at other weights."""
        weights = self.mix_weights if weights is ... else weights
        corpora, groups, shares = [], [], []
        for number, (path, own) in enumerate(list(zip(self._paths("corpora"), self._shares(), strict=True))[:count]):
            if own[0] and (weights is None or weights[number]):
                parts = [(file, split_documents(len(file), own)[0]) for file in self._library.files(path)]
                corpora.append(Identity(str(path), self._content_of([path]), cache_key(*(part[1] for part in parts))))
                groups.append([len(samples) for samples in self._samples(parts) if len(samples)])
                shares.append(float(sum(groups[-1]) if weights is None else weights[number]))
        course = Course.first(list(map(sum, groups)), list(map(len, groups)), shares)
        return BlendHistory(tuple(corpora), course.lanes, weights is not None)

    def _earlier_blend(self, saved: Fingerprint) -> BlendHistory:
        """Work out the blend of a checkpoint that does not list it, whose corpora must be the first ones now."""
        paths = self._paths("corpora")
        for count in range(1, len(paths) + 1):
            cut = [part[1] for portion in self._portions("train", count) for part in portion.documents]
            if (saved["data"]["corpora"], saved["split"]["documents"]) == (
                self._content_of(paths[:count]),
                cache_key(*cut),
            ):
                return self._blend(count, saved["order"]["mix_weights"])
        raise DataError(
            "Cannot resume: the checkpoint is from a release that did not list its corpora. Put those first in "
            "`corpora`, in their order and with their `splits`. To drop one, give it a weight of 0."
        )

    def _keep_tokens(self, declared: dict[str, str], saved: Fingerprint) -> None:
        """Go on with a checkpoint's special tokens. Where it lists none, its run found them by their spelling."""
        library, trainer = self._library, running(self.trainer)
        if self.tokenizer is None or not (tokenizer := library.tokenizer):
            return
        changed = {name for name, _ in declared.items() ^ library.declared_tokens.items()}
        if library.given_eod is not None or self.by_sentence:
            changed.discard("eos_token")
        if not changed or any(tokenizer.find(token) is None for token in declared.values()):
            return
        paths, restarts = self._paths("corpora"), not trainer or trainer.state.fn == "fit"
        if not self.by_sentence and paths and (restarts or all(map(library.is_open, paths))):
            # Tokenised text has the end token in it, so the same digest shows that the run was given this one.
            has_text = any(library.corpus(path).texts for path in paths)
            if has_text and saved["data"].get("corpora") == self.fingerprint()["data"]["corpora"]:
                return
        was = declared.get("eos_token")
        end = tokenizer.eod_token if was is None else tokenizer.find(was)
        if self._has_loaders and not trainer:
            give = f", or give `eod_token={end}`" if changed == {"eos_token"} and end is not None else ""
            raise DataError(
                f"The checkpoint was trained with another {' and '.join(sorted(changed))} than the loaders that are "
                f"already made. Load it before making them{give}."
            )
        log.warning("Going on with the checkpoint's %s, and not the tokenizer's.", " and ".join(sorted(changed)))
        self._kept_tokens = self.tokenizer, dict(declared)
        self.apply_options()

    def apply_options(self) -> None:
        super().apply_options()
        paths = [path for name in _CORPORA for path in self._paths(name)]
        folders = self.data_root, self.is_given("data_dir"), self.cache_root / "text"
        tokens = self.tokenizer, self.as_given("vocab_size"), self.as_given("eod_token")
        kept = self._kept_tokens[1] if self._kept_tokens[0] == self.tokenizer else None
        entries = (entry for name in _CORPORA for own in self._sets(name).values() for entry in own)
        tables = {path: table for path, table in entries if table is not None}
        reading = self.text_field, self.token_dtype, tables
        self._library = Library(paths, *folders, self.by_sentence, *tokens, *reading, kept)
        self._new_blend: BlendHistory | None = None
        self._has_loaders = False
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
        paths = self._paths("corpora")
        weights: Any = [None] * len(paths) if self.mix_weights is None else self.mix_weights
        return [
            _Portion(
                corpus(path).path, weight, [(file, split_documents(len(file), shares)[place]) for file in files(path)]
            )
            for path, weight, shares in list(zip(paths, weights, self._shares(), strict=True))[:count]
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
