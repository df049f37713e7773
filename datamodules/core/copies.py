"""Keep identical samples out of two splits: they stay together in a cut, and give way to a split that is given."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.core.remembered import REMEMBERED, is_run_data, recognised, remember
from datamodules.core.trained import FixedValues, Trained
from datamodules.core.upgrade import DEFAULT
from datamodules.errors import DataError, MissingDataError
from datamodules.index import Ints, are_in, as_array, by_first_place, pick
from datamodules.loader import NoCopies, Relatives, Source, Split
from datamodules.rows.copies import (
    Copies,
    find_copies,
    find_recordings,
    have_parts,
    is_distribution,
    is_plainly_distribution,
)
from datamodules.rows.parts import PartIdentities
from datamodules.rules import refuse
from datamodules.storage.shared import Shared

WAY_OUT = "To treat identical samples as different ones, set `group_repeats` to false."
_SAVED = "left_train"
_NONE = np.empty(0, np.int64)


class CopyRule:
    """Finds the copies among a DataModule's splits when it is first asked, and says which samples leave each.

    Args:
        option: `group_repeats`.
        fixed: Gives what a checkpoint's run did.
        sources: Opens the sources of a split's name.
        whole: Returns them as splits, less the classes that are left out.
        given: Names those of val and test that are served from their own sources, if they have any.
        cache_root: The cache.
    """

    def __init__(
        self,
        option: bool | None,
        fixed: FixedValues,
        sources: Callable[[str], list[Source]],
        whole: Callable[[str], list[Split]],
        given: Sequence[str],
        cache_root: Path,
    ) -> None:
        self._option, self._fixed, self._cache_root = option, fixed, cache_root
        self._sources, self._whole, self._given = sources, whole, given
        self._left: dict[str, list[Ints]] = {}
        self._predicts = self._is_late = self._is_distribution = False
        self._untold: list[str] = []
        self._remembered: dict[str, Any] | None = None
        self.test_leaks: list[str] = []
        """What the given test data shares with the rest. That is refused only once it is to be scored."""

    @contextmanager
    def predicting(self) -> Iterator[None]:
        """Leave the given test data whole in the block."""
        self._predicts = True
        try:
            yield
        finally:
            self._predicts = False

    def refuse_test_leaks(self) -> None:
        """Refuse those that have been found so far."""
        for message in () if self._predicts else self.test_leaks:
            refuse(message)

    def found_in(self, split: Split) -> Copies | None:
        """Return the copies in the source of a part of train, if a cut has any to keep together."""
        if not self._applies_to(split.source) or split.source.identities.are_grouped:  # type: ignore[union-attr]
            return None
        return self._within_train if self._within_train.indices.size else None

    def recordings_in(self, split: Split) -> Ints | None:
        """Number the recording of each sample of a part of train, if a cut is to keep any one's parts together."""
        if not (isinstance(own := split.source.identities, PartIdentities) and own.keeps_recordings):
            return None
        by_bytes = self._applies_to(split.source) and self._is_on()
        numbers = find_recordings([split.source], self._cache_root)[0] if by_bytes else own.files
        numbers = by_first_place(numbers[as_array(split.indices)])
        return numbers if numbers.max() + 1 < len(numbers) else None

    def sets_in(self, split: Split) -> Ints | None:
        """For each sample of a part of train, number its set of copies, or give -1. Return None if there is no set."""
        if (own := self.found_in(split)) is None:
            return None
        own = _among(own, split)
        if not (own := own.where(np.bincount(own.sets)[own.sets] > 1)).indices.size:
            return None
        sets = np.full(len(split), -1)
        sets[as_array(split.indices).searchsorted(own.indices)] = own.sets
        return sets

    def kept(self, splits: list[Split], origin: str) -> list[Split]:
        """Return splits without the samples that leave them. `origin` names their sources."""
        if not splits or (self._predicts and origin == "test") or not self._applies_to(splits[0].source):
            return splits
        if origin not in self._compared and self._compared:
            self._take_in_late()
        if origin not in self._compared:
            return splits
        if origin == "train":
            self._left[origin] = [np.array(self._left_train, np.int64)]
        elif origin not in self._left:
            left = self._leaving(origin) if len(self._compared) > 1 else [_NONE] * len(splits)
            self._left[origin] = list(map(partial(self._with_recognised, origin), splits, left))
        kept = []
        for split, own in zip(splits, self._left[origin], strict=True):
            kept.append(self._without(split, own) if own.size else split)
            if not len(kept[-1]):
                self.refuse_test_leaks()
                refuse(f"A split of the {origin} data is nothing but copies of another split. {WAY_OUT}")
                kept[-1] = split
        return kept

    def _without(self, split: Split, leaving: Ints) -> Split:
        def rest() -> Ints:
            return pick(split.indices, np.flatnonzero(~np.isin(as_array(split.indices), leaving)))

        shared = Shared(self._cache_root, "rest", len(split), split.indices, leaving)
        return replace(split, indices=shared.array(None, rest))

    def left_train(self) -> list[int]:
        """Return the samples of the training data that give way to their copies, once train has been cut."""
        return self._left["train"][0].tolist() if "train" in self._left else []

    def tell(self) -> None:
        """Count what has been left out. Under a Trainer that must wait for its checkpoint, which may change it."""
        while self._untold:
            warnings.warn(self._untold.pop(0), stacklevel=2)

    def fixed(self, train: Callable[[], Split]) -> dict[str, Any]:
        """Return what a checkpoint keeps, so that its run has the same splits whatever is given later."""
        trained = self._fixed.trained
        if trained.get("fingerprint"):
            return {name: trained.get(name) for name in (_SAVED, REMEMBERED) if trained.get(name)}
        if not ((sources := vars(self).get("_compared", {}).get("train")) and self._applies_to(sources[0])):
            return {}
        if self._remembered is None:
            may_repeat = sources[0].identities and sources[0].identities.may_be_distribution and self._copies
            forgets = may_repeat and self._is_distribution
            self._remembered = {} if forgets else {REMEMBERED: remember(train(), self._cache_root)}
        left = {"samples": len(sources[0]), "indices": self._left_train, "compared": list(self._compared)}
        return self._remembered | ({_SAVED: left} if len(self._compared) > 1 else {})

    def _with_recognised(self, name: str, split: Split, left: Ints) -> Ints:
        """Add those that the checkpoint knows it was trained on, if its training data is not at hand to tell."""
        if not (entry := self._fixed.derived("training samples that are known", self._needed_memory)):
            return left
        if not (found := np.setdiff1d(recognised(split, entry), left)).size:
            return left
        first = split.source.describe(int(found[0]))
        if not entry["are_all"] or 2 * (len(found) + len(left)) > len(split):
            raise DataError(
                f"The checkpoint was trained on {len(found):,} or more of the {len(split):,} {name} samples, such as "
                f"{first}. Give other data, or also give the training data as it was, so that those can be left out."
            )
        self._untold.append(f"{len(found):,} {name} samples are left out, as the checkpoint trained on them: {first}.")
        return np.union1d(left, found)

    def _needed_memory(self, trained: Trained) -> Any:
        entry, at_hand = trained.get(REMEMBERED, on_resume=False), self._compared.get("train")
        return None if entry and at_hand and is_run_data(at_hand[0], trained.get("fingerprint")["data"]) else entry

    def _take_in_late(self) -> None:
        """Compare anew, since a file that was absent has come. What has left train stays as it is."""
        self._is_late = True
        vars(self).setdefault("_left_train", [])
        for name in "_compared", "_copies", "_within_train", "_served":
            vars(self).pop(name, None)

    def _applies_to(self, source: Source) -> bool:
        if source.identities is None or isinstance(source.identities, NoCopies):
            return False
        is_decided = self._option is not None or self._fixed.trained.get(DEFAULT + "group_repeats") is not None
        # Else it is asked for only once there are copies, so that data without any need never be opened again.
        return self._is_on() if is_decided or self._fixed.rules_version == 1 else True

    def _is_on(self) -> bool:
        return self._fixed.default("group_repeats", self._option, lambda: True)

    @cached_property
    def _compared(self) -> dict[str, list[Source]]:
        opened = {}
        for name in "train", *self._given:
            with suppress(MissingDataError):  # Whatever needs that split raises this again.
                opened[name] = self._sources(name)
        return {name: own for name, own in opened.items() if own and all(source.identities for source in own)}

    @cached_property
    def _copies(self) -> dict[str, list[Copies]]:
        sources, may_repeat = [source for own in self._compared.values() for source in own], self._option is None
        found = [] if may_repeat and is_plainly_distribution(sources[0]) else find_copies(sources, self._cache_root)
        if not found or (may_repeat and is_distribution(sources[0], found[0])):
            self._is_distribution, found = True, [Copies(_NONE, _NONE)] * len(sources)
        if any(own.indices.size for own in found):
            self._is_on()
        return {name: [found.pop(0) for _ in own] for name, own in self._compared.items()}

    @cached_property
    def _within_train(self) -> Copies:
        """What is given must not move the cut, so where it could join samples of train, that is searched alone."""
        sources = [source for own in self._compared.values() for source in own]
        if not (have_parts(sources) or isinstance(sources[0].identities, Relatives)):
            return self._copies["train"][0]
        (own,) = find_copies(self._compared["train"], self._cache_root)
        if own.indices.size:
            self._is_on()
        return own

    @cached_property
    def _served(self) -> dict[str, list[Copies]]:
        """The same, less those of classes that are left out."""
        return {
            name: [_among(own, self._whole(name)[n]) if own.indices.size else own for n, own in enumerate(found)]
            for name, found in self._copies.items()
        }

    def _sets_of(self, *names: str) -> Ints:
        return np.concatenate([_NONE, *(own.sets for name in names for own in self._served.get(name, ()))])

    @cached_property
    def _left_train(self) -> list[int]:
        if "train" in self._compared and (known := self._compared["train"][0].left_out) is not None:
            return known.tolist()
        left = self._fixed.derived("training samples", self._leaving_train)
        if left and not self._fixed.trained.get(_SAVED):
            self._check_given(self._sets_of("train"), "val", "test")
            if not self.test_leaks:
                own = self._served["train"][0]
                self._tell("train", 0, own.where(np.isin(own.indices, left)), self._given)
        return left

    def _leaving_train(self, trained: Trained) -> list[int]:
        if "train" not in self._compared:
            return []
        if trained.get("fingerprint"):  # What has been trained on cannot leave any more.
            saved = trained.get(_SAVED)
            return saved["indices"] if saved and saved["samples"] == len(self._compared["train"][0]) else []
        if len(self._compared) < 2:
            return []
        own = self._served["train"][0]
        return own.indices[np.isin(own.sets, self._sets_of("val", "test"))].tolist()

    def _leaving(self, name: str) -> list[Ints]:
        """What leaves val or test. Val gives way to test, unless a checkpoint was validated before that was given."""
        trained = _NONE
        if "train" in self._served:
            own = self._served["train"][0]
            trained = own.sets[~np.isin(own.indices, self._left_train)]
        has_both = np.isin(self._sets_of("val"), self._sets_of("test")).any()
        is_late = has_both and (self._is_late or self._fixed.derived("test data", _lacked_test))
        others = ["val" if is_late else "test"] * (name == ("test" if is_late else "val"))
        self._check_given(taken := np.append(trained, self._sets_of(*others)), name)
        if name == "test":
            self.refuse_test_leaks()
        leaving = [own.where(np.isin(own.sets, taken)) for own in self._served[name]]
        for number, own in enumerate(leaving):
            self._tell(name, number, own, ["train", *others])
        return [own.indices for own in leaving]

    def _check_given(self, sets: Ints, *names: str) -> None:
        for name in names:
            for number, own in enumerate(self._served.get(name, ())):
                shared = own.where(np.isin(own.sets, sets))
                if shared.indices.size and 2 * len(shared.indices) > (total := len(self._whole(name)[number])):
                    others = [other for other in self._served if other != name]
                    (self.test_leaks.append if name == "test" else refuse)(
                        f"{len(shared.indices):,} of the {total:,} {name} samples are copies of "
                        f"{self._example(name, number, shared, others)}. Give data that the model does not learn "
                        f"from, or set `{name}_split` to cut it from the training data. {WAY_OUT}"
                    )

    def _tell(self, name: str, number: int, leaving: Copies, others: Sequence[str]) -> None:
        if leaving.indices.size:
            self._untold.append(
                f"{len(leaving.indices):,} {name} samples are left out, as copies of "
                f"{self._example(name, number, leaving, others)}."
            )

    def _example(self, name: str, number: int, shared: Copies, others: Sequence[str]) -> str:
        """Finish "copies of", with the first of them and its twin."""
        twins = {
            other: source.describe(int(own.indices[matches.argmax()]))
            for other in reversed(others)
            for source, own in zip(self._compared.get(other, ()), self._served.get(other, ()), strict=True)
            if (matches := own.sets == shared.sets[0]).any()
        }
        names = " or ".join(other for other in others if np.isin(self._sets_of(other), shared.sets).any())
        first = self._compared[name][number].describe(int(shared.indices[0]))
        verb = "overlaps" if any(map(have_parts, self._compared.values())) else "is the same as"
        verb = "opens like" if isinstance(self._compared[name][number].identities, Relatives) else verb
        return f"{names} samples. For one, {first} {verb} {twins.popitem()[1]}"


def _lacked_test(trained: Trained) -> bool:
    return trained.get("fingerprint") is not None and "test" not in (trained.get(_SAVED) or {}).get("compared", ())


def _among(copies: Copies, split: Split) -> Copies:
    if len(split) == len(split.source):
        return copies
    return copies.where(are_in(copies.indices, as_array(split.indices)))
