"""Describe what a batch will read from a store, so that it can be fetched ahead of time and side by side."""

import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, TypeVar

from datamodules.errors import DataModuleError, StoreError

IN_FLIGHT = 128
"""The most requests that one pass has under way."""

Item = TypeVar("Item")
Result = TypeVar("Result")
Fetched = Mapping[Hashable, Any]
"""For each read's name, the part of it that one batch wants."""

_at_hand: ContextVar[Fetched] = ContextVar("fetched")
_stops: weakref.WeakKeyDictionary[Any, Callable[[Any], bool]] = weakref.WeakKeyDictionary()


class Read(ABC):
    """Something to fetch, such as a range of bytes. Reads of one `name` give the same content."""

    __slots__ = "name", "size"
    name: Hashable
    size: int
    """About how many bytes it takes."""

    @property
    def requests(self) -> int:
        """About how many requests it makes in each epoch."""
        return 1

    @abstractmethod
    def fetch(self) -> Any:
        """Ask the store."""

    def ahead(self) -> Any:
        """Do `fetch`, or return None for damaged content. Its reader then meets the damage, and can name the sample."""
        try:
            return self.fetch()
        except DataModuleError:
            raise
        except ValueError:
            return None

    def part(self, content: Any) -> Any:
        """Return as much of the content as is wanted. Only that is sent to a worker."""
        return content

    def found(self, content: Any) -> Fetched:
        """Return that part under the names by which it will be asked for."""
        return {self.name: self.part(content)}

    def result(self) -> Any:
        """Return that part. It is fetched now unless `at_hand` has it, so no batch depends on reading ahead."""
        found = _at_hand.get({}).get(self.name)
        return self.part(self.fetch()) if found is None else found


@contextmanager
def at_hand(fetched: Fetched) -> Iterator[None]:
    """Let this thread's reads find what has been fetched for them."""
    token = _at_hand.set(fetched)
    try:
        yield
    finally:
        _at_hand.reset(token)


def fetch_all(reads: Iterable[Read]) -> Fetched:
    """Fetch side by side whatever is not at hand."""
    known, named = _at_hand.get({}), {read.name: read for read in reads}
    lacking = [read for name, read in named.items() if name not in known]
    return {**known, **found_in(lacking, side_by_side(Read.ahead, lacking))}


def found_in(reads: Iterable[Read], contents: Iterable[Any]) -> Fetched:
    """Gather what `ahead` gave for each read."""
    pairs = zip(reads, contents, strict=True)
    return {name: part for read, content in pairs if content is not None for name, part in read.found(content).items()}


def fetching(work: Callable[..., Result], reads: Iterable[Read]) -> Callable[..., Result]:
    """Fetch these reads now, and return a `work` that finds them in whichever thread it is called."""
    fetched = fetch_all(reads)

    def served(*arguments: Any) -> Result:
        with at_hand(fetched):
            return work(*arguments)

    return served


def side_by_side(work: Callable[[Item], Result], items: Sequence[Item], most: int = IN_FLIGHT) -> Iterator[Result]:
    """Like `map`, with up to `most` items under way or waiting to be taken."""
    if min(len(items), most) < 2:
        yield from map(work, items)
        return
    with Fetchers(most) as fetchers:
        running: deque[Future] = deque()
        for item in items:
            if len(running) == most:
                yield running.popleft().result()
            running.append(fetchers.submit(work, item))
        while running:
            yield running.popleft().result()


class Fetchers:
    """Threads that wait on a store. Unlike an executor's, they cannot keep the program from exiting."""

    def __init__(self, most: int = IN_FLIGHT) -> None:
        self._most, self._threads = most, list[threading.Thread]()
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._closed = threading.Event()
        self.close = weakref.finalize(self, _close, self._closed, self._jobs, self._threads)

    def __enter__(self) -> "Fetchers":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def submit(self, work: Callable[..., Any], *arguments: Any) -> Future:
        """Have `work` called, in the order of submission."""
        future: Future = Future()
        self._jobs.put((future, work, arguments))
        if len(self._threads) < self._most:
            self._threads.append(_Fetcher(self._closed, self._jobs))
            self._threads[-1].start()
        return future


class Dismissible(threading.Thread):
    """A daemon thread that stops waiting for a store once `closed` is set, as do the threads that work for it."""

    def __init__(self, name: str, closed: threading.Event) -> None:
        super().__init__(name=name, daemon=True)
        self.closed = closed
        self.dismissals: tuple[threading.Event, ...] = (*_dismissals(), closed)


class _Fetcher(Dismissible):
    def __init__(self, closed: threading.Event, jobs: SimpleQueue[Any]) -> None:
        super().__init__("datamodules-fetch", closed)
        self._jobs = jobs

    def run(self) -> None:
        while (job := self._jobs.get()) and not self.closed.is_set():
            future, work, arguments = job
            try:
                future.set_result(work(*arguments))
            except BaseException as error:
                future.set_exception(error)
            del job, future, work, arguments  # Or an idle thread would keep its last result in memory.


def pause(seconds: float) -> bool:
    """Wait before another attempt, and return whether the answer is still wanted."""
    end, dismissals = time.monotonic() + seconds, _dismissals()
    while is_wanted() and (left := end - time.monotonic()) > 0:
        if any(is_stopping(owner) for owner, is_stopping in list(_stops.items())):
            raise StoreError("The run was told to stop, and no longer waits for a store that is not serving.")
        (dismissals[-1].wait if dismissals else time.sleep)(min(left, 0.5))
    return is_wanted()


def stop_waiting_when(owner: Any, is_stopping: Callable[[Any], bool]) -> None:
    """End each `pause` with an error once that holds for `owner`. Lightning heeds SIGTERM only after a step."""
    _stops[owner] = is_stopping


def is_wanted() -> bool:
    """Whether anyone still waits for this thread's work."""
    return not any(event.is_set() for event in _dismissals())


def interruptibly(work: Callable[[], Result]) -> Result:
    """Call native code, which would hold back Ctrl-C until it returns, in such a way that it does not."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    jobs: SimpleQueue[Any] = SimpleQueue()
    jobs.put((future := Future[Result](), work, ()))
    jobs.put(None)
    (thread := _Fetcher(threading.Event(), jobs)).start()
    thread.join()
    try:
        return future.result()
    finally:
        del future  # Or an error would hold itself, and with it the store's connections.


def _dismissals() -> tuple[threading.Event, ...]:
    return getattr(threading.current_thread(), "dismissals", ())


def _close(closed: threading.Event, jobs: SimpleQueue[Any], threads: list[threading.Thread]) -> None:
    closed.set()
    for _ in threads:
        jobs.put(None)
    # Join them, so that none holds a lock when a loader forks. One that is stuck is left behind, with the rest.
    for thread in threads:
        if thread is not threading.current_thread():  # The garbage collector can get here in any thread.
            thread.join(2)
            if thread.is_alive():
                break
