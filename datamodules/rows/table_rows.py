"""Open a table as rows. Its cells hold values and texts, and they name files or hold them."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import DataError, OptionError
from datamodules.index.texts import named_groups
from datamodules.rows.fields import (
    ANY_SUFFIX,
    Files,
    Texts,
    Values,
    Wanted,
    WantedFiles,
    WantedTexts,
    are_several,
    is_learned,
)
from datamodules.rows.labels import targets_of
from datamodules.rows.named_files import named_files
from datamodules.rows.parts import (
    OFFSET,
    check_channels,
    check_whole,
    is_manifest,
    may_have_parts,
    noted_durations,
    part_columns,
    read_parts,
)
from datamodules.rows.paths import Given
from datamodules.rows.rows import Request, Rows
from datamodules.rows.split_column import SPLIT, own_rows
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.embedded import Embedded, EmbeddedFiles
from datamodules.rows.tables.names import Kind, folded, listed
from datamodules.rows.tables.opening import find_files, open_table, parquet_parts
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.row_groups import RowGroups
from datamodules.rows.tables.some_rows import SomeRows
from datamodules.rows.tables.targets import label_columns, read_strata
from datamodules.rows.tables.text_table import TextTable
from datamodules.rows.text_lists import text_lists, texts_in
from datamodules.storage.patterns import is_paths
from datamodules.storage.text_files import format_of
from datamodules.storage.virtual import real_name

_FILE_COLUMNS = "file", "file_name", "filename", "file_path", "filepath", "path"
_CAPTION_NUMBER = re.compile(r"#\d+$")
"""Flickr's files have it after each image's name."""


def table_rows(given: Given, request: Request, train: Rows | None) -> Rows:
    """Read a split's table, with the columns and the classes of the training table."""
    table = own_rows(given_table(given, request, train), given, request)
    rows = Rows(fields={}, origin=table.origin, place=table.describe, shards=list(map(real_name, table.files)))
    read_table(rows, table, request.fields, request, given.split, train, _known_columns(request, train))
    return rows


def given_table(given: Given, request: Request, train: Rows | None) -> Table:
    """Open it. The names that are asked for show which line is its header."""
    labels, known = train.label_columns if train else list(request.labels), _known_columns(request, train)
    expected = [name for wanted in request.fields.values() for name in _names(wanted) or [*known, *_usual(wanted)]]
    expected += filter(None, [*labels, request.group_by, request.stratify_by, request.id_column])
    is_prose = any(isinstance(wanted, WantedTexts) for wanted in request.fields.values())
    keys_vary = may_have_parts(request.fields)
    table = open_table(given.value, given.option, expected, is_prose, root=request.root, keys_vary=keys_vary)
    if isinstance(table, TextTable) and len(table.names) == 2 and _has_captions(request):
        files = next(wanted for wanted in request.fields.values() if isinstance(wanted, WantedFiles))
        if _is_file(table.names[0], files):
            table.lacks_header([files.kind.word, "caption"])
    return table


def _has_captions(request: Request) -> bool:
    return any(map(are_several, request.fields.values()))


def _is_file(cell: str, wanted: WantedFiles) -> bool:
    suffixes = wanted.kind.suffixes
    return suffixes != ANY_SUFFIX and _CAPTION_NUMBER.sub("", cell).lower().endswith(suffixes)


def _known_columns(request: Request, train: Rows | None) -> Sequence[str]:
    return (train.input_columns if train else request.trained_columns) if len(request.fields) == 1 else ()


