"""Copy a tokenizer from a store to the cache, since its libraries read only folders."""

from functools import partial
from pathlib import Path
from typing import Any

from datamodules.errors import MissingDataError
from datamodules.storage.cache import cache_key, cached_folder
from datamodules.storage.reads import side_by_side
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.virtual import VirtualPath

_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "config.json"),
    *("chat_template.jinja", "vocab.json", "vocab.txt", "merges.txt", "tokenizer.model", "spiece.model"),
)


def local_tokenizer(given: Any) -> Any:
    """Return the `tokenizer` option as it is, or for a URL the same file or folder in the cache."""
    if not isinstance(given, VirtualPath):
        return given
    is_file = bool(given.suffix) and given.is_file()
    if is_file and (given.name != _FILES[0] or given.store.is_signed):
        return Path(given)
    named = [(given.parent if is_file else given) / name for name in _FILES]
    files = [file for file, found in zip(named, side_by_side(VirtualPath.is_file, named), strict=True) if found]
    if not files:
        raise MissingDataError(f"`tokenizer` is {given}, and there is no tokenizer.json there.")
    seen = Snapshot(files)
    entry = given.store.cache_root / "copies" / cache_key(seen.key())
    held = given.store.copies[f"{given.key}/"] = cached_folder(entry, partial(_copy, files), made_from=seen)
    return held / given.name if is_file else entry


def _copy(files: list[VirtualPath], folder: Path) -> None:
    for file in files:
        (folder / file.name).write_bytes(file.span().fetch())
