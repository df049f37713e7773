"""The entry point of `python cli.py` and of the `datamodules` command."""

import logging
import os
import sys
import warnings
from collections.abc import Callable

from jsonargparse import set_parsing_settings
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.cli import LightningCLI

from datamodules.commands.bench import bench
from datamodules.commands.cache import cache
from datamodules.commands.cli import DataModulesCLI
from datamodules.commands.crossval import crossval
from datamodules.commands.data_help import with_class_named
from datamodules.commands.inspect import inspect
from datamodules.commands.list_modules import list_modules
from datamodules.commands.nearest import nearest
from datamodules.commands.parser import causes
from datamodules.commands.prepare import prepare
from datamodules.errors import DataModuleError, OptionError
from datamodules.storage.urls import redacted

_OWN_COMMANDS: dict[str, Callable[[list[str]], None]] = {
    "crossval": crossval,
    "prepare": prepare,
    "list": list_modules,
    "inspect": inspect,
    "bench": bench,
    "cache": cache,
}
"""The commands that LightningCLI lacks. Each takes its arguments, and its docstring is its line of `--help`."""


def main() -> None:
    """Run the command in `sys.argv`. A user's mistake ends in a few plain lines."""
    # As with `python cli.py`, class paths can name modules in the working folder.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    log = logging.getLogger("datamodules")
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    # The DataModules choose their own number of workers, so Lightning's advice to add more does not apply.
    warnings.filterwarnings("ignore", ".*does not have many workers.*")
    warnings.filterwarnings("ignore", ".*LeafSpec.*")  # Lightning's own use of torch, which no user can change.
    warnings.filterwarnings("ignore", "No seed found.*")  # Lightning goes on to say "Seed set to 0".
    try:
        _dispatch(sys.argv[1:])
    except Exception as error:
        for cause in causes(error):  # jsonargparse wraps the errors that constructors raise.
            if isinstance(cause, DataModuleError | MisconfigurationException):
                # An error from a DataLoader worker has the worker's traceback in front of its message.
                sys.exit("error: " + redacted(str(cause).rpartition(f"{type(cause).__name__}: ")[2].strip()))
        raise


def _dispatch(args: list[str]) -> None:
    # An option's help is its field's docstring. Reading those from source is slow, so do it only for `--data.help`.
    set_parsing_settings(docstring_parse_attribute_docstrings=any(".help" in arg for arg in args))
    args = with_class_named(args)
    command, known = args[0] if args else None, [*LightningCLI.subcommands(), *_OWN_COMMANDS]
    if command and not command.startswith("-") and command not in known:
        advice = f"Did you mean `{meant}`?" if (meant := nearest(command, known)) else f"Use one of {', '.join(known)}."
        raise OptionError(f"there is no command {command}. {advice}")
    if command in _OWN_COMMANDS:
        _OWN_COMMANDS[command](args[1:])
        return
    try:
        DataModulesCLI(args)
    finally:
        if command in ("-h", "--help"):
            print("\n  More subcommands:")
            for name, run in _OWN_COMMANDS.items():
                print(f"    {name:<20}{run.__doc__}")
