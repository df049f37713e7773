"""Read values from a sample's small files, in shards and folders: `cls` or `txt` whole, and `json.age` from JSON."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from datamodules import limits
from datamodules.errors import DataError
from datamodules.rows.fields import WantedFiles, WantedTexts, WantedValues, is_learned
from datamodules.rows.parts import IN_SIDECARS, may_have_parts
from datamodules.rows.rows import Request
from datamodules.rows.tables.opening import Frame
from datamodules.rows.tables.record_stream import value_of
from datamodules.storage.files import reading

TEXT_ENDING = "txt"
"""That of a sample's text, unless the column names another."""


class SidecarTable(Frame):
    """Such values as a table, whose messages name the samples."""

    def __init__(self, columns: Mapping[str, Any], origin: str, describe: Callable[[int], str]) -> None:
        super().__init__(dict(columns), origin)
        self._sample = describe

    def place(self, row: int, line: bool = True) -> str:
        return self._sample(row)


def value_fields(request: Request) -> dict[str, WantedTexts | WantedValues]:
    """Return the fields that are not files, each with its names."""
    wanted = ((key, own) for key, own in request.fields.items() if not isinstance(own, WantedFiles))
    return {key: own._replace(names=own.names or [TEXT_ENDING]) for key, own in wanted}


def value_names(request: Request, split: str = "train") -> list[str]:
    """Name the values that the columns ask for, and that this split must have."""
    wanted = (own for own in value_fields(request).values() if not (split == "test" and is_learned(own)))
    return list(dict.fromkeys(name for own in wanted for name in own.names))


def part_names(request: Request) -> Sequence[str]:
    """Name the values that make a sample a part of its recording. No sample need have them."""
    return IN_SIDECARS if may_have_parts(request.fields) else ()


def ending_of(name: str) -> str:
    """Return the ending of the files that hold a value: `json` for `json.age`."""
    before, found, _ = f".{name.lower()}".partition(".json.")
    return f"{before}.json"[1:] if found else name.lower()


def values_in(ending: str, names: Sequence[str], size: int, read: Callable[[], bytes], place: str) -> dict[str, Any]:
    """Return those of the named values that a file with this ending holds. It is read only if there are any."""
    if not (own := [name for name in names if ending_of(name) == ending]):
        return {}
    content = parsed(ending, size, read, place)
    if (nested := [name for name in own if name.lower() != ending]) and not isinstance(content, dict):
        for name in (name for name in nested if name not in IN_SIDECARS):
            raise DataError(f"{place} is not a JSON object, so it has no {name!r}.")
        return {name: content for name in own if name not in nested}
    return {name: value_of(content, name[len(ending) + 1 :]) if name in nested else content for name in own}


def parsed(ending: str, size: int, read: Callable[[], bytes], place: str) -> Any:
    """Return a small file's JSON, or else its text."""
    with reading(place):
        limits.SIDECAR.require(size)
        try:
            text = read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text. Save it as text or JSON in UTF-8") from None
    if not f".{ending}".endswith(".json"):
        return text.strip()
    with reading(f"{place} as JSON"):
        return json.loads(text)
