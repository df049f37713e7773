"""Save what `predict` returns, in sample order, whatever the number of ranks."""

import json
import warnings
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.commands.csv_file import write_csv
from datamodules.core import BaseDataModule, Predictions, PredictionTable, Split
from datamodules.core.prediction_table import ComputedColumn
from datamodules.core.spill import HELD_AT_MOST, Spill, release_pages
from datamodules.errors import DataError
from datamodules.index import Ints, as_array
from datamodules.loader import Source, find_ranks, in_process_group
from datamodules.loader.inspected import columns_of
from datamodules.loader.reported import ReadsFiles
from datamodules.storage.outputs import protecting, require_writable, writing

_LOG_FOLDER = "--trainer.default_root_dir"


class PredictionSaver(Callback):
    """Writes `predictions.pt` in the log folder: a dict of `predictions`, `indices`, and perhaps `ids` and `files`.

    Given an `output`, it also writes the predictions there as a table.
    """

    def __init__(self, output: Path | None = None, inputs: Container[Path] = ()) -> None:
        self._inputs, self.output = inputs, output
        self._outputs: dict[int, Spill] = {}

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        folder = Path(trainer.log_dir or trainer.default_root_dir)
        self._outputs = defaultdict(lambda: Spill(folder))
        with protecting(self._inputs):
            self.check(trainer, folder)

    def check(self, trainer: Any, folder: Path) -> None:
        """Refuse now what `save` could not write."""
        if self.output:
            require_writable(self.output, "--output")
        for loader in range(len(trainer.num_predict_batches)):
            require_writable(folder / _file_name(trainer, loader), _LOG_FOLDER)
        if _class_names(trainer.datamodule):
            require_writable(folder / "class_names.json", _LOG_FOLDER)

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._outputs[dataloader_idx].append(move_data_to_device(outputs, torch.device("cpu")))

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        folder, outputs = Path(trainer.log_dir or trainer.default_root_dir), dict(self._outputs)
        self._outputs.clear()
        if in_process_group():
            outputs = _gathered(trainer, outputs, folder)
        if not trainer.is_global_zero:
            return
        with protecting(self._inputs):
            self.save(trainer, folder, outputs)

    def save(self, trainer: Any, folder: Path, batches: dict[int, Spill]) -> None:
        """Write the files, from each loader's predictions in sample order. Only the first rank gets here."""
        module, joined = trainer.datamodule, {loader: spill.joined() for loader, spill in batches.items()}
        for loader in batches:
            saved: dict[str, Any] = {"predictions": joined[loader]}
            if isinstance(module, BaseDataModule) and "predict" not in module.streams():
                indices = torch.from_numpy(module.split_indices("predict", loader))
                is_tensor = isinstance(joined[loader], torch.Tensor)
                saved["indices"] = indices[: len(joined[loader])] if is_tensor else indices
                whole = module.splits_named("predict")[loader].source
                if whole.row_ids:
                    saved["ids"] = whole.row_ids.values[saved["indices"].numpy()].tolist()
                if whole.row_parts is not None:
                    saved["offsets"], saved["durations"] = torch.from_numpy(whole.row_parts[saved["indices"].numpy()]).T
                if with_files := _with_files(whole):
                    saved["files"] = [with_files[0].files_of(index)[0] for index in saved["indices"].tolist()]
            with writing(path := folder / _file_name(trainer, loader), _LOG_FOLDER) as unfinished:
                torch.save(saved, unfinished)
            release_pages()
            if names := _class_names(module):
                with writing(folder / "class_names.json", _LOG_FOLDER) as unfinished:
                    unfinished.write_text(json.dumps(names))
            print(f"Saved the predictions in {path}")
        if self.output:
            write_csv(self.output, prediction_tables(trainer, joined, self.output))
            print(f"Saved the table of predictions in {self.output}")


