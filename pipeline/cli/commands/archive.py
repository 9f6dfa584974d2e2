"""`archive`: copies a sink's topics into a folder of Parquet files, in passes that each resume from those files."""

from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TypeVar

import anyio
from msgspec.structs import replace

from pipeline.analysis.archive.files import Loss
from pipeline.analysis.archive.writer import ArchiveWriter, losses
from pipeline.analysis.period import Period
from pipeline.analysis.staging import Staging
from pipeline.cli import inputs
from pipeline.cli.arguments import UsageError
from pipeline.cli.flags import parse_flag
from pipeline.cli.loop import run_interruptible
from pipeline.clock import Moment
from pipeline.config.loader import LogConfig, SinkEntry
from pipeline.delivery.group import BrokerPlugin
from pipeline.delivery.readback import Resume
from pipeline.errors import FatalError, SinkError, describe_error
from pipeline.filters import Filter
from pipeline.settings import Duration
from pipeline.util.error_log import ErrorLog
from pipeline.util.log import log
from pipeline.util.text import counted

T = TypeVar("T")

_RECORDS_PER_PASS = 250_000
_RETRY_SECONDS = 10.0
_DAY_SECONDS = 86_400


def archive(arguments: Namespace) -> int:
    interval = parse_flag(Duration.parse, "--interval", arguments.interval or "1m")
    keep = None if arguments.keep is None else parse_flag(Duration.parse, "--keep", arguments.keep)
    if interval < 0.1:
        raise UsageError("--interval: the least is 100ms")
    if keep is not None and not _DAY_SECONDS <= keep <= 36_500 * _DAY_SECONDS:
        raise UsageError("--keep: whole days are deleted, so give from 1d to 36500d, such as 400d")
    sink, wanted = inputs.chosen_sink(arguments), inputs.record_filter(arguments)
    with closing(ArchiveWriter(arguments.archive)) as writer:
        writer.check_format()
        archiver = _Archiver(writer, sink, wanted, keep, from_start=arguments.from_start)
        work = archiver.run_to_end if arguments.no_follow else partial(archiver.follow, interval)
        try:
            run_interruptible(work, LogConfig(format=arguments.log_format or "text"))
        except KeyboardInterrupt:
            if arguments.no_follow:
                raise FatalError("interrupted before the end of the topics; the next run goes on from here") from None
    return 0


class _Archiver:
    def __init__(
        self, writer: ArchiveWriter, sink: SinkEntry, wanted: Filter, keep: float | None, *, from_start: bool
    ) -> None:
        self._rewind = from_start
        self._writer = writer
        self._sink = sink
        self._wanted = wanted
        self._keep = keep
        self._errors = ErrorLog()
        self._stored = 0
        self._thread = ThreadPoolExecutor(1)

    async def run_to_end(self) -> None:
        while not await self._pass(following=False):
            log.info("archive_progress", f"stored {self._stored} records so far", count=self._stored)
        message = f"stored {counted(self._stored, 'new record')} in {self._writer.directory}"
        log.info("archived", message, count=self._stored)

    async def follow(self, interval: float) -> None:
        log.info("archive_started", f"archiving {self._sink.name} into {self._writer.directory}, every {interval}")
        while True:
            try:
                at_end = await self._pass(following=True)
            except (SinkError, FatalError) as error:
                code = error.code if isinstance(error, SinkError) else "archive_write_failed"
                self._errors.report(code, f"{error}; retrying, and the topics keep the records meanwhile")
                await anyio.sleep(min(interval, _RETRY_SECONDS))
            else:
                self._errors.clear()
                await anyio.sleep(interval if at_end else 0)

    async def _pass(self, *, following: bool) -> bool:
        """Read some records and store them. Returns whether the end of the topics was reached."""
        writer, today = self._writer, datetime.now(UTC).date()
        try:
            state = await self._in_thread(writer.recover)
            state = replace(state, positions=[]) if self._rewind else state
            await self._expire()  # before any write, since it may be what makes room
            staged: dict[str, Staging] = {}
            read = 0

            def take(topic: str, values: list[bytes]) -> None:
                nonlocal read
                read += len(values)
                if topic not in staged:
                    staged[topic] = Staging(writer.scratch / f"topic{len(staged)}", self._wanted)
                add = staged[topic].add
                for value in values:
                    add(value)

            assert isinstance(self._sink.plugin, BrokerPlugin)
            request = Resume(positions=state.positions, limit=_RECORDS_PER_PASS, take=take)
            progress = await self._sink.plugin.resume(self._sink.config, request)
            now = Moment.now().wall
            stored, folders = await self._in_thread(lambda: writer.append(state, staged, progress, now))
            self._stored, self._rewind = self._stored + stored, False
            for loss in losses(state, progress, now):
                _log_loss(loss)
            if unreadable := sum(staging.unreadable for staging in staged.values()):
                message = f"found no record in {counted(unreadable, 'value')}; see {writer.directory / 'unreadable'}"
                log.warning("not_a_record", message, count=unreadable)
            if at_end := read < _RECORDS_PER_PASS:
                await self._expire()
                await self._in_thread(lambda: writer.merge(today, folders if following else ()))
            return at_end
        except OSError as error:
            raise FatalError(f"cannot write to the archive {writer.directory}: {describe_error(error)}") from None
        finally:
            writer.clear_scratch()

    async def _expire(self) -> None:
        if self._keep is None:
            return
        now = datetime.now(UTC)
        first_day = (now - timedelta(seconds=self._keep)).date()
        if days := await self._in_thread(lambda: self._writer.expire(first_day, now.date())):
            message = f"deleted {counted(len(days), 'day')} older than --keep, from {days[0]} to {days[-1]}"
            log.info("archive_days_deleted", message, count=len(days))

    async def _in_thread(self, work: Callable[[], T]) -> T:
        """Run blocking work. A cancellation interrupts it, and then waits for it."""
        future = self._thread.submit(work)
        try:
            await anyio.to_thread.run_sync(future.exception, abandon_on_cancel=True)
        finally:
            if not future.done():
                self._writer.interrupt()
                wait([future])
        return future.result()


def _log_loss(loss: Loss) -> None:
    place, span = f"partition {loss.partition} of {loss.topic}", f"{Period().show(loss.since)} UTC"
    if loss.offsets is None:
        message = f"{place} was created anew or cut short; reading it from its start. Any unread records after {span}"
        log.warning("topic_recreated", f"{message} are lost")
    else:
        message = f"{counted(loss.offsets, 'offset')} of {place} expired before they were archived, and are lost"
        log.warning("offsets_expired", f"{message}; they were sent after {span}", count=loss.offsets)
