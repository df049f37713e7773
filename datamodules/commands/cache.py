"""The `cache` command."""

from datetime import datetime
from pathlib import Path

from datamodules.commands.parser import Parser
from datamodules.errors import OptionError
from datamodules.inspection.printing import table
from datamodules.storage.cache import default_cache
from datamodules.storage.eviction import spelled_size
from datamodules.storage.inventory import HOLDINGS, Entry, entries
from datamodules.storage.scratch import remove_abandoned


def cache(args: list[str]) -> None:
    """List what the cache holds, or with `clear` remove all of it that is not in use."""
    parser = Parser(prog="datamodules cache", description=cache.__doc__ or "")
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list", help="What to do.")
    parser.add_argument("--clear", action="store_true", help="The same as `clear`.")
    parser.add_argument("--cache_dir", "--data.cache_dir", type=str | None, help="By default, the user's cache.")
    config = parser.parse_args(args)
    root = Path(config.cache_dir).expanduser() if config.cache_dir else default_cache()
    if config.cache_dir and not root.is_dir():
        raise OptionError(f"`--cache_dir` is {root}, which is not a folder.")
    found = entries(root)
    if config.clear or config.action == "clear":
        kept = [entry for entry in found if not entry.remove()]
        print(f"Removed {_amount(len(found) - len(kept), _size(found) - _size(kept))} from {root}.")
        if kept:
            print(f"Kept {_amount(len(kept), _size(kept))}, in use or not yours to remove.")
        if freed := remove_abandoned():
            print(f"Removed {spelled_size(freed)} that killed runs had left in the temporary folder.")
        return
    kinds = sorted({entry.kind for entry in found})
    rows = [_row(kind, [entry for entry in found if entry.kind == kind]) for kind in kinds]
    if rows:
        print(table([("folder", "holds", "entries", "in use", "size", "last used"), *rows]))
    print(f"{root} holds {_amount(len(found), _size(found))}.")


def _row(kind: str, own: list[Entry]) -> tuple[str, ...]:
    used = datetime.fromtimestamp(own[-1].used).strftime("%Y-%m-%d %H:%M")
    return (
        kind,
        HOLDINGS.get(kind, ""),
        f"{len(own):,}",
        f"{sum(entry.is_in_use() for entry in own):,}",
        spelled_size(_size(own)),
        used,
    )


def _size(some: list[Entry]) -> int:
    return sum(entry.size for entry in some)


def _amount(count: int, size: int) -> str:
    return f"{count:,} {'entry' if count == 1 else 'entries'} ({spelled_size(size)})"
