"""Turn what an earlier release stored into today's form: data states, saved options, configs and `crossval` records.

Nothing else knows an older format. Everything is stamped with `VERSION`, and what has no stamp is of version 1, which
releases 0.1.0 and 0.2.0 wrote. To change a format or a default, raise `VERSION`, and add a step for the earlier ones
to `upgraded_state` and `option_changes`.
"""

import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import yaml

from datamodules.core.kept_options import OPTIONS
from datamodules.errors import DataError, OptionError
from datamodules.loader import require_version
from datamodules.rows import PathOptions
from datamodules.storage.outputs import mark_written

VERSION = 2
VERSION_KEY = "trained_version"
"""The stamp's name in a data state and in the record of a `crossval` folder."""
CONFIG_HEADER = f"datamodules config version {VERSION}"
"""The stamp of a saved config. It is a comment, so that any LightningCLI can read the file."""

DEFAULT = "default_"
"""With an option's name, the entry of a data state that holds the value which the option took."""
VERSION_1_DEFAULTS = {
    "rules_version": 1,
    "group_repeats": False,
    "time_by": False,
    "on_gap": "split",
    "missing": "keep",
    "flip": "horizontal",
    "crop_scale": 0.08,
    "crop_pct": 0.875,
    "crop_rounds_down": True,
    "normalize": True,
    "seq_length": 512,
    "on_too_long": "truncate",
}
"""What the options whose defaults have changed stood for, wherever `FixedValues.default` is asked for them."""

FindClass = Callable[[str], type | None]

_IN_EVERY_SAVED_CONFIG = {"split_seed", "prefetch_factor", "worker_init_fn"}
"""A saved config lists every option, which one that is written by hand does not."""
_options: ContextVar[Mapping[str, Any] | None] = ContextVar("options", default=None)
_REPORTS = {"metrics.json": rb'{"[^"]+": {"folds": ', "predictions.csv": rb"name,index,fold,"}
"""How the reports of `crossval` begin."""


def version_of(stored: Mapping[str, Any], origin: str = "The checkpoint's data state") -> int:
    """Return the version of a data state or a `crossval` record."""
    return _readable(stored.get(VERSION_KEY, 1), origin)


def _readable(version: Any, origin: str) -> int:
    if version not in range(1, VERSION + 1):
        raise DataError(
            f"{origin} has version {version}, and this release reads up to version {VERSION}. Upgrade datamodules."
        )
    return version


# Data states


