"""Choose and save the pictures that suit a DataModule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import numpy as np

from datamodules.columns.joined import LABELS
from datamodules.core import BaseDataModule, Split
from datamodules.index import Place, Schedule, ShuffledOrder, as_array, pick
from datamodules.inspection import charts
from datamodules.inspection.audit import Report, named_splits, periods_of, tokens_by_column
from datamodules.inspection.contact_sheet import MOST_TILES, contact_sheet, label_text
from datamodules.inspection.scans import Scan
from datamodules.inspection.series_chart import series_chart
from datamodules.inspection.shown import Shown, arrays_in, is_image, shown_samples, tile_of
from datamodules.inspection.spectrograms import spectrogram_sheet
from datamodules.loader import Passages, Sizes, TokenCounts
from datamodules.loader.durations import Durations
from datamodules.loader.inspected import HoldsClips, Sound, columns_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OF_EACH_COLUMN = "lengths", "samples", "sizes", "histograms", "durations", "spectrograms"
_AT_ONCE = 32
_SAMPLES_COUNTED = 5000
_VALUES_COUNTED = 2_000_000


def picture_names(module: BaseDataModule) -> list[str]:
    """Name all the files that `save_pictures` may write."""
    keys = {key for _, split in named_splits(module).values() for key in columns_of(split.source)}
    if any(keys):
        keys.add(LABELS)
    return ["classes.png", "series.png", *(_file_name(kind, key) for key in sorted(keys) for kind in _OF_EACH_COLUMN)]


def save_pictures(module: BaseDataModule, report: Report, scans: Mapping[str, Scan], folder: Path) -> None:
    """Write PNGs into the folder, and list them in the report."""
    with charts.plain_text():
        for name, figure in _figures(module, report, scans):
            charts.save(figure, folder / name)
            report.pictures.append(str(folder / name))


def _file_name(kind: str, column: str) -> str:
    return f"{kind}_{quote(column, safe='')}.png" if column else f"{kind}.png"


def _figures(module: BaseDataModule, report: Report, scans: Mapping[str, Scan]) -> Iterator[tuple[str, "Figure"]]:
    splits, classes = named_splits(module), report.class_names or []

    def first(count: int, label: str) -> Iterator[dict[str, Shown]]:
        return islice(_model_samples(module, *splits[label], scans[label]), count)

    def title(column: str) -> str:
        return f"{report.module}, {column}" if column else report.module

    if any(split["class_counts"] for split in report.splits.values()):
        yield "classes.png", charts.class_balance(report)
    if in_time := [periods for periods in periods_of(module) if periods.series.labels]:
        yield "series.png", series_chart(in_time, list(splits), report.module)
    tokens: dict[str, dict[str, TokenCounts]] = defaultdict(dict)
    clips: dict[str, dict[str, Durations]] = defaultdict(dict)
    for label, (name, split) in splits.items():
        for key, source in columns_of(split.source).items():
            if isinstance(source, HoldsClips):
                clips[key][label] = source.durations(as_array(split.indices))
        for key, counts in tokens_by_column(module, name, split).items():
            tokens[key][label] = counts
    for key in tokens:
        yield _file_name("lengths", key), charts.lengths(tokens[key], title(key))
    for key in clips:
        yield _file_name("durations", key), charts.durations(clips[key], title(key))

    sheets = {label: list(first(MOST_TILES, label)) for label in list(splits)[:2]}
    examples = [samples[0] for samples in sheets.values() if samples]
    counted = []
    for key in examples[0] if examples else ():
        own = {label: [sample[key] for sample in samples if key in sample] for label, samples in sheets.items()}
        if isinstance(examples[0][key].value, Passages):
            texts = {label: [_passages(one, classes) for one in own[label][: charts.TEXT_SAMPLES]] for label in own}
            yield _file_name("samples", key), charts.text_sheet(texts)
        elif isinstance(examples[0][key].value, Sound):
            yield _file_name("spectrograms", key), spectrogram_sheet(own, classes)
        elif all(is_image(example[key].value) for example in examples if key in example):
            yield _file_name("samples", key), contact_sheet({s: list(map(tile_of, own[s])) for s in own}, classes)
        elif key != LABELS or not classes:
            counted.append(key)

    values = {label: _gathered(first(_SAMPLES_COUNTED, label), counted) for label in splits if counted}
    for key in counted:
        arrays = {label: columns[key] for label, columns in values.items()}
        if not any(arrays.values()):
            holder = f"The column {key!r} holds" if key else "The samples hold"
            report.notes.append(f"{holder} no tensors or arrays to draw.")
        elif isinstance(examples[0][key].value, Sizes):
            yield _file_name("sizes", key), charts.histograms(arrays, f"{title(key)}: sizes")
        else:
            yield (
                _file_name("histograms", key),
                charts.histograms(arrays, f"{title(key)}: values as the model sees them"),
            )


def _passages(shown: Shown, classes: Sequence[str]) -> Passages:
    return (
        shown.value if shown.label is None else Passages(shown.value, label=[(label_text(shown.label, classes), True)])
    )


def _gathered(samples: Iterable[Mapping[str, Shown]], keys: Sequence[str]) -> dict[str, dict[str, np.ndarray]]:
    """Concatenate the values of these columns by name. A column takes no more samples once it has enough values."""
    gathered: dict[str, dict[str, list[np.ndarray]]] = {key: defaultdict(list) for key in keys}
    room = dict.fromkeys(keys, _VALUES_COUNTED)
    for sample in samples:
        for key in keys:
            if key in sample and room[key] >= 0:
                for name, value in arrays_in(sample[key].value).items():
                    gathered[key][name or key or "input"].append(value.astype(np.float64).ravel())
                    room[key] -= value.size
        if max(room.values()) < 0:
            break
    return {key: {name: np.concatenate(parts) for name, parts in gathered[key].items()} for key in keys}


def _model_samples(module: BaseDataModule, name: str, split: Split, scan: Scan) -> Iterator[dict[str, Shown]]:
    """Yield readable samples by column: training's first ones, or evaluation's in a random order."""
    training = name == "train"
    order = module.train_order(split) if training else ShuffledOrder(split.indices)
    unreadable = pick(split.indices, np.array(list(scan.unreadable), np.int64))
    recipe = module.recipe(split, training)
    for ticket in Schedule(order, _AT_ONCE * order.run, module.seed_of(name)).tickets(Place()):
        if (kept := ~np.isin(ticket.indices, unreadable)).any():
            ticket = ticket._replace(
                indices=ticket.indices[kept], keys=ticket.keys[kept], positions=ticket.positions[kept]
            )
            yield from shown_samples(module, split, recipe, ticket)
