"""The base of the pretraining DataModules. It adds to their splits what a restart needs."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from datamodules.columns.tokens.tokenizers import TrainedTokenizer
from datamodules.errors import DataError
from datamodules.index import Course, Place, split_documents
from datamodules.loader import DataState, Fingerprint, running
from datamodules.storage.cache import cache_key
from datamodules.text.blend_history import BlendHistory, Identity
from datamodules.text.splits import TextSplits

log = logging.getLogger(__name__)

_BLEND = {"data": "corpora", "split": "documents", "split_options": "splits", "order": "mix_weights"}
"""What a new blend may change in each part of the fingerprint."""


class TextDataModule(TextSplits):
    """Keeps the place in the stream, each corpus's place in the blend, and the special tokens in a checkpoint."""

    def apply_options(self) -> None:
        super().apply_options()
        self._new_blend: BlendHistory | None = None
        self._has_loaders = False

    def loaders(self, name: str) -> list[DataLoader]:
        self._has_loaders = True
        return super().loaders(name)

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
            if isinstance(tokenizer := self._library.tokenizer, TrainedTokenizer):
                state["vocabulary"] = tokenizer.meaning
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not state_dict:
            return
        state, trainer = DataState.from_dict(state_dict), running(self.trainer)
        if self.tokenizer is not None and isinstance(tokenizer := self._library.tokenizer, TrainedTokenizer):
            tokenizer.require_meaning(state_dict.get("vocabulary"))
        self._keep_tokens(state_dict.get("declared_tokens", {}), state.fingerprint)
        if trainer and trainer.state.fn != "fit":
            super().load_state_dict(state_dict)
            if self.corpora is not None and all(map(self._library.is_open, self._paths("corpora"))):
                state.check_evaluation(self.fingerprint())
            return
        history = BlendHistory.from_dict(state_dict["blend"]) if "blend" in state_dict else None
        (epoch, position), saved_length = state.progress.place, state_dict["epoch_length"]
        place = reached = epoch * saved_length + position
        same_windows = self._sample_shape().items() <= state.fingerprint["data"].items()  # Or the restart is refused.
        if self.on_blend_change == "continue" and self.corpora is not None and same_windows:
            history, place = self._blend_after(history or self._earlier_blend(state.fingerprint), state, reached)
            now = self.fingerprint()
            kept = {part: state.fingerprint[part] | {name: now[part][name]} for part, name in _BLEND.items()}
            state_dict = state_dict | {"fingerprint": kept}
        moved = None
        if (splits := self.splits_named("train")) and (len(splits[0]), place) != (saved_length, reached):
            moved = Place(*divmod(place, len(splits[0])))
            state_dict = state_dict | moved._asdict()
        super().load_state_dict(state_dict)
        self.train_progress.history = history
        if moved:
            # No global batch, so that Lightning's count within the epoch is set anew, as for another batch size.
            self.train_progress.restored = state.progress._replace(place=moved, global_batch=0, finished=False)

    def _blend_after(self, history: BlendHistory, state: DataState, reached: int) -> tuple[BlendHistory, int]:
        """Change to today's blend after so many samples, and return the place in the stream at which it goes on."""
        new, rest = self._blend(), -reached % len(self.splits_named("train")[0])
        # A rest of the epoch that the ranks cannot share would be skipped, so its samples begin the next epoch.
        place = reached + rest * (rest < self.ranks.total)
        if not history.is_like(new):
            log.warning("The blend has changed. Each corpus goes on from its own place.")
        elif place == reached:
            return history, place
        seed = None if self.sampler == "sequential" else state.progress.seed
        return history.changed_to(new, reached, seed, place), place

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
