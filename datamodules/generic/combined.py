"""Train on several DataModules at once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils.data import DataLoader

from datamodules.core import BaseDataModule, DeviceStep, Options, Predictions, PredictionTable, Split
from datamodules.core.target_counts import add_counts, counting
from datamodules.errors import OptionError
from datamodules.generic.combined_loader import CombinedLoader, CombinedProgress, CombinedSampler
from datamodules.generic.combined_state import CombinedKeeper, naming_part
from datamodules.generic.combined_steps import CombinedSteps
from datamodules.loader import Fingerprint, running, wrap

Result = TypeVar("Result")

_HANDED_DOWN = (
    *("data_dir", "cache_dir", "seed", "return_indices", "num_workers", "eval_num_workers", "worker_mode"),
    *("prefetch_factor", "persistent_workers", "pin_memory", "timeout", "multiprocessing_context", "worker_init_fn"),
    *("predict_on", "cache_limit", "storage_options", "rules_version"),
)
_EVALUATED = {"validate": "val", "test": "test", "predict": "predict"}


@dataclass(kw_only=True, eq=False, repr=False)
class CombinedDataModule(BaseDataModule):
    """A dict of one batch from each part at every step. Each part goes through its own epochs at its own pace."""

    modules: dict[str, BaseDataModule] | None = None
    """The parts, by name. Each has its own batch size, splits and order."""
    steps_per_epoch: int | None = None
    """Steps in an epoch. By default, those of the longest part."""

    baseline = None
    may_forecast = True  # Each part answers for itself.
    linked_to_model = ("num_classes",)
    inapplicable: ClassVar[Mapping[str, str]] = {
        option.name: "each part has its own, so set it there"
        for option in fields(Options)
        if option.name not in (*_HANDED_DOWN, "loader_wrappers", "skip_steps")
    }
    keeper_class = CombinedKeeper
    steps_class = CombinedSteps

    def __post_init__(self) -> None:
        self._parts: dict[str, BaseDataModule] = {}
        super().__post_init__()
        self.checkpoint_keeper: CombinedKeeper
        self.train_progress: CombinedProgress = CombinedProgress()

    def option_snapshot(self) -> dict[str, Any]:
        parts = self.modules.items() if isinstance(self.modules, Mapping) else ()
        return super().option_snapshot() | {"parts": {name: part.option_snapshot() for name, part in parts}}

    def apply_options(self) -> None:
        before, self._parts = self._parts, {}
        given = [option for option in _HANDED_DOWN if self.is_given(option)]
        for name, part in (self.modules or {}).items():
            taken = {o: getattr(self, o) for o in given if not part.is_given(o) and o not in part.inapplicable}
            with naming_part(name):
                self._parts[name] = (part.with_options(**taken) if taken else part).beside([*self._parts.values()])
            if self._parts[name] is not part and name in before:
                # Or a checkpoint that was loaded would be lost with the old copy.
                self._parts[name].train_progress = before[name].train_progress
                self._parts[name].checkpoint_keeper.follow(before[name].checkpoint_keeper.trained)
        super().apply_options()
        self._finish_on_device("train", [])

    def check_options(self) -> None:
        super().check_options()
        self.require_whole(1, "steps_per_epoch")
        modules = self.modules or {}
        self.require("modules", bool(modules), "a dict from names to one or more DataModules of this package")
        for name, part in modules.items():
            if isinstance(part, CombinedDataModule):
                raise OptionError(f"`modules` has a CombinedDataModule as `{name}`. List its parts here instead.")
            if part.is_given("skip_steps"):
                raise OptionError(
                    f"Part `{name}` has `skip_steps`. Give it to the CombinedDataModule, which counts them."
                )
            if "train" in part.streams():
                self.refuse("skip_steps", f"part `{name}` is an IterableDataset, which has no indices")

    @property
    def parts(self) -> dict[str, BaseDataModule]:
        """The parts as they run: each of `modules`, or a copy of it if it had to change."""
        for part in self._parts.values():
            part.trainer, part.given_ranks = self.trainer, self.given_ranks or part.given_ranks
        return self._parts

    @property
    def class_names(self) -> list[str] | None:
        """The classes, if all parts that have some agree on them."""
        named = [names for names in self._each(lambda part: part.class_names).values() if names]
        return named[0] if named and all(names == named[0] for names in named) else None

    @property
    def input_shape(self) -> None:
        """None, as each part has its own."""

    def combined_parts(self) -> dict[str, BaseDataModule]:
        return self.parts

    def runs_user_code(self) -> bool:
        return any(part.runs_user_code() for part in self.parts.values())

    def streams(self) -> set[str]:
        return {name for part in self.parts.values() for name in part.streams()}

    def has_split(self, name: str) -> bool:
        return any(self._each(lambda part: part.has_split(name)).values())

    def splits_named(self, name: str) -> list[Split]:
        """Return the parts' splits, one after the other."""
        return [split for splits in self._each(lambda part: part.splits_named(name)).values() for split in splits]

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> PredictionTable:
        """Ask the part that the split belongs to."""
        owners = self._each(lambda part: split in part.splits_named("predict"), having="predict")
        owner = next(self.parts[name] for name, owns in owners.items() if owns)
        return owner.prediction_columns(split, predictions, output)

    def loaders(self, name: str) -> list[DataLoader]:
        """Return the parts' loaders, one after the other."""
        return [loader for loaders in self._each(lambda part: part.loaders(name)).values() for loader in loaders]

    def global_batch(self, name: str) -> int:
        return sum(self._each(lambda part: part.global_batch(name), having=name).values())

    def sample_batch(self, size: int, split: str = "train", balanced: bool = False) -> dict[str, Any]:
        """Return a batch of this size from each part that has the split."""
        if not self.has_split(split):
            raise OptionError(f"No part has a {split} split to take a batch from.")
        return self._each(lambda part: part.sample_batch(size, split, balanced), having=split)

    def shard_jobs(self) -> list[Callable[[], object]]:
        return [job for jobs in self._each(lambda part: part.shard_jobs()).values() for job in jobs]

    def prepare_data(self) -> None:
        self._each(lambda part: part.prepare_data())

    def setup(self, stage: str | None = None) -> None:
        self.begin_setup(stage)
        trainer, evaluated = running(self.trainer), _EVALUATED.get(stage or "")
        if not self._each(lambda part: part.setup(stage), having=evaluated) and trainer:
            raise OptionError(f"No part of `modules` has a {evaluated} split.")

    def train_dataloader(self) -> Any:
        loaders = self._each(lambda part: part.train_dataloader())
        for name, loader in loaders.items():
            if not isinstance(loader, DataLoader):
                raise OptionError(f"Part `{name}` has no `train` data.")
        if "train" in self.streams() and counting(self):
            raise OptionError("`count_targets` cannot apply beside a part that is an IterableDataset.")
        sampler = CombinedSampler(loaders, self.steps_per_epoch, self)
        self._finish_on_device("train", [partial(_each_on_device, self.parts)])
        add_counts(self, joined := CombinedLoader(loaders, sampler), "train")
        return wrap(joined, self.loader_wrappers or (), running(self.trainer), "train")

    def fingerprint(self) -> Fingerprint:
        """Join the fingerprints of the parts that are not streams, with a part's name before each entry's."""
        joined: Fingerprint = {}
        for name, own in self._each(lambda p: {} if "train" in p.streams() else p.fingerprint(), "train").items():
            for section, entries in own.items():
                joined.setdefault(section, {}).update({f"{name}: {key}": value for key, value in entries.items()})
        return joined

    def wrapped_loaders(self, name: str) -> Iterable[Any]:
        loaders, steps = [], []
        for part, own in self._each(lambda part: (part, part.loaders(name))).values():
            wrappers = [*(part.loader_wrappers or ()), *(self.loader_wrappers or ())]
            loaders += [wrap(loader, wrappers, running(self.trainer), name) for loader in own]
            steps += [partial(_on_device, part, number) for number in range(len(own))]
        self._finish_on_device(name, steps)
        return loaders[0] if len(loaders) == 1 else loaders

    def _finish_on_device(self, name: str, steps: Sequence[DeviceStep]) -> None:
        """Lightning knows only this module's `on_after_batch_transfer`, so that must call those of the parts."""
        if any(is_overridden("on_after_batch_transfer", part) for part in self._parts.values()):
            self.device_hook.add(name, steps)
            self.device_hook.install()

    def _each(self, ask: Callable[[BaseDataModule], Result], having: str | None = None) -> dict[str, Result]:
        """Ask each part, or each that has this split."""
        answers = {}
        for name, part in self.parts.items():
            with naming_part(name):
                if having is None or part.has_split(having):
                    answers[name] = ask(part)
        return answers


def _on_device(part: BaseDataModule, dataloader_idx: int, batch: Any) -> Any:
    return part.on_after_batch_transfer(batch, dataloader_idx)


def _each_on_device(parts: Mapping[str, BaseDataModule], batch: Mapping[str, Any]) -> dict[str, Any]:
    return {name: part.on_after_batch_transfer(batch[name], 0) for name, part in parts.items()}
