"""Open COCO's captions as rows: an image each, with its captions."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from datamodules.errors import OptionError
from datamodules.rows.paths import Given
from datamodules.rows.rows import Request, Rows
from datamodules.rows.table_rows import read_table
from datamodules.rows.tables.json_records import holds_a_list
from datamodules.rows.tables.opening import Frame
from datamodules.storage.files import reading
from datamodules.storage.patterns import find_paths, is_paths
from datamodules.storage.snapshot import Snapshot
from datamodules.storage.text_files import format_of, open_text, refuse_pointer
from datamodules.storage.virtual import is_file, real_name

_FORMAT = " COCO's captions are JSON with `images` and `annotations`, each of which has an `image_id` and a `caption`."
_PROBED = 16


def coco_rows(given: Given, request: Request, train: Rows | None) -> Rows | None:
    """Read a split's file, or return None if it is not in COCO's format. The images' other fields are columns."""
    file, *others = find_paths(given.value, given.option, request.root) if is_paths(given.value) else [Path()]
    if format_of(file) != ".json" or not (columns := _columns(file)):
        return None
    if others:
        raise OptionError(f"`{given.option}` names {file}, which has COCO's format, and other files. Give only one.")
    table = _Images(columns, str(file))
    probed = columns["file_name"][:: -(-table.rows // _PROBED)]
    root = next((top for top in _folders(file, request.root) if any(is_file(top / name) for name in probed)), None)
    rows = Rows(fields={}, origin=table.origin, place=table.describe, shards=[real_name(file)])
    read_table(rows, table, request.fields, replace(request, root=root or request.root), given.split, train)
    return rows


class _Images(Frame):
    def place(self, row: int, line: bool = True) -> str:
        return f"{self.origin}, image {self._table['id'][row]}"


def _folders(file: Path, root: Path) -> Iterator[Path]:
    """COCO has the images of annotations/captions_val2017.json in val2017/, and exports have them beside the file."""
    part, beside = file.name.partition(".")[0].rpartition("_")[2], file.absolute().parent
    for top in root, beside, *[beside.parent] * (beside.name.lower() == "annotations"):
        yield from (top / part, top / "images" / part, top, top / "images")


def _columns(file: Path) -> dict[str, list[Any]] | None:
    refuse_pointer(file)
    if holds_a_list(file):
        return None
    with Snapshot.of(file), open_text(file, long_lines=True) as (text, _):
        content = text.read().lstrip()
    with reading(file, _FORMAT * ('"annotations"' in content or '"images"' in content)):
        found = json.JSONDecoder().raw_decode(content)[0]  # In JSON Lines, that is the first record.
        images = found.get("images") if isinstance(found, dict) else None
        if not (isinstance(images, list) and images and isinstance(images[0], dict)):
            return None
        captions: dict[str, list[str]] = {str(image["id"]): [] for image in images}  # An id may be 7 here, "7" there.
        if len(captions) < len(images):
            raise ValueError("two of its images have one id")
        for number, note in enumerate(found.get("annotations") or ()):
            if "caption" not in note or str(note["image_id"]) not in captions:
                lacks = "a listed image" if "caption" in note else "a caption"
                raise ValueError(f"annotation {note.get('id', number)} does not have {lacks}")
            captions[str(note["image_id"])].append(note["caption"])
        columns = {name: [image.get(name) for image in images] for name in images[0]}
        names = [image["file_name"] for image in images]
    return columns | {"id": list(captions), "file_name": names, "caption": list(captions.values())}
