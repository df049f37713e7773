"""The data state in a checkpoint: a few integers, and digests that tell whether they still mean the same."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from datamodules.core.options import Options
from datamodules.core.splitting import Split
from datamodules.errors import DataError
from datamodules.index.arrays import Indices
from datamodules.index.schedule import Place, Schedule
from datamodules.loader.trainer_progress import Mark
from datamodules.storage.digest import digest

VERSION = 1

_SPLIT_OPTIONS = "val_split test_split num_folds fold stratify split_seed classes max_samples max_batches".split()  # noqa: SIM905
_ORDER_OPTIONS = "class_weights", "sample_weights", "mix_weights"
_WAY_OUT = "To fine-tune on it instead, load only the model's weights, with `load_from_checkpoint`."

Fingerprint = dict[str, dict[str, Any]]


def fingerprint(options: Options, train: Split) -> Fingerprint:
    """Describe what a place in training refers to: the data, its train split and the kind of order."""
    source = train.source
    data = {"length": len(source), **source.fingerprint()}
    data |= {
        name: None if v is None else digest(v) for name, v in (("labels", source.labels), ("groups", source.groups))
    }
    if source.strata is not None:
        data["strata"] = digest(source.strata)
    sampler = options.sampler or ("shuffle" if source.labels is None else "stratified")
    order: dict[str, Any] = {"sampler": sampler if isinstance(sampler, str) else "a function"}
    for name in _ORDER_OPTIONS:
        weights = getattr(options, name, None)
        order[name] = None if weights is None else digest(np.asarray(weights, np.float64))
    plain = options.plain_options()
    return {
        "data": data,
        "split": {
            "indices": _digest_indices(train.indices),
            "classes": train.labels is not None and digest(train.labels),
        },
        "split_options": {name: plain.get(name) for name in _SPLIT_OPTIONS},
        "order": order,
    }


def require_version(state: Mapping[str, Any], version: int, what: str) -> None:
    """Refuse a part of a checkpoint that is in a format which this release does not read."""
    if state.get("version") != version:
        raise DataError(
            f"The checkpoint's {what} has version {state.get('version')}, and this release reads version "
            f"{version}. Upgrade datamodules."
        )


@dataclass(frozen=True)
class DataState:
    """What `state_dict` holds. It is primitives only, so it loads with `weights_only=True`."""

    seed: int
    mark: Mark
    fingerprint: Fingerprint

    def to_dict(self) -> dict[str, Any]:
        """Write the current format."""
        place, global_batch, label, finished = self.mark
        return {
            "version": VERSION,
            "seed": self.seed,
            "epoch": int(place.epoch),
            "position": int(place.position),
            "global_batch_size": int(global_batch),
            "trainer_epoch": label,
            "trainer_epoch_finished": finished,
            "fingerprint": self.fingerprint,
        }

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> "DataState":
        """Read any format up to the current one."""
        require_version(state, VERSION, "data state")
        place = Place(state["epoch"], state["position"])
        mark = Mark(place, state["global_batch_size"], state["trainer_epoch"], state["trainer_epoch_finished"])
        return cls(state["seed"], mark, state["fingerprint"])

    def check_restart(self, now: Fingerprint, schedule: Schedule, seed_option: int | None) -> None:
        """Stop if the place means other samples now, and warn of what changes otherwise."""
        if changed := self._changes(now, "data"):
            was, length = self.fingerprint["data"]["length"], now["data"]["length"]
            what = f"it had {was} samples and now has {length}" if was != length else f"in {', '.join(changed)}"
            raise DataError(f"Cannot resume: the training data differs from the checkpoint's ({what}). {_WAY_OUT}")
        if self._changes(now, "split"):
            raise DataError(
                f"Cannot resume: the split differs from the checkpoint's ({self._split_change(now)}). {_WAY_OUT}"
            )
        if changed := self._changes(now, "order"):
            raise DataError(
                f"Cannot resume: the order differs from the checkpoint's, in `{next(iter(changed))}` (its sampler was "
                f"{self.fingerprint['order']['sampler']}). {_WAY_OUT}"
            )
        if seed_option not in (None, self.seed):
            warnings.warn(
                f"`seed` is {seed_option}, but the run goes on with the checkpoint's {self.seed}.", stacklevel=2
            )
        place, global_batch = self.mark.place, self.mark.global_batch
        if global_batch != schedule.global_batch:
            warnings.warn(
                f"The global batch was {global_batch} and is now {schedule.global_batch}. Training goes on after the "
                f"{place.position} samples consumed in epoch {place.epoch}, in batches of the new size.",
                stacklevel=2,
            )
        stranded = len(schedule.order) - place.position
        if 0 < stranded < schedule.ranks and not schedule.drop_last and not self.mark.finished:
            warnings.warn(
                f"The epoch's last {stranded} samples are skipped: too few for {schedule.ranks} ranks.", stacklevel=2
            )

    def check_evaluation(self, now: Fingerprint) -> None:
        """Warn if the same data is cut differently, so that evaluation may see what the model trained on."""
        recut = self._changes(now, "split_options").keys() - {"max_samples", "max_batches"}
        if recut and not self._changes(now, "data") and self._changes(now, "split"):
            warnings.warn(
                f"The checkpoint was trained on another split of this data ({self._split_change(now)}), so it may "
                "have trained on the samples that are evaluated now. Pass the run's config.yaml, or the same options.",
                stacklevel=2,
            )

    def _changes(self, now: Fingerprint, part: str) -> dict[str, Any]:
        """Return the old values that differ. Entries that only one side has cannot be compared."""
        return {name: was for name, was in self.fingerprint[part].items() if now[part].get(name, was) != was}

    def _split_change(self, now: Fingerprint) -> str:
        changes = self._changes(now, "split_options").items()
        told = [f"`{name}` was {was} and is now {now['split_options'][name]}" for name, was in changes]
        return "; ".join(told) or "`max_batches` caps it at another batch size, or a `val` set has come or gone"


def _digest_indices(indices: Indices) -> str:
    if indices[-1] - indices[0] + 1 == len(indices):
        return f"{indices[0]}..{indices[-1]}"
    return digest(np.asarray(indices))
