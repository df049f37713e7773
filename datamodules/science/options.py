"""The options of arrays and tables."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from datamodules.checks import Checked, Found, as_list, declared, numbers_in
from datamodules.columns.arrays.options import ValueOptions, check_values, require_names
from datamodules.columns.arrays.time_step import is_step
from datamodules.columns.arrays.zones import check_zone
from datamodules.core import NEEDS_ONE_CLASS
from datamodules.core.split_dates import split_dates
from datamodules.errors import OptionError
from datamodules.rows import PathOptions
from datamodules.rows.tables.targets import Task
from datamodules.science.transforms import Squeeze


@dataclass(kw_only=True, eq=False, repr=False)
class SampleOptions(PathOptions, ValueOptions):
    """The options that choose and shape the samples."""

    path: str | Path | list[str | Path] | None = None
    """The file of the data, or a pattern or list of files that follow each other. A relative path that is not in the
    working folder is looked for in `data_dir`."""
    val_path: str | Path | list[str | Path] | None = None
    """Data of the same layout to validate on, in place of a part of `path`."""
    test_path: str | Path | list[str | Path] | None = None
    """Data of the same layout, to test and predict on. With a checkpoint, the training data need not be at hand."""
    each_file: Literal["part", "series", "sample"] | None = None
    """What each of several files is: a `part` of one whole, a `series` that no window leaves, or one `sample`. By
    default, a table's files are parts, and so are array files that a time joins or that are laid out as a table. With
    `series`, whole files are held out, unless they have dates or `time_by` names their time."""
    inputs: list[str] | str | None = None
    """The names of the inputs. By default, all that are not labels, weights, `group_by`, `time_by` or `series_by`."""
    labels: list[str] | str | None = declared(None, missed="in training")
    """The names of the targets. Text, a `ClassLabel` or the classes of `stratify_by` become class numbers."""
    task: Task | None = Found()  # type: ignore[assignment]  # noqa: RUF009
    """`multiclass` makes classes of one label, `multilabel` takes labels of 0 and 1 as tags, and `regression` keeps
    numbers. Each stratifies by the labels. By default, only text, a `ClassLabel` and the classes of `stratify_by`
    are classes."""
    weights: dict[str, float | str | list[float] | Callable[..., Any] | np.ndarray] | None = None
    """For a label, the weight of its loss: a number, an array, a name in the data, or a function that is called once
    on the dict of all inputs."""
    timestamps: list[float] | None = None
    """If `t` is an input or a label, keep the samples at these times. Otherwise repeat all samples at each of them,
    with `t` as the first input."""
    stratify_by: str | None = None
    """A name whose classes, or else whose quantiles, keep their shares in every split."""
    group_by: str | None = None
    """A name whose equal values mark a group, such as one experiment. No group is parted between splits."""
    id_column: str | None = None
    """Names the rows in predictions and messages, and is never an input."""
    full_batch: bool = declared(False, replaced_by=("batch_size",))
    """Make each split a single step."""
    horizon: int | None = None
    """Take the samples as steps in time: the inputs are one step, and the labels this many steps after it. The latest
    steps are held out. With `lookback`, the inputs are several steps."""
    lookback: int | None = None
    """Forecast from windows of this many steps. `val_split` and `test_split` then count time steps, and `num_folds`
    gives rolling origins."""
    stride: int = 1
    """With `lookback`, the steps from one window to the next."""
    time_by: bool | str | None = None
    """The name of the dates or numbers that order the rows, or false. The latest times are held out, and no window
    spans a gap. By default, a cube's time, or the one column of regularly spaced dates."""
    time_step: str | float | None = None
    """With `horizon`, the time from one step to the next: a duration such as `1h`, a frequency of pandas such as `B`,
    a number, or `rows` for no gaps at all. By default, the commonest interval."""
    on_gap: Literal["error", "split", "impute"] | None = None
    """With `horizon`, what a gap in time does. `split` uses the windows between the gaps. `impute` fills absent inputs
    from the past, and gives absent labels a weight of 0. By default, gaps are an error if they cost over a tenth of
    the windows."""
    time_zone: str | None = None
    """The zone of times that are written without one, such as `Europe/Berlin`. Changes of the clock then make neither
    gaps nor repeats."""
    future_inputs: list[str] | str | None = None
    """With `horizon`, the inputs that are known ahead, such as holidays or promotions. They cover the horizon too, are
    inputs even if `inputs` lacks them, and are never labels."""
    series_by: list[str] | str | None = None
    """The name or names whose values tell several series in time apart. No window spans two series."""

    predicts_beside_test_split: ClassVar[bool] = True


