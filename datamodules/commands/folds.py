"""The folder of a cross-validation: what it was started with, and how far each fold has come."""

import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from datamodules.checks import Checked
from datamodules.commands.checkpoint import Checkpoint
from datamodules.commands.defaults import find_data_class
from datamodules.commands.fold_rows import save_rows
from datamodules.commands.inputs import Inputs
from datamodules.commands.predictions import PredictionSaver, prediction_table
from datamodules.commands.true_labels import true_columns
from datamodules.core.spill import Spill
from datamodules.core.upgrade import VERSION, VERSION_KEY, predates_code, record_defaults, record_option_changes
from datamodules.errors import DataError, OptionError
from datamodules.storage.files import replacing

_WAY_OUT = "Run the first command again to go on, or else delete that folder or set `--trainer.default_root_dir`."
_TRAINER_MAY_CHANGE = "default_root_dir", "enable_progress_bar", "enable_model_summary"
"""The Trainer's options that change no result, so that a run may go on with others."""
PREDICTED = "test_path", "predict_dir", "test", "predict"
"""The options that give the data to predict on. That is predicted anew by each command, so they may change too."""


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


class RunRecord:
    """The options, the data and the user's code that all folds in a folder must share. It marks the folder as ours."""

    def __init__(self, root: Path, data_class: type | None) -> None:
        facts = data_class.option_facts() if data_class and issubclass(data_class, Checked) else {}
        self._may_change = {f"trainer.{name}" for name in _TRAINER_MAY_CHANGE}
        self._may_change |= {f"data.{name}" for name, own in facts.items() if not own.changes_results}
        self._may_change |= {f"data.{name}" for name in (*PREDICTED, "predict_on") if name in facts}
        self._root, self.path = root, root / "options.json"
        saved = _saved_record(self.path)
        if root.exists() and not root.is_dir():
            raise _not_ours(root)
        if saved is None and (taken := [*root.glob("options.json"), *root.glob("fold_*")]):
            raise _not_ours(taken[0])
        # A command that failed before it saved anything does not hold the folder.
        used = any(root.glob("fold_*/result.json")) or any(root.glob("fold_*/**/*.ckpt"))
        self._parts: dict[str, Any] = saved if saved and used else {VERSION_KEY: VERSION}
        # The record stays as it was written, since the command that goes on with it does too.
        self._upgrades = record_option_changes(self._parts, find_data_class, str(self.path))
        self.predates_code = predates_code(self._parts)
        """Whether the folds are from a release that kept no record of the user's code."""

    def upgrade(self, options: Any) -> None:
        """Change the data's options as the folder's own are upgraded, where the command still gives those."""
        for name, value in self._upgrades.items():
            if self._flat({name: options[name]}).get(name) == self._parts["options"].get(f"data.{name}"):
                options[name] = value
        for name, value in record_defaults(self._parts).items():
            if name in options and options[name] is None:
                options[name] = value

    def require(self, part: str, values: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> None:
        """Keep these values, or refuse them if the folder has others. An option that it lacks had its default."""
        now = self._flat(values)
        was = self._flat(self._parts.setdefault(part, now))
        if part == "options":
            was |= self._flat({"data": self._upgrades})
        was = {name: value for name, value in self._flat(defaults or {}).items() if name in now} | was
        for name in was | now:
            if str(was.get(name)) != str(now.get(name)):
                change = f"`{name}` was {was.get(name)!s:.80} and is now {now.get(name)!s:.80}"
                raise OptionError(f"{self._root} holds folds with other {part}: {change}. {_WAY_OUT}")

    @property
    def modules(self) -> list[str]:
        """The user's modules that the folds were trained with."""
        return list(self._parts.get("code", ()))

    def require_code(self, digests: Mapping[str, str]) -> None:
        """Add these modules' digests, or refuse them if one that the folds were trained with has changed.

        One that cannot be found is no change: some libraries generate modules, and to drop one of the user's own takes
        an edit of another.
        """
        if digests and self.predates_code and "code" not in self._parts:
            warnings.warn(
                f"{self._root} is from a release that kept no record of your code. If that was edited since, the "
                "finished folds are those of the old code: delete the folder.",
                stacklevel=2,
            )
        was = self._parts.setdefault("code", {})
        if changed := [name for name in was if digests.get(name, was[name]) != was[name]]:
            raise OptionError(
                f"{self._root} holds folds of other code: the module `{changed[0]}` has changed since. To train them "
                "again, delete that folder or set `--trainer.default_root_dir`."
            )
        was.update(digests)

    def save(self) -> None:
        """Write what has been kept."""
        write_json(self.path, self._parts)

    def _flat(self, values: Mapping[str, Any]) -> dict[str, Any]:
        flat = _flattened(json.loads(json.dumps(values, default=str)))
        return {name: value for name, value in flat if ".".join(name.split(".")[:2]) not in self._may_change}


def _saved_record(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        if "data.class_path" in (parts := json.loads(path.read_bytes()))["options"]:
            return parts
    return None


def _not_ours(path: Path) -> OptionError:
    return OptionError(
        f"{path} is in the way, with no sign that `crossval` wrote it. Set `--trainer.default_root_dir`, or move it."
    )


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

    def __init__(self, fold: Fold, metrics: dict[str, float], inputs: Inputs, output: Path) -> None:
        super().__init__(inputs=inputs)
        self._fold, self._metrics, self._table = fold, metrics, output

    def check(self, trainer: Any, folder: Path) -> None:
        """The command has done this before training."""

    def save(self, trainer: Any, folder: Path, batches: dict[int, Spill]) -> None:
        module = trainer.datamodule
        table = prediction_table(trainer, 0, batches[0].joined() if batches else [], self._table)
        names, indices = table.pop("name"), table.pop("index")
        known = {"name": names, "index": indices, "fold": [self._fold.number] * len(indices)}
        known |= true_columns(module, module.splits_named("predict")[0], indices)
        rows = known | {heading + "_" * (heading in known): cells for heading, cells in table.items()}
        write_json(self._fold.result, {"metrics": self._metrics, **save_rows(self._fold.folder, rows)})


def read_json(path: Path) -> dict[str, Any]:
    """Read what `write_json` wrote."""
    try:
        return json.loads(path.read_text())
    except (OSError, ValueError) as error:
        raise DataError(f"Cannot read {path} ({error}). Delete the folder that holds it.") from error


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write the record, or a file in a fold's folder, whole or not at all."""
    with replacing(path) as unfinished:
        unfinished.write_text(json.dumps(content))
