"""Save what `predict` returns, in sample order, whatever the number of ranks."""

import json
import warnings
from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.commands.csv_file import as_text, stacked, write_csv
from datamodules.core import BaseDataModule, Predictions, PredictionTable, Split
from datamodules.errors import DataError
from datamodules.index import as_array
from datamodules.loader import find_ranks, in_process_group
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
        self._outputs: dict[int, list[Any]] = defaultdict(list)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        folder = Path(trainer.log_dir or trainer.default_root_dir)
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
        folder = Path(trainer.log_dir or trainer.default_root_dir)
        gathered: list[Any] = [(find_ranks(trainer).rank, dict(self._outputs))] * trainer.world_size
        if in_process_group():
            dist.gather_object(gathered[0], gathered if trainer.is_global_zero else None)
        if not trainer.is_global_zero:
            return
        ranks = [outputs for _, outputs in sorted(dict(gathered).items())]  # One process of each model replica.
        steps = {loader: zip_longest(*(outputs[loader] for outputs in ranks)) for loader in self._outputs}
        batches = {loader: [b for b in chain.from_iterable(steps[loader]) if b is not None] for loader in steps}
        with protecting(self._inputs):
            self.save(trainer, folder, batches)

    def save(self, trainer: Any, folder: Path, batches: dict[int, list[Any]]) -> None:
        """Write the files, from each loader's predictions in sample order. Only the first rank gets here."""
        module = trainer.datamodule
        for loader in batches:
            saved = _joined(batches[loader])
            if isinstance(module, BaseDataModule) and "predict" not in module.streams():
                indices = torch.from_numpy(module.split_indices("predict", loader))
                joined = isinstance(saved["predictions"], torch.Tensor)
                saved["indices"] = indices[: len(saved["predictions"])] if joined else indices
                whole = module.splits_named("predict")[loader].source
                if whole.row_ids:
                    saved["ids"] = whole.row_ids.values[saved["indices"].numpy()].tolist()
                sources = columns_of(whole).values()
                if with_files := [source for source in sources if isinstance(source, ReadsFiles)]:
                    saved["files"] = [with_files[0].files_of(index)[0] for index in saved["indices"].tolist()]
            with writing(path := folder / _file_name(trainer, loader), _LOG_FOLDER) as unfinished:
                torch.save(saved, unfinished)
            if names := _class_names(module):
                with writing(folder / "class_names.json", _LOG_FOLDER) as unfinished:
                    unfinished.write_text(json.dumps(names))
            print(f"Saved the predictions in {path}")
        if self.output:
            tables = [as_text(prediction_table(trainer, n, batches.get(n, []), self.output)) for n in batches or [0]]
            if len(tables) > 1:
                tables = [{"loader": [str(n)] * len(table["index"])} | table for n, table in enumerate(tables)]
            write_csv(self.output, stacked(tables))
            print(f"Saved the table of predictions in {self.output}")


def _file_name(trainer: Any, loader: int) -> str:
    return "predictions.pt" if len(trainer.num_predict_batches) == 1 else f"predictions_{loader}.pt"


def _class_names(module: Any) -> list[str]:
    return list(map(str, module.predicted_classes or ())) if isinstance(module, BaseDataModule) else []


def prediction_table(trainer: Any, loader: int, batches: list[Any], output: Path) -> PredictionTable:
    """Return the `name` and `index` of each row's sample, its `id_column`, and then the DataModule's own columns."""
    module: BaseDataModule = trainer.datamodule
    split: Split = module.splits_named("predict")[loader]
    if not len(predictions := _by_sample(batches)):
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
    if (ids := split.source.row_ids) is None:
        return {"name": list(map(split.source.describe, indices.tolist())), "index": indices, **columns}
    own = ids.values[indices].tolist()
    names = [text or split.source.describe(index) for text, index in zip(own, indices.tolist(), strict=True)]
    heading = ids.column
    while heading in (*columns, "index", "loader"):
        heading += "_"
    return {"name": names, "index": indices} | ({} if heading == "name" else {heading: own}) | columns


def _by_sample(batches: list[Any]) -> Predictions:
    joined = _joined(batches)["predictions"]
    return joined if isinstance(joined, torch.Tensor) else [entry for batch in batches for entry in _entries(batch)]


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


def _joined(batches: list[Any]) -> dict[str, Any]:
    """Concatenate tensors that allow it; keep anything else as a list of batches."""
    shapes = {batch.shape[1:] if isinstance(batch, torch.Tensor) and batch.ndim else None for batch in batches}
    return {"predictions": torch.cat(batches) if len(shapes) == 1 and None not in shapes else batches}
