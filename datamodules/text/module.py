"""What the text DataModules share: they cut corpora into splits, and blend each split into one stream."""

import logging
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from datamodules.core import Split
from datamodules.errors import DataError, OptionError
from datamodules.index import Blend, Order, Place, SequentialOrder, ShuffledOrder, derive, split_documents
from datamodules.loader import DataState, Fingerprint, Passages, Recipe, running
from datamodules.storage.cache import cache_key
from datamodules.text.display import passages
from datamodules.text.library import Library
from datamodules.text.options import CUT, TextOptions
from datamodules.text.read.samples import Samples
from datamodules.text.read.sentence_table import Part
from datamodules.text.read.stream import TokenStream
from datamodules.text.read.token_file import IndexedFile
from datamodules.text.vocabulary import Role, Vocabulary

log = logging.getLogger(__name__)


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
    _kept_tokens: tuple[str | Path | None, dict[str, str] | None] = None, None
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
        return [(part.path, *documents) for part in self._portions(name) for documents in part.documents]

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
        stream = None if name == "predict" else self._stream(name, self.sample_cap(name))
        return [] if stream is None else [Split(stream, range(len(stream)), None)]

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
        files = [file for path in self._paths("corpora") for file in self._library.files(path)]
        weights = None if self.mix_weights is None else np.asarray(self.mix_weights, np.float64)
        plain = self.plain_options()
        return {
            # The length is no part of the data: `num_samples` may change.
            "data": {"length": None, "corpora": cache_key(*(file.digest for file in files)), **self._sample_shape()},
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

    def _sample_shape(self) -> dict[str, Any]:
        """Return what decides where samples begin and end."""
        return {"seq_length": int(self.seq_length)}

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if state:
            state["epoch_length"] = len(self.splits_named("train")[0])
            if declared := self._library.declared_tokens:
                state["declared_tokens"] = dict(declared)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not state_dict:
            return
        state, trainer = DataState.from_dict(state_dict), running(self.trainer)
        self._keep_tokens(state_dict.get("declared_tokens", {}), state.fingerprint)
        super().load_state_dict(state_dict)
        if trainer and trainer.state.fn != "fit":
            if self.corpora and all(map(self._library.is_open, self._paths("corpora"))):
                state.check_evaluation(self.fingerprint())
        elif (splits := self.splits_named("train")) and len(splits[0]) != state_dict["epoch_length"]:
            epoch, position = state.progress.place
            place = Place(*divmod(epoch * state_dict["epoch_length"] + position, len(splits[0])))
            # No global batch, so that Lightning's count within the epoch is set anew, as for another batch size.
            self.train_progress.restored = state.progress._replace(place=place, global_batch=0, finished=False)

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
        paths = [path for name in ("corpora", "val_corpora", "test_corpora") for path in self._paths(name)]
        folders = self.data_root, self.is_given("data_dir"), self.cache_root / "text"
        tokens = self.tokenizer, self.as_given("vocab_size"), self.as_given("eod_token")
        kept = self._kept_tokens[1] if self._kept_tokens[0] == self.tokenizer else None
        self._library = Library(paths, *folders, self.by_sentence, *tokens, kept)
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
        return [Path(path).expanduser() for path in getattr(self, option, None) or ()]

    def _portions(self, name: str) -> list[_Portion]:
        files, corpus, place = self._library.files, self._library.corpus, CUT.index(name)
        if own := self._paths(f"{name}_corpora"):
            return [
                _Portion(corpus(path).path, None, [(file, range(len(file))) for file in files(path)]) for path in own
            ]
        paths = self._paths("corpora")
        weights: Any = [None] * len(paths) if self.mix_weights is None else self.mix_weights
        return [
            _Portion(
                corpus(path).path, weight, [(file, split_documents(len(file), shares)[place]) for file in files(path)]
            )
            for path, weight, shares in zip(paths, weights, self._shares(), strict=True)
            if shares[place]
        ]

    def _stream(self, name: str, cap: int | None) -> TokenStream | None:
        count = None if self.num_samples is None else self.num_samples[CUT.index(name)]
        portions = [] if count == 0 else self._portions(name)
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
        return TokenStream(groups, weights, length, seed, advances, self.documents(name))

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


def _stream_of(split: Split) -> TokenStream:
    assert isinstance(split.source, TokenStream)
    return split.source
