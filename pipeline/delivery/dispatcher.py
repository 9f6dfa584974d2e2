"""Hands each poll's batch to every sink, through the store where there is one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from pipeline.delivery.group import Group
from pipeline.delivery.sink_worker import Portion, SinkWorker
from pipeline.delivery.store import Commit, Receipt
from pipeline.delivery.timed_store import TimedStore
from pipeline.records import Batch
from pipeline.source import Target
from pipeline.util.timeslice import TimeSlice

if TYPE_CHECKING:
    from pipeline.delivery.disk.store import DiskStore


class Dispatcher:
    def __init__(self, tasks: TaskGroup, disk: "DiskStore | None" = None, group: Group | None = None) -> None:
        self.disk = disk
        self.group = group
        self.workers: dict[str, SinkWorker[Any]] = {}
        self._local_store = TimedStore(disk, tasks) if disk else None
        self._shared_store = TimedStore(group, tasks) if group else self._local_store
        self._in_flight: set[anyio.Event] = set()  # each is set when its delivery ends
        self._resumed: anyio.Event | None = None  # exists while deliveries are paused

    def store_for(self, target: Target[Any]) -> TimedStore | None:
        return self._local_store if target.local else self._shared_store

    async def offer(self, batch: Batch, portion: Portion) -> None:
        """Deliver a poll that has no store, or the gauges of one that cannot be committed."""
        async with self._delivering():
            await self._offer(batch, portion)

    async def commit(self, store: TimedStore, commit: Commit, batch: Batch) -> None:
        """Commit a poll with the records of each durable sink. Other sinks get deltas and events only after that.

        If it raises `CommitError`, the next poll may cover this one's growth, so no sink must have counted it already.
        """
        async with self._delivering():
            records, time_slice = {}, TimeSlice()
            for name, worker in list(self.workers.items()):
                if pieces := await worker.records_to_commit(batch, time_slice):
                    records[name] = pieces
            pending = store.begin_commit(replace(commit, records=records))
            if not (prompt := await pending.succeeds_promptly()):
                await self._offer(batch, Portion.GAUGES)
            receipt = await pending.wait_for_receipt()
            await self._release(receipt, batch, Portion.STORED if prompt else Portion.COMMITTED)

    async def release(self, receipt: Receipt, batch: Batch) -> None:
        """Deliver and count the rest of a poll whose commit seemed to fail, and has turned out to be stored."""
        async with self._delivering():
            await self._release(receipt, batch, Portion.COMMITTED)

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Wait for the polls in flight to reach their queues, and hold back new ones until the block ends."""
        resumed = self._resumed = anyio.Event()
        try:
            for delivery in list(self._in_flight):
                await delivery.wait()
            yield
        finally:
            self._resumed = None
            resumed.set()

    @asynccontextmanager
    async def _delivering(self) -> AsyncIterator[None]:
        while self._resumed:
            await self._resumed.wait()
        self._in_flight.add(delivery := anyio.Event())
        try:
            yield
        finally:
            self._in_flight.remove(delivery)
            delivery.set()

    async def _release(self, receipt: Receipt, batch: Batch, portion: Portion) -> None:
        await self._offer(batch, portion)
        for name, records in receipt.sent.items():
            worker = self.workers[name]
            worker.queue.count_written(worker.sink, records, receipt.rejected[name])

    async def _offer(self, batch: Batch, portion: Portion) -> None:
        time_slice = TimeSlice()
        for worker in list(self.workers.values()):
            await worker.offer(batch, portion, time_slice)
