"""Starts, changes and stops the outlets of a journal. A sink's name is what ties it to its queue."""

from collections.abc import Sequence

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import asdict

from pipeline.config import SinkEntry
from pipeline.durable import DurableSink
from pipeline.errors import ConfigError, FatalError
from pipeline.journal.fanout import Journal
from pipeline.journal.outlet import Outlet
from pipeline.journal.queue import MemoryQueue, Queue
from pipeline.log import log
from pipeline.sink import SinkConfig
from pipeline.status import SinkStatus
from pipeline.text import describe

_RELOAD_FLUSH_SECONDS = 2.0


class Sinks:
    def __init__(self, journal: Journal, tasks: TaskGroup) -> None:
        self._journal = journal
        self._outlets = journal.outlets
        self._tasks = tasks
        self._entries: dict[str, SinkEntry] = {}

    def statuses(self) -> list[SinkStatus]:
        for outlet in self._outlets.values():
            outlet.queue.status.backlog_age = outlet.queue.oldest_age()
        return [outlet.queue.status for outlet in self._outlets.values()]

    async def configure(self, entries: Sequence[SinkEntry]) -> None:
        """If a sink cannot start, this raises `FatalError` and the sinks are as they were."""
        wanted, before = {entry.name: entry for entry in entries}, dict(self._entries)
        for name in wanted.keys() & before.keys():
            if wanted[name].type != before[name].type:
                raise ConfigError("sinks", f'"{name}" cannot change its type in a reload; give it a new name')
        try:
            await self._apply(wanted)
        except FatalError:
            await self._apply(before)
            raise
        for name, records in self._journal.disk.backlogs().items() if self._journal.disk else ():
            if name not in wanted:
                log.warning(
                    'state_dir holds %d records for the sink "%s"; they wait for one of that name', records, name
                )

    async def stop(self, deadline: float) -> None:
        async with anyio.create_task_group() as tasks:
            for outlet in self._outlets.values():
                tasks.start_soon(_retire, outlet, deadline)

    async def _apply(self, wanted: dict[str, SinkEntry]) -> None:
        """New sinks start first, since that is the step that can fail."""
        for name, entry in sorted(wanted.items(), key=lambda item: item[0] in self._entries):
            if name not in self._entries:
                await self._start(entry, None)
            elif _own_keys(entry.config) != _own_keys(self._entries[name].config):
                await self._replace(entry)
            elif entry != self._entries[name]:
                self._outlets[name].configure(entry.config)
            self._entries[name] = entry
        for name in self._entries.keys() - wanted.keys():
            del self._entries[name]
            await _retire(self._outlets.pop(name), anyio.current_time() + _RELOAD_FLUSH_SECONDS)

    async def _replace(self, entry: SinkEntry) -> None:
        old = self._outlets[entry.name]
        await old.stop(anyio.current_time() + _RELOAD_FLUSH_SECONDS)
        try:
            await self._start(entry, old.queue)
        except FatalError:
            await self._start(self._entries[entry.name], old.queue)
            raise

    async def _start(self, entry: SinkEntry, queue: Queue | None) -> None:
        sink, disk = entry.plugin.build(entry.config), self._journal.disk
        queue = queue or (disk.queue(entry.name) if disk and isinstance(sink, DurableSink) else MemoryQueue(entry.name))
        outlet = Outlet(sink, entry.config, queue)
        try:
            await self._tasks.start(outlet.run)
        except* FatalError as errors:
            raise FatalError(f"sink {entry.name}: {describe(errors)}") from None
        self._outlets[entry.name] = outlet


def _own_keys(config: SinkConfig) -> dict[str, object]:
    """The keys that the sink itself reads. The rest can change under a running sink."""
    return {key: value for key, value in asdict(config).items() if key not in SinkConfig.__struct_fields__}


async def _retire(outlet: Outlet, deadline: float) -> None:
    await outlet.stop(deadline)
    status = outlet.queue.status
    if status.backlog:
        fate = "they stay in state_dir" if status.durable else "they are lost"
        log.warning("sink %s: stopped with %d records not sent; %s", status.name, status.backlog, fate)
