"""The queue of records that wait for one sink, and the kind that keeps them in memory."""

from abc import ABC, abstractmethod
from collections import deque
from typing import ClassVar, Generic, TypeVar

import anyio
from msgspec import Struct

from pipeline.clock import steady_seconds
from pipeline.delivery.pending_write import PendingWrite
from pipeline.records import Batch
from pipeline.settings import Size
from pipeline.sink import MAX_BATCH_RECORDS, Sink
from pipeline.status import Drop, SinkStatus
from pipeline.util.error_log import ErrorLog, LossLog

# Estimates of what a queued record holds on to. A sample's series is shared, so it is not counted.
_SAMPLE_BYTES = 150
_EVENT_BYTES = 4096
# A sink is down once it has rejected this many writes in a row, whole, over this long. Less can be a few bad records.
_REJECTED_WRITES = 3
_REJECTED_SECONDS = 15


SinkT = TypeVar("SinkT", bound=Sink)


class Queue(ABC, Generic[SinkT]):
    """The records that wait for one sink. Those being written stay, safe from the cap, until the sink has them."""

    cap_key: ClassVar[str]  # the config key that sets `cap`

    def __init__(self, name: str) -> None:
        self.status = SinkStatus(name=name)
        self.errors = ErrorLog(sink=name)
        self.losses = LossLog(sink=name)
        self.cap = 0
        self.write_lock = anyio.Lock(fast_acquire=True)  # after a reload, the former sink may still hang in a write
        self.rejects_all: str | None = None  # the reason, while the sink answers but takes no record
        self._rejected_writes = 0
        self._rejected_since = 0.0
        self._changed: anyio.Event | None = None  # exists while a task waits

    @abstractmethod
    def put(self, batch: Batch) -> None:
        """Add records that are no part of a commit."""

    @abstractmethod
    async def write_oldest(self, sink: SinkT) -> None:
        """Write the oldest records. If it raises, the next call offers the very same ones."""

    @abstractmethod
    def oldest_age(self) -> float:
        """Return the seconds for which the oldest record has waited."""

    async def wait(self, *, empty: bool) -> None:
        while (self.status.backlog == 0) is not empty:
            self._changed = self._changed or anyio.Event()
            await self._changed.wait()

    def count_dropped(self, count: int, reason: Drop, message: str) -> None:
        """Count and log a loss. `{count}` in the message stands for the number."""
        if count:
            self.status.dropped[reason] = self.status.dropped.get(reason, 0) + count
            self.losses.add(f"dropped_{reason}", message, count)

    def count_written(self, sink: Sink, count: int, rejected: int, note: str = "") -> None:
        self.status.delivered += count - rejected
        causes = sink.explain_rejected(rejected) if rejected else {}
        for cause, share in causes.items():
            self.count_dropped(share, Drop.REJECTED, f"dropped {{count}} records {cause}{note}")
        if count > rejected:
            self.rejects_all, self._rejected_writes = None, 0
        elif causes:
            self._note_rejected_write(max(causes, key=causes.__getitem__))

    def _note_rejected_write(self, cause: str) -> None:
        if not self._rejected_writes:
            self._rejected_since = steady_seconds()
        self._rejected_writes += 1
        if self._rejected_writes >= _REJECTED_WRITES and steady_seconds() - self._rejected_since >= _REJECTED_SECONDS:
            self.rejects_all = f"nothing has been delivered for over {_REJECTED_SECONDS}s; dropping records {cause}"

    def _count_overflow(self, count: int) -> None:
        message = f"queue full ({self.cap_key}={Size(self.cap)}); dropped the oldest {{count}} records"
        self.count_dropped(count, Drop.FULL, message)

    def _count_poisoned(self, count: int, note: str = "") -> None:
        self.count_dropped(count, Drop.BUG, f"dropped {{count}} records that meet a bug in the sink{note}")

    def _resize(self, records: int, size: int) -> None:
        self.status.backlog += records
        self.status.backlog_bytes += size
        self.losses.flush()
        if self._changed:
            self._changed.set()
            self._changed = None


class _Entry(Struct):
    batch: Batch
    queued_at: float


def _size(batch: Batch) -> int:
    return len(batch.points) * _SAMPLE_BYTES + len(batch.events) * _EVENT_BYTES


def _cut(batch: Batch, start: int, stop: int) -> Batch:
    """Return a range of a batch's records, counting its events first."""
    samples = slice(max(start - len(batch.events), 0), max(stop - len(batch.events), 0))
    return Batch(batch.series[samples], batch.points[samples], batch.events[start:stop])


class MemoryQueue(Queue[Sink]):
    """A queue that drops its oldest samples when full, then its oldest events. The newest poll stays, however large."""

    cap_key = "max_memory"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._events: deque[_Entry] = deque()
        self._samples: deque[_Entry] = deque()
        self._writing: _Entry | None = None
        self._pending: PendingWrite[Batch] | None = None
        self._largest_poll = 0

    def put(self, batch: Batch) -> None:
        # A small poll must not push out the rest of a large one that the sink is still working through.
        self._largest_poll = max(_size(batch), self._largest_poll if self.status.backlog else 0)
        dropped = 0
        while self.status.backlog_bytes + _size(batch) > self._limit() and (self._samples or self._events):
            oldest = (self._samples or self._events).popleft().batch
            self._resize(-len(oldest), -_size(oldest))
            dropped += len(oldest)
        if dropped:
            self._count_overflow(dropped)
        now = steady_seconds()
        for piece in batch.split(MAX_BATCH_RECORDS):
            (self._events if piece.events else self._samples).append(_Entry(piece, now))
        self._resize(len(batch), _size(batch))

    def _limit(self) -> int:
        return self.cap if self._largest_poll < self.cap // 2 else self.cap // 2 + self._largest_poll

    async def write_oldest(self, sink: Sink) -> None:
        async def write(part: Batch) -> None:
            self.count_written(sink, len(part), await sink.write(part))
            self._resize(-len(part), -_size(part))

        entry = self._writing = self._writing or self._gather()
        pending = self._pending = self._pending or PendingWrite(entry.batch, len(entry.batch), _cut)
        await pending.run(write)
        self._writing = self._pending = None
        if pending.poisoned:
            self._count_poisoned(len(pending.poisoned))
            self._resize(-len(pending.poisoned), -sum(map(_size, pending.poisoned)))

    def _gather(self) -> _Entry:
        gathered = _Entry(Batch(), steady_seconds() - self.oldest_age())
        for waiting in (self._events, self._samples):
            while waiting and len(gathered.batch) + len(waiting[0].batch) <= MAX_BATCH_RECORDS:
                gathered.batch.extend(waiting.popleft().batch)
        return gathered

    def oldest_age(self) -> float:
        heads = (self._writing, *(waiting[0] for waiting in (self._events, self._samples) if waiting))
        return max((steady_seconds() - entry.queued_at for entry in heads if entry), default=0.0)
