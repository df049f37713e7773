"""Fetch files that lie side by side in a shard or an archive with one request."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from datamodules.storage.reads import Fetched, Read
from datamodules.storage.virtual import PIECE, Span, VirtualPath

_LONG_RUN = 1 << 21
_WIDEST_HOLE = 32
"""Samples. A wider one may be a run that another rank reads."""


class _InPath(Span):
    __slots__ = ("path",)

    def __init__(self, path: VirtualPath, start: int, stop: int) -> None:
        super().__init__(path.store, path.key, start, stop)
        self.path = path

    @property
    def requests(self) -> int:
        return 0 if self.path.store.keeps_copy(self.path.key) else requests_for(self.size)


class LooseFile(_InPath):
    """A whole object in a store, which has no neighbours."""

    __slots__ = ()

    def __init__(self, path: VirtualPath) -> None:
        super().__init__(path, 0, path.stat().st_size)


class PackedFile(_InPath):
    """A file in a remote shard or archive. Its `room` is the bytes that it takes there, with its header and any other
    files of its sample."""

    __slots__ = ("room",)

    def __init__(self, path: VirtualPath, start: int, stop: int, room: int) -> None:
        super().__init__(path, start, stop)
        self.room = room


class Thrift(NamedTuple):
    """How much a request may fetch in vain, to save others."""

    stretch: float = 1.5
    """The most that it may span, as a multiple of the room of the files that are wanted."""
    gap: int = 1 << 16
    """The most bytes between two of those."""


class _Run:
    """One request for neighbours."""

    def __init__(self, members: Sequence[PackedFile], stop: int) -> None:
        self._members, self.span = members, _InPath(members[0].path, members[0].name[2], stop)
        self.wanted = sum(member.size for member in members)
        self.keeps_all = 2 * self.wanted > self.span.size
        """Whether so little lies between them that they are not copied out until their batches are made."""

    def fetch(self) -> dict[Hashable, bytes | memoryview]:
        _, key, first, stop = self.span.name
        content = memoryview(self.span.path.store.view(key, first, stop))
        parts = ((member.name, content[member.name[2] - first : member.name[3] - first]) for member in self._members)
        return {name: part if self.keeps_all else bytes(part) for name, part in parts}


class _Share(Read):
    """The files that one batch wants of a run."""

    __slots__ = "run", "wanted"

    def __init__(self, run: _Run) -> None:
        self.run, self.name, self.wanted = run, run, list[Hashable]()
        self.size = run.span.size if run.keeps_all else run.wanted

    @property
    def requests(self) -> int:
        return self.run.span.requests

    def fetch(self) -> Any:
        return self.run.fetch()

    def found(self, content: Any) -> Fetched:
        return {name: bytes(content[name]) for name in self.wanted}


def is_long_run(read: Read) -> bool:
    """Whether a read is of many neighbours. Few of those fill a link, and each holds all that it spans for a while."""
    return isinstance(read, _Share) and read.run.span.size >= _LONG_RUN


def requests_for(size: int) -> int:
    """Return how many requests a store makes for one range."""
    return -(-size // PIECE) if size > 2 * PIECE else 1


def joined(reads: Iterable[Read]) -> list[Read]:
    """Return reads that bring the same, in fewer requests where some are of neighbours."""
    return joined_for_each([list(reads)], Thrift())[0]


def joined_for_each(batches: Sequence[Sequence[Read]], thrift: Thrift) -> list[list[Read]]:
    """Do the same for several batches, which then share requests."""
    members = {read.name: read for reads in batches for read in reads if isinstance(read, PackedFile)}
    run_of: dict[Hashable, _Run] = {}
    for neighbours, stop in _runs([members[name] for name in sorted(members)], thrift):
        if len(neighbours) > 1:
            run_of |= dict.fromkeys((member.name for member in neighbours), _Run(neighbours, stop))
    result = []
    for reads in batches:
        shares: dict[_Run, _Share] = {}
        for read in reads:
            if run := run_of.get(read.name):
                (shares.get(run) or shares.setdefault(run, _Share(run))).wanted.append(read.name)
        result.append([*shares.values(), *(read for read in reads if read.name not in run_of)])
    return result


def _runs(members: Sequence[PackedFile], thrift: Thrift) -> Iterator[tuple[list[PackedFile], int]]:
    """Cut members that are in stored order into those of each request. Yield them with the end of their range."""
    run: list[PackedFile] = []
    first = end = room = 0
    for member in members:
        _, _, start, stop = member.name
        if run and not (
            member.name[:2] == run[0].name[:2]
            and start - end <= min(thrift.gap, _WIDEST_HOLE * room // len(run))
            and stop - first <= min(thrift.stretch * (room + member.room), 2 * PIECE)
        ):
            yield run, end
            run = []
        if not run:
            first, end, room = start, stop, 0
        run.append(member)
        end, room = max(end, stop), room + member.room
    if run:
        yield run, end