def _gathered(trainer: Trainer, own: dict[int, Spill], folder: Path) -> dict[int, Spill]:
    """Bring each loader's batches to the first rank in sample order, a few steps at a time."""
    sizes: list[Any] = [None] * trainer.world_size
    dist.all_gather_object(sizes, {loader: (len(spill), spill.size) for loader, spill in own.items()})
    gathered, rank = {loader: Spill(folder) for loader in sizes[0]}, find_ranks(trainer).rank
    for loader, whole in gathered.items():
        counts, held = zip(*(each.get(loader, (0, 0)) for each in sizes), strict=True)
        batches = iter(own.pop(loader, ()))
        steps = max(max(counts) * HELD_AT_MOST // max(sum(held), 1), 1)
        for _ in range(0, max(counts), steps):
            parts: list[Any] = [(rank, list(islice(batches, steps)))] * trainer.world_size
            dist.gather_object(parts[0], parts if trainer.is_global_zero else None)
            release_pages()
            if trainer.is_global_zero:
                ranks = [part for _, part in sorted(dict(parts).items())]  # One process of each model replica.
                for batch in chain.from_iterable(zip_longest(*ranks)):
                    whole.append(batch)
    return gathered


def _file_name(trainer: Any, loader: int) -> str:
    return "predictions.pt" if len(trainer.num_predict_batches) == 1 else f"predictions_{loader}.pt"


def _class_names(module: Any) -> list[str]:
    return list(map(str, module.predicted_classes or ())) if isinstance(module, BaseDataModule) else []


def prediction_tables(trainer: Any, joined: Mapping[int, Predictions], output: Path) -> list[PredictionTable]:
    """Return each loader's table. If there are several, a column tells them apart."""
    module, tables = (
        trainer.datamodule,
        [prediction_table(trainer, n, joined.get(n, []), output) for n in joined or [0]],
    )
    if len(tables) == 1:
        return tables
    sets = module.loader_names(module.predict_on) or range(len(tables))
    return [{"loader": [sets[n]] * len(table["index"])} | table for n, table in enumerate(tables)]


def prediction_table(trainer: Any, loader: int, joined: Predictions, output: Path) -> PredictionTable:
    """Return the `name` and `index` of each row's sample, its `id_column` and part, and the DataModule's columns.

    `joined` is what `Spill.joined` returns.
    """
    module: BaseDataModule = trainer.datamodule
    split: Split = module.splits_named("predict")[loader]
    if not len(predictions := _by_sample(joined)):
        raise DataError("The model's `predict_step` returned nothing, so there are no predictions to write.")
    if len(predictions) < len(split) and (trainer.fast_dev_run or str(trainer.limit_predict_batches) != "1.0"):
        warnings.warn(f"The Trainer's limit leaves {len(split) - len(predictions)} samples unpredicted.", stacklevel=2)
        split = replace(split, indices=split.indices[: len(predictions)])
    columns = dict(module.prediction_columns(split, predictions, output))
    indices = np.asarray(columns.pop("index", as_array(split.indices)), np.int64)
    if wrong := {len(cells) for cells in columns.values()} - {len(indices)}:
        raise DataError(
            f"There are {wrong.pop()} predictions for {len(indices)} samples. For a table, the model's `predict_step` "
            "must return a row for each sample."
        )
    ids, parts, files = split.source.row_ids, split.source.row_parts, _with_files(split.source)
    if parts is not None:
        offsets, durations = parts[indices].T
        times = {"offset": offsets, "duration": np.where(np.isnan(durations), "", durations.astype(str)).tolist()}
        columns = times | {name + "_" * (name in times): cells for name, cells in columns.items()}

    def describe(index: int) -> str:
        return split.source.describe(index) if parts is None else files[0].files_of(index)[0]

    def ids_at(rows: Ints) -> list[str]:
        return ids.values[indices[rows]].tolist() if ids else [""] * len(rows)

    def names_at(rows: Ints) -> list[str]:
        each = zip(ids_at(rows), indices[rows].tolist(), strict=True)
        return [text or describe(index) for text, index in each]

    names, own = ComputedColumn(len(indices), names_at), ComputedColumn(len(indices), ids_at)
    heading = ids.column if ids else "name"
    while ids and heading in (*columns, "index", "loader"):
        heading += "_"
    return {"name": names, "index": indices} | ({} if heading == "name" else {heading: own}) | columns


def _with_files(source: Source) -> list[ReadsFiles]:
    return [own for own in columns_of(source).values() if isinstance(own, ReadsFiles)]


def _by_sample(joined: Predictions) -> Predictions:
    return joined if isinstance(joined, torch.Tensor) else [entry for batch in joined for entry in _entries(batch)]


def _entries(batch: Any) -> list[Any]:
    """Take a batch of predictions apart. A list has an entry for each sample; a dict or a tuple has several parts."""
    if isinstance(batch, tuple):
        batch = dict(zip(getattr(batch, "_fields", (f"output{n}" for n in range(len(batch)))), batch, strict=True))
    if isinstance(batch, Mapping):
        parts = list(map(_entries, batch.values()))
        if len(set(map(len, parts))) == 1:
            return [dict(zip(batch, entry, strict=True)) for entry in zip(*parts, strict=True)]
    elif isinstance(batch, list) or getattr(batch, "shape", None):
        return list(batch)
    raise DataError("For a table, all that the model's `predict_step` returns must have a row for each sample.")
