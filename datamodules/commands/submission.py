"""The mean of what the folds' models predict for the test data."""

from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer

from datamodules.commands.csv_file import write_csv
from datamodules.commands.folds import PREDICTED, Fold
from datamodules.commands.predictions import PredictionSaver, prediction_tables
from datamodules.core import BaseDataModule, Predictions
from datamodules.core.spill import Spill, row_blocks
from datamodules.errors import DataError, MissingDataError, OptionError
from datamodules.loader.reported import HasNoMean, LeavesRowsOut
from datamodules.storage.files import replacing
from datamodules.storage.outputs import objection_to, require_writable

FILE = "test_predictions.csv"
_OF_A_FOLD = "test_predictions.pt"
"""It waits in the fold's folder for the last fold. Each command writes them all, so none is of earlier data."""
_NEEDS_NUMBERS = "text or whole numbers, and not probabilities or values"


class _NoMeanError(Exception):
    """The folds disagree on something that is no quantity."""


def has_data_to_predict(module: BaseDataModule) -> bool:
    """Open what `predict` would read. A published test set need not be at hand."""
    try:
        has_data = module.has_split("predict")
    except MissingDataError:
        if any(getattr(module, option, None) for option in PREDICTED):
            raise
        return False
    for split in module.splits_named("predict") if has_data and "predict" not in module.streams() else ():
        if isinstance(split.source, LeavesRowsOut) and split.source.unpredicted:
            raise DataError(f"{FILE} must have every row, but {split.source.unpredicted} Or remove those rows.")
    return has_data


def clear(table: Path, option: str, is_needed: bool) -> None:
    """Remove an earlier command's table. A file of the user's stays, and is an error if its place `is_needed`."""
    if is_needed:
        require_writable(table, option)
    if table.exists() and not objection_to(table):
        table.unlink()
        if not is_needed:
            print(f"Removed {table}, since there is no data to predict on any more.")


def why_no_mean(module: BaseDataModule, model: LightningModule) -> str | None:
    """Say why there can be none, as far as that is known before predicting."""
    if "predict" in module.streams():
        return "the data to predict on is a stream, whose samples have no names"
    if module.test_split and module.labelled_rows:
        try:
            module.labelled_rows.check_cut_test(None)
        except OptionError:  # Training lets this pass, and folders have been made so.
            return "`test_path` has labels, and beside `test_split` nothing reads it"
    kinds = [own.predicts_without_mean for own in (module, model) if isinstance(own, HasNoMean)]
    return f"the folds' {kinds[0]} have no mean, so give one's final.ckpt to `predict`" if kinds else None


def tell_no_mean(cause: str) -> None:
    """Print the one line that stands in place of the file."""
    print(f"There is no {FILE}: {cause}.")


class MeanSaver(PredictionSaver):
    """Keeps a fold's predictions in its folder, and after the last fold's writes the table of their mean."""

    def __init__(self, fold: Fold, folds: Sequence[Fold], inputs: Container[Path], output: Path) -> None:
        super().__init__(inputs=inputs)
        self._number, self._files, self._table = fold.number, [own.folder / _OF_A_FOLD for own in folds], output
        self.has_mean = True

    def check(self, trainer: Any, folder: Path) -> None:
        """The command has done this before training."""

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_predict_end(trainer, pl_module)
        self.has_mean = trainer.strategy.broadcast(self.has_mean)

    def save(self, trainer: Any, folder: Path, batches: dict[int, Spill]) -> None:
        own = [_plain(batches[loader].joined()) for loader in sorted(batches)]
        self.has_mean = _has_floats(own)
        if not self.has_mean:
            if not self._number:
                tell_no_mean(f"the model predicts {_NEEDS_NUMBERS} that have a mean")
            return
        data = [str(split.source.fingerprint()) for split in trainer.datamodule.splits_named("predict")]
        if self._number < len(self._files) - 1:
            with replacing(self._files[self._number]) as unfinished:
                torch.save({"data": data, "predictions": own}, unfinished)
            return
        earlier = [torch.load(file, weights_only=True, mmap=True) for file in self._files[:-1]]
        try:
            if any(saved["data"] != data for saved in earlier):
                raise DataError("The data to predict on changed from one fold to the next. Run the command again.")
            loaders = zip(*(saved["predictions"] for saved in earlier), own, strict=True)
            means = {loader: _joined_mean(each, folder) for loader, each in enumerate(loaders)}
        except _NoMeanError:
            return tell_no_mean(f"a part of what the model predicts is {_NEEDS_NUMBERS}, or varies in shape")
        finally:
            del earlier
            for file in self._files[:-1]:
                file.unlink()
        write_csv(self._table, prediction_tables(trainer, means, self._table))
        print(f"Saved the mean of the {len(self._files)} folds' predictions in {self._table}")


def _plain(part: Any) -> Any:
    """Return the same in the types that `torch.load` takes without running code. Any other object becomes text."""
    if isinstance(part, np.ndarray | np.generic):
        return torch.tensor(part) if part.dtype.kind in "biuf" else _plain(part.tolist())
    if isinstance(part, Mapping) or hasattr(part, "_asdict"):
        return {str(key): _plain(own) for key, own in (part if isinstance(part, Mapping) else part._asdict()).items()}
    if isinstance(part, list | tuple):
        return (list if isinstance(part, list) else tuple)(map(_plain, part))
    return part if isinstance(part, torch.Tensor | float | int | None) else str(part)


def _has_floats(part: Any) -> bool:
    if isinstance(part, dict | list | tuple):
        return any(map(_has_floats, part.values() if isinstance(part, dict) else part))
    return part.is_floating_point() or part.is_complex() if isinstance(part, torch.Tensor) else isinstance(part, float)


def _joined_mean(folds: Sequence[Predictions], folder: Path) -> Predictions:
    """Average what `Spill.joined` gave for each fold. A tensor need not fit in memory."""
    if not all(isinstance(own, torch.Tensor) and len(own) == len(folds[0]) for own in folds):
        return _mean(folds)
    mean = Spill(folder)
    for rows in row_blocks(len(folds[0]), folds[0][0].numel() * len(folds)):
        mean.append(_mean([own[rows[0] : rows[-1] + 1] for own in folds]))
    return mean.joined()


def _mean(folds: Sequence[Any]) -> Any:
    """Average the floats. Anything else, such as an id that the model passes on, must be the same in all folds."""
    first = folds[0]
    if len({_layout(own) for own in folds}) > 1:
        raise _NoMeanError
    if isinstance(first, dict):
        return {key: _mean([own[key] for own in folds]) for key in first}
    if isinstance(first, list | tuple):
        return type(first)(map(_mean, zip(*folds, strict=True)))
    if not _has_floats(first):
        if not all(torch.equal(own, first) if isinstance(own, torch.Tensor) else own == first for own in folds):
            raise _NoMeanError
        return first
    if isinstance(first, float):
        return sum(folds) / len(folds)
    exact, kept = (torch.promote_types(first.dtype, dtype) for dtype in (torch.float64, torch.float32))
    return torch.stack(list(folds)).to(exact).mean(0).to(kept)


def _layout(part: Any) -> object:
    if isinstance(part, dict | list | tuple):
        return tuple(part) if isinstance(part, dict) else len(part)
    return "shape", getattr(part, "shape", None)
