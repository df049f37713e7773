"""Give SQL one column of a table, and load into DuckDB only what it is asked about."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count as counter
from typing import Any, TypeVar

import numpy as np

from datamodules.errors import DataError
from datamodules.extras import optional

KEY = "cell"
"""What SQL calls the column, so that no user's text is in any query."""

SHORT = 1 << 12
"""A query costs about as much as so many cells, so shorter columns are asked about together."""
MANY = 32
"""Fewer columns are not worth that."""

LONG = 1 << 16
"""In a longer column of text, SQL is asked about each distinct cell once, if there are fewer than this."""

_STACKED_CELLS = 1 << 17
_GROUPED_CELLS, _MOST_GROUPS = 1 << 21, 32
_ROWS_AT_ONCE = 1 << 16
_DISTINCT_LETTERS = 1 << 23
_MOST_THREADS = 8
_MEGABYTES, _MEGABYTES_A_THREAD = 24, 8

Result = TypeVar("Result")
Pieces = Callable[[], Iterable[Any]]
"""Yields a column as Arrow arrays."""
Parts = Callable[[list[str]], Iterable[Any]]
"""Yields these columns as Arrow tables or batches."""


def is_long(rows: int) -> bool:
    """Whether texts of so many rows are worth a pass to find the distinct ones."""
    return rows > LONG


def create_table(database: Any, name: str, parts: Iterable[Any]) -> None:
    """Copy Arrow tables or batches, of which there must be one, into DuckDB."""
    for number, part in enumerate(parts):
        database.register("given", part)
        database.execute(f"INSERT INTO {name} FROM given" if number else f"CREATE TABLE {name} AS FROM given")
        database.unregister("given")


class Workspace:
    """A DuckDB database, and the tables of single columns that are made in it."""

    def __init__(self, database: Any) -> None:
        self.database, self._numbers, self._unused = database, counter(), list[str]()
        self.latest: dict[str, _Stack] = {}
        """Of each type, the only stack that keeps its answers."""
        self._looser: list[str] = []

    def bound_memory(self, columns: int) -> None:
        """Have DuckDB keep most on disk. Each of so many columns that are being filled has blocks in memory."""
        threads = min(self.database.execute("SELECT current_setting('threads')").fetchall()[0][0], _MOST_THREADS)
        megabytes = _MEGABYTES + _MEGABYTES_A_THREAD * threads + columns
        self.database.execute("SET checkpoint_threshold = '1000TB'")  # A checkpoint takes memory beyond the limit.
        self.database.execute(f"SET threads = {threads}; SET memory_limit = '{megabytes}MiB'")
        self._looser = [f"SET memory_limit = '{4 * megabytes}MiB'", "RESET memory_limit"]

    def run(self, query: Callable[[], Result]) -> Result:
        """Call it again with a looser bound if it needs more, as long cells may."""
        while self._looser:
            try:
                return query()
            except Exception as error:  # Arrow's reader passes on only the message.
                if isinstance(error, DataError) or "Out of Memory Error" not in str(error) or not self._looser:
                    raise
            self.database.execute(self._looser.pop(0))
        return query()

    def made(self, create: Callable[[str], None]) -> "_Made":
        """Return a table that `create` makes under the name that it is given. It is dropped once it is not kept."""
        while self._unused:
            self.database.execute(f"DROP TABLE IF EXISTS {self._unused.pop()}")
        made = _Made(f"column{next(self._numbers)}")
        weakref.finalize(made, self._unused.append, made.name)
        create(made.name)
        return made


class _Made:
    def __init__(self, name: str) -> None:
        self.name = name