def upgraded_state(state: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's data state in today's form. `options` are those that it saved, if they are at hand."""
    if "version" in state:
        require_version(state, 1, "data state")
    if state and version_of(state) < 2:
        options = options or _options.get() or {}
        scaled = {name: True for name in state if name.rpartition(".")[2] == "standardize"}
        implied = _implied_by_version_1(state, options) if "epoch" in state else {}
        state = implied | {OPTIONS: scaled | dict(options)} | dict(state)
    return {**state, VERSION_KEY: VERSION}


@contextmanager
def options_at_hand(options: Mapping[str, Any]) -> Iterator[None]:
    """Give those options to `upgraded_state` during a call of Lightning's, which passes on the state alone."""
    token = _options.set(options)
    try:
        yield
    finally:
        _options.reset(token)


def _implied_by_version_1(state: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries that such a state lacks."""
    # The place was saved as it stood, also inside an accumulation of gradients.
    implied: dict[str, Any] = {"maybe_accumulating": True} if state["trainer_epoch"] is not None else {}
    if "fingerprint" not in state:  # That of a CombinedDataModule, whose parts are upgraded as they are loaded.
        return implied
    for name, old in VERSION_1_DEFAULTS.items():
        implied[DEFAULT + name] = old if options.get(name) is None else options[name]
    implied[DEFAULT + "crop_rounds_down"] = options.get("crop_pct") is not None
    data, split, order = (state["fingerprint"][part] for part in ("data", "split", "order"))
    if options.get("test_split") and options.get("test_path"):  # It was not refused for having labels.
        implied["unread_test_path"] = options["test_path"]
    if began := options.get("consumed_samples"):
        implied["consumed_samples"] = began
    if "labels" in data and data["labels"] is None:  # 0.1.0 read no labels from a `ClassLabel` column.
        implied["unlabelled_rows"] = data["length"]
    if "corpora" in data and "corpora" in options and options.get("splits") is None:
        has_held_out = options.get("val_corpora") is not None or options.get("test_corpora") is not None
        implied[DEFAULT + "splits"] = [1, 0, 0] if has_held_out else [949, 50, 1]
    if "corpora" in data and "blend" not in state:  # 0.1.0 did not list the corpora, and kept only their digests.
        implied["blend_digests"] = [data["corpora"], split["documents"], order["mix_weights"]]
    return implied


# Options


def option_changes(kind: type | None, options: Mapping[str, Any], version: int, origin: str) -> dict[str, Any]:
    """Return what to change in a DataModule's stored options, so that they mean today what they meant then."""
    changes: dict[str, Any] = {}
    if version < 2 and "rules_version" in getattr(kind, "__dataclass_fields__", ()):
        changes["rules_version"] = 1
    if version < 2 and kind and issubclass(kind, PathOptions):
        predicted = kind.predicts_beside_test_split and not hasattr(kind, "horizon")  # Tables and arrays did not.
        for split in ("val",) if predicted else ("val", "test"):
            if options.get(f"{split}_split") and options.get(f"{split}_path") is not None:
                changes[f"{split}_path"] = None
                warnings.warn(
                    f"{origin} has both `{split}_path` and `{split}_split`, which cannot be given together any more. "
                    f"As in its run, the {split} split is cut from `path`. Nothing reads `{split}_path`, not even "
                    f"`predict`. To use it, give it without `{split}_split`.",
                    stacklevel=2,
                )
    return changes


def checkpoint_option_changes(
    kind: type, checkpoint: Mapping[str, Any], replaced: Collection[str], origin: str
) -> dict[str, Any]:
    """Return the same for the options in a whole checkpoint, less those that the user has `replaced`."""
    saved = checkpoint.get("datamodule_hyper_parameters", {})
    options = {name: value for name, value in saved.items() if name not in replaced}
    state = checkpoint.get(kind.__qualname__, {})
    changes = option_changes(kind, options, version_of(state), origin)
    # A run that was resumed from Python has it in its state alone, and the command line opens data before that loads.
    if any(own.get(DEFAULT + "rules_version") == 1 for own in (state, *state.get("modules", {}).values())):
        changes["rules_version"] = 1
    return {name: value for name, value in changes.items() if name not in replaced}


def config_version(text: str, origin: str) -> int:
    """Return the version of a config. One that was written by hand has today's."""
    header = "".join(re.findall(r"\A(?:#.*\n)*", text))
    if stamp := re.search(r"datamodules config version (\S+)", header):
        return _readable(int(stamp[1]) if stamp[1].isdecimal() else stamp[1], origin)
    is_saved = "lightning.pytorch==" in header and all(f"{name}:" in text for name in _IN_EVERY_SAVED_CONFIG)
    return 1 if is_saved else VERSION


def upgraded_config(text: str, find_class: FindClass, origin: str) -> str:
    """Return the text of a config in today's form."""
    if (version := config_version(text, origin)) == VERSION:
        return text
    try:
        config = yaml.safe_load(text)
    except yaml.YAMLError:  # The parser reports it.
        return text
    upgraded = _upgraded_section(config, find_class, version, origin)
    return text if upgraded == config else yaml.safe_dump(upgraded, sort_keys=False)


def _upgraded_section(section: Any, find_class: FindClass, version: int, origin: str) -> Any:
    """Upgrade each DataModule in a config, at any depth: it may be a part of another, or belong to the model."""
    if not isinstance(section, dict):
        return section
    section = {name: _upgraded_section(value, find_class, version, origin) for name, value in section.items()}
    if isinstance(options := section.get("init_args"), dict) and options.keys() >= _IN_EVERY_SAVED_CONFIG:
        options |= option_changes(find_class(section.get("class_path", "")), options, version, origin)
    return section


# `crossval` folders


def record_option_changes(record: Mapping[str, Any], find_class: FindClass, origin: str) -> dict[str, Any]:
    """Return the `option_changes` for the data options in a folder's record."""
    saved = record.get("options", {})
    options = {name.removeprefix("data."): value for name, value in saved.items() if name.startswith("data.")}
    return option_changes(find_class(options.get("class_path", "")), options, version_of(record, origin), origin)


def record_defaults(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the data options that a folder's record spells out, though its command may have left them unset."""
    saved = record.get("options", {}) if version_of(record) < 2 else {}
    return {name: old for name, old in VERSION_1_DEFAULTS.items() if saved.get(f"data.{name}") == old}


def predates_code(record: Mapping[str, Any]) -> bool:
    """Whether the folds were begun by a release that kept no digests of the user's code, and marked no report."""
    return "options" in record and "code" not in record


def require_older_code(record: Path, files: Iterable[Path]) -> None:
    """For want of their digests, refuse source files that were saved after such a record."""
    if newer := [file for file in files if file.stat().st_mtime_ns > record.stat().st_mtime_ns]:
        raise OptionError(
            f"{newer[0]} was saved after the folds in {record.parent} were begun, by a release that kept no record of "
            "your code. To train them all again, delete that folder or set `--trainer.default_root_dir`. If the "
            f"model is the same, run `touch {record}` to go on."
        )


def cells_in_result(result: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the columns of text that a fold's result held itself, before its rows had a file of their own."""
    return result.get("rows", {})


def claim_reports(folder: Path) -> None:
    """Mark such a folder's reports as ours, so that a fold which is trained again can replace them."""
    for name, start in _REPORTS.items():
        with suppress(OSError), (folder / name).open("rb") as file:
            if re.match(start, file.read(1000)):
                mark_written(folder / name)