def read_table(
    rows: Rows,
    table: Table,
    fields: Mapping[str, Wanted],
    request: Request,
    split: str,
    train: Rows | None,
    known: Sequence[str] = (),
) -> None:
    """Add to the rows these fields, and the labels, groups and strata that the table has. It is read in one pass."""
    labels = train.label_columns if train else list(request.labels)
    inputs = {
        key: _input_columns(table, wanted, labels, known, request.id_column)
        for key, wanted in fields.items()
        if not is_learned(wanted)
    }
    taken = [name for names in inputs.values() for name in names]
    for key, wanted in fields.items():
        if isinstance(wanted, WantedTexts) and wanted.is_learned:
            inputs[key] = _learned_columns(table, wanted, taken, request, split, train)
    rows.input_columns = [name for names in inputs.values() for name in names]
    present = set(map(folded, table.names))
    roles = {
        option: table.find(name, option)
        for option in ("group_by", "stratify_by", "id_column")
        if (name := getattr(request, option)) and (split == "train" or folded(name) in present)
    }
    used = [*rows.input_columns, *roles.values()]
    timing = part_columns(table, [*used, *labels]) if may_have_parts(request.fields) else {}
    lacks_labels = split == "test" and labels and present.isdisjoint(map(folded, labels))
    if not lacks_labels and request.labels_are != "absent" and rows.targets is None:
        used += (name for name in table.names if request.on_other_split and folded(name) == SPLIT)
        rows.label_columns = [table.find(label, "labels") for label in labels] or label_columns(
            table, [*used, *timing.values()], guesses=request.labels_are != "optional"
        )
        if not rows.label_columns and not request.may_lack_labels(split, train):
            raise DataError(f"{table.origin} has no column of labels. To predict on it, give it as `test_path`.")
    given = [name for key, names in inputs.items() if not isinstance(fields[key], WantedFiles) for name in names]
    if (ids := roles.get("id_column")) and (ids in (*given, *rows.label_columns) or table.holds_files(ids)):
        raise OptionError(f"`id_column` names {ids!r}, which is an input or a label. Name another column.")
    spelled = {
        (key, name): read
        for key, names in inputs.items()
        for name in names
        if (read := _reader(fields[key])) and not table.holds_files(name)
    }
    cells: dict[tuple[str, str], list[Any]] = {}
    parts = noted = None
    if OFFSET not in timing and not is_manifest(table):
        timing = {}
    texts = [*(name for _, name in spelled), *timing.values()]
    if needed := list(dict.fromkeys([*texts, *rows.label_columns, *roles.values()])):
        table.take_as_text(texts, [name for key, name in spelled if are_several(fields[key])])
        with table.columns(needed) as columns:
            for key in (key for key, wanted in fields.items() if is_learned(wanted)):
                if split == "test" and not any(any(columns[name].spellings()) for name in inputs[key]):
                    spelled = {cell: read for cell, read in spelled.items() if cell[0] != key}
                    del inputs[key]
            for name in needed:
                table.check_computed(name)
            if ids:
                rows.ids = table.name_rows(columns[ids])
            if rows.label_columns:
                rows.targets = targets_of(table, [columns[name] for name in rows.label_columns], request, split, train)
            if (labels and not rows.targets) or len(inputs) < len(fields):  # What is predicted on is never split.
                roles = {}
            if "group_by" in roles:
                groups = columns[roles["group_by"]].read(Kind.IDENTIFIERS, False)
                rows.group_names, rows.groups = named_groups(groups)
            if "stratify_by" in roles:
                rows.strata = read_strata(columns[roles["stratify_by"]])
            cells = {(key, name): read(columns[name]) for (key, name), read in spelled.items()}
            times = {role: columns[name] for role, name in timing.items()}
            if (parts := read_parts(table, times)) is None:
                noted = noted_durations(table, times)
    for key, wanted in fields.items():
        if not (names := inputs.get(key)):
            continue
        if isinstance(wanted, WantedFiles):
            rows.fields[key] = _files(table, names[0], cells.get((key, names[0])), wanted, request, split)
        elif are_several(wanted):
            rows.fields[key] = text_lists([cells[key, name] for name in names], table)
        elif isinstance(wanted, WantedTexts):
            own = {name: cells[key, name] for name in names}
            rows.fields[key] = Texts(own, table.origin, table.describe, wanted.is_learned)
        else:
            rows.fields[key] = Values(table, names, split == "train")
    for key, files in rows.fields.items():
        if isinstance(files, Files) and files.kind.has_parts:
            files.parts, files.noted_durations = parts, noted
            files.may_be_cut = key not in fields or isinstance(files, Embedded)
            if parts is None:
                check_whole(table, files)
            check_channels(table, files)


