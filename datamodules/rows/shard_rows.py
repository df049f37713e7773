"""Open tar shards in WebDataset's layout as rows. A sample is the files that share a name."""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from datamodules.checks import as_list
from datamodules.errors import DataError, OptionError
from datamodules.index import Ints
from datamodules.index.texts import named_groups
from datamodules.rows.fields import Wanted, WantedFiles, WantedTexts
from datamodules.rows.labels import like_train, targets_of
from datamodules.rows.parts import IN_SIDECARS
from datamodules.rows.paths import Given
from datamodules.rows.rows import Request, Rows
from datamodules.rows.shard_index import ShardLayout, shard_index
from datamodules.rows.shards import CLASS_FIELD, CLASS_NUMBER, ShardFiles, Shards
from datamodules.rows.sidecars import TEXT_ENDING, SidecarTable, part_names, value_fields, value_names
from datamodules.rows.table_rows import read_table
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.names import Kind, listed
from datamodules.rows.tables.targets import Targets, read_strata
from datamodules.rules import refuse
from datamodules.storage.patterns import find_paths
from datamodules.storage.virtual import real_name


def shard_rows(given: Given, request: Request, train: Rows | None) -> Rows:
    """Index a split's shards, and read their labels, groups and strata."""
    layout, split = _layout(request), given.split
    shards = Shards(_paths(given, request), layout, request.cache_root)
    if (in_json := _with_texts_in_json(request, shards.facts["fields"])) != request.fields:
        return shard_rows(given, replace(request, fields=in_json), train)
    _check_files(shards, layout)
    keys = [key for key, wanted in request.fields.items() if isinstance(wanted, WantedFiles)]
    rows = Rows(fields={}, origin=str(shards.paths[0]), place=shards.describe)
    rows.fields = {key: ShardFiles(shards, number, layout.files[number].kind) for number, key in enumerate(keys)}
    rows.shards = list(map(real_name, shards.paths))
    if layout.values:
        _read_values(rows, shards, request, split)
    if "group_by" in layout.columns and (split == "train" or not _is_blank(shards, "group_by")):
        with _distinct(shards, layout, "group_by") as (_, [column], places):
            rows.group_names, numbers = named_groups(column.read(Kind.IDENTIFIERS, False))
        rows.groups = _looked_up(numbers[places], shards.codes("group_by"))
    if "stratify_by" in layout.columns and (split == "train" or not _is_blank(shards, "stratify_by")):
        with _distinct(shards, layout, "stratify_by") as (_, [column], places):
            rows.strata = read_strata(column, places[shards.codes("stratify_by")])
    rows.targets = _labels(shards, layout, request, split, train)
    return rows


def shard_jobs(given: Given, request: Request) -> list[Callable[[], object]]:
    """Return a job for each shard's index."""
    return [partial(shard_index, path, _layout(request), request.cache_root) for path in _paths(given, request)]


def refuse_pipes(option: str, value: object) -> None:
    """Refuse the shell commands that WebDataset takes for shards."""
    if any(isinstance(entry, str) and entry.startswith("pipe:") for entry in as_list(value)):
        raise OptionError(f"`{option}` is a `pipe:` command, which cannot be read by range. Give its URL alone.")


def _layout(request: Request) -> ShardLayout:
    columns = {"labels": tuple(request.labels) or CLASS_FIELD}
    roles = {"group_by": request.group_by, "stratify_by": request.stratify_by}
    columns |= {option: (name,) for option, name in roles.items() if name}
    if not (files := [wanted for wanted in request.fields.values() if isinstance(wanted, WantedFiles)]):
        raise OptionError("The rows of tar shards are files. Add a column of files, or give a table.")
    values = *value_names(request), *filter(None, [request.id_column]), *part_names(request)
    return ShardLayout(files, columns, list(dict.fromkeys(values)))


def _with_texts_in_json(request: Request, present: list[str]) -> dict[str, Wanted]:
    """Where samples have no `txt`, look for the texts that the user has not named under their usual names in JSON."""
    fields = dict(request.fields)
    for key, wanted in fields.items():
        if isinstance(wanted, WantedTexts) and not wanted.names and TEXT_ENDING not in present:
            usual = ([f"json.{name}" for name in names] for names in wanted.usual)
            fields[key] = wanted._replace(names=next(filter(set(present).issuperset, usual), wanted.names))
    return fields


def _paths(given: Given, request: Request) -> list[Path]:
    paths = find_paths(given.value, given.option, request.root)
    if folders := [path for path in paths if path.is_dir()]:
        raise OptionError(
            f"`{given.option}` is the folder {folders[0]}. Name its shards, as in {folders[0] / 'train-*.tar'}."
        )
    return paths


def _check_files(shards: Shards, layout: ShardLayout) -> None:
    for number, wanted in enumerate(layout.files):
        count, *first = shards.facts[f"lacking{number}"]
        if count and not wanted.skips:
            has = "a label" if len(layout.files) == 1 and set(layout.values) <= set(IN_SIDECARS) else "other files"
            raise DataError(
                f"{count:,} samples have {has} and no {wanted.kind.noun}, such as {first[0]}. A sample's files must "
                f"lie in one shard, and share their name up to its first full stop.{wanted.kind.or_skip()}"
            )
    count, *first = shards.facts["strays"]
    if count:
        kind = layout.files[0].kind
        noun, unread = kind.noun, [end for end in shards.facts["fields"] if f".{end}".endswith(kind.unread_suffixes)]
        if unread and not layout.files[0].skips:
            refuse(
                f"{shards.paths[0]} has files that end in .{unread[0]}, which cannot be read, so {count:,} names have "
                f"no {noun}. Convert them.{kind.or_skip()}"
            )
        warnings.warn(f"{count:,} names, such as {first[0]}, have no {noun}, and are left out.", stacklevel=2)


