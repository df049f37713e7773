"""Build a source from a store, as the options say."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch

from datamodules.columns.arrays.absent import masked_weights
from datamodules.columns.arrays.casting import cast_for_batches
from datamodules.columns.arrays.classes import CLASS_IDS, GROUP_IDS, KEPT, ROW_IDS, check_tags, classify, one_each
from datamodules.columns.arrays.clock import dated_inputs, read_clock
from datamodules.columns.arrays.date_splits import DateSplits
from datamodules.columns.arrays.default_labels import default_labels
from datamodules.columns.arrays.each_file import keep_files_whole, share_a_clock
from datamodules.columns.arrays.encoding import Encoding
from datamodules.columns.arrays.forecasting import cut_windows
from datamodules.columns.arrays.gaps import Imputer
from datamodules.columns.arrays.plan import Plan, WeightRule
from datamodules.columns.arrays.precision import (
    are_rounded,
)
from datamodules.columns.arrays.read.arrays import (
    Arrays,
    as_samples,
    in_memory,
    refuse_missing,
)
from datamodules.columns.arrays.read.source import ArraySource
from datamodules.columns.arrays.read.store import SampleStore, Survey
from datamodules.columns.arrays.read.table_store import TableStore
from datamodules.columns.arrays.reshaping import Grid, chosen, common_length, fitted_weights, rows_at
from datamodules.columns.arrays.schema import Schema
from datamodules.columns.arrays.shared_times import LabelTimes
from datamodules.columns.arrays.timeline import Timeline, arrange, moments_of, ticks_of
from datamodules.columns.arrays.whole_rows import WholeRows
from datamodules.errors import DataError, OptionError
from datamodules.generators import seeded
from datamodules.index import Ints, as_array
from datamodules.loader import NoCopies, as_numpy
from datamodules.rows import Contents
from datamodules.rows.run_contents import RunContents
from datamodules.rows.tables.names import Kind, listed
from datamodules.rows.tables.stored_rows import StoredRows
from datamodules.rows.text_lists import place_among
from datamodules.rules import as_refusals
from datamodules.storage.mapped_entries import let_go
from datamodules.storage.virtual import real_name

TIME = "t"
# Arrays that are read beside those of the user's names, since a role as an input or a label changes their values.
_TIMES, _SERIES, _CODED, _REPEATED = "`time_by`", "`series_by` ", "`inputs` ", "`timestamps`"


@dataclass(frozen=True)
class OpenedArrays:
    """One split's data."""

    source: ArraySource | None
    """None for test data that can only be predicted on. `why_untested` then says why."""
    compared: Contents | None = None
    why_untested: str = ""
    label_times: LabelTimes | None = None
    """None if it has no time, or if only its groups are to be kept apart."""
    rows: Ints | None = None
    """Without labels, the stored row of each step, unless they stay as they are."""

    def contents(self) -> Contents | None:
        """Return what it is compared with another split's data by."""
        return self.compared


def assemble(store: SampleStore, plan: Plan, train: Schema | None) -> OpenedArrays:
    """Return the store's samples. Data to evaluate on takes its classes and its time step from `train`."""
    with as_refusals(lambda: store.names_classes() or (train and train.classes)):
        return _assembled(store, plan, train)


