"""Open sentences with a tag for each word as rows: CoNLL files, or a table whose cells hold lists."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, filterfalse, pairwise
from pathlib import Path

import numpy as np

from datamodules.errors import DataError, OptionError
from datamodules.index import Ints, Tags
from datamodules.index.texts import named_groups, numbered
from datamodules.rows.conll import is_conll, read_conll
from datamodules.rows.fields import Texts, WantedTexts
from datamodules.rows.paths import Given
from datamodules.rows.rows import Request, Rows
from datamodules.rows.split_column import own_rows
from datamodules.rows.table_rows import given_table, read_table
from datamodules.rows.tables.cells import Cells
from datamodules.rows.tables.classes import warn_of_lookalikes
from datamodules.rows.tables.names import folded, listed
from datamodules.rows.tables.opening import find_files
from datamodules.rows.tables.reader import Table
from datamodules.rows.tables.some_rows import SomeRows
from datamodules.rows.tables.targets import Targets
from datamodules.rows.tag_columns import (
    ANY_ENTITY_TAG,
    ENTITY_COLUMNS,
    ENTITY_TAG,
    ID_COLUMN,
    TAG_COLUMNS,
    WORD_COLUMNS,
    are_entity_tags,
    sentence_starts,
)
from datamodules.rows.text_lists import spelled_list
from datamodules.storage.patterns import is_paths
from datamodules.storage.virtual import real_name

WORDS = "words"
"""The key of the field."""

_DOCUMENT = "document"
_MOST_WORDS = 1000
"""Training data that is a single sentence of more words lacks its blank lines."""
_NUMBERS = re.compile(r"\[[-\d\s,]*]")
_CLASS_NUMBER = re.compile(r"0|[1-9][0-9]{0,3}")
_NESTED = re.compile(r"""\[\s*[\[({]\s*["'\d]""")
_LISTED = re.compile(r"""\[\s*(?:["'\d\]-]|np\.)""")
_CORRECT = "Correct it, or list all tags in `classes`"
_NO_SPANS = (
    "Give a plain list with one item for each word. Spans of characters, as doccano, Prodigy and spaCy write them, are "
    "not read: turn them into a tag for each word, as spaCy's `offsets_to_biluo_tags` does."
)

Lists = Sequence[Sequence[str]]


@dataclass(kw_only=True, eq=False)
class Words(Texts):
    """A sentence for each row. Its text is its words with spaces between them."""

    sentences: Lists
    tags: Ints | None
    """The class of every word, end to end."""


class TaggedRows(Rows):
    """Sentences, and what messages say of them."""

    word_place: Callable[[int], str] | None = None
    """Names a word by its number in the whole split, if each has a line or a row of its own."""
    unscored: str = ""
    """Why its tags are not read, if it has some."""

    def _warn_of_conflicts(self, numbers: Ints, targets: Targets, noun: str) -> None:
        """Short sentences repeat in any corpus, and their tags depend on what is around them."""


def tagged_rows(given: Given, request: Request, train: Rows | None, labels: str | None, classes: Sequence[str]) -> Rows:
    """Read a split's sentences, and number their tags as `classes` or else the training data does."""
    wanted = request.fields[WORDS]
    assert isinstance(wanted, WantedTexts)
    column = next(iter(wanted.names), None)
    paths = find_files(given.value, given.option, request.root) if is_paths(given.value) else []
    kinds = [is_conll(path, [column or "word", *WORD_COLUMNS]) for path in paths]
    if len(set(kinds)) > 1:
        conll, table = paths[kinds.index(True)], paths[kinds.index(False)]
        raise OptionError(f"`{given.option}` names {conll}, which is CoNLL, and the table {table}. Give one kind.")
    if any(kinds):
        rows, words, tags = _from_conll(paths, given, request, column, labels)
        declared = None
    else:
        rows, words, tags, declared = _from_table(given, request, train, column, labels)
    if tags is None and given.split != "test":
        raise DataError(
            f"{rows.origin} has no tags. Set `labels` to them, or to predict on it, give it as `test_path`."
        )
    numbers, known = None, train.targets.names if train and train.targets else classes
    if tags and known and given.split == "test" and (other := _other_tag(tags, known)):
        tags = None
        rows.unscored = (
            f"{rows.origin} is only predicted on, since its tags, such as {other!r}, are not those for training: "
            f"{listed(known)}. Correct them, or set `labels` to another column."
        )
    if tags is not None:
        names, numbers = _numbered(words, tags, known, declared, rows, given.split)
        owners = np.arange(len(tags)).repeat(list(map(len, tags)))
        rows.targets = Targets("multilabel", names, Tags.of_pairs(owners, numbers, (len(tags), len(names))))
    rows.fields[WORDS] = Words(
        {WORDS: list(map(" ".join, words))}, rows.origin, rows.place, sentences=words, tags=numbers
    )
    return rows


def _other_tag(tags: Lists, known: Sequence[str]) -> str | None:
    """Return one of the tags if they are parts of speech or chunks, and none but O is known."""
    own = {tag.strip() for tag in set(chain(*tags))} - {"O", ""}
    are_others = "B-NP" in own or "I-NP" in own or (not are_entity_tags(own) and "".join(own).isupper())
    return min(own) if are_others and own.isdisjoint(known) else None


def _from_conll(
    paths: list[Path], given: Given, request: Request, column: str | None, labels: str | None
) -> tuple[TaggedRows, Lists, Lists | None]:
    files = [read_conll(path, column, labels, given.split == "train") for path in paths]
    if len(set(have_tags := [file[0].tags is not None for file in files])) > 1:
        tagged, plain = paths[have_tags.index(True)], paths[have_tags.index(False)]
        raise DataError(f"{tagged} has tags, and {plain} has none. Give `{given.option}` files of one kind.")
    sentences, owners = list(chain(*files)), np.arange(len(files)).repeat(list(map(len, files)))
    lines = [own.lines for own in sentences]
    rows = TaggedRows(
        fields={},
        origin=str(paths[0]) + f" (the first of {len(paths)} files)" * (len(paths) > 1),
        place=partial(_place, list(map(str, paths)), owners, np.array([own[0] for own in lines])),
        shards=list(map(real_name, paths)),
    )
    rows.word_place = partial(
        _place, list(map(str, paths)), owners.repeat(list(map(len, lines))), np.concatenate(lines)
    )
    words = sentences[0].words
    if given.split == "train" and len(sentences) == 1 and (len(words) > _MOST_WORDS or words[:-1].count(".") > 1):
        raise DataError(
            f"{rows.origin} has no blank line, so its {len(words):,} words are one sentence. Put a blank line after "
            "each sentence, or add a first column that numbers them."
        )
    for option in "group_by", "stratify_by", "id_column":
        if option == "group_by" and folded(request.group_by or "") == _DOCUMENT:
            rows.group_names, rows.groups = named_groups(np.array([own.document for own in sentences], object))
        elif (name := getattr(request, option)) and given.split == "train":
            way_out = f"Set it to `{_DOCUMENT}`, or unset it" if option == "group_by" else "Unset it"
            raise OptionError(
                f"`{option}` names {name!r}, but {rows.origin} is CoNLL, and has no such column. {way_out}."
            )
    return rows, [own.words for own in sentences], [own.tags or () for own in sentences] if have_tags[0] else None


def _place(paths: list[str], owners: Ints, lines: Ints, row: int) -> str:
    return f"{paths[owners[row]]}, line {lines[row]}"


def _from_table(
    given: Given, request: Request, train: Rows | None, column: str | None, labels: str | None
) -> tuple[TaggedRows, Lists, Lists | None, list[str] | None]:
    """Return the rows, their words and tags, and the names of a ClassLabel."""
    request = replace(request, labels=[labels] if labels else ())
    table = own_rows(given_table(given, request, train), given, request)
    known, is_train = list(train.input_columns if train else request.trained_columns), given.split == "train"
    taken = [labels, request.group_by, request.stratify_by, request.id_column]
    if not (column := _column(table, "text_columns", column, is_train, [*known[:1], *WORD_COLUMNS], taken)):
        raise OptionError(f"Set `text_columns` to the words in {table.origin}. It has: {listed(table.names)}.")
    others = [name for name in table.names if name not in (column, *taken[1:])]
    only = [*filter(table.lists_classes, others)] or (others if given.split != "test" else [])
    spans = () if given.split == "test" else ("entities", "spans")  # So that the error is about them.
    usual = [] if labels else known[1:] or [*TAG_COLUMNS, *only * (len(only) == 1), *spans]
    if known and not labels and folded(known[-1]) in ENTITY_COLUMNS:
        usual += ENTITY_COLUMNS
    labels = _column(table, "labels", labels, given.split != "test", usual, [column])
    names = [column, labels] if labels else [column]
    ids = [name for name in table.names if name not in names and ID_COLUMN.fullmatch(name.strip())]
    table.take_as_text([*names, *ids], names)
    with ExitStack() as stack:
        try:
            columns = stack.enter_context(table.columns(names))
        except DataError as error:  # No table holds [0, 3, "PER"], so such a column looks empty.
            if not labels or any(table.some_cells().get(labels, [True])):
                raise
            raise DataError(f"{error}. {_NO_SPANS}") from None
        tags = _lists(columns[labels], are_tags=True) if labels else []
        words, is_flat = _lists(columns[column]), not columns[column].holds_lists
    is_flat = is_flat and 2 * sum(len(own) > 1 for own in words) < len(words) and all(len(own) < 2 for own in tags)
    starts = _starts(table, ids) if is_flat else None
    firsts = table if starts is None else SomeRows(table, starts, "")
    rows = TaggedRows(fields={}, origin=table.origin, place=firsts.describe, shards=list(map(real_name, table.files)))
    read_table(rows, firsts, {}, replace(request, labels=(), labels_are="absent"), given.split, None)
    rows.input_columns = names
    if starts is not None:
        rows.word_place, bounds = table.describe, list(pairwise([*np.flatnonzero(starts).tolist(), len(starts)]))
        words, tags = ([list(map(" ".join, own[start:end])) for start, end in bounds] for own in (words, tags))
    elif is_flat and len(words) > 1 and not any(len(own) > 1 for own in words):
        raise DataError(
            f"{table.origin} has one word in each row, and no column that shows where a sentence ends. Add a column "
            "`sentence_id`, with each sentence's words in order under one id. Or give a sentence in each row."
        )
    has_tags = any(tag not in ("", "-1") for own in tags for tag in own)
    return rows, words, tags if has_tags else None, table.class_names(labels) if labels else None


def _starts(table: Table, ids: list[str]) -> np.ndarray | None:
    """Mark the rows at which a column that names sentences or documents changes."""
    if not ids:
        return None
    with table.columns(ids) as columns:
        found = [sentence_starts(list(map(str.strip, own.spelled()))) for own in columns.values()]
    marks = [own for own in found if own is not None]
    return np.any(marks, axis=0) if marks else None


def _column(
    table: Table, option: str, name: str | None, insists: bool, usual: Sequence[str], taken: Sequence[str | None]
) -> str | None:
    if name and (insists or table.has(name)):
        return table.find(name, option)
    return next((table.find(own, option) for own in usual if table.has(own) and own not in taken), None)


def _lists(column: Cells, are_tags: bool = False) -> Lists:
    """A cell of text holds a list as JSON, Python or NumPy spells it, or else items with spaces between them.

    Commas may part entity tags.
    """
    if column.sql_type.startswith(("STRUCT", "MAP")) or column.sql_type.count("[") > 1:
        raise DataError(f"{column.place(0)} has nested values in the column {column.name!r}. {_NO_SPANS}")
    if column.holds_lists:
        stored = column.loaded.ask(f"SELECT {column.key}::VARCHAR[] FROM own")
        return [[item or "" for item in items or ()] for (items,) in stored]
    cells = column.spelled()
    if are_tags:
        column.refuse(np.array([bool(_NESTED.match(cell)) for cell in cells]), f"has nested values. {_NO_SPANS[:-1]}")
    if 2 * sum(bool(_LISTED.match(cell)) for cell in cells) <= sum(map(bool, cells)):
        commas = [cell.replace(",", " ").split() for cell in cells] if are_tags else []
        are_joined = any("," in cell for cell in cells) and are_entity_tags(chain(*commas))
        return commas if are_joined else list(map(str.split, cells))
    lists = [re.findall(r"-?\d+", cell) if _NUMBERS.fullmatch(cell or "[]") else spelled_list(cell) for cell in cells]
    column.refuse(
        np.array([own is None for own in lists]), 'is cut off, or is not a plain list. Write it as ["a", "b"]'
    )
    return [own or () for own in lists]


def _numbered(
    words: Lists,
    tags: Lists,
    known: Sequence[str],
    declared: list[str] | None,
    rows: TaggedRows,
    split: str,
) -> tuple[list[str], Ints]:
    """Return the classes, and that of each word."""
    for row, (own, its) in enumerate(zip(words, tags, strict=True)):
        if len(own) != len(its):
            raise DataError(f"{rows.place(row)} has {len(own)} words and {len(its)} tags. Give each word one tag.")
    codes, spellings = numbered([tag for own in tags for tag in own])
    spellings, ends = [tag.strip() for tag in spellings], np.cumsum(list(map(len, tags)))

    def refuse(tag: str, fault: str) -> None:
        row = int(ends.searchsorted(word := int((codes == spellings.index(tag)).argmax()), "right"))
        place = rows.word_place(word) if rows.word_place else rows.place(row)
        raise DataError(f"{place}: the word {words[row][word - ends[row]]!r} of this sentence has {fault}")

    for tag in {"", "-1", "-100"}.intersection(spellings):
        refuse(tag, "no tag. Give it one.")
    are_numbers = not declared and all(map(_CLASS_NUMBER.fullmatch, spellings))
    if not (known := known or declared or ()):
        if any(tag != "O" and ENTITY_TAG.fullmatch(tag) for tag in spellings) and are_entity_tags(chain(*tags)):
            for tag in filterfalse(ANY_ENTITY_TAG.fullmatch, spellings):
                refuse(tag, f"the tag {tag!r}, among tags that are O or have a prefix such as B-. {_CORRECT}.")
        known = list(map(str, range(max(map(int, spellings)) + 1))) if are_numbers else sorted(set(spellings))
        warn_of_lookalikes(known, rows.origin, "tags")
    places = {name: number for number, name in enumerate(known)}
    if are_numbers and not any(map(str.isdigit, known)):  # As `to_json` writes a ClassLabel.
        places = {str(number): number for number in range(len(known))}
    for tag in (tag for tag in spellings if tag not in places):
        way_out = _CORRECT + ". To only predict, remove the tags" * (split == "test")
        refuse(tag, f"the tag {tag!r}, which is not among those for training: {listed(known)}. {way_out}.")
    return list(known), np.array([places[tag] for tag in spellings], np.int64)[codes]
