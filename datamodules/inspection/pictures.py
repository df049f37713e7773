"""Choose and save the pictures that suit a DataModule."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from datamodules.core import BaseDataModule, Split
from datamodules.extras import optional
from datamodules.index import Place, Schedule, ShuffledOrder, pick
from datamodules.inspection import charts
from datamodules.inspection.audit import Report, named_splits
from datamodules.inspection.contact_sheet import MOST_TILES, contact_sheet
from datamodules.inspection.scans import Scan
from datamodules.loader import Passages, Sizes, samples_of
from datamodules.storage.outputs import writing

PICTURES = "classes.png", "lengths.png", "samples.png", "sizes.png", "histograms.png"
"""All that `save_pictures` may write."""
_AT_ONCE = 32
_SAMPLES_COUNTED = 5000
_VALUES_COUNTED = 2_000_000


def save_pictures(module: BaseDataModule, report: Report, scans: Mapping[str, Scan], folder: Path) -> None:
    """Write PNGs into the folder, and list them in the report."""
    # Users' names are text, whatever dollar signs they hold.
    with (
        optional("matplotlib", "plots").rc_context({"text.parse_math": False, "text.usetex": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, figure in _figures(module, report, scans):
            figure.savefig(png := io.BytesIO(), format="png")
            with writing(path := folder / f"{name}.png", "--output") as unfinished:
                unfinished.write_bytes(png.getvalue())
            report.pictures.append(str(path))


def _figures(module: BaseDataModule, report: Report, scans: Mapping[str, Scan]) -> Iterator[tuple[str, Any]]:
    splits = named_splits(module)

    def first(count: int, of: Iterable[str] = tuple(splits)) -> dict[str, Iterator[tuple[str, Any]]]:
        return {label: islice(_model_samples(module, *splits[label], scans[label]), count) for label in of}

    def named(count: int) -> dict[str, list[tuple[str, Any]]]:
        return {label: list(samples) for label, samples in first(count, list(splits)[:2]).items()}

    def listed(count: int) -> dict[str, list[Any]]:
        return {label: [sample for _, sample in samples] for label, samples in named(count).items()}

    if any(split["class_counts"] for split in report.splits.values()):
        yield "classes", charts.class_balance(report)
    if tokens := {label: counts for label, (name, _) in splits.items() if (counts := module.token_counts(name))}:
        yield "lengths", charts.lengths(tokens, report.module)
    if not (examples := [sample for samples in listed(1).values() for sample in samples]):
        return
    if isinstance(examples[0], Passages):
        yield "samples", charts.text_sheet(listed(charts.TEXT_SAMPLES))
    elif all(map(_is_image, examples)):
        yield "samples", contact_sheet(named(MOST_TILES), report.class_names or [])
    else:
        sizes = isinstance(examples[0], Sizes)
        values = {label: _gathered(_values(s) for _, s in each) for label, each in first(_SAMPLES_COUNTED).items()}
        if any(values.values()):
            title = "sizes" if sizes else "values as the model sees them"
            yield "sizes" if sizes else "histograms", charts.histograms(values, f"{report.module}: {title}")
        else:
            report.notes.append("The samples hold no tensors or arrays to draw.")


def _is_image(sample: Any) -> bool:
    image = sample[0] if isinstance(sample, tuple | list) else sample
    return isinstance(image, torch.Tensor) and image.ndim == 3 and len(image) in (1, 3)


def _values(sample: Any, name: str = "") -> dict[str, np.ndarray]:
    if isinstance(sample, Mapping):
        return {k: v for key, inner in sample.items() for k, v in _values(inner, f"{name} {key}".strip()).items()}
    if isinstance(sample, tuple | list):
        named = getattr(sample, "_fields", None)
        names = (
            [f"{field.removesuffix('s')}:" for field in named] if named else ["input", "label", *range(2, len(sample))]
        )
        return _values(dict(zip(names, sample, strict=False)), name)
    is_array = isinstance(sample, torch.Tensor | np.ndarray | np.number | int | float)
    if is_array and (array := np.asarray(sample)).dtype.kind in "biufc":
        return {name or "input": np.abs(array) if np.iscomplexobj(array) else array}
    return {}


def _gathered(samples: Iterable[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    gathered, count = defaultdict(list), 0
    for sample in samples:
        for name, value in sample.items():
            gathered[name].append(value.astype(np.float64).ravel())
            count += gathered[name][-1].size
        if count > _VALUES_COUNTED:
            break
    return {name: np.concatenate(parts) for name, parts in gathered.items()}


def _model_samples(module: BaseDataModule, name: str, split: Split, scan: Scan) -> Iterator[tuple[str, Any]]:
    """Yield the name of, and what to draw for, training's first readable samples, or evaluation's in a random order."""
    training = name == "train"
    order = module.train_order(split) if training else ShuffledOrder(split.indices)
    unreadable = pick(split.indices, np.array(list(scan.unreadable), np.int64))
    recipe = module.recipe(split, training)
    for ticket in Schedule(order, _AT_ONCE * order.run, module.seed_of(name)).tickets(Place()):
        if (kept := ~np.isin(ticket.indices, unreadable)).any():
            own = {field: getattr(ticket, field)[kept] for field in ("indices", "keys", "positions")}
            ticket = ticket._replace(**own)
            finished = recipe.uses_device and samples_of(recipe.on_device(recipe.batch(ticket)), len(ticket.indices))
            shown = (module.shown_sample(split, sample) for sample in finished or recipe.samples(ticket))
            yield from zip(map(split.source.describe, ticket.indices.tolist()), shown, strict=False)