def _assembled(store: SampleStore, plan: Plan, train: Schema | None) -> OpenedArrays:
    spelled = {n: store.find(plan.stored(n), option) for option, names in plan.roles().items() for n in names}
    source = ArraySource({}, {}, {}, store.origin, plan.precision)
    with store.surveyed(plan, spelled, partial(cast_for_batches, source=source, plan=plan, train=train)) as survey:
        if plan.forecasts_inputs:
            given = {*survey.unchanging, *plan.series_by, plan.time_by, plan.dates and plan.dates.name}
            numbers = [name for name in plan.labels if survey.forms.get(name, "numbers") == "numbers"]
            plan = replace(plan, labels=[name for name in numbers if name not in given])
        arrays, weights = _load(store, plan, spelled, survey)
        groups = store.group_names(by) if (by := store.compared_groups(plan)) else None
    if plan.forecasts_inputs:
        ids = [one_each(arrays[_SERIES + name], f"`series_by` in {store.origin}") for name in plan.series_by]
        plan = replace(plan, labels=default_labels(plan, arrays, ids, survey, store.origin))
        del ids
    if strays := [name for name in plan.weights if name not in plan.labels]:
        raise OptionError(f"`weights` names {strays[0]!r}, but the labels are {listed(plan.labels)}.")
    if plan.task == "multilabel":
        for name in plan.labels:
            survey.shelf.put(arrays, name, check_tags(arrays[name], name, store))
    inputs = [TIME, *plan.inputs] if plan.timestamps is not None and TIME not in spelled else list(plan.inputs)
    shelf = source.shelf = survey.shelf
    series = [array for key, array in arrays.items() if key.startswith(_SERIES)]
    clock = read_clock(arrays.pop(_TIMES, None), series, survey.kept, store, plan)
    plan, starts, keeps_local = replace(plan, zone=clock.zone), clock.starts, clock.keeps_local
    arrays |= {} if clock.times is None else {_TIMES: clock.times}
    arrays |= {_CODED + name: days for name, days in dated_inputs(clock, store, plan, survey).items()}
    del clock, series
    arrays, weights, timeline, rows = _arranged(store, plan, arrays, weights, train, survey)
    if plan.keeps_places and not plan.grid:
        source.place_of_step = store.place if rows is None else partial(place_among, store.place, rows)
    rows = None if plan.labels or not plan.horizon else rows

    source.spellings, source.timeline = survey.spellings, timeline
    if plan.processing.by_series and not timeline:
        source.row_series = {n: one_each(arrays[_SERIES + n], f"`series_by` in {store.origin}") for n in plan.series_by}
    source.is_raw = bool(survey.coded) or survey.needs_fills
    source.cut_by = plan.time_name if plan.is_cut else None
    has_stored_rows = plan.timestamps is None and not plan.grid and not plan.horizon
    classify(source, arrays, survey.classes, spelled, plan, train, store.place if has_stored_rows else source.describe)
    if _REPEATED in arrays and not plan.group_by and plan.default("group_repeats", plan.group_repeats, lambda: True):
        source.groups, source.quick_groups = np.asarray(arrays[_REPEATED]), True
    label_times = _place_in_time(source, arrays, store, plan)
    placed = (timeline.times, timeline.moments) if timeline else (arrays.get(_TIMES), source.moments)
    source.date_splits = DateSplits.of(starts, *placed, plan.zone)
    if in_files := store.file_key in plan.series_by:
        keys = one_each(arrays[f"{_SERIES}{store.file_key}"], "`each_file`")
        has_clock = share_a_clock(arrays.get(_TIMES), store, plan)
        label_times = keep_files_whole(source, keys, has_clock, label_times, plan)
    # A file of one step may be the look-back of two splits. Their times then decide.
    times_decide = timeline and label_times and not (label_times.may_restart or in_files)
    files = store.files() if plan.is_compared and not times_decide else ()
    contents = Contents(store.origin, source.describe, groups=groups, shards=list(map(real_name, files)))
    numbers = [name for name in inputs if name not in survey.coded]
    ready = dict(survey.cast)
    for name in dict.fromkeys([*numbers, *(name for name in plan.labels if name != source.class_label)]):
        if name not in ready:
            shelf.put(ready, name, cast_for_batches(name, arrays[name], shelf, source, plan, train))
    label_times = _shelved(source, label_times)
    source.inputs = {name: arrays[_CODED + name] if name in survey.coded else ready[name] for name in inputs}
    for name in plan.labels:
        if name == source.class_label and source.labels is not None:
            source.outputs[name] = source.labels.reshape(arrays[name].shape)
        else:
            source.outputs[name] = ready[name]
    if plan.horizon and not plan.only_steps:
        weights = cut_windows(source, weights, plan)
        source.groups = None if source.groups is None else source.groups[: len(source)]
    name_parts = 1 + max((name.count("/") for name in store.runs), default=0)
    source.schema = replace(_schema_of(source, plan, survey), keeps_local=keeps_local, name_parts=name_parts)
    source.weights = {
        name: _weight(weights.get(name, rule), name, source)
        for name, rule in plan.weights.items()
        if not callable(rule)
    }
    if not (source.is_raw or plan.only_steps):
        _finished(source, plan.weights)
    if in_files and store.snapshot is not None and (not has_clock or plan.group_by or plan.compared_groups):
        source.identities = RunContents(store.runs, store.snapshot, keys, source.usable_indices, store.marked_as)
    elif plan.horizon or in_files or (label_times and not label_times.hides_series):
        source.identities = NoCopies()
    elif plan.timestamps is None and (own := store.identities()):
        source.identities = own
    elif store.snapshot is not None and not plan.grid and not source.losses:  # Those would make false copies.
        used = [spelled[name] for name in (*plan.inputs, *plan.labels)]
        others = StoredRows(store.table, used) if has_stored_rows and isinstance(store, TableStore) else None
        source.identities = WholeRows(source, others, store.snapshot)
    plan.processing.note_losses(source)
    return OpenedArrays(source, contents, label_times=label_times, rows=rows)


def _shelved(source: ArraySource, times: LabelTimes | None) -> LabelTimes | None:
    """Put on the source's shelf all else that has a value for each row."""
    parts = [vars(source), vars(source.timeline) if source.timeline else {}, times._asdict() if times else {}]
    for part in parts:
        for name in "labels", "strata", "groups", "moments", "times", "rows", "owners":
            if name in part:
                source.shelf.put(part, name, part[name])
    source.shelf.flush()
    return times and LabelTimes(**parts[-1])


