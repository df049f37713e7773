"""Turn what the coming batches will read into requests, of which neighbouring samples share one."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np

from datamodules.index import Ints, Schedule, SequentialOrder, Ticket
from datamodules.index.windows import WindowOrder
from datamodules.storage.neighbours import PackedFile, Thrift, joined_for_each
from datamodules.storage.reads import Read

Plan = list[tuple[Ticket, Sequence[Read]]]
"""Some tickets in a row, each with its reads."""
ReadsOf = Callable[[Ticket], Sequence[Read]]

_WIDE_GAP = 1 << 20
"""With `shuffle_window`, requests are dear, so this many bytes of a sample's other files are fetched in vain."""
_STRETCH = 4
"""A window's runs have holes where samples are held out, or go to another rank."""
_BYTES_IN_ORDER, _READS_IN_ORDER = 1 << 25, 1024


def plans(tickets: Iterator[Ticket], reads_of: ReadsOf, schedule: Schedule, has_window: bool) -> Iterator[Plan]:
    """Yield all the tickets of a pass, a few at a time."""
    if isinstance(schedule.order, WindowOrder):
        return _by_window(tickets, reads_of, schedule.order)
    if type(schedule.order) is SequentialOrder:
        return _in_order(tickets, reads_of, Thrift(gap=_WIDE_GAP) if has_window else Thrift(), schedule.ranks)
    return ([(ticket, reads_of(ticket))] for ticket in tickets)


def _in_order(tickets: Iterator[Ticket], reads_of: ReadsOf, thrift: Thrift, ranks: int) -> Iterator[Plan]:
    """A rank's batches are neighbours only if no other rank's lie between them."""
    while True:
        taken, reads, size, count = [], [], 0, 0
        for ticket in tickets:
            taken.append(ticket)
            reads.append(reads_of(ticket))
            sizes = [read.size for read in reads[-1] if isinstance(read, PackedFile)]
            size, count = size + sum(sizes), count + len(sizes)
            if ranks > 1 or not sizes or size >= _BYTES_IN_ORDER or count >= _READS_IN_ORDER:
                break
        if not taken:
            return
        yield list(zip(taken, joined_for_each(reads, thrift) if count else reads, strict=True))


def _by_window(tickets: Iterator[Ticket], reads_of: ReadsOf, order: WindowOrder) -> Iterator[Plan]:
    """A ticket may lie in several windows, and waits for the last of them."""
    if (first := next(tickets, None)) is None:
        return
    bounds = order.bounds(first.seed, first.epoch)
    waiting: deque[tuple[Ticket, list[Read], int]] = deque()
    windows: dict[int, list[tuple[list[Read], Sequence[Read]]]] = defaultdict(list)
    """By the position at which a window ends: for each of its tickets, the list to fill and what it reads there."""

    def finished(position: int) -> Plan:
        for end in [end for end in windows if end <= position]:
            lists, wanted = zip(*windows.pop(end), strict=True)
            # After a restart, the samples that have been trained on leave holes too.
            thrift = Thrift(_STRETCH * max(order.window / (end - int(first.positions.min())), 1), _WIDE_GAP)
            for reads, shares in zip(lists, joined_for_each(wanted, thrift), strict=True):
                reads += shares
        plan: Plan = []
        while waiting and waiting[0][2] <= position:
            plan.append(waiting.popleft()[:2])
        return plan

    for ticket in chain([first], tickets):
        ends = bounds[bounds.searchsorted(ticket.positions, "right")]
        waiting.append((ticket, reads := list[Read](), int(ends.max())))
        for end in np.unique(ends).tolist():
            windows[end].append((reads, reads_of(_part(ticket, np.flatnonzero(ends == end)))))
        if plan := finished(ticket.after.position):
            yield plan
    if plan := finished(len(order)):
        yield plan


def _part(ticket: Ticket, slots: Ints) -> Ticket:
    return ticket._replace(indices=ticket.indices[slots], keys=ticket.keys[slots], positions=ticket.positions[slots])
