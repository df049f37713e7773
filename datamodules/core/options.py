"""The options of every DataModule, each declared once with its help text, and their checks."""

import multiprocessing
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from pathlib import Path
from typing import Any, ClassVar, Literal

from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from datamodules.checks import Checked, declared, is_whole
from datamodules.core.split_dates import SPLIT_OPTIONS, check_split_dates
from datamodules.errors import OptionError
from datamodules.loader import LoaderWrapper, Split, running
from datamodules.storage.eviction import parse_size
from datamodules.storage.urls import parse_url

SamplerName = Literal["stratified", "shuffle", "balanced", "weighted", "sequential"]
WorkerMode = Literal["thread", "process"]
SplitSize = int | float | Literal[0] | None
"""Without the 0, `typing` may hand the parser another library's union with `float` first, which reads 21 as 21.0."""


@dataclass(kw_only=True, eq=False, repr=False)
class Options(Checked):
    """The options of every DataModule. `check_shared` refuses wrong ones."""

    data_dir: str | Path = "data"
    """The folder of the data, laid out as torchvision's `root`. It may be read-only, or a URL."""
    cache_dir: str | Path | None = declared(None, changes_results=False)
    """The folder for whatever is derived from the data. By default, `datamodules` in the user's cache folder."""
    cache_limit: int | str | None = declared(None, own_check=True, changes_results=False)
    """The most that `cache_dir` may hold, in bytes or as in `50GB`. What was used longest ago goes first, and never
    what is in use. By default, there is no limit."""
    # As a Mapping, it also makes OmegaConf give up on a DataModule among a model's hyperparameters in the way that
    # Lightning expects, before it fails on `sampler` in a way that ends the run.
    storage_options: Mapping[str, Any] | None = declared(None, own_check=True, missed="never", changes_results=False)
    """Settings of the store that URLs lead to, such as `endpoint_url`, `key`, `secret` or `anon`. They are never saved
    or logged."""

    batch_size: int = declared(128, replaces=("global_batch_size",))
    """Samples in a batch on each device."""
    eval_batch_size: int | None = None
    """Samples in a validation, test or prediction batch on each device. By default, as in training."""
    global_batch_size: int | None = None
    """Samples in a step on all devices together, divided among them. It replaces `batch_size`."""

    val_split: SplitSize | str = declared(None, replaces=("num_folds", "fold"))
    """A count or a fraction of the training data to validate on; 0 for no validation. For tables and arrays in time, it
    may be the date at which validation starts. By default, the official validation split, else 0.1."""
    test_split: SplitSize | str = None
    """A count or a fraction of the training data to test on, or likewise a date; 0 for no test. By default, the
    official test split, if there is one."""
    num_folds: int | None = declared(None, replaces=("val_split",))
    """Cut the training data into this many folds, and validate on one of them in place of `val_split`."""
    fold: int = 0
    """The fold to validate on, counted from 0."""
    stratify: bool = True
    """Keep the class shares in every split, fold and cap."""
    split_seed: int = 0
    """Chooses the splits. They depend on nothing else but the data."""
    group_repeats: bool | None = None
    """Keep identical samples in one split, and take the copies of a given val or test split out of train. By default,
    true, but not for a table or array of which under half of the rows are distinct."""
    rules_version: Literal[1, 2] | None = None
    """Leave this unset. A checkpoint, saved config or `crossval` folder from before 0.3.0 sets it to 1, which keeps the
    defaults, split and order of its run, and turns the refusals that came later into warnings."""
    predict_on: Literal["test", "val", "future"] = "test"
    """What `predict` reads: `test` is the data given to predict on, or else the test split; `val` is the val split.
    With `horizon`, `future` is a window past the last label of each series in `test_path`, or else in `path`."""

    seed: int | None = None
    """Chooses the order and the augmentation; rank 0's value holds for all ranks. By default, Lightning's global
    seed, else 0."""
    sampler: SamplerName | Callable[..., Any] | None = declared(
        None, missed="in training", replaces=("class_weights", "sample_weights")
    )
    """The training order: `stratified` (the default with labels), `shuffle` (the default without), `balanced`,
    `weighted`, `sequential`, or a function that returns an epoch's sample indices, given those of `indices`,
    `labels`, `epoch` and `seed` that it names as parameters."""
    class_weights: list[float] | None = declared(None, missed="in training")
    """For the `weighted` sampler: each class's share of every batch, in any scale."""
    sample_weights: list[float] | None = declared(None, missed="in training")
    """For the `weighted` sampler: a weight for each sample of the training data, before it is split."""
    samples_per_class: int | None = None
    """Make each training batch from groups of this many samples of one class, with as many different classes as
    possible, for metric learning. The batch size must be a multiple of it."""
    shuffle_window: int | None = None
    """For tar shards, archives, Parquet's images and chunked cubes: mix about this many training samples at a time, so
    that neighbours are read together, in few requests. By default, all are mixed."""
    group_by_length: bool = False
    """For sounds, texts and a Dataset with `lengths`: fill each training step with samples of similar length, so that
    little is padded and all ranks do equal work. The steps stay shuffled."""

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
    skip_steps: list[int] | None = declared(None, own_check=True, missed="never")
    """Leave out these training batches, numbered from 0 over all epochs; the others stay as they are. Under
    accumulation, their whole optimizer steps go. It can be added at a restart, and the checkpoint keeps it."""

    num_workers: int | None = declared(None, changes_results=False)
    """Workers that make batches ahead of time, on each device. By default, chosen from the usable cores, and 0
    under a debugger."""
    eval_num_workers: int | None = declared(None, changes_results=False)
    """Workers for validation, test and prediction. By default, as in training."""
    worker_mode: WorkerMode | None = declared(None, changes_results=False)
    """Whether workers are threads or processes. By default, threads for built-in work and processes for a
    user's Python."""
    prefetch_factor: int | None = declared(None, changes_results=False)
    """Batches that each worker makes ahead. By default, 2."""
    persistent_workers: bool = declared(True, changes_results=False)
    """Keep worker processes from one epoch to the next."""
    pin_memory: bool | None = declared(None, changes_results=False)
    """Put batches in page-locked memory, for faster copies to a GPU. By default, under a Trainer on a GPU, and
    elsewhere once the process has started CUDA. `true` starts CUDA itself."""
    timeout: float = declared(0, changes_results=False)
    """Seconds to wait for a worker's batch before failing; 0 for no limit."""
    multiprocessing_context: str | BaseContext | None = declared(None, missed="never")
    """How worker processes start: `fork`, `forkserver` or `spawn`. By default, as torch's do."""
    collate_fn: Callable[..., Any] | None = None
    """A function that turns a list of samples into a batch. Built-in sources then run several times slower."""
    worker_init_fn: Callable[[int], Any] | None = declared(None, missed="never")
    """A function that each worker calls with its number when it starts."""
    loader_wrappers: list[Callable[[DataLoader], LoaderWrapper]] | None = declared(None, missed="never")
    """Wrappers to put around each loader, the first innermost, such as `datamodules.TimedLoader`."""

    may_have_blocks: ClassVar[bool] = False
    """Whether `shuffle_window` can be given."""
    may_have_dates: ClassVar[bool] = False
    """Whether `val_split` and `test_split` can be dates. `size_of_split` must then count what follows them."""
    may_forecast: ClassVar[bool] = False
    """Whether `predict_on` can be future."""
    may_have_lengths: ClassVar[bool] = False
    """Whether `group_by_length` can be given. It goes by the train source's `sample_lengths`."""

    def size_of_split(self, option: str, size: Any, rest: Split) -> int | float:
        """Return the count or the fraction that `val_split` or `test_split` takes from the samples that are left."""
        return size

    def found_group_by_length(self) -> bool:
        """Where grouping is the default, return whether the other options leave the order to it."""
        return self.sampler in (None, "shuffle", "stratified") and not (self.shuffle_window or self.samples_per_class)


