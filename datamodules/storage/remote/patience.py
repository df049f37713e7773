"""Decide when a store that is down or busy is asked again, and for how long."""

import logging
import math
import random
import re
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from datamodules.errors import OptionError
from datamodules.storage.reads import pause

log = logging.getLogger(__name__)

MAX_WAIT = 600.0
"""Seconds: the default of `max_wait` in `storage_options`."""
FIRST_CONTACT = 2.0
"""The same for a store that has never answered, whose address is probably wrong."""
_UNSAID, _SAID_EVERY, _LOOKED_EVERY = 3.0, 60.0, 10.0
_UNITS = {"ms": 1e-3, "msec": 1e-3, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_UNITS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_jitter = random.SystemRandom()  # It leaves the global generator alone.


class BusyError(OSError):
    """An answer that says for how many seconds the store must be left alone."""

    def __init__(self, status: int, cause: str, seconds: float) -> None:
        super().__init__(status, cause)
        self.seconds = seconds


class Patience:
    """What all requests of a DataModule to one bucket or server know of it. It has no lock, so it survives a fork."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.max_wait = seconds_of(options.get("max_wait"), "max_wait", MAX_WAIT)
        self.has_answered = False
        """With any status. It goes with a copy, so a worker waits as its parent would."""
        self.has_served = False
        self._served = self._held_until = self._said = self._next_look = -math.inf
        self._is_awaited = False

    def __getstate__(self) -> dict[str, Any]:
        """Another machine has another clock."""
        return vars(self) | dict.fromkeys(("_served", "_held_until", "_said", "_next_look"), -math.inf)

    def note_success(self, name: str) -> None:
        """Start the time anew for the requests that fail, as some do when many share a slow link."""
        self.has_answered = self.has_served = True
        self._served = time.monotonic()
        if self._is_awaited and self._served > self._held_until:
            self._is_awaited = False
            log.warning("%s answers again.", name)

    def wait_turn(self) -> bool:
        """Wait for as long as the store has asked any thread to. Return whether the answer is still wanted."""
        while (left := self._held_until - time.monotonic()) > 0:
            if not pause(left + _jitter.uniform(0, min(left / 10, 5))):
                return False
        return True

    def now_and_then(self, look: Callable[[], float]) -> float:
        """Return the pause that `look` finds the store to ask for, or 0 if some thread has looked of late."""
        if time.monotonic() < self._next_look:
            return 0
        self._next_look = time.monotonic() + _LOOKED_EVERY
        if seconds := look():
            self._next_look = time.monotonic() + seconds
        return seconds

    def wait(self, since: float, most: float, asked: float, name: str, cause: str) -> bool:
        """Pause after a failure of a request that was first made at `since`. Return whether to try it again.

        The pause is drawn from the upper half of `most` seconds, so that ranks drift apart. The store may have `asked`
        for a longer one.
        """
        now = time.monotonic()
        waited = now - max(since, self._served)
        left = (self.max_wait if self.has_answered else min(self.max_wait, FIRST_CONTACT)) - waited
        if left <= asked:
            return False
        self._held_until = max(self._held_until, now + asked)
        if waited + asked > _UNSAID and now > self._said + _SAID_EVERY:
            self._said, self._is_awaited = now, True
            what = f"asks for a pause of {asked:.0f} s" if asked else "is not serving"
            message = "%s %s (%s). Waiting for up to %s more. `max_wait` in `storage_options` sets how long."
            log.warning(message, name, what, cause, spelled_time(left))
        return pause(min(most * _jitter.uniform(0.5, 1), left))


def seconds_of(given: Any, name: str, default: float) -> float:
    """Read a setting that is a number of seconds, or a text such as `30s` or `1h 30min`."""
    if given is None:
        return default
    if isinstance(given, timedelta):
        given = given.total_seconds()
    if type(given) in (int, float) and given >= 0:
        return given
    if isinstance(given, str) and re.fullmatch(r"(\d+(\.\d+)? *[a-z]+ *)+|\d+(\.\d+)?", given):
        parts = re.findall(r"([\d.]+) *([a-z]*)", given)
        factors = [_UNITS.get(unit or "s") or _UNITS.get(unit.removesuffix("s"), 0) for _, unit in parts]
        if all(factors):
            return sum(float(count) * factor for (count, _), factor in zip(parts, factors, strict=True))
    raise OptionError(f'`{name}` in `storage_options` must be a time, such as "90s", "30min" or "2h".')


def spelled_time(seconds: float) -> str:
    """Round a time for a message."""
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"