def table_jobs(given: Given, request: Request) -> list[Callable[[], object]]:
    """Return a job for each Parquet file that is read in place, since each has an index of its own."""
    if not (request.in_blocks and is_paths(given.value)):
        return []
    return [partial(_index, path, request) for path in find_files(given.value, given.option, request.root)]


def _index(path: Path, request: Request) -> None:
    if format_of(path) == ".json":  # It may be COCO's, which is no table.
        return
    parts = parquet_parts(table := open_table(path, "path"))
    for wanted in request.fields.values():
        if parts and isinstance(wanted, WantedFiles) and table.holds_files(column := _file_column(table, wanted)):
            RowGroups(parts, column, wanted.kind, table.origin, request.cache_root)


def _names(wanted: Wanted) -> Sequence[str]:
    if isinstance(wanted, WantedFiles):
        return [wanted.name] if wanted.name else []
    return wanted.names


def _usual(wanted: Wanted) -> list[str]:
    return [name for names in wanted.usual for name in names] if isinstance(wanted, WantedTexts) else []


def _input_columns(
    table: Table, wanted: Wanted, labels: Sequence[str], known: Sequence[str], id_column: str | None
) -> list[str]:
    """Find a field's columns: those that the user names, else those of the training table, else the usual ones."""
    if known and not _names(wanted) and all(map(table.has, known)):
        return [table.find(name, "path") for name in known]
    if isinstance(wanted, WantedFiles):
        return [_file_column(table, wanted)]
    names = wanted.names or (_text_columns(table, wanted, labels, id_column) if isinstance(wanted, WantedTexts) else ())
    found = [table.find(name, wanted.option) for name in names]
    if held := list(filter(table.holds_files, found)):
        raise DataError(f"{table.origin}, column {held[0]!r}, holds bytes and not text.")
    return found


def _learned_columns(
    table: Table, wanted: WantedTexts, taken: Sequence[str], request: Request, split: str, train: Rows | None
) -> list[str]:
    """Find the columns of a text that is learned, which test may lack. `taken` are those of the other fields."""
    known = [[name] for name in (train.input_columns if train else request.trained_columns)][-1:]
    choices = [wanted.names] if wanted.names else [*known, *wanted.usual]
    names = next((own for own in choices if all(table.has(name) and name not in taken for name in own)), wanted.names)
    if split == "test" and not any(map(table.has, names)):
        return []
    if not names:
        hint = " To predict on it, give it as `test_path`." * (split == "train")
        raise OptionError(f"Set `{wanted.option}` to the text in {table.origin}. It has: {listed(table.names)}.{hint}")
    return _input_columns(table, wanted._replace(names=names), (), (), None)


def _file_column(table: Table, wanted: WantedFiles) -> str:
    kind = wanted.kind
    if files := [name for name in table.names if _is_file(name, wanted)]:
        raise DataError(
            f"{table.origin} starts with the file {files[0]!r}, and not with a header. Add a line that names each "
            f"column, with the table's own separator, such as `{kind.word}` and `label` or `text`."
        )
    if wanted.name is not None:
        return table.find(wanted.name, wanted.option)
    usual = (kind.noun, kind.word, *kind.usual_columns, *_FILE_COLUMNS)
    found = (
        [name for name in table.names if table.holds_files(name)]
        or [name for name in table.names if folded(name) in usual]
        or [name for name in table.names if folded(name).replace(" ", "_") in usual]
        or [name for name in table.names if folded(name) == "id"]
    )
    if len(found) != 1 and kind.suffixes != ANY_SUFFIX:  # Then the cells may show it.
        cells = table.some_cells()
        found = [
            name
            for name in found or table.names
            if any(_is_file(str(cell).strip(), wanted) for cell in cells.get(name, ()))
        ]
    if len(found) != 1:
        raise OptionError(
            f"Set `{wanted.option}` to the column of {kind.noun}s in {table.origin}. It has: {listed(table.names)}."
        )
    return found[0]