def check_shared(options: Options) -> None:
    """Refuse a value that is out of range, and options that clash."""
    options.require_whole(1, "batch_size", "eval_batch_size", "global_batch_size", "max_samples", "max_batches")
    options.require_whole(0, "fold", "split_seed", "seed", "consumed_samples")
    steps = () if options.skip_steps is None else options.skip_steps
    are_numbers = isinstance(steps, Collection) and all(is_whole(step) and step >= 0 for step in steps)
    options.require("skip_steps", are_numbers, "a list of batch numbers from 0 up, such as [1234]")
    has_future = options.may_forecast or options.predict_on != "future"
    options.require("predict_on", has_future, "test or val, since only tables and arrays with `horizon` have a future")
    _check_storage(options)
    _check_splits(options)
    _check_order(options)
    _check_lengths(options)
    _check_workers(options)


def check_tuner(options: Options, trainer: Trainer | None) -> None:
    """Refuse Lightning's search for a batch size that has no effect, which would report sizes that never ran."""
    if not (trainer := running(trainer)):
        return
    ranked = ["global_batch_size", "batch_size"]
    if trainer.state.fn != "fit":
        ranked.insert(0, "eval_batch_size")
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        name = getattr(callback, "_batch_arg_name", "")
        if name in options.inapplicable:
            raise OptionError(
                f"The Tuner cannot scale `{name}` of {options.owner_name()}: {options.inapplicable[name]}."
            )
        ruling = next(option for option in ranked if option == name or getattr(options, option))
        if name in ranked and ruling != name:
            raise OptionError(
                f"The Tuner scales `{name}`, which has no effect while `{ruling}` is set. Give it "
                f"`batch_arg_name='{ruling}'`."
            )


