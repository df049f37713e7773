"""Train on several DataModules at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, TypeVar

from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils.data import DataLoader

from datamodules.core.base import BaseDataModule
from datamodules.core.options import Options
from datamodules.core.splitting import Split
from datamodules.errors import DataError, MissingDataError, OptionError
from datamodules.generic.combined_loader import CombinedCourse, CombinedLoader, CombinedSampler
from datamodules.generic.combined_state import CombinedState
from datamodules.loader.ranks import running
from datamodules.loader.wrappers import wrap

Result = TypeVar("Result")

_HANDED_DOWN = (
    *("data_dir", "cache_dir", "seed", "return_indices", "num_workers", "eval_num_workers", "worker_mode"),
    *("prefetch_factor", "persistent_workers", "pin_memory", "timeout", "multiprocessing_context", "worker_init_fn"),
)
_EVALUATED = {"validate": "val", "test": "test", "predict": "predict"}


@dataclass(kw_only=True, eq=False, repr=False)
class CombinedDataModule(BaseDataModule):
    """A dict of one batch from each part at every step. Each part cycles through its own epochs, across these."""

    modules: dict[str, BaseDataModule] | None = None
    """The parts, by name. Each has its own batch size, splits and order."""
    steps_per_epoch: int | None = None
    """Steps in an epoch. By default, those of the longest part."""

    baseline = None
    linked_to_model = ("num_classes",)
    inapplicable: ClassVar[Mapping[str, str]] = {
        option.name: "each part has its own, so set it there"
        for option in fields(Options)
        if option.name not in (*_HANDED_DOWN, "loader_wrappers")
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self._course: CombinedCourse = CombinedCourse()
        if any(is_overridden("on_after_batch_transfer", part) for part in self.parts.values()):
            # Set only now: Lightning ignores a model's hook of this name whenever the DataModule has one.
            self.on_after_batch_transfer = self._finish_on_device  # type: ignore[method-assign]

    def check_options(self) -> None:
        super().check_options()
        self.require_whole(1, "steps_per_epoch")
        modules = self.modules if isinstance(self.modules, Mapping) else {}
        named = all(isinstance(name, str) and isinstance(part, BaseDataModule) for name, part in modules.items())
        self.require("modules", named and bool(modules), "a dict from names to one or more DataModules of this package")
        for name, part in modules.items():
            if isinstance(part, CombinedDataModule):
                raise OptionError(f"`modules` has a CombinedDataModule as `{name}`. List its parts here instead.")

    @property
    def parts(self) -> dict[str, BaseDataModule]:
        """The parts as they run: each of `modules`, or a copy of it if it takes an option from here."""
        for part in self._parts.values():
            part.trainer, part._ranks = self.trainer, self._ranks or part._ranks
        return self._parts

    @property
    def class_names(self) -> list[str] | None:
        """The classes, if all parts that have some agree on them."""
        named = [names for names in self._each(lambda part: part.class_names).values() if names]
        return named[0] if named and all(names == named[0] for names in named) else None

    @property
    def input_shape(self) -> None:
        """None, as each part has its own."""

    def runs_user_code(self) -> bool:
        return any(part.runs_user_code() for part in self.parts.values())

    def streams(self) -> set[str]:
        return {name for part in self.parts.values() for name in part.streams()}

    def has_split(self, name: str) -> bool:
        return any(self._each(lambda part: part.has_split(name)).values())

    def splits_named(self, name: str) -> list[Split]:
        """Return the parts' splits, one after the other."""
        return [split for splits in self._each(lambda part: part.splits_named(name)).values() for split in splits]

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

    def prepare_data(self) -> None:
        self._each(lambda part: part.prepare_data())

    def setup(self, stage: str | None = None) -> None:
        if self._options_seen != self._snapshot():
            self.check_options()
            self._forget()
        trainer, evaluated = running(self.trainer), _EVALUATED.get(stage or "")
        if self._begins_run(stage):
            self._course = CombinedCourse()
        if not self._each(lambda part: part.setup(stage), having=evaluated) and trainer:
            raise OptionError(f"No part of `modules` has a {evaluated} split.")

    def train_dataloader(self) -> Any:
        loaders = self._each(lambda part: part.train_dataloader())
        for name, loader in loaders.items():
            if not isinstance(loader, DataLoader):
                raise OptionError(f"Part `{name}` has no `train` data.")
        sampler = CombinedSampler(loaders, self.steps_per_epoch, self._course, self)
        return wrap(CombinedLoader(loaders, sampler), self.loader_wrappers or (), running(self.trainer), "train")

    def state_dict(self) -> dict[str, Any]:
        if (saved := self._course.mark(self.trainer)) is None:
            return {}
        mark, alignment = saved[1], self._course.alignment
        places = alignment.at(mark.place) if alignment else {}
        states = {
            name: part._state_at(alignment.schedules[name], places[name])
            if alignment and name in places
            else part.state_dict()
            for name, part in self.parts.items()
        }
        return CombinedState(mark, states).to_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not state_dict:
            return
        state, trainer = CombinedState.from_dict(state_dict), running(self.trainer)
        if not trainer or trainer.state.fn == "fit":
            state.check_restart(self.parts)
            self._course.restore(0, state.mark)
        for name, part in self.parts.items():
            with _naming(name):
                part.load_state_dict(state.parts.get(name, {}))

    def _wrapped(self, name: str) -> Iterable[Any]:
        loaders = [
            wrap(loader, [*(part.loader_wrappers or ()), *(self.loader_wrappers or ())], running(self.trainer), name)
            for part, own in self._each(lambda part: (part, part.loaders(name))).values()
            for loader in own
        ]
        return loaders[0] if len(loaders) == 1 else loaders

    def _finish_on_device(self, batch: Any, dataloader_idx: int = 0) -> Any:
        trainer = running(self.trainer)
        if not trainer or trainer.training:
            return {name: part.on_after_batch_transfer(batch[name], 0) for name, part in self.parts.items()}
        name = "predict" if trainer.predicting else "test" if trainer.testing else "val"
        owners = [
            (part, number)
            for part in self.parts.values()
            for number in range(len(part.loaders(name) if name in part.streams() else part.splits_named(name)))
        ]
        part, number = owners[dataloader_idx]
        return part.on_after_batch_transfer(batch, number)

    def _each(self, ask: Callable[[BaseDataModule], Result], having: str | None = None) -> dict[str, Result]:
        """Ask each part, or each that has this split."""
        answers = {}
        for name, part in self.parts.items():
            with _naming(name):
                if having is None or part.has_split(having):
                    answers[name] = ask(part)
        return answers

    def _forget(self) -> None:
        self._options_seen, self._parts = self._snapshot(), {}
        given = [option for option in _HANDED_DOWN if self.is_given(option)]
        for name, part in (self.modules or {}).items():
            taken = {o: getattr(self, o) for o in given if not part.is_given(o) and o not in part.inapplicable}
            with _naming(name):
                self._parts[name] = replace(part, **taken) if taken else part


@contextmanager
def _naming(part: str) -> Iterator[None]:
    try:
        yield
    except (OptionError, DataError, MissingDataError) as error:
        raise type(error)(f"Part `{part}`: {error}") from error
