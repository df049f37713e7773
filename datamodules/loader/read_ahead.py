"""Fetch from a store what the coming batches will read. Their tickets say exactly what that is."""

from collections import Counter, deque
from collections.abc import Generator, Hashable, Iterator, Sequence
from concurrent.futures import Future

from datamodules.index import Ticket
from datamodules.loader.planning import Plan
from datamodules.storage.neighbours import is_long_run
from datamodules.storage.reads import Fetchers, Read, found_in

MOST_BYTES = 1 << 26
MOST_READS = 1024
"""With `MOST_BYTES`, how much is asked for beyond the next batch."""
_LONG_RUNS_IN_FLIGHT = 16


def read_ahead(plans: Iterator[Plan], reach: int) -> Generator[Ticket, None, None]:
    """Yield the tickets, each with what it reads. A fault is raised only when its own batch is next.

    What was fetched is kept if a ticket of the same plan, or within `reach` positions of the order, wants it too.
    """
    planned: deque[tuple[Ticket, Sequence[Read]]] = deque()
    asked: deque[tuple[Ticket, Sequence[Read], int, int]] = deque()
    wanted, futures = Counter[Hashable](), dict[Hashable, Future]()
    size = count = samples = 0

    def plan() -> bool:
        planned.extend(more := next(plans, []))
        wanted.update(read.name for _, reads in more for read in reads)
        return bool(more)

    def is_in_reach(ticket: Ticket) -> bool:
        epoch, position = (planned[-1] if planned else asked[-1])[0].after
        return epoch == ticket.epoch and position < ticket.after.position + reach

    with Fetchers() as fetchers, Fetchers(_LONG_RUNS_IN_FLIGHT) as of_runs:
        while True:
            # Tickets that need nothing new count too, or one block could draw in all of an epoch's.
            while (len(asked) < 2 or (size < MOST_BYTES and max(count, samples // 16) < MOST_READS)) and (
                planned or plan()
            ):
                ticket, reads = planned.popleft()
                new = {read.name: read for read in reads if read.name not in futures}
                for name, read in new.items():
                    futures[name] = (of_runs if is_long_run(read) else fetchers).submit(read.ahead)
                asked.append((ticket, reads, own := sum(read.size for read in new.values()), len(new)))
                size, count, samples = size + own, count + len(new), samples + len(ticket.indices)
            if not asked:
                return
            while reach and is_in_reach(asked[0][0]) and plan():
                pass
            ticket, reads, own, new_reads = asked.popleft()
            size, count, samples = size - own, count - new_reads, samples - len(ticket.indices)
            fetched = found_in(reads, (futures[read.name].result() for read in reads))
            for read in reads:
                wanted[read.name] -= 1
                if not wanted[read.name]:
                    del wanted[read.name], futures[read.name]
            yield ticket._replace(fetched=fetched)
