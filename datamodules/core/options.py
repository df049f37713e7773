"""The options of every DataModule, each declared once with its help text."""

import multiprocessing
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from multiprocessing.context import BaseContext
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from torch.utils.data import DataLoader

from datamodules.checks import is_number, is_whole
from datamodules.core.saved_options import SavedOptions
from datamodules.errors import OptionError
from datamodules.loader import LoaderWrapper, running
from datamodules.storage.eviction import parse_size
from datamodules.storage.urls import parse_url

SamplerName = Literal["stratified", "shuffle", "balanced", "weighted", "sequential"]
WorkerMode = Literal["thread", "process"]

_NEVER_MISSED = {
    *("train", "val", "test", "predict", "arrays", "graphs"),  # Other data may well take their place.
    *("path", "val_path", "test_path"),
    *("multiprocessing_context", "worker_init_fn", "loader_wrappers", "storage_options"),
}
_FOR_TRAINING = "train_transform", "sampler", "sample_weights", "class_weights", "mix_weights", "labels", "groups"


@dataclass(kw_only=True, eq=False, repr=False)
class Options(SavedOptions):
    """Holds the options as the user gave them, and refuses wrong ones."""

    data_dir: str | Path = "data"
    """The folder of the data, laid out as torchvision's `root`. It may be read-only, or a URL."""
    cache_dir: str | Path | None = None
    """The folder for whatever is derived from the data. By default, `datamodules` in the user's cache folder."""
    cache_limit: int | str | None = None
    """The most that `cache_dir` may hold, in bytes or as in `50GB`. What was used longest ago goes first, and never
    what is in use. By default, there is no limit."""
    # As a Mapping, it also makes OmegaConf give up on a DataModule among a model's hyperparameters in the way that
    # Lightning expects, before it fails on `sampler` in a way that ends the run.
    storage_options: Mapping[str, Any] | None = None
    """Settings of the store that URLs lead to, such as `endpoint_url`, `key`, `secret` or `anon`. They are never saved
    or logged."""

    batch_size: int = 128
    """Samples in a batch on each device."""
    eval_batch_size: int | None = None
    """Samples in a validation, test or prediction batch on each device. By default, as in training."""
    global_batch_size: int | None = None
    """Samples in a step on all devices together, divided among them. It replaces `batch_size`."""

    val_split: int | float | None = None
    """A count or a fraction of the training data to validate on; 0 for no validation. By default, the official
    validation split, else 0.1."""
    test_split: int | float | None = None
    """A count or a fraction of the training data to test on; 0 for no test. By default, the official test split,
    if there is one."""
    num_folds: int | None = None
    """Cut the training data into this many folds, and validate on one of them in place of `val_split`."""
    fold: int = 0
    """The fold to validate on, counted from 0."""
    stratify: bool = True
    """Keep the class shares in every split, fold and cap."""
    split_seed: int = 0
    """Chooses the splits. They depend on nothing else but the data."""
    predict_on: Literal["test", "val"] = "test"
    """What `predict` reads: `test` is the data given to predict on, or else the test split; `val` is the val split."""

    seed: int | None = None
    """Chooses the order and the augmentation; rank 0's value holds for all ranks. By default, Lightning's global
    seed, else 0."""
    sampler: SamplerName | Callable[..., Any] | None = None
    """The training order: `stratified` (the default with labels), `shuffle` (the default without), `balanced`,
    `weighted`, `sequential`, or a function that returns an epoch's sample indices, given those of `indices`,
    `labels`, `epoch` and `seed` that it names as parameters."""
    class_weights: list[float] | None = None
    """For the `weighted` sampler: each class's share of every batch, in any scale."""
    sample_weights: list[float] | None = None
    """For the `weighted` sampler: a weight for each sample of the training data, before it is split."""
    samples_per_class: int | None = None
    """Make each training batch from groups of this many samples of one class, with as many different classes as
    possible, for metric learning. The batch size must be a multiple of it."""
    shuffle_window: int | None = None
    """For data that is read in blocks, as Parquet's images and chunked cubes are: mix about this many training samples
    at a time, so that each block is read once an epoch. By default, all are mixed."""

    classes: list[int | str] | None = None
    """Keep only these classes, given by number or name, and renumber them from 0 in this order."""
    max_samples: int | None = None
    """Cap each split at this many samples, the same in every epoch. Data given only to predict on stays whole."""
    max_batches: int | None = None
    """Cap each split at the samples that fill this many steps."""
    drop_last: bool = False
    """Drop the samples that do not fill a last training step. Evaluation never drops any."""
    return_indices: bool = False
    """Add the samples' indices to each batch: last in a tuple, or under `sample_index` in a mapping."""
    consumed_samples: int = 0
    """Start training after this many samples, counted over all ranks and epochs. A checkpoint brings its own place."""

    num_workers: int | None = None
    """Workers that make batches ahead of time, on each device. By default, chosen from the usable cores, and 0
    under a debugger."""
    eval_num_workers: int | None = None
    """Workers for validation, test and prediction. By default, as in training."""
    worker_mode: WorkerMode | None = None
    """Whether workers are threads or processes. By default, threads for built-in work and processes for a
    user's Python."""
    prefetch_factor: int | None = None
    """Batches that each worker makes ahead. By default, 2."""
    persistent_workers: bool = True
    """Keep worker processes from one epoch to the next."""
    pin_memory: bool | None = None
    """Put batches in page-locked memory, for faster copies to a GPU. By default, under a Trainer on a GPU, and
    elsewhere once the process has started CUDA. `true` starts CUDA itself."""
    timeout: float = 0
    """Seconds to wait for a worker's batch before failing; 0 for no limit."""
    multiprocessing_context: str | BaseContext | None = None
    """How worker processes start: `fork`, `forkserver` or `spawn`. By default, as torch's do."""
    collate_fn: Callable[..., Any] | None = None
    """A function that turns a list of samples into a batch. Built-in sources then run several times slower."""
    worker_init_fn: Callable[[int], Any] | None = None
    """A function that each worker calls with its number when it starts."""
    loader_wrappers: list[Callable[[DataLoader], LoaderWrapper]] | None = None
    """Wrappers to put around each loader, the first innermost, such as `datamodules.TimedLoader`."""

    may_have_blocks: ClassVar[bool] = False
    """Whether `shuffle_window` can be given."""

    def check_options(self) -> None:
        """Raise `OptionError` for a wrong option. A subclass extends this for its own, and calls `super()`."""
        super().check_options()
        self.require("data_dir", isinstance(self.data_dir, str | Path), "a path")
        self.require("cache_dir", isinstance(self.cache_dir, str | Path | None), "a path")
        self._check_storage()
        self.require_whole(1, "batch_size", "eval_batch_size", "global_batch_size", "max_samples", "max_batches")
        self.require_whole(0, "fold", "split_seed", "seed", "consumed_samples")
        self.require("predict_on", self.predict_on in ("test", "val"), "test or val")
        self._check_splits()
        self._check_sampler()
        self._check_samples_per_class()
        self._check_workers()

    def unsaved_options(self) -> list[str]:
        """Name the given options that shape the batches but that a checkpoint cannot hold, such as transforms."""
        saved = self.plain_options().keys() | _NEVER_MISSED
        return [option.name for option in fields(self) if option.name not in saved and self.is_given(option.name)]

    def warn_of_absent_options(self, names: Sequence[str], evaluates: bool) -> None:
        """Warn if a checkpoint was trained with some of these options, and they are not given now."""
        needed = [option.name for option in fields(self) if not (evaluates and option.name in _FOR_TRAINING)]
        if absent := [f"`{name}`" for name in names if name in needed and not self.is_given(name)]:
            warnings.warn(
                f"The checkpoint was trained with {', '.join(absent)}, which it cannot hold, so the batches now "
                "differ. Give the same again, to `load_from_checkpoint` too, or pass the run's config.yaml.",
                stacklevel=2,
            )

    def check_tuner(self) -> None:
        """Refuse Lightning's search for a batch size that has no effect, which would report sizes that never ran."""
        if not (trainer := running(self.trainer)):
            return
        ranked = ["global_batch_size", "batch_size"]
        if trainer.state.fn != "fit":
            ranked.insert(0, "eval_batch_size")
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            name = getattr(callback, "_batch_arg_name", "")
            if name in self.inapplicable:
                raise OptionError(
                    f"The Tuner cannot scale `{name}` of {type(self).__name__}: {self.inapplicable[name]}."
                )
            ruling = next(option for option in ranked if option == name or getattr(self, option))
            if name in ranked and ruling != name:
                raise OptionError(
                    f"The Tuner scales `{name}`, which has no effect while `{ruling}` is set. Give it "
                    f"`batch_arg_name='{ruling}'`."
                )

    def _check_storage(self) -> None:
        self.require("cache_dir", parse_url(self.cache_dir) is None, "a local folder")
        limit = self.cache_limit is None or bool(parse_size(self.cache_limit))
        self.require("cache_limit", limit, "a number of bytes, or a size such as 50GB")
        if not isinstance(self.storage_options, Mapping | None):  # The value may be a secret.
            raise OptionError(f"`storage_options` must be a dict, not a {type(self.storage_options).__name__}.")
        self.require_whole(1, "shuffle_window")
        if not self.may_have_blocks:
            self.refuse("shuffle_window", "its samples are read one by one, so mixing all of them costs nothing")
        if self.sampler not in (None, "shuffle") or self.samples_per_class:
            self.refuse("shuffle_window", "it sets the order itself, and so does `sampler` or `samples_per_class`")

    def _check_splits(self) -> None:
        fractions = 0.0
        for name in "val_split", "test_split":
            size = getattr(self, name)
            fraction = is_number(size) and 0 <= size < 1
            self.require(
                name, size is None or fraction or (is_whole(size) and size > 0), "a fraction under 1 or a count"
            )
            fractions += size if fraction else 0
        self.require("test_split", fractions < 1, "under 1 when added to `val_split`")
        self.require_whole(2, "num_folds")
        if self.num_folds is None:
            self.refuse("fold", "`num_folds` is not set")
        else:
            self.require("fold", self.fold < self.num_folds, f"from 0 to {self.num_folds - 1}")
            self.refuse("val_split", "with `num_folds`, a fold is the validation split")
        if self.classes is not None:
            listed = isinstance(self.classes, Sequence | np.ndarray) and not isinstance(self.classes, str)
            holds = listed and len(self.classes) > 0 and all(isinstance(c, str) or is_whole(c) for c in self.classes)
            self.require("classes", holds, "a list of class numbers or names")

    def _check_sampler(self) -> None:
        names = get_args(SamplerName)
        known = (
            self.sampler is None or callable(self.sampler) or (isinstance(self.sampler, str) and self.sampler in names)
        )
        self.require("sampler", known, f"one of {', '.join(names)}, or a function")
        self.require_weights("class_weights", "sample_weights")
        if self.sampler != "weighted":
            for name in "class_weights", "sample_weights":
                self.refuse(name, "`sampler` is not `weighted`")
        elif (self.class_weights is None) == (self.sample_weights is None):
            raise OptionError("The `weighted` sampler needs either `class_weights` or `sample_weights`.")

    def _check_samples_per_class(self) -> None:
        self.require_whole(1, "samples_per_class")
        if (run := self.samples_per_class) is None:
            return
        if self.sampler not in (None, "stratified", "shuffle"):
            self.refuse("samples_per_class", "it sets the order itself, and so does this `sampler`. Give only one")
        for name in "global_batch_size" if self.global_batch_size else "batch_size", "consumed_samples":
            self.require(name, getattr(self, name) % run == 0, f"a multiple of `samples_per_class`, which is {run}")

    def _check_workers(self) -> None:
        self.require_whole(0, "num_workers", "eval_num_workers")
        self.require_whole(1, "prefetch_factor")
        self.require("worker_mode", self.worker_mode in (None, *get_args(WorkerMode)), "thread or process")
        self.require("timeout", is_number(self.timeout) and self.timeout >= 0, "0 or more seconds")
        context, methods = self.multiprocessing_context, multiprocessing.get_all_start_methods()
        known = isinstance(context, BaseContext | None) or context in methods
        self.require("multiprocessing_context", known, f"one of {', '.join(methods)}")
        self.require_callable("collate_fn", "worker_init_fn")
        wrappers = self.loader_wrappers
        listed = wrappers is None or (isinstance(wrappers, list | tuple) and all(map(callable, wrappers)))
        self.require("loader_wrappers", listed, "a list of wrapper classes, or of functions that wrap a loader")
