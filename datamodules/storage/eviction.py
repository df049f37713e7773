"""Keep the cache under `cache_limit`, by removing the entries that were used longest ago."""

import logging
import re
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from datamodules.errors import OptionError
from datamodules.storage.in_use import marks
from datamodules.storage.inventory import Inventory, size_of

log = logging.getLogger(__name__)

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmgtp])(i?))?b?", re.IGNORECASE)


def parse_size(given: Any) -> int | None:
    """Return the bytes that a number or a text such as `50GB` or `2 GiB` stands for, or None if it is neither."""
    if not (found := _SIZE.fullmatch(str(given).strip())):
        return None
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgtp".index((found[2] or " ").lower()))


def spelled_size(size: float) -> str:
    """Spell a number of bytes for a message."""
    power = min(len(str(int(size))) - 1, 14) // 3
    return f"{size / 1000**power:.{int(power > 0)}f} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


@dataclass(eq=False)
class CacheLimit:
    """The most bytes that a cache may hold, if any. It applies to this process's writes for as long as it is kept."""

    root: Path
    size: int | None
    number: int = field(default_factory=count().__next__)
    _added: int = 0
    _has_warned: bool = False

    def __post_init__(self) -> None:
        self._inventory = Inventory(self.root)
        _limits.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return CacheLimit, (self.root, self.size)

    def enforce(self, room: int = 0) -> None:
        """Remove entries until the rest, and `room` more bytes, fit."""
        if self.size is None:
            return
        with marks.lock:
            self._added, total = 0, room + sum(entry.size for entry in self._inventory.entries())
            excess = self._inventory.remove_oldest(total - self.size)
        if excess > 0 and not self._has_warned:
            self._has_warned = True
            sizes = spelled_size(self.size + excess), spelled_size(self.size)
            log.warning("The cache %s needs %s for what is in use, over its `cache_limit` of %s.", self.root, *sizes)

    def note(self, added: int, room: int = 0) -> None:
        """Count what was written. Listing a large cache is slow, so that waits for a two-hundredth of the limit."""
        self._added += added
        if self.size is not None and 200 * (self._added + room) > self.size:
            self.enforce(room)


_limits: weakref.WeakSet[CacheLimit] = weakref.WeakSet()


def require_room(entry: Path, size: int, what: str, advice: str = "Raise it.") -> None:
    """Refuse what could never fit in the cache that `entry` lies in."""
    if not could_fit(entry, size) and (limit := _limit_of(entry)):
        sizes = spelled_size(size), spelled_size(limit.size or 0)
        raise OptionError(f"{what} takes {sizes[0]} in the cache, and `cache_limit` is {sizes[1]}. {advice}")


def could_fit(entry: Path, size: int) -> bool:
    """Whether so many bytes are within the limit of the cache that `entry` lies in."""
    return (limit := _limit_of(entry)) is None or limit.size is None or size <= limit.size


def make_room(entry: Path, size: int, what: str) -> None:
    """Make room for an entry whose size is known."""
    require_room(entry, size, what)
    if limit := _limit_of(entry):
        limit.note(0, size)


def note_written(entry: Path) -> None:
    """Keep to the limit after an entry was written."""
    if (limit := _limit_of(entry)) and limit.size is not None:
        with suppress(OSError):
            limit.note(size_of(entry))


def _limit_of(entry: Path) -> CacheLimit | None:
    """Of several DataModules' limits, the latest holds. An earlier module may only be waiting to be collected."""
    applying = (limit for limit in list(_limits) if entry.is_relative_to(limit.root))
    return max(applying, key=lambda limit: limit.number, default=None)