def _text_columns(table: Table, wanted: WantedTexts, labels: Sequence[str], id_column: str | None) -> Sequence[str]:
    names = [name for name in table.names if not id_column or folded(name) != folded(id_column)]
    present, used = set(map(folded, names)), set(map(folded, labels))
    if usual := next((own for own in wanted.usual if (present - used).issuperset(own)), None):
        return usual
    others = [name for name in names if folded(name) not in (used or ("label", "labels"))]
    # A lone column of another name could be a list with no header, whose first text would be lost.
    if len(table.names) > len(others) == 1:
        return others
    hint = " If that is its first row, add a header, such as: text,label" if len(others) == len(table.names) else ""
    raise OptionError(f"Set `{wanted.option}` to the text in {table.origin}. It has: {listed(table.names)}.{hint}")


def _reader(wanted: Wanted) -> Callable[[Cells], list[Any]] | None:
    if isinstance(wanted, WantedTexts):
        return texts_in if wanted.are_several else _learned_texts if wanted.is_learned else _texts
    return _file_names if isinstance(wanted, WantedFiles) else None


def _file_names(column: Cells) -> list[str]:
    if column.holds_lists or column.sql_type.startswith(("STRUCT", "MAP")):
        raise DataError(
            f"{column.place(0)} has several values in the column {column.name!r}, as decoded data does, and not a "
            "file's name or its bytes. Write each to a file, and name that."
        )
    column.refuse_empty()
    return column.spelled()


def _learned_texts(column: Cells) -> list[str]:
    if (absent := column.nulls()).any():
        raise DataError(
            f"{absent.sum():,} rows have no {column.name!r}, such as {column.place(int(absent.argmax()))}. Fill it in, "
            "or remove the rows. Where the model is to write nothing, give an empty text."
        )
    return _texts(column)


def _texts(column: Cells) -> list[str]:
    if column.holds_lists or column.sql_type.startswith(("STRUCT", "MAP")):
        raise DataError(f"{column.place(0)} has several values in the column {column.name!r}, and not one text.")
    cells = column.untrimmed()
    if empty := [row for row, text in enumerate(cells) if not text.strip()]:
        warnings.warn(
            f"{len(empty):,} rows have no text in the column {column.name!r}, such as {column.place(empty[0])}. "
            "Each is a sample all the same.",
            stacklevel=2,
        )
    return cells


def _files(
    table: Table, column: str, names: list[str] | None, wanted: WantedFiles, request: Request, split: str
) -> Files:
    """Return the files that a column names, or without `names` those that it holds."""
    if names is None:
        held = _embedded(table, column, wanted, request)
        if held.digests.any():
            return held
        names = list(map(held.name, range(len(held))))  # Hugging Face keeps only the path of a local file.
    if _has_captions(request):
        names = [_CAPTION_NUMBER.sub("", name) if "#" in name and _is_file(name, wanted) else name for name in names]
    return named_files(names, request, split, table, wanted)


def _embedded(table: Table, column: str, wanted: WantedFiles, request: Request) -> Embedded:
    files: Embedded
    if request.in_blocks and isinstance(table, SomeRows) and parquet_parts(table.whole):
        raise OptionError(
            f"`shuffle_window` reads whole row groups, and {table.origin} shares those with other splits. Unset it, or "
            "write each split to files of its own, and give those as `path`, `val_path` and `test_path`."
        )
    if request.in_blocks and (parts := parquet_parts(table)):
        files = RowGroups(parts, column, wanted.kind, table.origin, request.cache_root)
    else:
        files = EmbeddedFiles(table, column, wanted.kind, request.cache_root)
    if not len(files):
        raise DataError(f"{table.origin} has no rows.")
    if files.digests.any() and not files.digests.all() and not wanted.skips:
        empty = np.flatnonzero(files.digests == 0)
        raise DataError(
            f"{len(empty)} rows hold no bytes in the column {column!r}, unlike the others. Fill them in."
            f"{wanted.kind.or_skip()} They are: " + "; ".join(table.describe(row) for row in empty[:20].tolist())
        )
    return files
