"""The folder of a cross-validation: what it was started with, and how far each fold has come."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from datamodules.commands.checkpoint import Checkpoint
from datamodules.commands.csv_file import as_text
from datamodules.commands.predictions import PredictionSaver, prediction_table
from datamodules.commands.true_labels import true_columns
from datamodules.errors import DataError, OptionError
from datamodules.storage.files import replacing

_WAY_OUT = "Run the first command again to go on, or else delete that folder or set `--trainer.default_root_dir`."


class Fold:
    """One fold's files, and its state when the command started. All ranks see the same, as none has trained yet."""

    def __init__(self, root: Path, number: int) -> None:
        self.number, self.folder = number, root / f"fold_{number}"
        self.final, self.result = self.folder / "final.ckpt", self.folder / "result.json"
        self.finished = self.result.exists()
        self.trained = self.finished or (self.final.exists() and _steps_of(self.final) >= 0)
        steps = {} if self.trained else {path: _steps_of(path) for path in sorted(self.folder.rglob("*.ckpt"))}
        self.latest = max((path for path in steps if steps[path] >= 0), key=steps.__getitem__, default=None)
        """The checkpoint to go on from, if training was interrupted."""


def _steps_of(path: Path) -> int:
    """Return how many steps a checkpoint has trained, or -1 if training cannot go on from it."""
    with suppress(DataError):  # The interruption may have cut it short.
        if "optimizer_states" in (content := Checkpoint(path).content):
            return content["global_step"]
    return -1


class Record:
    """The options and the data that all folds in a folder must share."""

    def __init__(self, root: Path) -> None:
        self._path = root / "options.json"
        # A command that failed before it saved anything does not hold the folder.
        used = any(root.glob("fold_*/result.json")) or any(root.glob("fold_*/**/*.ckpt"))
        if used and not self._path.exists():
            raise OptionError(f"{root} has folds, but no options.json that says how they were trained. Delete it.")
        self._parts = read_json(self._path) if used else {}

    def require(self, part: str, values: Mapping[str, Any]) -> None:
        """Keep these values, or refuse them if the folder has others."""
        now = dict(_flattened(json.loads(json.dumps(values, default=str))))
        was = self._parts.setdefault(part, now)
        for name in was | now:
            if str(was.get(name)) != str(now.get(name)):
                change = f"`{name}` was {was.get(name)!s:.80} and is now {now.get(name)!s:.80}"
                raise OptionError(f"{self._path.parent} holds folds with other {part}: {change}. {_WAY_OUT}")

    def save(self) -> None:
        """Write what has been kept."""
        write_json(self._path, self._parts)


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, prefix if name == "init_args" else f"{prefix}{name}.")
        else:
            yield prefix + name, value


class FoldCheckpoint(ModelCheckpoint):
    """Keeps `last.ckpt` while a fold trains, and `final.ckpt` in its place afterwards."""

    def __init__(self, fold: Fold) -> None:
        super().__init__(fold.folder, "last", save_on_train_epoch_end=True, enable_version_counter=False)
        self._final = fold.final

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.save_checkpoint(self._final)
        if trainer.is_global_zero:
            self._final.with_name("last.ckpt").unlink(missing_ok=True)


class FoldSaver(PredictionSaver):
    """Finishes a fold by writing its metrics and its rows of the table."""

    def __init__(self, fold: Fold, metrics: dict[str, float], output: Path) -> None:
        super().__init__()
        self._fold, self._metrics, self._table = fold, metrics, output

    def save(self, trainer: Any, folder: Path, batches: dict[int, list[Any]]) -> None:
        module, table = trainer.datamodule, prediction_table(trainer, 0, batches.get(0, []), self._table)
        names, indices = table.pop("name"), table.pop("index")
        known = {"name": names, "index": indices, "fold": [self._fold.number] * len(indices)}
        known |= true_columns(module, module.splits_named("predict")[0], indices)
        rows = known | {heading + "_" * (heading in known): cells for heading, cells in table.items()}
        write_json(self._fold.result, {"metrics": self._metrics, "rows": as_text(rows)})


def read_json(path: Path) -> dict[str, Any]:
    """Read what `write_json` wrote."""
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path} ({error}). Delete the folder that holds it.") from error


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a file whole or not at all."""
    with replacing(path) as unfinished:
        unfinished.write_text(json.dumps(content))
