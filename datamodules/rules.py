"""Refuse data that would give a wrong result, unless it belongs to a run that an earlier release let begin."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from datamodules.errors import DataError, OptionError, RefusalError

_asker: ContextVar[Callable[[], bool]] = ContextVar("is_old_run", default=bool)
_leaks: ContextVar[list[str] | None] = ContextVar("leaks", default=None)


@contextmanager
def judged_by(is_old_run: Callable[[], bool]) -> Iterator[None]:
    """Open a DataModule's data in the block."""
    token = _asker.set(is_old_run)
    try:
        yield
    finally:
        _asker.reset(token)


def is_old_run() -> bool:
    """Whether the data that is being opened has `rules_version` 1, and must keep the split and order that it had.

    Ask only where the answer changes something: once it is given, an old checkpoint has the data opened again.
    """
    return _asker.get()()


@contextmanager
def as_refusals(is_read_otherwise: Callable[[], object]) -> Iterator[None]:
    """If an old run reads the data otherwise, let the block's errors wait for a checkpoint, as those of `refuse` do."""
    try:
        yield
    except (DataError, OptionError) as error:
        if type(error) in (DataError, OptionError) and is_read_otherwise():
            raise RefusalError(str(error)) from error
        raise


@contextmanager
def leaks_kept_in(noted: list[str] | None) -> Iterator[None]:
    """Have `refuse_leak` only add to this list in the block, for data that may yet be only predicted on."""
    token = _leaks.set(noted)
    try:
        yield
    finally:
        _leaks.reset(token)


def refuse_leak(message: str) -> None:
    """Refuse what the split that is being opened shares with an earlier one."""
    if (noted := _leaks.get()) is None:
        refuse(message)
    elif message not in noted:
        noted.append(message)


def refuse(message: str, is_old: Callable[[], bool] = is_old_run) -> None:
    """Raise, or for an old run warn and return. Once the data is open, pass `FixedValues.is_old_run`."""
    if not is_old():
        raise RefusalError(message)
    warnings.warn(f"{message} It is let pass, since the run began before this was refused.", stacklevel=2)
