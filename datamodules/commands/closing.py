"""The lines with which `fit` ends: where the checkpoint is, and a command that uses it."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from dataclasses import fields
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from datamodules.commands.checkpoint import Checkpoint
from datamodules.commands.config_file import ConfigSaver
from datamodules.core import BaseDataModule
from datamodules.core.kept_options import TRANSFORMS, kept_options
from datamodules.core.saved_options import SECRET_OPTION
from datamodules.errors import DataModuleError
from datamodules.storage.urls import parse_url, redacted, without_secrets


class Closing(Callback):
    """Prints them after training."""

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            print(redacted(_closing_lines(trainer, pl_module)), flush=True)


def _closing_lines(trainer: Any, model: LightningModule) -> str:
    savers = trainer.checkpoint_callbacks
    saved = [getattr(saver, name, None) for name in ("best_model_path", "last_model_path") for saver in savers]
    if not (path := next((path for path in saved if path and (parse_url(path) or os.path.exists(path))), None)):
        return "No checkpoint was saved."
    purpose, command = _next_command(trainer, model)
    words = [*_program(), command, "--ckpt_path", _shortened(path)]
    saver = next((callback for callback in trainer.callbacks if isinstance(callback, ConfigSaver)), None)
    if saver and saver.path and (command == "fit" or not _is_enough(Checkpoint(path), trainer.datamodule)):
        # With no logger, all runs share a folder, and the next one replaces the config there.
        words += ["--config", _shortened(saver.path if trainer.loggers else saver.save_beside(path))]
    names = [f"`--data.{name}`" for name in _secret_options(trainer.datamodule)]
    secret = f", with your {' and '.join(names)} added" if names else ""
    return f"The checkpoint is {_shortened(path)}\nTo {purpose}{secret}:\n  {shlex.join(words)}"


def _secret_options(module: Any) -> list[str]:
    """Name the options that a checkpoint and a saved config do not hold whole."""
    if not isinstance(module, BaseDataModule):
        return []
    urls = [name for name in module.plain_options() if without_secrets(value := module.as_given(name)) != value]
    return [SECRET_OPTION, *urls] if module.storage_options else urls


def _next_command(trainer: Any, model: LightningModule) -> tuple[str, str]:
    """Prefer the val split to test data of its own, which may be unlabelled or still have to be downloaded."""
    module, validates = trainer.datamodule, any(trainer.num_val_batches)
    if isinstance(module, BaseDataModule) and is_overridden("test_step", model):
        with suppress(DataModuleError):
            if module.test_split or (not validates and module.has_split("test")):
                return "test it", "test"
    if validates:
        return "validate it", "validate"
    return "train it further, raise `--trainer.max_epochs` or `--trainer.max_steps` in this", "fit"


def _is_enough(checkpoint: Checkpoint, module: Any) -> bool:
    """Whether the checkpoint alone gives this model and this data again."""
    if not isinstance(module, BaseDataModule):
        return False
    held = {*module.plain_options(), *kept_options(module).keys() & TRANSFORMS, SECRET_OPTION}
    if any(option.name not in held and module.is_given(option.name) for option in fields(module)):
        return False
    try:
        data, model = checkpoint.data_class(), checkpoint.model_class()
        if data and model:
            checkpoint.data_options(data, {})
            checkpoint.model_options(model, (), ())
    except DataModuleError:
        return False
    return bool(data and model)


def _program() -> list[str]:
    """Spell this program as it was started."""
    python, script = _as_typed(sys.executable, "python"), sys.argv[0]
    if os.path.basename(script) == "__main__.py":
        return [python, "-m", "datamodules"]
    return [python, script] if script.endswith(".py") else [_as_typed(script, os.path.basename(script))]


def _as_typed(program: str, name: str) -> str:
    found = shutil.which(name)
    return name if found and os.path.dirname(found) == os.path.dirname(program) else program


def _shortened(path: str) -> str:
    return path.removeprefix(os.getcwd() + os.sep)
