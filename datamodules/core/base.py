"""The one base DataModule: it joins the options, the splits and the loaders to Lightning's hooks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch.utils.data import DataLoader

from datamodules.columns import Setting
from datamodules.core.checkpoints import CheckpointKeeper
from datamodules.core.copies import CopyRule
from datamodules.core.device import DeviceHook, choose_transfer
from datamodules.core.fingerprint import fingerprint
from datamodules.core.held import drop_held, held
from datamodules.core.labelled import LabelledRows, RowOptions
from datamodules.core.loaders import batches_of, build_loader, worker_arguments
from datamodules.core.options import Options, check_shared, check_tuner
from datamodules.core.prediction_table import Predictions, PredictionTable, default_columns, task_columns
from datamodules.core.request_count import tell_requests
from datamodules.core.sampling import cap_to_runs, make_order, sampler_parameters
from datamodules.core.saved_config import prepare_saved_config, runs_old_config
from datamodules.core.saved_options import SavedOptions
from datamodules.core.splitting import SPLITS, STAGES, Splitter, check_own_split
from datamodules.core.train_steps import TrainSteps
from datamodules.core.trained import Trained
from datamodules.core.unseen import require_unseen
from datamodules.errors import DataError, DataModuleError, MissingDataError, OptionError, RefusalError, StoreError
from datamodules.index import (
    ClassShareOrder,
    Ints,
    Order,
    Place,
    ShuffledOrder,
    Ticket,
    as_array,
    derive,
    hashes,
)
from datamodules.loader import (
    DataState,
    Fingerprint,
    Precision,
    Progress,
    Ranks,
    Recipe,
    Source,
    Split,
    TokenCounts,
    find_ranks,
    in_process_group,
    own_targets,
    running,
    wanted_precision,
    wrap,
)
from datamodules.loader.inspected import ShowsSamples
from datamodules.rows import Given, GivenPaths, PathOptions, given_path
from datamodules.rows.paths import Opened
from datamodules.rules import judged_by
from datamodules.storage.cache import default_cache
from datamodules.storage.eviction import CacheLimit, parse_size
from datamodules.storage.locations import Locations
from datamodules.storage.one_version import OneVersion
from datamodules.storage.reads import stop_waiting_when


@dataclass(kw_only=True, eq=False, repr=False)
class BaseDataModule(Options, SavedOptions):
    """Splits, orders and loads whatever `open_source` returns. Subclass it to add a data set."""

    declared_classes: ClassVar[Sequence[str] | None] = None
    """The class names, where the data set fixes them, so that they are known without opening a file."""
    published_sizes: ClassVar[tuple[int, int, int] | None] = None
    """The official train, val and test sizes of a published data set, for the `list` command."""
    baseline: ClassVar[str | None] = "datamodules.models.Classifier"
    """The class path of the model that the command line trains when there is no `--model`."""
    baseline_with: ClassVar[Mapping[str, str]] = {}
    """For an option, the class path of the model that takes the baseline's place when that option is set."""
    linked_to_model: ClassVar[tuple[str, ...]] = ("num_classes", "input_shape")
    """The attributes that the command line passes to a model whose constructor takes them."""
    most_useful_workers: ClassVar[int] = 8
    """A cap on the automatic number of workers."""
    is_inspected = False
    """The `inspect` command sets it, before any data is opened."""
    shows_step = False
    """`inspect --step` sets this in its place, since it must have the very splits and batches of a run."""
    inspected_with: ClassVar[Mapping[str, Any]] = {}
    """Options that the `inspect` command overrules."""
    restart_advice: ClassVar[str] = ""
    """What else a user can do, if a restart finds other data or another order."""
    set_by_pretrained: ClassVar[str | None] = None
    """The option that the command line sets to the model's `pretrained`, unless it is given."""

    reads_archives: ClassVar[bool] = False
    """Whether a zip or tar file in `data_dir` stands for the folder that it holds."""
    blend_options: ClassVar[tuple[str, ...]] = ()
    """The options of the training data that a restart may change. `history_class` reads what tickets then carry."""
    history_class: ClassVar[Any] = None
    keeper_class: ClassVar[type[CheckpointKeeper]] = CheckpointKeeper
    steps_class: ClassVar[type[TrainSteps]] = TrainSteps

    def __post_init__(self) -> None:
        super().__post_init__()
        self.given_ranks: Ranks | None = None
        """What `set_ranks` was told."""
        self.train_progress = Progress()
        self._stage: str | None = None
        self._last_run: dict[str, Any] = {}
        self.device_hook = DeviceHook(self)
        self.checkpoint_keeper = self.keeper_class(self)
        self.apply_options()
        self._options_seen = self.option_snapshot()
        if callable(self.sampler):
            sampler_parameters(self.sampler)
        if self.declared_classes is not None and self.class_weights is not None:
            self.require("class_weights", len(self.class_weights) == self.num_classes, f"{self.num_classes} numbers")
        if self.declared_classes is not None:
            _ = self.class_names  # Refuses unknown `classes` now, not at setup.

    # What a data set overrides

    def check_options(self) -> None:
        """Raise `OptionError` for a wrong option. A subclass extends this for its own, and calls `super()`."""
        super().check_options()
        check_shared(self)

    def open_source(self, name: str) -> Source | list[Source] | None:
        """Return the data set's own "train", "val", "test" or "predict" data, or None if it has no such part."""
        raise NotImplementedError(f"{type(self).__name__} must define `open_source`.")

    @held
    def labelled_rows(self) -> LabelledRows | None:
        """The rows that `open_source` reads, if it reads any. A checkpoint keeps their task and columns."""
        return None

    def fixed_in_training(self, has_begun: bool) -> dict[str, Any]:
        """Return what a checkpoint keeps besides the classes, by the names that `fixed_values` is asked for."""
        has_task = has_begun and isinstance(self, RowOptions)
        return self.labelled_rows.fixed() if has_task and self.labelled_rows else {}

    def check_trained(self, trained: Trained) -> None:
        """Refuse a checkpoint whose model cannot take this data, such as one that has another vocabulary."""

    def check_unseen(self, name: str, predicts: bool) -> None:
        """Refuse a "val" or "test" split that may hold samples which the loaded checkpoint was trained on."""
        require_unseen(self, name, predicts)

    def restore_progress(self, state: DataState) -> None:
        """Go on training from a checkpoint's place. Override it if that place must be converted."""
        self.train_progress.restore(state.progress, state)

    def earlier_openings(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """Return the ways to try to open the data as an earlier blend had it: more options, and a state to follow."""
        return [({}, dict(self.fixed_values.trained.values))]

    def cut_splits(self, name: str) -> list[Split]:
        """Return the "train", "val", "test" or "predict" samples: no split, one, or several for evaluation.

        By default they are cut as the options say. An override starts from `whole_splits`, and must give the same
        answer at every call and on every rank. With no "predict" split, "test" serves. Caps come afterwards.
        """
        return self._splitter.splits(name)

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

    def shown_sample(self, split: Split, sample: Any) -> Any:
        """Return what `inspect` draws for a sample. By default the source says; override it if that needs options."""
        return split.source.shown_sample(sample) if isinstance(split.source, ShowsSamples) else sample

    def source_shares(self) -> list[dict[str, Any]]:
        """Describe each source that training mixes, for `inspect`."""
        return []

    def token_counts(self, name: str, dataloader_idx: int = 0) -> TokenCounts | None:
        """Return the lengths of a split's samples for `inspect`, if the source's `counted_tokens` cannot."""
        return None

    def prediction_columns(self, split: Split, predictions: Predictions, output: Path) -> PredictionTable:
        """Turn a split's predictions into the columns of the CSV file `output`, beside which other files may go.

        The caller adds each sample's name. Unless there is one row for each sample, add the column `index`, which
        holds each row's entry of `split.indices`. The training data may be absent, so use `predicted_classes`.
        """
        if (rows := self.labelled_rows) and rows.task in ("multilabel", "regression"):
            separator = rows.tag_separator if rows.task == "multilabel" else None
            return task_columns(predictions, rows.label_names or self.predicted_classes or [], separator)
        return default_columns(predictions, self.predicted_classes if own_targets(split.source) is None else None)

    def loader_names(self, name: str) -> list[str] | None:
        """Name each of the "val" or "test" loaders, for the baselines to log their metrics under."""
        return None

    def shard_jobs(self) -> Sequence[Callable[[], object]]:
        """Return the parts of `prepare_data` that only fill the cache, for `prepare` to divide among processes."""
        return ()

    def combined_parts(self) -> Mapping[str, "BaseDataModule"]:
        """Return the DataModules that this one joins, by name. `inspect` and `bench` go through each."""
        return {}

    def worker_limit(self) -> int | None:
        """Return the most workers that a loader can use, if there is a limit. `bench` tries no more."""
        return None

    def beside(self, earlier: Sequence["BaseDataModule"]) -> "BaseDataModule":
        """Return what runs as a part of a CombinedDataModule after these parts: this one, or a changed copy."""
        return self

    def missing_split_advice(self, name: str) -> str:
        """Say how to get a val, test or predict split, for the error when there is none."""
        return f"Set `{'val' if name == 'val' else 'test'}_split`, in training too."

    def apply_options(self) -> None:
        """Drop all that was derived from the options. It runs in the constructor, in `setup` after a change, and when a
        checkpoint changes how the data is opened."""
        drop_held(self)
        named = (vars(self).get(option.name) for option in fields(self) if option.init)
        self.locations = Locations(self.storage_options, self.cache_root, named)
        """Turns the paths and URLs of options into paths to read."""
        self._one_version = OneVersion(self.cache_root)
        self._cache_limit = CacheLimit(self.cache_root, parse_size(self.cache_limit))
        self._splitter = Splitter(self, self._open_source, self.declared_classes, self.streams())
        self.fixed_values = self.checkpoint_keeper.reset(self._splitter)
        """Gives what a checkpoint's run fixed, or else what the data shows."""
        self._splitter.look_for_copies(self.fixed_values, self.cache_root)
        self._fingerprinted: tuple[Split, Fingerprint] | None = None

    def option_snapshot(self) -> dict[str, Any]:
        is_outdated = "float_precision" in vars(self) and self.float_precision != wanted_precision(self.trainer)
        return super().option_snapshot() | {"precision is outdated": is_outdated}

    def _open_source(self, name: str) -> Source | list[Source] | None:
        with self.opening():
            return self.open_source(name)

    # What those overrides can ask

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Open a split's files in the block, as `open_source` and `cut_splits` do: all in one version, and by the
        run's rules."""
        with self._one_version.opening(), judged_by(self.fixed_values.is_old_run), self.locations.naming_denials():
            yield

    def opened_sources(self, name: str) -> list[Source]:
        """Return what `open_source` gave for this name, as a list. Each source is opened only once."""
        return self._splitter.sources(name)

    def whole_splits(self, name: str) -> list[Split]:
        """Return each of those sources as one uncut split, less any classes that `classes` leaves out."""
        return self._splitter.whole(name)

    def split_to_fit_on(self) -> Split:
        """Return the train split, which must be at hand."""
        if not (splits := self.splits_named("train")):
            raise MissingDataError("This needs the training data, or a checkpoint that was trained with these options.")
        return splits[0]

    def given_paths(
        self,
        read: Callable[[Given, Opened | None], Opened],
        given: Callable[[str], Given | None] | None = None,
        predicts_elsewhere: bool = False,
    ) -> GivenPaths[Opened]:
        """Return what opens `path`, `val_path` and `test_path` with `read`. Keep it in a `held` property."""
        if given is None:
            assert isinstance(self, PathOptions)
            given = partial(given_path, self, self.locations)
        return GivenPaths(
            given=given,
            read=read,
            opening=self.opening,
            has_checkpoint=self.fixed_values.has_checkpoint,
            test_leaks=self._splitter.copies.test_leaks,
            predicts_elsewhere=predicts_elsewhere,
            cuts_folds=bool(self.num_folds),
        )

    def column_setting(self) -> Setting:
        """Return what a column needs to know of this DataModule."""
        return Setting(
            self.owner_name(),
            self.locations,
            self.cache_root,
            self.fixed_values,
            num_classes=partial(getattr, self, "num_classes"),
            precision=partial(getattr, self, "float_precision"),
            is_capped=bool(self.max_samples or self.max_batches),
            is_inspected=self.is_inspected,
            shows_step=self.shows_step,
        )

    @held
    def float_precision(self) -> Precision:
        """The precision that numbers are read in. Once it is asked for, a Trainer with another reopens the data."""
        return wanted_precision(self.trainer)

    def sample_cap(self, name: str) -> int | None:
        """Return the most samples that a split may have. The split is cut again whenever this changes."""
        caps = self.max_samples, self.max_batches and self.max_batches * self.global_batch(name)
        return min((int(cap) for cap in caps if cap), default=None)

    # What a user can ask

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class, or None without labels."""
        return self._splitter.classes.names

    @property
    def predicted_classes(self) -> list[str] | None:
        """The class that each of the model's outputs stands for: as a loaded checkpoint says, else `class_names`."""
        saved = self.fixed_values.trained.class_names
        try:
            return saved or self.class_names
        except MissingDataError:
            if saved is None:
                raise
            return None  # The checkpoint would hold the names, if its classes had any.

    @property
    def num_classes(self) -> int | None:
        """The number of classes, or None without labels."""
        return None if self.class_names is None else len(self.class_names)

    def linked_value(self, name: str, predicts: bool) -> Any:
        """Return one of `linked_to_model`. A model that `predicts` has all its checkpoint's classes, of which the data
        may have only some."""
        if predicts and (saved := self.fixed_values.trained.class_names) and name in ("num_classes", "num_outputs"):
            return len(saved)
        return attrgetter(name)(self)

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """The shape of one sample's first input, or None if that is not a tensor."""
        for name in SPLITS:
            if self._splitter.sources(name) and (splits := self.splits_named(name)):
                inputs = batches_of(self, splits[0], name)[0]
                while isinstance(inputs, tuple | list) and inputs:
                    inputs = inputs[0]
                return tuple(inputs.shape) if isinstance(inputs, torch.Tensor | np.ndarray) else None
        return None

    @property
    def data_root(self) -> Path:
        """`data_dir` as a path. For a URL, it is a stand-in with the methods by which a `Path` is read."""
        if "locations" not in vars(self):  # A subclass may ask before the options are applied.
            return Path(self.data_dir).expanduser()
        return (self.locations.folder if self.reads_archives else self.locations.path)(self.data_dir)

    @property
    def cache_root(self) -> Path:
        """The folder for whatever is derived from the data."""
        return Path(self.cache_dir).expanduser() if self.cache_dir else default_cache()

    def splits_named(self, name: str) -> list[Split]:
        """Return the splits of this name: none, one, or several for evaluation."""
        if name not in SPLITS:
            raise OptionError(f"A split's name must be one of {', '.join(SPLITS)}, not {name!r}.")
        if name == "predict" and self.predict_on == "val":
            name = "val"
        if (key := (name, self.sample_cap(name))) not in self._splitter.served:
            splits = self._checked_splits(name)
            if not (splits and name == "predict"):  # Every sample that was given to predict on gets a prediction.
                splits = self._test_to_predict_on() if name == "predict" else splits
                in_runs = name == "train" and self.samples_per_class and self.max_batches
                splits = [self._splitter.cap(split, name, self.max_samples if in_runs else key[1]) for split in splits]
                splits = [cap_to_runs(self, split, self.global_batch(name)) if in_runs else split for split in splits]
            self._splitter.served[key] = list(map(self._splitter.numbered_as_saved, splits))
            if not running(self.trainer):
                self._splitter.copies.tell()
        return self._splitter.served[key]

    def _test_to_predict_on(self) -> list[Split]:
        with self._splitter.copies.predicting():
            return self._checked_splits("test")

    def _checked_splits(self, name: str) -> list[Split]:
        with self.opening():
            splits = self.cut_splits(name)
            # A new run hears of its test data's leaks before it trains, and not after.
            begins = name == "train" and self._stage in (None, "fit") and not self.fixed_values.trained.values
            if name == "test" or begins:
                self._splitter.copies.refuse_test_leaks()
        if type(self).cut_splits is not BaseDataModule.cut_splits:
            if not isinstance(splits, list | tuple):
                raise DataError(f"`cut_splits` must return a list of splits, not {type(splits).__name__}, for {name}.")
            train = self.cut_splits("train") if splits and name != "train" and self._splitter.has_cut_train else []
            for split in splits:
                check_own_split(split, name, train)
        return splits

    def split_indices(self, name: str, dataloader_idx: int = 0) -> Ints:
        """Return a split's samples, ascending, as their source numbers them. An absent split has none."""
        splits = self.splits_named(name)
        return as_array(splits[dataloader_idx].indices) if splits else np.empty(0, np.int64)

    @property
    def copy_rule(self) -> CopyRule:
        """What keeps copies apart, for a `cut_splits` that does not call this class's."""
        return self._splitter.copies

    def left_out_copies(self) -> list[int]:
        """Return the samples of the training data that are in no split, since given val or test data has copies."""
        self.splits_named("train")
        return self._splitter.copies.left_train()

    def class_counts(self, name: str, dataloader_idx: int = 0) -> Ints:
        """Return how many samples of each class a split has."""
        splits = self.splits_named(name)
        names = self.class_names or []
        counts = splits[dataloader_idx].class_counts(names) if splits else np.zeros(len(names), np.int64)
        if counts is None or self.class_names is None:
            raise DataError(f"The {name} data has no labels to count.")
        return counts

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
        batches, positions = batches_of(self, chosen, split), np.arange(size)
        key = derive(batches.seed, "sample_batch")
        ticket = Ticket(order.arrange(key, 0)(positions), hashes(key, positions), Place(), positions, batches.seed)
        return batches.recipe.on_device(batches[ticket])

    def batch_at(self, step: int) -> Any:
        """Return this rank's training batch of that number, counted in batches from 0 over all epochs.

        It is the batch that the loader gave or will give, also before a loaded checkpoint. Training does not move on.
        """
        return self.train_steps().batch(step)

    def train_steps(self) -> TrainSteps:
        """Return the run's batches by number and by optimizer step, for many questions at the cost of one."""
        return self.steps_class(self)

    def set_ranks(self, *, rank: int, num_replicas: int) -> None:
        """Name this process's data-parallel rank, for model parallelism without a Trainer."""
        self.given_ranks = Ranks.checked(rank, num_replicas)

    @property
    def ranks(self) -> Ranks:
        """This process's data-parallel rank, and how many there are."""
        return self.given_ranks or find_ranks(self.trainer)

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
        stage = trainer.state.fn.value if trainer and trainer.state.fn else None
        self._begin_stage(stage)
        for name in STAGES[stage] if stage else SPLITS:
            self.has_split(name)
        self._cache_limit.enforce()

    def setup(self, stage: str | None = None) -> None:
        """Open and split what the stage needs, or everything. Options changed since the last call take effect."""
        self.begin_setup(stage)
        if trainer := running(self.trainer):
            self.train_progress.seed(self.seed, type(self).__name__, trainer)
        for name in STAGES[stage] if stage else SPLITS:
            if name == "train" and stage == "fit" and not self.has_split(name):
                way_out = " Give it as `path`." if "path" in self.__dataclass_fields__ else ""
                raise OptionError(f"{type(self).__name__} has no `train` data to fit on.{way_out}")
            if not self.has_split(name) and trainer and stage != "fit":
                raise self._absent_split(name)
        reads_test = stage in (None, "test") or (stage == "predict" and self.predict_on == "test")
        if reads_test and self.test_split and self.labelled_rows:
            self.labelled_rows.check_cut_test(self.plain_options().get("test_path"))
        self._cache_limit.enforce()

    def begin_setup(self, stage: str | None) -> None:
        """Do the part of `setup` that opens no data: take up changed options, and start a new run from the start."""
        if stage is not None and stage not in STAGES:
            raise OptionError(f"`stage` must be one of {', '.join(STAGES)} or None, not {stage!r}.")
        if self.rules_version is None and runs_old_config(running(self.trainer)):
            self.rules_version = 1
        prepare_saved_config(running(self.trainer))
        if self._options_seen != self.option_snapshot():
            self.check_options()
            self.apply_options()
            self._options_seen = self.option_snapshot()
            self.hparams.update(self.plain_options())
            if self._last_run and stage not in (None, "fit") and not self.fixed_values.trained.values:
                self.follow_checkpoint(self._last_run)
        check_tuner(self, self.trainer)
        self._begin_stage(stage)
        self.train_progress.update_seed(self.seed)
        choose_transfer(self)

    def teardown(self, stage: str) -> None:
        """After a fit, keep its state. If options then change, the model is judged by it as by a checkpoint."""
        if stage == "fit":
            with suppress(DataModuleError):  # The files may be gone by now.
                self._last_run = self.state_dict()

    def _begin_stage(self, stage: str | None) -> None:
        self._stage = stage
        self.checkpoint_keeper.begin_stage(stage)

    def has_split(self, name: str) -> bool:
        """Whether there is a loader of this name."""
        try:
            return name in self.streams() or bool(self.splits_named(name))
        except (MissingDataError, StoreError, OptionError) as error:
            # A Trainer loads its checkpoint only after `setup`, and that may stand in for the training data, or be of
            # an old run. If it does not help, the same error is raised when the loader is made.
            may_be_old = isinstance(error, RefusalError) and running(self.trainer)
            may_stand_in = self._is_evaluated(name) and isinstance(self, PathOptions)
            if (may_be_old or may_stand_in) and not self.fixed_values.has_checkpoint():
                return True
            raise

    def _is_evaluated(self, name: str) -> bool:
        """Whether a Trainer is validating, testing or predicting on this split."""
        trainer = running(self.trainer)
        stage = trainer.state.fn.value if trainer and trainer.state.fn else "fit"
        return stage != "fit" and name in STAGES[stage]

    def _absent_split(self, name: str) -> OptionError:
        name = "val" if name == "predict" and self.predict_on == "val" else name
        return OptionError(f"{type(self).__name__} has no {name} split. {self.missing_split_advice(name)}")

    def train_dataloader(self) -> Any:
        return self.wrapped_loaders("train")

    def val_dataloader(self) -> Any:
        return self.wrapped_loaders("val")

    def test_dataloader(self) -> Any:
        return self.wrapped_loaders("test")

    def predict_dataloader(self) -> Any:
        return self.wrapped_loaders("predict")

    def state_dict(self) -> dict[str, Any]:
        """Return where training stands, and what it has fixed."""
        state = self.checkpoint_keeper.state()
        return state | self._splitter.copies.fixed(self._samples_trained_on) if "epoch" in state else state

    def _samples_trained_on(self) -> Split:
        """Return the train split, or if it is made into something else, such as packed rows, what that is made of."""
        train = self.split_to_fit_on()
        return train if train.source.identities else self._splitter.splits("train")[0]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take what a checkpoint's run fixed. Train loaders go on from its place, those already made too."""
        if state_dict:
            self.checkpoint_keeper.load(state_dict)

    def follow_checkpoint(self, state_dict: dict[str, Any]) -> None:
        """Read the data as a checkpoint's model needs it, until training begins. `load_state_dict` does this too."""
        self.checkpoint_keeper.load_for_evaluation(state_dict)

    # The loaders

    def loaders(self, name: str) -> list[DataLoader]:
        """Return a new loader for each split of this name, without wrappers."""
        if name == "train":
            self.checkpoint_keeper.follow(self.fixed_values.trained.without("class_names"))
        self.checkpoint_keeper.before_loaders(name)
        loaders = [build_loader(self, split, name) for split in self.splits_named(name)]
        self._splitter.copies.tell()
        if name == "train" and loaders and (trainer := running(self.trainer)):
            stop_waiting_when(trainer, lambda own: bool(running(own) and own.received_sigterm))
            if loaders[0].dataset.recipe.reads_remotely:  # Now, so that a checkpoint can be saved during an outage.
                self._splitter.copies.fixed(self._samples_trained_on)
            tell_requests(self, loaders[0])
        recipes = [loader.dataset.recipe for loader in loaders]
        self.device_hook.add(name, [recipe.on_device if recipe.uses_device else None for recipe in recipes])
        return [*loaders]

    def worker_options(self, name: str) -> dict[str, Any]:
        """Return DataLoader arguments that agree with each other, with 0 workers too."""
        most_workers = BaseDataModule.most_useful_workers if self.runs_user_code() else self.most_useful_workers
        return worker_arguments(self, self.trainer, name, most_workers)

    def seed_of(self, name: str) -> int:
        """Return the seed of a split's draws. That of evaluation comes from `split_seed`, and not from `seed`."""
        if name != "train":
            return derive(self.split_seed, "evaluation")
        return self.train_progress.seed(self.seed, type(self).__name__, None if in_process_group() else self.trainer)

    def wrapped_loaders(self, name: str) -> Iterable[Any]:
        """Return what Lightning's hook for this split does: one loader in its wrappers, or a list of them."""
        trainer = running(self.trainer)
        loaders = [wrap(loader, self.loader_wrappers or (), trainer, name) for loader in self.loaders(name)]
        if not loaders and self._is_evaluated(name):
            raise self._absent_split(name)
        return loaders[0] if len(loaders) == 1 else loaders

    def fingerprint(self) -> Fingerprint:
        """Describe the data, split and order, for a restart to compare with those of its checkpoint."""
        (train,) = self.splits_named("train")
        if self._fingerprinted is None or self._fingerprinted[0] is not train:
            self._fingerprinted = train, fingerprint(self, train)
        return self._fingerprinted[1]
