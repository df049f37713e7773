"""In a user's own CLI too: stamp the config.yaml that it saves, keep credentials out of it, and notice an old one."""

import sys
from typing import Any

from datamodules.core.saved_options import SECRET_OPTION
from datamodules.core.upgrade import CONFIG_HEADER, config_version
from datamodules.storage.urls import without_secrets


def prepare_saved_config(trainer: Any) -> None:
    """Clean and stamp the config that the Trainer is about to save. A DataModule is set up before the callbacks are."""
    for callback in _savers(trainer):
        callback.config = cleaned(callback.config)
        stamp(callback.parser)


def runs_old_config(trainer: Any) -> bool:
    """Whether a user's own LightningCLI was given an older release's config. The one that it saves then says so."""
    for callback in _savers(trainer):
        files = filter(None, callback.config.get("config") or ())
        if any(config_version(file.get_content(), str(file)) == 1 for file in files):
            for name, value in list(callback.config.items()):
                if name.rpartition(".")[2] == "rules_version" and value is None:
                    callback.config[name] = 1
            return True
    return False


def _savers(trainer: Any) -> list[Any]:
    if not (trainer and (cli := sys.modules.get("lightning.pytorch.cli"))):
        return []
    return [callback for callback in trainer.callbacks if isinstance(callback, cli.SaveConfigCallback)]


def stamp(parser: Any) -> None:
    """Have a jsonargparse parser write our version at the top of its configs."""
    if CONFIG_HEADER not in (header := parser.dump_header or []):
        parser.dump_header = [*header, CONFIG_HEADER]


def cleaned(config: Any, in_data: bool = False) -> Any:
    """Return a copy of a parsed config with no `storage_options` in `data`, and no login or query in its URLs."""
    if type(config) is list:
        return [cleaned(item, in_data) for item in config]
    if type(config) is dict:
        in_data = in_data or {SECRET_OPTION, "cache_limit"} <= config.keys()  # A model, too, may take a DataModule.
        return {name: _entry(name, value, in_data) for name, value in config.items()}
    if type(config).__name__ == "Namespace":
        copy = type(config)()
        vars(copy).update(cleaned(vars(config), in_data))
        return copy
    return without_secrets(config) if in_data else config


def _entry(name: Any, value: Any, in_data: bool) -> Any:
    return None if in_data and name == SECRET_OPTION else cleaned(value, in_data or name in ("data", "ckpt_path"))