def _read_values(rows: Rows, shards: Shards, request: Request, split: str) -> None:
    """Add the fields of texts and values, and the ids, which are read as a table's are."""
    values = shards.values()
    for name in [name for name, own in values.items() if all(value is None for value in own)]:
        if name in value_names(request, split) or (split == "train" and name == request.id_column):
            raise OptionError(
                f"{'`id_column`' if name == request.id_column else 'A column'} names {_absent(shards, name)}"
            )
        del values[name]
    if not (fields := value_fields(request)) and values.keys() <= {IN_SIDECARS[1]}:
        return
    only_fields = Request(fields=request.fields, root=request.root, cache_root=request.cache_root, labels_are="absent")
    table = SidecarTable(values, rows.origin, shards.describe)
    read_table(rows, table, fields, replace(only_fields, id_column=request.id_column), split, None)
    rows.place = table.describe


def _labels(shards: Shards, layout: ShardLayout, request: Request, split: str, train: Rows | None) -> Targets | None:
    values = shards.facts["values"]["labels"]
    if request.labels_are == "absent" or (request.may_lack_labels(split, train) and _is_blank(shards, "labels")):
        return None
    if split == "test" and values["spelled"] in (['["-1"]'], ["[-1]"]):
        return None
    if values["are_classes"] and request.task_of(split, train) in (None, "multiclass") and not request.label_separator:
        own = Targets("multiclass", list(map(str, range(len(values["spelled"])))), shards.codes("labels"))
        return like_train(own, request, split, train, shards.describe)
    with _distinct(shards, layout, "labels") as (table, columns, places):
        targets = targets_of(table, columns, request, split, train)
    if targets and targets.task == "multiclass" and not (train and train.targets) and not request.labels:
        _check_renumbering(shards, targets)
    if targets and targets.task == "multilabel":
        return replace(targets, values=targets.values.rows(places[shards.codes("labels")]))
    return targets and replace(targets, values=_looked_up(targets.values[places], shards.codes("labels")))


@contextmanager
def _distinct(shards: Shards, layout: ShardLayout, option: str) -> Iterator[tuple[SidecarTable, list[Cells], Ints]]:
    """Yield a table of the option's distinct values, its columns, and the row of each code."""
    facts, names = shards.facts["values"][option], layout.columns[option]
    counts = np.array(facts["counts"])
    used = np.flatnonzero(counts).tolist()  # Class numbers have codes even if they do not occur.
    values = [json.loads(facts["spelled"][code]) for code in used]
    columns = {name: [value[number] for value in values] for number, name in enumerate(names)}
    for name, cells in columns.items():
        if all(cell is None for cell in cells):
            advice = layout.files[0].kind.or_unlabelled() if names == CLASS_FIELD else ""
            raise OptionError(f"`{option}` is {_absent(shards, name)}{advice}")
    table = SidecarTable(columns, str(shards.paths[0]), lambda row: shards.describe(facts["examples"][used[row]]))
    with table.columns(table.names) as found:
        places = np.maximum((counts > 0).cumsum() - 1, 0)
        yield table, [replace(cells, repeats=counts[used]) for cells in found.values()], places


def _absent(shards: Shards, name: str) -> str:
    fields = shards.facts["fields"]
    has_stops = any(field.endswith(f".{name}") for field in fields)
    hint = " A sample's name ends at its first full stop, so it may hold no other." if has_stops else ""
    return f"{name!r}, which no sample of {shards.paths[0]} has. They have: {listed(fields)}.{hint}"


def _check_renumbering(shards: Shards, targets: Targets) -> None:
    facts = shards.facts["values"]["labels"]
    odd = [n for n, value in enumerate(facts["spelled"]) if not CLASS_NUMBER.fullmatch(value)]
    # Whether -1 is a class or marks no label has been settled by now.
    odd = [n for n in odd if facts["spelled"][n] != '["-1"]']
    if odd and any(map(CLASS_NUMBER.fullmatch, facts["spelled"])):
        refuse(
            f"The class of {shards.describe(facts['examples'][odd[0]])} is {facts['spelled'][odd[0]][1:-1]}, which is "
            f"no number from 0 to 999,999, so the others would lose their numbers. Correct it. Or set `labels` to "
            f"cls, and the classes are numbered in the order {listed(targets.names)}."
        )


def _is_blank(shards: Shards, column: str) -> bool:
    spelled = shards.facts["values"][column]["spelled"]
    return len(spelled) == 1 and all(value in (None, "") for value in json.loads(spelled[0]))


def _looked_up(values: np.ndarray, codes: Ints) -> np.ndarray:
    """Return `values[codes]`. Where that changes nothing, all ranks go on sharing the mapped codes."""
    return codes if values.dtype == codes.dtype and np.array_equal(values, np.arange(len(values))) else values[codes]