def check_samples(options: Checked) -> None:
    """Refuse wrong `SampleOptions`, but for the paths, whose types differ between arrays and tables."""
    given = options.as_given
    require_names(options, "inputs", "series_by", "future_inputs")
    require_names(options, "labels", may_be_empty=True)
    check_values(options)
    if (timestamps := given("timestamps")) is not None:
        times = numbers_in(timestamps)
        # Counted as given, since long integers merge as floats.
        distinct = times is not None and 0 < len(times) == len(set(np.asarray(timestamps).tolist()))
        options.require("timestamps", distinct, "distinct numbers")
    if not given("stratify"):
        options.refuse("stratify_by", "`stratify` is false")
    if given("full_batch"):
        for name in "batch_size", "global_batch_size", "max_batches", "samples_per_class":
            options.refuse(name, "with `full_batch`, a step holds the whole split")
    _check_forecast(options)
    _check_task(options)
    _check_weights(options)


def _check_forecast(options: Checked) -> None:
    given = options.as_given
    options.require_whole(1, "horizon", "lookback", "stride")
    if given("horizon"):
        for name in "stratify_by", "group_by", "timestamps", "classes", "samples_per_class":
            if name != "group_by" or given("each_file") != "series":
                way = ", unless `each_file` is series" * (name == "group_by")
                options.refuse(name, f"with `horizon`, samples are consecutive steps and splits are cut by time{way}")
        options.require("each_file", given("each_file") != "sample", "series or part, for the steps of `horizon`")
    elif not given("lookback"):
        for name in "time_step", "on_gap":
            options.refuse(name, "gaps matter only to the windows of `horizon`, which is not set")
        options.refuse("future_inputs", "they reach over the steps of `horizon`, which is not set")
    options.require("time_by", given("time_by") not in (True, ""), "a name, or false")
    if given("time_zone"):
        check_zone(given("time_zone"))
    if given("time_by") is False:
        for name in "time_zone", *split_dates(options):
            options.refuse(name, "`time_by` is false, so the rows have no dates")
    options.require("time_step", is_step(given("time_step")), "a duration such as 1h, a positive number, or rows")
    if not given("lookback"):
        options.refuse("stride", "it shapes the windows of `lookback`, which is not set")
        return
    options.require("horizon", given("horizon") is not None, "the number of steps to forecast, since `lookback` is set")
    merges_steps = any(isinstance(transform, Squeeze) for transform in given("transforms") or ())
    if merges_steps and given("standardize") and given("standardize_over") != "name":
        raise OptionError("With `lookback`, `standardize` needs the steps apart. Put Squeeze in `batch_transforms`.")


def _check_task(options: Checked) -> None:
    task, labels = options.as_given("task"), as_list(options.as_given("labels"))
    if options.as_given("horizon"):
        options.require("task", task in (None, "regression"), "regression with `horizon`, which forecasts numbers")
    elif not labels:
        options.refuse("task", "there are no `labels`")
    if task == "multiclass":
        options.require("labels", len(labels) == 1, "one name with `task` multiclass (for tags, use multilabel)")
    elif task is not None:
        for name in NEEDS_ONE_CLASS:
            options.refuse(name, "it needs one class for each row")


def _check_weights(options: Checked) -> None:
    weights, labels = options.as_given("weights"), options.as_given("labels")
    for label, rule in (weights or {}).items():
        if labels is not None or not options.as_given("horizon"):
            options.require("weights", label in as_list(labels), f"for the `labels`, which are {labels}")
        if not callable(rule) and not isinstance(rule, str | Real):
            for name in "val_path", "test_path":
                options.refuse(name, f"the array in `weights` for {label!r} has no rows for it; store it by name")
