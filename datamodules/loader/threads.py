"""Prefetch batches in worker threads. Each batch is made from a `Ticket`: its sample indices and random keys."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from itertools import cycle, islice
from queue import Empty, SimpleQueue
from typing import Any

from datamodules.generators import leave_generators_alone
from datamodules.index import Ticket
from datamodules.storage.reads import Dismissible


class _Worker(Dismissible):
    """A daemon thread, unlike ThreadPoolExecutor's, so that a stuck read cannot keep the program from exiting."""

    def __init__(self, number: int, make: Callable[[Ticket], Any], init: Callable[[int], None]) -> None:
        super().__init__(f"datamodules-{number}", threading.Event())
        self.tickets: SimpleQueue[Ticket | None] = SimpleQueue()
        self.answers: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._number, self._make, self._init = number, make, init

    def run(self) -> None:
        leave_generators_alone()
        try:
            self._init(self._number)
            while (ticket := self.tickets.get()) is not None and not self.closed.is_set():
                self.answers.put((self._make(ticket), None))
        except BaseException as error:
            self.answers.put((None, error))


def fetch_in_threads(
    tickets: Iterator[Ticket],
    make: Callable[[Ticket], Any],
    describe: Callable[[Ticket], str],
    *,
    workers: int,
    prefetch_factor: int,
    timeout: float,
    init: Callable[[int], None],
) -> Generator[tuple[Ticket, Any], None, None]:
    """Yield each ticket with its batch, in order. The threads stop when the generator ends or is closed."""
    pool = [_Worker(number, make, init) for number in range(workers)]
    turns = zip(tickets, cycle(pool))
    pending: deque[tuple[Ticket, _Worker]] = deque()

    def order(count: int) -> None:
        for ticket, worker in islice(turns, count):
            worker.tickets.put(ticket)
            pending.append((ticket, worker))

    patience = 5.0
    for worker in pool:
        worker.start()
    try:
        order(workers * prefetch_factor)
        while pending:
            ticket, worker = pending.popleft()
            try:
                batch, error = worker.answers.get(timeout=timeout or None)
            except Empty:
                patience = 0
                raise RuntimeError(f"The loader timed out after {timeout} s on {describe(ticket)}.") from None
            if error:
                raise error
            order(1)
            yield ticket, batch
    finally:
        for worker in pool:
            worker.closed.set()
            worker.tickets.put(None)
        # Join the threads, so that none of them holds a lock when another loader forks.
        for worker in pool:
            if worker is not threading.current_thread():  # The garbage collector can get here in any thread.
                worker.join(patience)
