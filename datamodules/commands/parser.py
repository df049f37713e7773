"""An argument parser whose errors are a few plain lines."""

import sys
from collections.abc import Iterator
from typing import Any, NoReturn

from lightning.pytorch import LightningDataModule
from lightning.pytorch.cli import LightningArgumentParser

from datamodules.commands.class_paths import find_class, public_modules
from datamodules.commands.data_help import put_own_options_first
from datamodules.commands.defaults import UpgradingParser, given_options
from datamodules.commands.nearest import advice_on, nearest
from datamodules.core.saved_config import cleaned, stamp
from datamodules.core.saved_options import SECRET_OPTION
from datamodules.storage.urls import redacted


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, then the one it was raised from, and so on."""
    while error is not None:
        yield error
        error = error.__cause__


def _explain(message: str, error: Exception | None, parser: LightningArgumentParser) -> str:
    """Say in one line which option is wrong, and why."""
    name = given_options(sys.argv[1:])["data"].get("class_path")
    if name and "." not in str(name) and not find_class(name, LightningDataModule):
        known = [kind.__name__ for kind in public_modules()]
        if meant := nearest(str(name), known):
            return f"there is no DataModule {name}. Did you mean `{meant}`? The command `list` names them all."
        return f"there is no DataModule {name}. Give a class path, or one of: {', '.join(known)}."
    if error is not None:
        # The last cause is the reason. Each TypeError above it starts with a line that names an enclosing option.
        *outer, reason = causes(error)
        wrappers = [str(cause).removesuffix(str(reason)) for cause in outer if isinstance(cause, TypeError)]
        message = " ".join([*(text.partition("\n")[0] for text in wrappers), str(reason)])
    if SECRET_OPTION[:-1] in message:  # The rest may quote its value.
        return f'`--data.{SECRET_OPTION}` must be spelled so, and be a dict such as {{"anon": true}}.'
    message = redacted(" ".join(message.split()))
    advice = advice_on(message, parser, sys.argv[1:])
    return f"{message.rstrip('.')}. {advice}" if advice else message


class Parser(UpgradingParser, LightningArgumentParser):
    """The parser of every command."""

    def dump(self, cfg: Any, *args: Any, **kwargs: Any) -> str:  # type: ignore[override]
        """Write a config with its version and without its credentials, for `--print_config` too."""
        stamp(self)
        return super().dump(cleaned(cfg), *args, **kwargs)

    def format_help(self, *args: Any, **kwargs: Any) -> str:
        put_own_options_first(self)
        return super().format_help(*args, **kwargs)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        """Print the mistake without the usage text, which is several pages long."""
        if not self.exit_on_error:  # jsonargparse makes such parsers for nested classes, and catches their errors.
            super().error(message, ex)
        print(f"error: {_explain(message, ex, self)}", file=sys.stderr)
        print("`fit --help` lists the options, and `fit --data.help CLASS` those of a DataModule.", file=sys.stderr)
        sys.exit(2)