def _place_in_time(source: ArraySource, arrays: Arrays, store: SampleStore, plan: Plan) -> LabelTimes | None:
    """Give samples that are no windows their moments. Return the labels' times."""
    is_named = isinstance(plan.time_option, str)
    if plan.horizon:
        if not (source.timeline and source.timeline.times is not None and plan.labels):
            return None
        may_restart = not (is_named or store.has_dates or source.timeline.times.dtype.kind == "M")
        found = LabelTimes.of_windows(store.origin, source.timeline, plan.lookback or 1, plan.horizon, may_restart)
        return found if plan.time_option is not False and len(found.times) else None
    if plan.rows_are_steps:
        source.moments = np.arange(len(next(iter(arrays.values()))))
    if _TIMES not in arrays:
        return None
    times = one_each(arrays[_TIMES], f"{_TIMES} in {store.origin}")
    source.moments = moments_of(ticks_of(times, store.place))
    if plan.compared_groups and not plan.series_by:
        return None
    rows = as_array(range(len(times)) if source.usable_indices is None else source.usable_indices)
    series = [one_each(arrays[_SERIES + name], f"`series_by` in {store.origin}") for name in plan.series_by]
    may_restart = not (is_named or store.has_dates or times.dtype.kind == "M")
    hides_series = not (series or is_named) and (plan.hides_series or bool(np.bincount(source.moments[rows]).max() > 1))
    times = times if len(rows) == len(times) else times[rows]
    return LabelTimes(store.origin, rows, times, series, rows, may_restart, hides_series, zone=plan.zone)


def encoded(source: ArraySource, encoding: Encoding, weights: Mapping[str, WeightRule], warn: bool) -> ArraySource:
    """Return a raw source as batches are read from it."""
    ready = copy.copy(source)
    ready.inputs, ready.outputs, ready.is_raw = encoding.apply(source, warn), dict(source.outputs), False
    return _finished(ready, weights)


def _finished(source: ArraySource, weights: Mapping[str, WeightRule]) -> ArraySource:
    """Add the weights that functions give, which must see the inputs as a batch has them."""
    source.weights = {
        name: _weight(_called(rule, source), name, source) if callable(rule) else source.weights[name]
        for name, rule in weights.items()
        if name in source.outputs
    }
    source.weights = masked_weights(source)
    source.pack()
    return source


def _weight(weight: Any, label: str, source: ArraySource) -> Any:
    if not np.shape(weight):
        return float(weight)
    return fitted_weights(weight, label, source.outputs[label].shape, source.precision.batches)


def _schema_of(source: ArraySource, plan: Plan, survey: Survey) -> Schema:
    return Schema(
        list(plan.inputs),
        {name: list(array.shape[1:]) for name, array in source.outputs.items()},
        source.class_label,
        None if source.class_names is None else list(source.class_names),
        sorted(source.precise),
        survey.forms,
        sorted(survey.texts),
        survey.date_orders | ({plan.dates.name: plan.dates.order} if plan.dates and plan.dates.order else {}),
        source.timeline.step if source.timeline else None,
        survey.layouts,
        survey.classes,
        source.origin,
        list(plan.future_inputs),
        flags=survey.flags,
    )


def _load(store: SampleStore, plan: Plan, spelled: Mapping[str, str], survey: Survey) -> tuple[Arrays, Arrays]:
    """Return the arrays by the user's names, and the weights that are arrays."""
    asked = {option: names for option, names in plan.roles().items() if option not in ("time_by", "series_by")}
    asked["inputs"] = [n for n in plan.inputs if survey.forms.get(n, "numbers") == "numbers" and n not in survey.cast]
    labels = Kind.NUMBERS if plan.horizon or plan.task in ("multilabel", "regression") else Kind.EITHER
    allowed = {"labels": labels, "stratify_by": Kind.EITHER, "group_by": Kind.IDENTIFIERS}
    kinds: dict[str, Kind] = {}
    for option, names in asked.items():
        for own in map(spelled.__getitem__, names):
            kinds[own] = min(allowed.get(option, Kind.NUMBERS), kinds.get(own, Kind.IDENTIFIERS))
    loaded = store.load(kinds) if plan.rows is None else store.load_marked(kinds, plan)
    weights = {label: loaded[spelled[name]] for label, name in plan.weights.items() if isinstance(name, str)}
    for label, rule in plan.weights.items():
        if not callable(rule) and not isinstance(rule, str | Real):
            weights[label] = as_samples(rule, f"`weights` for {label!r}")
    arrays = {name: loaded[own] for name, own in spelled.items() if own in loaded} | survey.cast
    again = [(_SERIES + name, name, Kind.IDENTIFIERS) for name in plan.series_by]
    again += [(_TIMES, plan.time_by, Kind.TIMES)] if plan.time_by else []
    for key, by, kind in (GROUP_IDS, plan.group_by, Kind.IDENTIFIERS), (CLASS_IDS, plan.stratify_by, Kind.EITHER):
        if not by or plan.grid or kinds[spelled[by]] >= kind or arrays[by].dtype.kind in "UO":
            continue
        if (key == GROUP_IDS and plan.all_floats) or are_rounded(arrays[by]):
            again.append((key, by, kind))
    arrays |= {key: store.load({spelled[name]: kind})[spelled[name]] for key, name, kind in again}
    if plan.id_column and store.has(id_column := plan.stored(plan.id_column)):
        arrays[ROW_IDS] = store.row_ids(store.find(id_column, "id_column"))
    arrays |= {_TIMES: plan.dates.values} if plan.dates else {}
    arrays |= {_CODED + name: values for name, values in survey.coded.items()}
    survey.kept = plan.rows if survey.kept is None else survey.kept
    return arrays | ({} if survey.kept is None else {KEPT: survey.kept}), weights


