"""Save what `predict` returns, in sample order, whatever the number of ranks."""

import json
from collections import defaultdict
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.fabric.utilities import move_data_to_device
from lightning.pytorch import Callback, LightningModule, Trainer

from datamodules.core import BaseDataModule
from datamodules.loader import find_ranks, in_process_group
from datamodules.vision.photos import PhotoDataModule


class PredictionSaver(Callback):
    """Writes `predictions.pt` in the log folder: a dict of `predictions`, `indices` and perhaps `files`."""

    def __init__(self) -> None:
        self._outputs: dict[int, list[Any]] = defaultdict(list)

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
        module = getattr(trainer, "datamodule", None)
        for loader in self._outputs:
            steps = zip_longest(*(outputs[loader] for outputs in ranks))
            saved = _joined([batch for batch in chain.from_iterable(steps) if batch is not None])
            if isinstance(module, BaseDataModule) and "predict" not in module.streams():
                indices = torch.from_numpy(module.split_indices("predict", loader))
                joined = isinstance(saved["predictions"], torch.Tensor)
                saved["indices"] = indices[: len(saved["predictions"])] if joined else indices
            if isinstance(module, PhotoDataModule):
                saved["files"] = module.file_names("predict")[: len(saved["indices"])]
            path = folder / ("predictions.pt" if len(self._outputs) == 1 else f"predictions_{loader}.pt")
            folder.mkdir(parents=True, exist_ok=True)
            torch.save(saved, path)
            if isinstance(module, BaseDataModule) and module.class_names:
                (folder / "class_names.json").write_text(json.dumps(list(map(str, module.class_names))))
            print(f"Saved the predictions in {path}")


def _joined(batches: list[Any]) -> dict[str, Any]:
    """Concatenate tensors that allow it; keep anything else as a list of batches."""
    shapes = {batch.shape[1:] if isinstance(batch, torch.Tensor) and batch.ndim else None for batch in batches}
    return {"predictions": torch.cat(batches) if len(shapes) == 1 and None not in shapes else batches}
