"""Find the option, class or command that a mistyped one is nearest to."""

import re
import sys
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Any

from lightning.pytorch import Callback, LightningDataModule, LightningModule
from lightning.pytorch.loggers import Logger
from lightning.pytorch.profilers import Profiler
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from datamodules.checks import Checked
from datamodules.columns import Column
from datamodules.commands.class_paths import baselines, class_path, find_class, parameters, subclasses
from datamodules.commands.defaults import given_options, words_of

_LEAST_LIKENESS = 0.65
_RELATED = (
    ("path", "corpora", "data_dir"),
    ("val_path", "val_corpora"),
    ("test_path", "test_corpora"),
    ("group_by", "groups"),
    ("missing", "on_bad_image", "on_too_long"),
    ("normalize", "standardize"),
    ("text_columns", "text_field"),
    ("lr", "learning_rate"),
    ("ckpt_path", "checkpoint"),
)
"""Names for much the same thing, which their spelling would not match."""
_BASES: dict[str, type] = {
    "data": LightningDataModule,
    "data.columns": Column,
    "model": LightningModule,
    "optimizer": Optimizer,
    "lr_scheduler": LRScheduler,
    "trainer.callbacks": Callback,
    "trainer.logger": Logger,
    "trainer.profiler": Profiler,
}
"""The options that take a class by its name."""


def nearest(wrong: str, names: Iterable[str]) -> str | None:
    """Return the name that is most like `wrong`, if any is much like it. What follows the last dot counts most."""
    section = wrong.lstrip("-").rpartition(".")[0]
    scores = {name: _likeness(_last_part(wrong), _last_part(name)) for name in names}
    close = [name for name, score in scores.items() if score >= _LEAST_LIKENESS]
    return max(close, key=lambda n: scores[n] + 0.1 * (n.lstrip("-").rpartition(".")[0] == section), default=None)


def _last_part(name: str) -> str:
    return name.lstrip("-").rpartition(".")[2]


def _are_related(wrong: str, name: str) -> bool:
    return wrong != name and any(wrong in names and name in names for names in _RELATED)


def _likeness(wrong: str, name: str) -> float:
    if _are_related(wrong, name):
        return 0.85
    wrong, name = (re.sub("[-_]|datamodule$", "", text.lower()) for text in (wrong, name))
    ratio = SequenceMatcher(None, wrong, name).ratio()
    is_part = len(wrong) > 3 and wrong in name
    return max(ratio, 0.6 + 0.4 * ratio) if is_part else ratio


def advice_on(message: str, parser: ArgumentParser, args: list[str]) -> str | None:
    """Return a sentence that mends the mistake in one of the parser's messages, or None."""
    section = found[1] if (found := re.match(r'(?:Parser key "|--)([\w.]+?)(?:"|\.help):', message)) else ""
    if re.search(r'Parser key "columns[".]', message):
        section = "data.columns"
    if found := re.search(r"(?:unrecognized arguments:|ambiguous option:) (--[\w.-]+)", message):
        return _option_advice(found[1], parser, args)
    if found := re.search(r"Option '(.+?)' is not accepted|does not accept option '(.+?)'", message):
        if section == "data.columns":
            name = nearest(found[1] or found[2], sorted(set().union(*map(parameters, subclasses(Column)))))
            hint = f"Did you mean `{name}`? " if name and name != (found[1] or found[2]) else ""
            return f"{hint}`--data.columns.help CLASS` lists a column's options."
        return _option_advice("--" + f"{section}.{found[1] or found[2]}".lstrip("."), parser, args)
    name = None
    if found := re.search(r"module '([\w.]+)' has no attribute '(\w+)'", message):
        name = nearest(found[2], (f"{found[1]}.{own}" for own in dir(sys.modules.get(found[1])) if own[0] != "_"))
    elif found := re.search(r"invalid choice: '(.+?)' \(choose from (.+)\)", message):
        name = nearest(found[1], re.findall(r"[\w-]+", found[2]))
    elif found := re.search(r"Literal\[(.+?)\].* Got value: (\S+)", message):
        name = nearest(found[2], re.findall("'(.+?)'", found[1]))
    elif section in _BASES and (found := re.search(r"(?:import path string|Got value): (\w+)$", message)):
        name = nearest(found[1], _class_names(section))
    elif section in ("data", "model") and "No module named" in message:
        name = nearest(str(given_options(args)[section].get("class_path")), _class_names(section))
    return name and f"Did you mean `{name}`?"


def _class_names(section: str) -> list[str]:
    if section == "model":  # A baseline is known by its name alone only once it has been imported.
        return list(map(class_path, baselines()))
    return [kind.__name__ for kind in subclasses(_BASES[section]) if kind.__name__[0] != "_"]


def _option_advice(wrong: str, parser: ArgumentParser, args: list[str]) -> str | None:
    section, _, option = wrong.removeprefix("--").rpartition(".")
    if option == "class_path" and section in _BASES:
        return "Beside `class_path`, the options go under `init_args`."
    classes = dict(_chosen_classes(parser, args))
    if section in ("data", "model") and section not in classes:
        return f"Name its class first, with `--{section}`."
    options = [flag for action in _actions(parser) for flag in action.option_strings if flag[-1].isalnum()]
    for own, kind in classes.items():
        usable = parameters(kind) - set(kind.inapplicable if issubclass(kind, Checked) else ())
        options += [f"--{own}.{name}" for name in sorted(usable)]
    if wrong in options:
        return f"Put `--{section}` before it."
    name = nearest(wrong, options)
    if name and name.startswith(f"--{section}.") and _are_related(option, _last_part(name)):
        return f"The nearest that it has is `{_last_part(name)}`."
    return name and f"Did you mean `{name}`?"


def _chosen_classes(parser: ArgumentParser, args: list[str]) -> Iterator[tuple[str, type]]:
    """Yield each section with its class. A later one overrules an earlier one."""
    named: list[tuple[str, Any]] = [(a.dest, a.default["class_path"]) for a in _actions(parser) if _is_class(a.default)]
    named += [(section, given.get("class_path")) for section, given in given_options(args).items()]
    named += [(flag.strip("-+"), value) for flag, value in pairwise(words_of(args))]
    for section, name in named:
        if name and section in _BASES and (kind := find_class(name, _BASES[section])):
            yield section, kind


def _is_class(default: Any) -> bool:
    return hasattr(default, "keys") and "class_path" in default


def _actions(parser: ArgumentParser) -> Iterator[Any]:
    for action in parser._actions:
        yield action
        if isinstance(action.choices, dict):
            for subcommand in action.choices.values():
                yield from _actions(subcommand)
