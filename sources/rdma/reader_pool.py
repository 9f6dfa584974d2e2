"""Runs blocking readers off the event loop, so that one whose firmware hangs holds up no other.

A thread for each reader would be simpler, but would cost a healthy host more than the reads themselves. So one thread
goes through them all, and more start only when it falls behind. A thread that is stuck cannot be cancelled: it
keeps its reader's lock, later polls skip that reader, and so there is never more than one such thread a reader.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Generic, Protocol, TypeVar

_CHECKS = 16  # the threads can double in each, which is enough for any number of readers
_THREADS_FOR_SPEED = 8  # for firmware that is slow but not stuck

_Work = Callable[[], None]
_idle: list[SimpleQueue[_Work]] = []  # the inbox of the thread that is kept, as waking one is cheaper than starting one


K = TypeVar("K")
T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")


class Reader(Protocol[T_co]):
    lock: threading.Lock  # held for the whole of `read`
    last_read: float

    def read(self) -> T_co: ...


async def read_all(readers: Mapping[K, Reader[T]], seconds: float) -> dict[K, T]:
    """Run the readers, and return the results of those that finished within `seconds`."""
    if not readers:
        return {}
    job, now = _Round(readers), asyncio.get_running_loop().time
    deadline = now() + seconds
    started = finished = 0
    try:
        while not job.done.done() and (left := deadline - now()) > 0:
            pace = len(job.outcomes) - finished
            behind = pace * _CHECKS / 2 < len(job.waiting)
            if pace == 0 or (behind and started < _THREADS_FOR_SPEED):
                for _ in range(min(started or 1, len(job.waiting))):
                    _run_in_thread(job.work)
                    started += 1
            finished = len(job.outcomes)
            await asyncio.wait([job.done], timeout=min(seconds / _CHECKS, left))
    finally:
        job.waiting.clear()
    outcomes, results = job.outcomes.copy(), {}
    for name in readers:
        if isinstance(outcome := outcomes.get(name), Exception):
            raise outcome
        if outcome is not None:
            results[name] = outcome
    return results


class _Round(Generic[K, T]):
    """The work of one `read_all`, shared by its threads."""

    def __init__(self, readers: Mapping[K, Reader[T]]) -> None:
        # If time runs out, those that were left over go first in the next round.
        self.waiting = deque(sorted(readers.items(), key=lambda item: item[1].last_read))
        self.outcomes: dict[K, T | Exception | None] = {}
        self._size = len(readers)
        self._loop = asyncio.get_running_loop()  # anyio's way back from a foreign thread would block it on the loop
        self.done: asyncio.Future[None] = self._loop.create_future()

    def work(self) -> None:
        with suppress(IndexError):
            while True:
                name, reader = self.waiting.popleft()
                self.outcomes[name] = _read(reader)
        if len(self.outcomes) == self._size:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._finish)

    def _finish(self) -> None:
        if not self.done.done():  # several threads can see the end
            self.done.set_result(None)


def _read(reader: Reader[T]) -> T | Exception | None:
    if not reader.lock.acquire(blocking=False):
        return None
    try:
        return reader.read()
    except Exception as bug:
        return bug
    finally:
        reader.lock.release()


def _run_in_thread(work: _Work) -> None:
    """Run `work` in the idle thread or a new one. They are daemons, so a stuck one does not block the exit."""
    inbox: SimpleQueue[_Work]
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="rdma", daemon=True).start()
    inbox.put(work)


def _serve(inbox: SimpleQueue[_Work]) -> None:
    while True:
        inbox.get()()
        if _idle:
            return
        _idle.append(inbox)
