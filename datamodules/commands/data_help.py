"""Arrange `--data.help` so that what a DataModule adds comes before what they all have."""

import inspect
from argparse import Action, ArgumentParser
from typing import Any

from lightning.pytorch import LightningDataModule

from datamodules.commands.class_paths import find_class, public_modules
from datamodules.commands.defaults import given_options
from datamodules.core import BaseDataModule
from datamodules.errors import OptionError

_FLAG = "--data.help"


def with_class_named(args: list[str]) -> list[str]:
    """Give a bare `--data.help` the DataModule that the other arguments choose."""
    if args[-1:] != [_FLAG]:
        return args
    if not (name := given_options(args)["data"].get("class_path")):
        raise OptionError(f"`{_FLAG}` needs a DataModule: {', '.join(kind.__name__ for kind in public_modules())}.")
    return [*args, str(name)]


def put_own_options_first(parser: ArgumentParser) -> None:
    """Regroup the options, if this is the parser that jsonargparse makes to show a DataModule's help."""
    _, flag, name = (parser.description or "").partition(f"{_FLAG}=")
    kind: Any = flag and find_class(name, LightningDataModule)
    if not (kind and issubclass(kind, BaseDataModule)):
        return
    parser.usage = f"%(prog)s COMMAND --data {kind.__name__} [--data.OPTION VALUE ...]"
    own = max(parser._action_groups, key=lambda group: len(group._group_actions))
    shared = parser.add_argument_group("Options that every DataModule has")
    unusable = parser.add_argument_group(f"Options that cannot apply to {kind.__name__}")
    actions, own._group_actions = own._group_actions, []
    for action in sorted(actions, key=lambda action: _rank(kind, action)):
        if (option := action.dest.split(".")[1]) in kind.inapplicable:
            unusable._group_actions.append(action)
        elif kind.__mro__[_depth(kind, action.dest)] in BaseDataModule.__mro__ and option != "data_dir":
            shared._group_actions.append(action)
        else:
            own._group_actions.append(action)


def _rank(kind: type, action: Action) -> tuple[bool, int]:
    """What the class cannot do without comes first, and then the options of each parent in turn."""
    needed = action.required or (action.dest == "data.data_dir" and "`data_dir`" in (kind.__doc__ or ""))
    return not needed, _depth(kind, action.dest)


def _depth(kind: type, dest: str) -> int:
    """Return how far up among the class's parents an option is declared."""
    option = dest.split(".")[1]
    return next((n for n, parent in enumerate(kind.__mro__) if option in inspect.get_annotations(parent)), 0)