def _arranged(
    store: SampleStore, plan: Plan, arrays: Arrays, weights: Arrays, train: Schema | None, survey: Survey
) -> tuple[Arrays, Arrays, Timeline | None, Ints | None]:
    """Make the rows those of the samples, or of the steps in their order, as `grid`, `timestamps` or `lookback` say.

    The last result has the stored row of each, unless they stay as they are.
    """
    if plan.grid:
        grid = Grid({name: arrays[name] for name in plan.grid}, store.origin)
        coordinates = {_TIMES: plan.time_by} if plan.time_by in plan.grid else {}
        arrays = {name: grid.points(coordinates.get(name) or name, array) for name, array in arrays.items()}
        weights = {name: grid.points(f"weights of {name}", array) for name, array in weights.items()}
    count = common_length([*arrays.items(), *((f"weights of {n}", w) for n, w in weights.items())], store.origin)

    def column(key: str) -> Any:
        return one_each(arrays[key], f"{key} in {store.origin}") if key in arrays else None

    rows, timeline, added, shelf = None, None, dict[str, Any](), survey.shelf
    if plan.has_timeline:
        stated = plan.default("time_step", plan.time_step, bool) or None
        series, step = {name: column(_SERIES + name) for name in plan.series_by}, train.time_step if train else None
        rows, timeline = arrange(
            count, column(_TIMES), series, column(KEPT), stated, step, store.origin, store.place, plan.zone
        )
        arrays = {key: array for key, array in arrays.items() if key != KEPT}
        if plan.on_gap == "impute":
            keys = {name: _CODED + name if name in survey.coded else name for name in (*plan.inputs, *plan.labels)}
            rows, timeline, added = Imputer(store, plan, survey, keys).steps(arrays, weights, rows, timeline, series)
    elif plan.rows is not None:
        rows, arrays = np.flatnonzero(plan.rows), {key: array for key, array in arrays.items() if key != KEPT}
    elif plan.timestamps is not None and _CODED + TIME in arrays:
        raise DataError(f"`timestamps` needs `t` in {store.origin} to hold numbers.")
    elif plan.timestamps is not None and TIME in arrays:
        rows = rows_at(one_each(arrays[TIME], f"`t` in {store.origin}"), plan.timestamps, store.origin)
    elif plan.timestamps is not None:
        rows = np.tile(np.arange(count), len(plan.timestamps))
        added[TIME] = np.repeat(np.asarray(plan.timestamps, np.float64), count)[:, None]
        added |= {_REPEATED: rows} if len(plan.timestamps) > 1 and train is None else {}
    if rows is not None:
        arrays, weights = dict(arrays), dict(weights)
        for part in arrays, weights:
            for name, array in part.items():
                shelf.put(part, name, chosen(array, rows))
                let_go(array)
        shelf.flush()
    return arrays | added, weights, timeline, rows


def _called(rule: Callable[..., Any], source: ArraySource) -> np.ndarray:
    inputs = {name: torch.tensor(in_memory(array, "A function in `weights`")) for name, array in source.inputs.items()}
    with seeded(0):  # Every rank must find the same weights.
        result = rule(inputs)
    refuse_missing(result, "What a function in `weights` returned")
    weights = as_numpy(result)
    if weights.dtype.kind in "fc" and not np.isfinite(weights).all():
        raise DataError("A function in `weights` returned NaN or infinite values.")
    if weights.dtype.kind not in "biuf":
        raise OptionError(f"A function in `weights` must return real numbers, not {repr(weights)[:80]}.")
    return weights