def _check_storage(options: Options) -> None:
    options.require("cache_dir", parse_url(options.cache_dir) is None, "a local folder")
    limit = options.cache_limit is None or bool(parse_size(options.cache_limit))
    options.require("cache_limit", limit, "a number of bytes, or a size such as 50GB")
    if not isinstance(options.storage_options, Mapping | None):  # The value may be a secret.
        raise OptionError(f"`storage_options` must be a dict, not a {type(options.storage_options).__name__}.")


def _check_splits(options: Options) -> None:
    check_split_dates(options, options.may_have_dates)
    sizes = {name: size or 0 for name in SPLIT_OPTIONS if not isinstance(size := getattr(options, name), str)}
    for name, size in sizes.items():
        options.require(name, 0 <= size < 1 or (is_whole(size) and size > 0), "a fraction under 1 or a count")
    fractions = sum(size for size in sizes.values() if size < 1)
    options.require("test_split", fractions < 1, "under 1 when added to `val_split`")
    options.require_whole(2, "num_folds")
    if options.num_folds is None:
        options.refuse("fold", "`num_folds` is not set")
    else:
        options.require("fold", options.fold < options.num_folds, f"from 0 to {options.num_folds - 1}")
        options.refuse("val_split", "with `num_folds`, a fold is the validation split")
    options.require("classes", options.classes is None or len(options.classes) > 0, "a list of class numbers or names")


def _check_order(options: Options) -> None:
    options.require_whole(1, "shuffle_window", "samples_per_class")
    if not options.may_have_blocks:
        options.refuse("shuffle_window", "its samples are read one by one, so mixing all of them costs nothing")
    if options.sampler not in (None, "shuffle") or options.samples_per_class:
        options.refuse("shuffle_window", "it sets the order itself, and so does `sampler` or `samples_per_class`")
    options.require_weights("class_weights", "sample_weights")
    if options.sampler != "weighted":
        for name in "class_weights", "sample_weights":
            options.refuse(name, "`sampler` is not `weighted`")
    elif (options.class_weights is None) == (options.sample_weights is None):
        raise OptionError("The `weighted` sampler needs either `class_weights` or `sample_weights`.")
    if (run := options.samples_per_class) is None:
        return
    if options.sampler not in (None, "stratified", "shuffle"):
        options.refuse("samples_per_class", "it sets the order itself, and so does this `sampler`. Give only one")
    for name in "global_batch_size" if options.global_batch_size else "batch_size", "consumed_samples":
        options.require(name, getattr(options, name) % run == 0, f"a multiple of `samples_per_class`, which is {run}")


def _check_lengths(options: Options) -> None:
    if not options.as_given("group_by_length"):
        return
    if not options.may_have_lengths:
        options.refuse("group_by_length", "it pads no sample to the length of another")
    if options.shuffle_window:
        options.refuse("group_by_length", "it parts the neighbours that `shuffle_window` reads together. Give only one")
    if options.samples_per_class or options.sampler == "sequential":
        other = "`samples_per_class`" if options.samples_per_class else "the `sequential` sampler"
        options.refuse("group_by_length", f"it chooses which samples share a step, and so does {other}. Give only one")


def _check_workers(options: Options) -> None:
    options.require_whole(0, "num_workers", "eval_num_workers")
    options.require_whole(1, "prefetch_factor")
    options.require("timeout", options.timeout >= 0, "0 or more seconds")
    context, methods = options.multiprocessing_context, multiprocessing.get_all_start_methods()
    is_known = not isinstance(context, str) or context in methods
    options.require("multiprocessing_context", is_known, f"one of {', '.join(methods)}")
