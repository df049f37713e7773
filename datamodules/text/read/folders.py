"""Sort a corpus folder's files into text to read, files about the text, and data that would be lost."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from datamodules.errors import DataError
from datamodules.rules import is_old_run, refuse
from datamodules.storage.files import reading
from datamodules.storage.patterns import UNFINISHED
from datamodules.storage.text_files import format_of
from datamodules.storage.virtual import VirtualPath
from datamodules.text.read.raw_text import MARKUP, is_raw_text

PAIR_ENDINGS = ".bin", ".idx"
READABLE = ".txt, .md, .rst, .jsonl or .json (also compressed), .parquet, .arrow, .feather, or .bin and .idx"

_PAPERWORK = re.compile(
    r"""( (?P<kind>licen[cs]e|readme|requirements) (?P<rest>[-_.][a-z][\w.-]*)?
        | copying | notice | changelog | citation | merges | vocab | (md5|sha\d+)(sums?)? | checksums?
        | \w+-\w+dataset-(\w+-)?description  # Megatron's note on an index that it cached.
        ) \.txt
      | ( (licen[cs]e|readme) ([-_.][a-z]{2}([-_][a-z]{2})?)?
        | copying | notice | changelog | citation | authors | contributing | code_of_conduct
        ) \.(md|markdown|rst)""",
    re.VERBOSE,
)
_ABOUT_THE_TEXT = re.compile(
    r"""(.*[-_.])? ( licen[cs]e | readme | copying | notice | changelog | citation | authors | notes | card | datasheet
        | meta(data)? | manifest | infos? | stats | statistics | state | config | index | indexmap | dataset_dict
        | tokenizer | vocab | tokens_map | added_tokens | (md5|sha\d+)(sums?)? | checksums? | success | makefile
        ) ([-_.].*)?
      | .*\.(py|pyc|sh|ipynb|ya?ml|toml|cfg|ini|log|lock|crc|model|jinja|png|jpe?g|gif|webp|svg)
      | thumbs\.db""",
    re.VERBOSE,
)
_PACKED = re.compile(r"(\.tar)?\.(gz|zst|zstd|bz2|xz|lz4|br|zip|7z|rar|tar|tgz)$", re.IGNORECASE)
_SHARDS = ".orc", ".avro", ".jsonlines", ".tfrecord", ".mds"
_OWN_TEXT = ".txt", ".jsonl", ".txt.gz", ".jsonl.gz"
_DATASETS_CACHE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")  # What `map` leaves beside a saved Dataset.
_NUMBERED = re.compile(r"(.*)-\d{4,}-of-(\d{4,})\D.*")

_Kind = Literal["text", "prose", "notes", "packed copy", "side file", "unfinished", "unreadable", "unknown"]
"""A run with `rules_version` 1 reads a packed copy, and no prose. Notes are read only beside prose."""


def corpus_files(folder: Path, found: Sequence[Path], field: str) -> list[Path]:
    """Return which of the files and folders that were `found` to read. Refuse those that may hold unread text."""
    files = [
        file
        for path in found
        for file in (sorted(_visible_files(path), key=lambda file: file.parts) if path.is_dir() else [path])
    ]
    kinds = {file: _kind_of(file, folder, field) for file in files}
    if any(kind == "prose" and format_of(file) in MARKUP for file, kind in kinds.items()):
        # Among chapters, `index.md` is one more.
        kinds |= {file: "prose" for file, kind in kinds.items() if kind == "notes"}

    def those(*wanted: _Kind) -> list[Path]:
        return [file for file, kind in kinds.items() if kind in wanted]

    if unreadable := those("unreadable"):
        raise DataError(
            f"The corpus {folder} holds data that cannot be read: {named(unreadable)}. Only files that end in "
            f"{READABLE} can. Convert the others, move them away, or list the files to read."
        )
    kept = those("text", "prose")
    if (changed := those("prose", "packed copy")) and is_old_run():
        kept = those("text", "packed copy")
        warnings.warn(
            f"As when the run began, the corpus {folder} leaves out Markdown and the like, and reads a packed file "
            f"beside its unpacked copy. A new run would differ in {named(changed)}.",
            stacklevel=2,
        )
    if not kept:
        others = f" It has only {named(files)}." if files else ""
        raise DataError(f"The corpus {folder} must be, or hold, files that end in {READABLE}.{others}")
    if unknown := those("unknown"):
        refuse(
            f"The corpus {folder} would leave out {named(unknown)}: only files that end in {READABLE} are read, and "
            f"JSON only if it has `text_field`. Convert or rename those that hold text. To do without them, move "
            f"them away, or give a pattern such as {kept[0].parent}/*{kept[0].suffix}."
        )
    if stale := _second_sets(kept):
        refuse(
            f"The corpus {folder} holds {named(stale)} and shards of that name with another total, as saving twice "
            "leaves them. Remove the set that is stale, or list each set as a corpus of its own."
        )
    if unfinished := those("unfinished"):
        warnings.warn(f"The corpus {folder} leaves out {named(unfinished)}, of an unfinished job.", stacklevel=2)
    return kept


def holds_text(folder: Path, field: str) -> bool:
    """Whether a folder has any file that a corpus would read."""
    return any(_kind_of(file, folder, field) in ("text", "prose") for file in _visible_files(folder))


def _kind_of(file: Path, folder: Path, field: str) -> _Kind:
    name = file.name.lower()
    if UNFINISHED in file.parts and UNFINISHED not in folder.parts:
        return "unfinished"
    if found := _PAPERWORK.fullmatch(name):
        # LICENSE-MIT.txt is paperwork, and license_plates.txt is not.
        is_topic = found["rest"] and found["kind"] != "requirements" and not file.name[:6].isupper()
        return "prose" if is_topic else "side file"
    if _PACKED.search(name) and _unpacked(file).exists():
        return "side file" if not name.endswith(_OWN_TEXT) else "packed copy" if _unpacked(file).is_file() else "text"
    if name.endswith(_OWN_TEXT) or file.suffix in PAIR_ENDINGS:
        return "text"
    if format_of(file) in MARKUP:
        return "notes" if _ABOUT_THE_TEXT.fullmatch(name) else "prose"
    if _PACKED.search(name) or name.endswith(_SHARDS):
        return "text" if is_raw_text(file) else "unreadable"
    if _DATASETS_CACHE.fullmatch(name):
        return "side file"
    if is_raw_text(file) and not name.endswith(".json"):
        return "text"
    if _ABOUT_THE_TEXT.fullmatch(name):
        return "side file"
    return "unknown" if not _has_field(file, field) else "text" if is_raw_text(file) else "unreadable"


def _second_sets(files: Sequence[Path]) -> list[Path]:
    """Find shards such as `data-00000-of-00003` beside `data-00000-of-00002`, as saving twice leaves them."""
    totals: dict[str, str] = {}
    numbered = ((file, _NUMBERED.fullmatch(str(file))) for file in files)
    return [file for file, found in numbered if found and totals.setdefault(found[1], found[2]) != found[2]]


def _unpacked(file: Path) -> Path:
    return file.with_name(_PACKED.sub("", file.name))


def _has_field(file: Path, field: str) -> bool:
    """Tell records of text from a table or a JSON file that only describes them."""
    if file.suffix.lower() not in (".json", ".csv", ".tsv"):
        return False
    name = re.escape(field.rpartition(".")[2].encode())
    pattern = rb'"%b"\s*:|\A(\xef\xbb\xbf)?(.*[,;\t])?"?%b"?[,;\t\r\n]' % (name, name)
    with reading(file), file.open("rb") as stored:
        return bool(re.search(pattern, stored.read(1 << 12)))


def named(files: Sequence[Path]) -> str:
    """Name the first few files in a message."""
    return ", ".join(map(str, files[:3])) + (f" and {len(files) - 3:,} more" if len(files) > 3 else "")


def _visible_files(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from error

    if isinstance(folder, VirtualPath):
        keys = folder.store.below(folder.key)
        yield from filter(VirtualPath.is_file, (folder / key for key in keys if "/." not in f"/{key}"))
        return
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # A link can lead back into the folder.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in files if not name.startswith("."))
