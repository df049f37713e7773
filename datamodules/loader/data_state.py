"""The data state in a checkpoint: a few integers, and digests that tell whether they still mean the same samples."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from datamodules.errors import DataError, OptionError
from datamodules.index import EarlierBatches, Place, Schedule, StepRecord
from datamodules.index.stretches import RECORD_VERSION

VERSION = 1

_OPTIONAL = "class_names", "unsaved_options"
_WAY_OUT = "To fine-tune on it instead, load only the model's weights, with `load_from_checkpoint`."

Fingerprint = dict[str, dict[str, Any]]
"""Named digests and values, in the sections `data`, `split`, `split_options` and `order`."""


class SavedProgress(NamedTuple):
    """How far training has come, as a checkpoint keeps it."""

    seed: int
    place: Place
    global_batch: int
    trainer_epoch: int | None = None
    """Lightning's number for the epoch under way, which can differ from `place.epoch`. None outside a Trainer."""
    finished: bool = False
    """Whether Lightning's epoch has had all its batches, which `limit_train_batches` can make fewer than ours."""
    stepped: bool = False
    """Whether it was saved just after an optimizer step, so that `place` counts a batch that Lightning had not."""
    earlier_batches: EarlierBatches = ()
    accumulated: int | None = None
    """How many batches Lightning had counted past `place`, whose gradients no optimizer had used. None if the run
    does not accumulate."""
    maybe_accumulating: bool = False
    """Whether `place` may count such batches, so that a Trainer must work out how many."""
    record: StepRecord | None = None
    """How the run went. Older checkpoints have none."""
    consumed_samples: int = 0
    """The option of that name, at which a loaded checkpoint's run began."""

    @classmethod
    def at(cls, place: Place, schedule: Schedule) -> "SavedProgress":
        """Describe a place that no Trainer's counters belong to."""
        earlier = schedule.order.earlier_batches
        return cls(schedule.seed, schedule.rolled_over(place), schedule.global_batch, earlier_batches=earlier)

    @classmethod
    def from_state(cls, state: Mapping[str, Any], seed: int, place: Place, global_batch: int) -> "SavedProgress":
        """Add what `trainer_state` wrote."""
        in_trainer = state["trainer_epoch"], state["trainer_epoch_finished"], state.get("trainer_behind", False)
        earlier = tuple(map(tuple, state.get("earlier_batches", ())))
        accumulation = state.get("trainer_ahead"), state.get("maybe_accumulating", False)
        if steps := state.get("steps"):
            require_version(steps, RECORD_VERSION, "record of steps")
        numbers = StepRecord.from_dict(steps) if steps else None, state.get("consumed_samples", 0)
        return cls(seed, place, global_batch, *in_trainer, earlier, *accumulation, *numbers)

    def trainer_state(self) -> dict[str, Any]:
        """Return the entries of a checkpoint that tie the place to Lightning's counters."""
        state: dict[str, Any] = {"trainer_epoch": self.trainer_epoch, "trainer_epoch_finished": self.finished}
        if self.accumulated is not None:
            state["trainer_ahead"] = self.accumulated
        if self.record:
            state["steps"] = self.record.to_dict()
        if self.maybe_accumulating:
            state["maybe_accumulating"] = True
        return state | {"trainer_behind": True} if self.stepped else state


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

    progress: SavedProgress
    fingerprint: Fingerprint
    class_names: Sequence[str] = ()
    """What each of the model's outputs means. It is left out where the DataModule fixes them, or they are numbers."""
    unsaved_options: Sequence[str] = ()
    """The options, such as transforms, that were given but that a checkpoint cannot hold."""
    consumed_samples: int = 0
    """The option of that name, at which the run began."""
    advice: str = ""
    """Ends the error about other data or another order. It is not saved."""

    def to_dict(self) -> dict[str, Any]:
        """Write it, less the entries that have their defaults."""
        seed, place, global_batch, *_ = self.progress
        return {
            "version": VERSION,
            "seed": seed,
            "epoch": int(place.epoch),
            "position": int(place.position),
            "global_batch_size": int(global_batch),
            **self.progress.trainer_state(),
            **({"earlier_batches": list(map(list, earlier))} if (earlier := self.progress.earlier_batches) else {}),
            **({"consumed_samples": int(self.consumed_samples)} if self.consumed_samples else {}),
            "fingerprint": self.fingerprint,
            **{name: list(values) for name in _OPTIONAL if (values := getattr(self, name))},
        }

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> "DataState":
        """Read what `to_dict` wrote."""
        place = Place(state["epoch"], state["position"])
        progress = SavedProgress.from_state(state, state["seed"], place, state["global_batch_size"])
        optional = {name: state[name] for name in (*_OPTIONAL, "consumed_samples") if name in state}
        return cls(progress, state["fingerprint"], **optional)

    def check_start(self, consumed_samples: int, schedule: Schedule) -> None:
        """Raise if `consumed_samples` names a place other than where this run began or where it stands."""
        epoch, position = self.progress.place
        reached = epoch * schedule.epoch_samples + position
        if consumed_samples not in (0, self.consumed_samples, reached):
            raise OptionError(
                f"`consumed_samples` is {consumed_samples}, but the checkpoint goes on after {reached} samples. Set it "
                "to 0 to resume, or load only the model's weights to start at that sample."
            )

    def check_restart(self, now: Fingerprint, schedule: Schedule) -> None:
        """Raise if the saved place would mean other samples now. Warn of smaller changes."""
        way_out = f"{_WAY_OUT} {self.advice}".rstrip()
        if changed := self.changes(now, "data"):
            was, length = self.fingerprint["data"].get("length"), now["data"].get("length")
            what = f"it had {was} samples and now has {length}" if was != length else f"in {', '.join(changed)}"
            raise DataError(f"Cannot resume: the training data differs from the checkpoint's ({what}). {way_out}")
        if self.changes(now, "split"):
            raise DataError(
                f"Cannot resume: the split differs from the checkpoint's ({self._split_change(now)}). {_WAY_OUT}"
            )
        if changed := self.changes(now, "order"):
            raise DataError(
                f"Cannot resume: the order differs from the checkpoint's, in `{next(iter(changed))}` (its sampler was "
                f"{self.fingerprint['order'].get('sampler')}). {way_out}"
            )
        if lone := [
            name for part in self.fingerprint for name in sorted(now[part].keys() ^ self.fingerprint[part].keys())
        ]:
            warnings.warn(
                f"Only one of the checkpoint and the data has a digest of {', '.join(lone)}, so a change there would "
                "go unnoticed. Make sure that the training data is the same.",
                stacklevel=2,
            )
        place, global_batch = self.progress.place, self.progress.global_batch
        if global_batch != schedule.global_batch:
            warnings.warn(
                f"The global batch was {global_batch} and is now {schedule.global_batch}. Training goes on after the "
                f"{place.position} samples consumed in epoch {place.epoch}, in batches of the new size.",
                stacklevel=2,
            )
        stranded = len(schedule.order) - place.position
        if 0 < stranded < schedule.ranks * schedule.order.run and not schedule.drop_last and not self.progress.finished:
            warnings.warn(
                f"The epoch's last {stranded} samples are skipped: too few for {schedule.ranks} ranks.", stacklevel=2
            )

    def other_options(self, now: Fingerprint) -> list[str]:
        """Say how each option that cuts the data has changed."""
        changes = self.changes(now, "split_options").items()
        return [f"`{name}` was {was} and is now {now['split_options'].get(name)}" for name, was in changes]

    def changes(self, now: Fingerprint, part: str) -> dict[str, Any]:
        """Return the checkpoint's values that differ from those now.

        An entry that one side lacks cannot be compared. If each side has such entries, they are other things or
        were renamed, and count as changed. `fingerprint` leaves out those named here when they are None.
        """
        unset = dict.fromkeys(("samples_per_class", "strata", "group_by_length", "`time_zone`"))
        old, new = (unset | side[part] for side in (self.fingerprint, now))
        renamed = bool(new.keys() - old.keys())
        return {name: was for name, was in old.items() if (new[name] != was if name in new else renamed)}

    def _split_change(self, now: Fingerprint) -> str:
        told = "; ".join(self.other_options(now))
        return told or "by a new `val` set, a changed `cut_splits`, or `max_batches` at another batch size"
