"""The one base DataModule: it joins the options, the splits and the loaders to Lightning's hooks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import platformdirs
import torch
from torch.utils.data import DataLoader

from datamodules.core.checkpoint import DataState, Fingerprint, fingerprint
from datamodules.core.options import Options
from datamodules.core.sampling import make_order, sampler_parameters
from datamodules.core.splitting import SPLITS, Split, Splitter
from datamodules.errors import DataError, OptionError
from datamodules.index.arrays import Ints, as_array
from datamodules.index.keys import derive, hashes
from datamodules.index.orders import ClassShareOrder, Order, SequentialOrder, ShuffledOrder
from datamodules.index.schedule import Place, Schedule, Ticket
from datamodules.loader.batches import Batches, Recipe
from datamodules.loader.loader import BatchLoader
from datamodules.loader.progress import Course
from datamodules.loader.ranks import Ranks, find_ranks, local_processes, running
from datamodules.loader.sampler import StepSampler, TrainSampler
from datamodules.loader.source import Source
from datamodules.loader.trainer_progress import Mark, batches_done
from datamodules.loader.workers import automatic_workers
from datamodules.loader.wrappers import wrap

_STAGES = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}


@dataclass(kw_only=True, eq=False, repr=False)
class BaseDataModule(Options):
    """Splits, orders and loads whatever `open_source` returns. Subclass it to add a data set."""

    declared_classes: ClassVar[Sequence[str] | None] = None
    """The class names, where the data set fixes them, so that they are known without opening a file."""
    published_sizes: ClassVar[tuple[int, int, int] | None] = None
    """The official train, val and test sizes of a published data set, for the `list` command."""
    baseline: ClassVar[str | None] = "datamodules.models.Classifier"
    """The class path of the model that the command line trains when there is no `--model`."""
    linked_to_model: ClassVar[tuple[str, ...]] = ("num_classes", "input_shape")
    """The attributes that the command line passes to a model whose constructor takes them."""
    most_useful_workers: ClassVar[int] = 8
    """A cap on the automatic number of workers."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._ranks: Ranks | None = None
        self._course = Course()
        self._unchecked: DataState | None = None
        self._fingerprinted: tuple[Split, Fingerprint] | None = None
        self._forget()
        if callable(self.sampler):
            sampler_parameters(self.sampler)
        if self.declared_classes is not None and self.class_weights is not None:
            self.require("class_weights", len(self.class_weights) == self.num_classes, f"{self.num_classes} numbers")
        if self.declared_classes is not None:
            _ = self.class_names  # Refuses unknown `classes` now, not at setup.

    # What a data set overrides

    def open_source(self, name: str) -> Source | list[Source] | None:
        """Return the data set's own "train", "val", "test" or "predict" data, or None if it has no such part."""
        raise NotImplementedError(f"{type(self).__name__} must define `open_source`.")

    def recipe(self, split: Split, training: bool) -> Recipe:
        """Return what makes the split's batches."""
        return Recipe(split.source, split.source_labels)

    def train_order(self, split: Split) -> Order:
        """Return the order of the train split."""
        return make_order(self, split, self.num_classes)

    def runs_user_code(self) -> bool:
        """Whether a user's Python makes part of each batch, which calls for processes."""
        return self.collate_fn is not None

    def streams(self) -> set[str]:
        """Name the splits that have no indices. The class serves those itself, in `loaders`."""
        return set()

    # What a user can ask

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, or None without labels."""
        return self._splitter.class_names

    @property
    def num_classes(self) -> int | None:
        """The number of classes, or None without labels."""
        return None if self.class_names is None else len(self.class_names)

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """The shape of one sample's input, or None if that is not a tensor."""
        for name in SPLITS:
            if self._splitter.sources(name) and (splits := self.splits_named(name)):
                sample = self._batches(splits[0], name)[0]
                inputs = sample[0] if isinstance(sample, tuple | list) else sample
                return tuple(inputs.shape) if isinstance(inputs, torch.Tensor | np.ndarray) else None
        return None

    @property
    def data_root(self) -> Path:
        """`data_dir` as a path."""
        return Path(self.data_dir).expanduser()

    @property
    def cache_root(self) -> Path:
        """The folder for whatever is derived from the data."""
        return Path(self.cache_dir).expanduser() if self.cache_dir else platformdirs.user_cache_path("datamodules")

    def splits_named(self, name: str) -> list[Split]:
        """Return the splits of this name: none, one, or several for evaluation."""
        cap = self._cap(name)
        if (name, cap) not in self._capped:
            self._capped[name, cap] = [self._splitter.cap(split, name, cap) for split in self._splitter.splits(name)]
        return self._capped[name, cap]

    def _cap(self, name: str) -> int | None:
        caps = self.max_samples, self.max_batches and self.max_batches * self.global_batch(name)
        return min((int(cap) for cap in caps if cap), default=None)

    def split_indices(self, name: str, dataloader_idx: int = 0) -> Ints:
        """Return a split's samples, ascending, as their source numbers them. An absent split has none."""
        splits = self.splits_named(name)
        return as_array(splits[dataloader_idx].indices) if splits else np.empty(0, np.int64)

    def class_counts(self, name: str, dataloader_idx: int = 0) -> Ints:
        """Return how many samples of each class a split has."""
        splits = self.splits_named(name)
        labels = splits[dataloader_idx].labels if splits else np.empty(0, np.int64)
        if labels is None or self.num_classes is None:
            raise DataError(f"The {name} data has no labels to count.")
        return np.bincount(labels, minlength=self.num_classes)

    def sample_batch(self, size: int, split: str = "train", balanced: bool = False) -> Any:
        """Return one random batch, or one with equal classes, reading nothing else.

        It is the same at every call and on every rank for one `seed`, and does not move training on.
        """
        if not (splits := self.splits_named(split)):
            raise OptionError(f"There is no {split} split to take a batch from.")
        chosen, labels = splits[0], splits[0].labels
        if size < 1 or (size > len(chosen) and not balanced):
            raise OptionError(f"`size` must be from 1 to the {len(chosen)} samples of the {split} split, not {size}.")
        order: Order = ShuffledOrder(chosen.indices)
        if balanced:
            if labels is None:
                raise OptionError(f"A `balanced` batch needs labels, and the {split} data has none.")
            order = ClassShareOrder.balanced(chosen.indices, labels, size)
        key, positions = derive(self._course.known_seed(self.seed), "sample_batch"), np.arange(size)
        return self._batches(chosen, split)[Ticket(order.arrange(key, 0)(positions), hashes(key, positions), Place())]

    def set_ranks(self, *, rank: int, num_replicas: int) -> None:
        """Name this process's data-parallel rank, for model parallelism without a Trainer."""
        self._ranks = Ranks.checked(rank, num_replicas)

    @property
    def ranks(self) -> Ranks:
        """This process's data-parallel rank, and how many there are."""
        return self._ranks or find_ranks(self.trainer)

    def global_batch(self, name: str) -> int:
        """Return the samples in one of a split's steps, on all ranks together."""
        ranks = self.ranks.total
        if name != "train" and self.eval_batch_size:
            return self.eval_batch_size * ranks
        if self.global_batch_size and self.global_batch_size < ranks:
            raise OptionError(f"`global_batch_size` is {self.global_batch_size}, too few for {ranks} ranks.")
        return self.global_batch_size or self.batch_size * ranks

    # Lightning's hooks

    def prepare_data(self) -> None:
        """Download and cache what the Trainer's stage reads, or everything. `setup` does so too if this was skipped."""
        trainer = running(self.trainer)
        for name in _STAGES[trainer.state.fn.value] if trainer and trainer.state.fn else SPLITS:
            self.has_split(name)

    def setup(self, stage: str | None = None) -> None:
        """Open and split what the stage needs, or everything. Options changed since the last call take effect."""
        if stage is not None and stage not in _STAGES:
            raise OptionError(f"`stage` must be one of {', '.join(_STAGES)} or None, not {stage!r}.")
        if self._options_seen != self._snapshot():
            self.check_options()
            self._forget()
        trainer = running(self.trainer)
        if self._begins_run(stage):
            self._course, self._unchecked = Course(), None
        if trainer:
            self._course.seed(self.seed, trainer)
        for name in _STAGES[stage] if stage else SPLITS:
            if name == "train" and stage == "fit" and not self.has_split(name):
                raise OptionError(f"{type(self).__name__} has no `train` data to fit on.")
            if not self.has_split(name) and trainer and stage != "fit":
                raise OptionError(self._lacking_split(name))

    def _begins_run(self, stage: str | None) -> bool:
        """Whether a Trainer is setting up a new run. Its checkpoint, if any, is loaded next."""
        trainer = running(self.trainer)
        return trainer is not None and stage == "fit" and batches_done(trainer) == 0

    def _lacking_split(self, name: str) -> str:
        option = "val_split" if name == "val" else "test_split"
        return f"{type(self).__name__} has no {name} split. Set `{option}`, in training too."

    def has_split(self, name: str) -> bool:
        """Whether there is a loader of this name."""
        return name in self.streams() or bool(self.splits_named(name))

    def train_dataloader(self) -> Any:
        return self._wrapped("train")

    def val_dataloader(self) -> Any:
        return self._wrapped("val")

    def test_dataloader(self) -> Any:
        return self._wrapped("test")

    def predict_dataloader(self) -> Any:
        return self._wrapped("predict")

    def state_dict(self) -> dict[str, Any]:
        """Return where training stands, or nothing before it begins."""
        saved = self._course.mark(self.trainer)
        if saved is None:
            return {}
        return DataState(*saved, self._unchecked.fingerprint if self._unchecked else self.fingerprint()).to_dict()

    def _state_at(self, schedule: Schedule, place: Place) -> dict[str, Any]:
        """Return what `state_dict` would at this place, for a part whose steps a CombinedDataModule counts."""
        own, self._course = self._course, Course()
        self._course.restore(schedule.seed, Mark(schedule.rolled_over(place), schedule.global_batch, None, False))
        try:
            return self.state_dict()
        finally:
            self._course = own

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next train loader go on from a checkpoint. Evaluation takes nothing from it."""
        if not state_dict:
            return
        state, trainer = DataState.from_dict(state_dict), running(self.trainer)
        if trainer and trainer.state.fn != "fit":
            if self._splitter.has_cut_train:
                state.check_evaluation(self.fingerprint())
            return
        self._course.restore(state.seed, state.mark)
        self._unchecked = state

    # The loaders

    def loaders(self, name: str) -> list[DataLoader]:
        """Return a new loader for each split of this name, without wrappers."""
        return [self._loader(split, name) for split in self.splits_named(name)]

    def worker_options(self, name: str) -> dict[str, Any]:
        """Return DataLoader arguments that agree with each other, with 0 workers too."""
        workers = self.num_workers if name == "train" or self.eval_num_workers is None else self.eval_num_workers
        if workers is None:
            at_most = BaseDataModule.most_useful_workers if self.runs_user_code() else self.most_useful_workers
            workers = automatic_workers(local_processes(self.trainer), at_most)
        trainer = running(self.trainer)
        on_gpu = trainer.strategy.root_device.type == "cuda" if trainer else torch.cuda.is_available()
        options = {"num_workers": workers, "pin_memory": on_gpu if self.pin_memory is None else self.pin_memory}
        of_workers = "prefetch_factor", "persistent_workers", "timeout", "multiprocessing_context", "worker_init_fn"
        return options | {option: getattr(self, option) for option in of_workers if workers}

    def seed_of(self, name: str) -> int:
        """Return the seed of a split's draws. Those of evaluation belong to the split, and do not move with `seed`."""
        return self._course.seed(self.seed, self.trainer) if name == "train" else derive(self.split_seed, "evaluation")

    def _wrapped(self, name: str) -> Iterable[Any]:
        loaders = [
            wrap(loader, self.loader_wrappers or (), running(self.trainer), name) for loader in self.loaders(name)
        ]
        return loaders[0] if len(loaders) == 1 else loaders

    def _loader(self, split: Split, name: str) -> DataLoader:
        if name == "train":
            plan = partial(self._plan, self.train_order(split), name)
            sampler: StepSampler = TrainSampler(plan, self._course, self, self.consumed_samples)
            if self._unchecked:
                self._unchecked.check_restart(self.fingerprint(), sampler.schedule, self.seed)
                self._unchecked = None
        else:
            sampler = StepSampler(partial(self._plan, SequentialOrder(split.indices), name))
        # A `worker_init_fn` is usually written for a process: in a thread, its seeding would hit the model.
        meant_for_processes = self.runs_user_code() or self.multiprocessing_context or self.worker_init_fn
        mode = self.worker_mode or ("process" if meant_for_processes else "thread")
        options = self.worker_options(name) | {"sampler": sampler, "batch_size": None, "collate_fn": self.collate_fn}
        return BatchLoader(self._batches(split, name), worker_mode=mode, **options)

    def _batches(self, split: Split, name: str) -> Batches:
        return Batches(self.recipe(split, name == "train"), split.indices, self.collate_fn, self.return_indices)

    def _plan(self, order: Order, name: str) -> Schedule:
        training, ranks = name == "train", self.ranks
        schedule = Schedule(
            order, self.global_batch(name), self.seed_of(name), *ranks, training, training and self.drop_last
        )
        if len(order) < ranks.total:
            raise DataError(
                f"The {name} split has {len(order)} samples for {ranks.total} ranks, and none is ever repeated to "
                "fill a rank. Use fewer devices or a larger split."
            )
        if len(schedule) == 0:
            raise OptionError(
                f"`drop_last` leaves no batch: {len(order)} samples do not fill one of {schedule.global_batch}."
            )
        return schedule

    def fingerprint(self) -> Fingerprint:
        """Describe the data, split and order that a checkpoint's place refers to."""
        (train,) = self.splits_named("train")
        if self._fingerprinted is None or self._fingerprinted[0] is not train:
            self._fingerprinted = train, fingerprint(self, train)
        return self._fingerprinted[1]

    def _snapshot(self) -> dict[str, Any]:
        return {option.name: id(getattr(self, option.name)) for option in fields(self)} | self.plain_options()

    def _forget(self) -> None:
        self._options_seen = self._snapshot()
        self._splitter = Splitter(self, self.open_source, self.declared_classes, self.streams())
        self._capped: dict[tuple[str, int | None], list[Split]] = {}
        self._fingerprinted = None