class Loaded:
    """The cells of a column. They are in DuckDB as `relation`, or in Arrow as `pieces`, or in both."""

    def __init__(
        self, space: Workspace, count: int, sql_type: str, relation: str | None = None, pieces: Pieces | None = None
    ) -> None:
        self.space, self.count, self.sql_type, self.pieces = space, count, sql_type, pieces
        self.is_direct = relation is None and pieces is not None
        """Whether it goes into DuckDB only once a query needs it there."""
        self.stack: tuple[_Stack | _Distinct, np.ndarray] | None = None
        """What may answer for it, and the place of each of its cells there."""
        self._may_repeat = self.is_direct and sql_type == "VARCHAR" and is_long(count)
        self._relation = relation
        self._made: _Made | None = None
        self._parent: tuple[Loaded, np.ndarray] | None = None

    @property
    def relation(self) -> str:
        """What SQL selects from."""
        if self._relation:
            return self._relation
        self._made = self._made or self.space.made(self._create)
        return self._made.name

    def forget(self) -> None:
        """Free what can be made again."""
        self._made = None
        if self._may_repeat:
            self.stack = None

    def only(self, rows: np.ndarray) -> "Loaded":
        """Return the cells that a mask marks."""
        pieces = partial(marked_pieces, self.pieces, rows) if self.is_direct and self.pieces else None
        part = Loaded(self.space, int(np.count_nonzero(rows)), self.sql_type, pieces=pieces)
        part._parent, part.stack = (self, rows), self.stack and (self.stack[0], self.stack[1][rows])
        part._may_repeat &= self._may_repeat
        return part

    def fetch(self, expression: str, is_safe: bool = False) -> np.ndarray:
        """Return what some SQL gives for each cell. It `is_safe` if no cell of any column would make it fail."""

        def fetched() -> np.ndarray:
            if self.count <= _ROWS_AT_ONCE and not (is_safe and self.stack):  # It takes half the time of Arrow's way.
                result = self.space.database.execute(f"SELECT {expression} AS result FROM {self.relation}")
                return result.fetchnumpy()["result"]
            return filled((piece.to_numpy(False) for piece in self.evaluated(expression, is_safe)), self.count)

        return self.space.run(fetched)

    def ask(self, query: str) -> list[tuple[Any, ...]]:
        """Return the rows of a query, in which `own` is the table of this column."""
        database = self.space.database
        return self.space.run(lambda: database.execute(f"WITH own AS (FROM {self.relation}) {query}").fetchall())

    def evaluated(self, expression: str, is_safe: bool = False) -> Iterator[Any]:
        """Yield the same as Arrow arrays. No other query may run until the last."""
        if is_safe and self._may_repeat and not self.stack:
            self.stack = _Distinct.of(self)
            self._may_repeat = self.stack is not None
        if is_safe and self.stack and (answers := self.stack[0].answers(expression)) is not None:
            places = self.stack[1]
            yield from (answers.take(places[n : n + _ROWS_AT_ONCE]) for n in range(0, len(places), _ROWS_AT_ONCE))
            return
        result = self.space.database.sql(f"SELECT {expression} FROM {self.relation}")
        if self.count <= _ROWS_AT_ONCE and not self.sql_type.endswith("]"):
            yield result.to_arrow_table().column(0).combine_chunks()
        else:
            yield from (batch.column(0) for batch in result.to_arrow_reader(_ROWS_AT_ONCE // 8))

    def _create(self, name: str) -> None:
        pyarrow, database = optional("pyarrow", "tables"), self.space.database
        if self.pieces:
            create_table(database, name, (pyarrow.table({KEY: piece}) for piece in self.pieces()))
            return
        assert self._parent
        whole, rows = self._parent[0].relation, self._parent[1]
        database.register("marks", pyarrow.table({"marked": rows}))
        database.execute(f"CREATE TABLE {name} AS SELECT {KEY} FROM {whole} POSITIONAL JOIN marks WHERE marked")
        database.unregister("marks")


def filled(parts: Iterable[np.ndarray], count: int, dtype: Any = None) -> np.ndarray:
    """Join so many values, without holding them twice."""
    whole, start = None, 0
    for part in parts:
        whole = np.empty(count, dtype or part.dtype) if whole is None else whole
        whole[start : (start := start + len(part))] = part
    return np.empty(0, dtype or bool) if whole is None else whole


def marked_pieces(pieces: Pieces, rows: np.ndarray) -> Iterator[Any]:
    start, has_any = 0, False
    for piece in pieces():
        marks = rows[start : (start := start + len(piece))]
        if marks.any() or (start == len(rows) and not has_any):
            has_any = True
            yield piece.filter(marks)


def _plain(piece: Any) -> Any:
    """Text has several types in Arrow."""
    return piece.cast("large_string") if "string" in str(piece.type) else piece


class _Stack:
    """Short columns of one type, one below the other. It answers for all, once enough of them have asked the same."""

    def __init__(self, columns: Sequence[Loaded]) -> None:
        first, pieces = columns[0], [column.pieces for column in columns if column.pieces]

        def joined() -> list[Any]:
            return [optional("pyarrow", "tables").concat_arrays([_plain(piece) for own in pieces for piece in own()])]

        self._whole = Loaded(first.space, first.count * len(columns), first.sql_type, pieces=joined)
        self._asked, self._answers = Counter[str](), dict[str, Any]()

    def answers(self, expression: str) -> Any:
        if expression not in self._answers:
            self._asked[expression] += 1
            if self._asked[expression] * 8 * SHORT < self._whole.count or self._asked[expression] < 2:
                return None
            latest = self._whole.space.latest
            if (other := latest.setdefault(self._whole.sql_type, self)) is not self:
                other._answers, other._asked, latest[self._whole.sql_type] = {}, Counter(), self
                other._whole.forget()
            pieces = list(self._whole.evaluated(expression))
            self._answers[expression] = optional("pyarrow", "tables").concat_arrays(pieces)
        return self._answers[expression]


class _Distinct:
    """The distinct cells of a column of text."""

    def __init__(self, space: Workspace, texts: list[str | None]) -> None:
        cells = optional("pyarrow", "tables").array(texts, "string")
        self._cells = Loaded(space, len(texts), "VARCHAR", pieces=lambda: [cells])

    @classmethod
    def of(cls, column: Loaded) -> "tuple[_Distinct, np.ndarray] | None":
        """Return those, and each cell's place among them, unless they are many."""
        places, codes, start, letters = dict[str | None, int](), np.empty(column.count, np.int32), 0, 0
        for whole in column.pieces() if column.pieces else ():
            for piece in (whole[n : n + _ROWS_AT_ONCE] for n in range(0, len(whole), _ROWS_AT_ONCE)):
                coded = piece.cast("large_string").dictionary_encode("encode")
                texts = coded.dictionary.to_pylist()
                letters += sum(len(text) for text in texts if text and text not in places)
                own = np.array([places.setdefault(text, len(places)) for text in texts], np.int32)
                if len(places) >= LONG or letters > _DISTINCT_LETTERS:
                    return None
                codes[start : (start := start + len(piece))] = own[coded.indices.to_numpy()]
        return cls(column.space, list(places)), codes

    def answers(self, expression: str) -> Any:
        return optional("pyarrow", "tables").concat_arrays(list(self._cells.evaluated(expression)))


def stack_up(columns: Iterable[Loaded]) -> None:
    """Let columns of one length share their queries, if they are short and many."""
    alike: dict[str, list[Loaded]] = {}
    for column in columns:
        if column.pieces and not column.stack and column.count <= SHORT and not column.sql_type.endswith("]"):
            alike.setdefault(column.sql_type, []).append(column)
    for own in (own for own in alike.values() if len(own) >= MANY):
        rows = own[0].count
        for first in range(0, len(own), step := _STACKED_CELLS // max(rows, 1)):
            stack = _Stack(some := own[first : first + step])
            for number, column in enumerate(some):
                column.stack = stack, np.arange(number * rows, (number + 1) * rows, dtype=np.int32)


class Groups:
    """Reads neighbouring columns together, and keeps the latest of them. One that is long is read alone, in pieces."""

    def __init__(self, parts: Parts, names: Sequence[str], rows: int) -> None:
        self._parts, self._names = parts, list(names)
        self._size = max(_GROUPED_CELLS // max(rows, 1), len(names) // _MOST_GROUPS, 1)
        self._numbers = {name: number for number, name in enumerate(names)}
        self._kept: tuple[int, list[Any]] = -1, []

    def pieces(self, name: str) -> Iterator[Any]:
        """Yield a column as Arrow arrays."""
        if name not in self._numbers or self._size == 1:
            parts, place = self._parts([name]), 0
        else:
            group, place = divmod(self._numbers[name], self._size)
            if self._kept[0] != group:
                self._kept = -1, []
                self._kept = group, list(self._parts(self._names[group * self._size :][: self._size]))
            parts = self._kept[1]
        for part in parts:
            yield from pieces_in(part, place)


def pieces_in(part: Any, number: int) -> list[Any]:
    """Return a column of an Arrow table or batch, as arrays."""
    return getattr(column := part.column(number), "chunks", [column])
