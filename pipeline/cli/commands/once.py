"""`once`: the service, on a schedule of two polls so that there are rates. It prints the last record of each series."""

import math
import shutil
import sys
from argparse import Namespace
from functools import partial

import anyio
from msgspec.structs import replace

from pipeline.cli.discovery import find_targets
from pipeline.cli.flags import load_config, only_looking, patterns
from pipeline.cli.loop import run_interruptible
from pipeline.cli.pattern_lint import warn_of_idle
from pipeline.cli.views import grouped
from pipeline.config import plugins
from pipeline.config.loader import Config, SinkEntry, SourceEntry
from pipeline.io.stdout import StdoutWriter
from pipeline.records import Batch, Event, Point, Series
from pipeline.runtime.poller import Poller
from pipeline.runtime.schedule import Plan, Schedule
from pipeline.runtime.service import running
from pipeline.settings import Duration, Size
from pipeline.sink import MAX_BATCH_RECORDS, Sink
from pipeline.source import Source
from pipeline.util.log import Log

_MAX_CONCURRENT_POLLS = 200


class _TwoPolls(Schedule):
    """Polls each target twice, or once if it is down. The self metrics are polled last, and then `finished` is set."""

    def __init__(self) -> None:
        self.finished = anyio.Event()
        self._targets_done: list[anyio.Event] = []
        self._limiter = anyio.Semaphore(_MAX_CONCURRENT_POLLS)

    def plan(self, poller: Poller) -> Plan:
        self._targets_done.append(done := anyio.Event())
        return partial(self._poll_twice, poller, done)

    def plan_observer(self, poller: Poller) -> Plan:
        return partial(self._poll_last, poller)

    async def _poll_twice(self, poller: Poller, done: anyio.Event) -> None:
        async with self._limiter:
            await poller.poll()
        if poller.status.up:
            await anyio.sleep(poller.entry.context.interval)
            async with self._limiter:
                await poller.poll()
        done.set()

    async def _poll_last(self, poller: Poller) -> None:
        for done in self._targets_done:
            await done.wait()
        await poller.poll()
        self.finished.set()


class _LatestSink(Sink):
    """Keeps every event, and the last sample of each series but those about this sink itself."""

    def __init__(self) -> None:
        self._points: dict[Series, Point] = {}
        self._events: list[Event] = []

    async def write(self, batch: Batch) -> int:
        self._points.update(pair for pair in batch.samples() if not pair[0].metric.name.startswith("clustertap.sink."))
        self._events += batch.events
        return 0

    def batch(self) -> Batch:
        return Batch(list(self._points), list(self._points.values()), self._events)


def once(arguments: Namespace) -> int:
    plugin = plugins.load("sinks", plugins.default_sink())
    table = plugin.config(**patterns(arguments), max_memory=Size(sys.maxsize))
    printer = SinkEntry(plugins.default_sink(), plugin, table)
    config = only_looking(load_config(arguments), printer, arguments.interval or "1s")
    return run_interruptible(lambda: _once(config), config.top.log)


async def _once(config: Config) -> int:
    warn_of_idle(config)
    (printer,) = config.sinks
    latest, schedule = _LatestSink(), _TwoPolls()
    sources, discovered = zip(*[await _with_fixed_targets(entry) for entry in config.sources], strict=True)
    collector = replace(printer, plugin=replace(printer.plugin, build=lambda _: latest))
    top = replace(config.top, shutdown_timeout=Duration(math.inf))  # the collector cannot hang, and must get it all
    async with running(Config(top, sources, (collector,)), schedule) as service:
        await schedule.finished.wait()
        all_up = all(target.up for target in service.status().targets)
    await _print(latest.batch(), printer)
    return 0 if all_up and all(discovered) else 1


async def _print(batch: Batch, printer: SinkEntry) -> None:
    if not batch.points and not batch.events:
        Log().warning("no_records", "nothing that was read passes --include and --exclude")
    output, width = StdoutWriter(), shutil.get_terminal_size().columns
    if output.is_terminal and not grouped.fits(batch, width):
        output.add_text("".join(f"{line}\n" for line in grouped.lines(batch, width)))
        await output.flush()
        return
    sink = printer.build()
    async with sink.running():
        for piece in batch.split(MAX_BATCH_RECORDS):
            await sink.write(piece)


async def _with_fixed_targets(entry: SourceEntry) -> tuple[SourceEntry, bool]:
    """Return a source that has the targets of one round of discovery, and whether that round succeeded."""
    targets, error = await find_targets(entry)
    if error:
        Log(source=entry.type).warning("discovery_failed", f"discovery: {error}")
    return replace(entry, plugin=replace(entry.plugin, build=lambda *_: Source(targets))), error is None
