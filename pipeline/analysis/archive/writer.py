"""Adds records to an archive, merges its small files, and deletes its old days.

Invariants:
- A file appears by a rename, once it is whole and on the disk. The files are the only state.
- No record is in two current files. Each append leaves out what its day's files hold already, so readers need not.
- One append can write several files, and only the last of them has the new positions. After a crash between two, the
  same offsets are read again, and the rule above drops what had been stored.
- The newest file is never deleted, as it has the positions.
"""

import fcntl
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pipeline.analysis.archive import files as layout
from pipeline.analysis.archive.files import FOOTER_KEY, ArchiveFile, Footer, Loss, OffsetRange
from pipeline.analysis.database import Database, literal
from pipeline.analysis.staging import Staging
from pipeline.analysis.tables import SAMPLES, TABLES, StoredTable
from pipeline.delivery.readback import Progress
from pipeline.errors import FatalError, describe_error

_DAY = 86_400_000
_EPOCH = date(1970, 1, 1)
_MAX_MEMORY = 200 * 2**20  # DuckDB's share of the process
_MAX_MERGED_ROWS = 8_000_000  # bounds the time and the scratch space that one merge takes
_FILES_BEFORE_MERGE = 60  # in a day that is still being written
_MAX_LOSSES = 200  # that a footer remembers
_BY_NAME = {table.name: table for table in TABLES}


class _Part(NamedTuple):
    """The staged rows of one table, topic and day, which become one file."""

    table: StoredTable
    topic: str
    rows: str  # an SQL table expression that has the rows of other days too
    series: str
    first: int
    last: int


class ArchiveWriter:
    """The one writer of an archive. Its methods raise `FatalError` or `OSError`, and may then be tried again."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.scratch = directory / ".scratch"  # Spark and Hive skip names that begin with a dot
        self._interrupted = False
        self._row_counts: dict[ArchiveFile, int] = {}
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(directory / layout.LOCK_FILE, os.O_RDWR | os.O_CREAT | os.O_CLOEXEC, 0o644)
        except OSError as error:
            raise FatalError(f"cannot write to the archive {directory}: {describe_error(error)}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._database = Database(self.scratch, _MAX_MEMORY, threads=1)
        except BaseException as error:
            os.close(self._lock)
            if isinstance(error, OSError):
                raise FatalError(f"the archive {directory} is being written by another clustertap") from None
            raise

    def interrupt(self) -> None:
        """Make the work of another thread fail soon, and all later writes. The archive stays whole."""
        self._interrupted = True
        self._database.interrupt()

    def close(self) -> None:
        self.clear_scratch()
        self._database.close()
        os.close(self._lock)

    def clear_scratch(self) -> None:
        self._database.drop_tables()  # first, since they may have spilled into the folder
        shutil.rmtree(self.scratch, ignore_errors=True)

    def check_format(self) -> None:
        """Raise `FatalError` if the archive's state cannot be read, as when a newer release wrote it."""
        try:
            if current := layout.list_files(self.directory)[0]:
                self._footers([layout.newest(current)])
        except OSError as error:
            raise FatalError(f"cannot read {error.filename}: {describe_error(error)}") from None

    def recover(self) -> Footer:
        """Delete what a crash or a failure left behind, and return the archive's state."""
        self.clear_scratch()
        (self.scratch / "spill").mkdir(parents=True)
        current, superseded = layout.list_files(self.directory)
        for file in superseded:
            (self.directory / file.path).unlink()
        return self._footers([layout.newest(current)])[0] if current else Footer()

    def append(
        self, state: Footer, staged: Mapping[str, Staging], progress: Sequence[Progress], now: int
    ) -> tuple[int, set[str]]:
        """Store the records staged from each topic. Returns how many were not yet stored, and the folders written."""
        offsets = [OffsetRange(p.position.topic, p.position.partition, p.first, p.position.next) for p in progress]
        before = replace(state, offsets=[span for span in offsets if span.first < span.next])
        after = _advanced(before, progress, now)
        if after.positions == state.positions:
            return 0, set()
        nothing = SAMPLES.scan([])
        parts = [*self._parts(staged)] or [_Part(SAMPLES, progress[0].position.topic, nothing, nothing, now, now)]
        count, folders = 0, set()
        for part in parts:
            table, span = part.table, f"time BETWEEN {part.first} AND {part.last}"
            current, _ = layout.list_files(self.directory)
            number = layout.newest(current).last + 1 if current else 1
            file = ArchiveFile(table.name, part.topic, _EPOCH + timedelta(days=part.first // _DAY), number, number)
            same_day = [other for other in current if (other.table, other.day) == (file.table, file.day)]
            stored = f"(FROM {self._scan(table, same_day)} WHERE {span if 'time' in table.key else 'true'})"
            staged_rows = table.distinct(self._database, f"(FROM {part.rows} WHERE {span})")
            fresh = f"(FROM {staged_rows} ANTI JOIN {stored} USING ({table.key}))"
            footer = after if part is parts[-1] else before
            footer = replace(footer, offsets=[span for span in footer.offsets if span.topic == part.topic])
            count += self._write(file, fresh, footer, part.series)
            folders.add(file.folder)
        return count, folders

    def merge(self, today: date, busy: Collection[str] = ()) -> None:
        """Merge small files: all of a past day whose folder is not `busy`, and otherwise once there are many."""
        current, _ = layout.list_files(self.directory)
        self._row_counts = {file: self._row_counts[file] for file in current if file in self._row_counts}
        for folder in layout.by_folder(current):
            closed = folder[0].day < today and folder[0].folder not in busy
            groups = list(self._groups(folder)) if len(folder) > 1 else []
            for group in groups:
                if len(group) > 1 and (closed or group is not groups[-1] or len(group) >= _FILES_BEFORE_MERGE):
                    self._merge(group)

    def expire(self, first_day: date, today: date) -> list[date]:
        """Delete the days before `first_day`, and return them."""
        current, _ = layout.list_files(self.directory)
        old = [file for file in current if file.day < first_day]
        if old and (newest := layout.newest(current)) in old:
            (footer,) = self._footers([newest])
            carrier = ArchiveFile(SAMPLES.name, newest.topic, today, newest.last + 1, newest.last + 1)
            self._write(carrier, SAMPLES.scan([]), replace(footer, offsets=[]))
        for file in old:
            (self.directory / file.path).unlink()
            with suppress(OSError):  # it is not empty yet
                (self.directory / file.folder).rmdir()
        return sorted({file.day for file in old})

    def _parts(self, staged: Mapping[str, Staging]) -> Iterator[_Part]:
        for topic, staging in staged.items():
            for table in TABLES:
                rows, series = staging.load(self._database, table)
                days = f"SELECT min(time), max(time) FROM {rows} GROUP BY time // {_DAY} ORDER BY 1"
                yield from (_Part(table, topic, rows, series, *span) for span in self._database.execute(days))

    def _groups(self, folder: list[ArchiveFile]) -> Iterator[list[ArchiveFile]]:
        """Split a folder's files into consecutive groups, each of which is small enough to become one file."""
        group: list[ArchiveFile] = []
        total = 0
        for file in folder:
            if file not in self._row_counts:
                query = f"SELECT num_rows FROM parquet_file_metadata({literal(self._pin([file])[0])})"
                ((self._row_counts[file],),) = self._database.execute(query)
            if group and total + self._row_counts[file] > _MAX_MERGED_ROWS:
                yield group
                group, total = [], 0
            group.append(file)
            total += self._row_counts[file]
        yield group

    def _merge(self, group: list[ArchiveFile]) -> None:
        footers = self._footers(group)
        footer = replace(footers[-1], offsets=_joined(span for footer in footers for span in footer.offsets))
        self._write(replace(group[0], last=group[-1].last), self._scan(_BY_NAME[group[0].table], group), footer)
        for file in group:
            (self.directory / file.path).unlink()

    def _write(self, file: ArchiveFile, rows: str, footer: Footer, series: str | None = None) -> int:
        if self._interrupted:
            raise FatalError("interrupted")
        pending, metadata = self.scratch / "pending", {FOOTER_KEY: msgspec.json.encode(footer).decode()}
        count = _BY_NAME[file.table].write(self._database, rows, pending, metadata, series=series)
        self._database.unpin_all()
        _sync(pending)
        (self.directory / file.folder).mkdir(parents=True, exist_ok=True)
        pending.rename(self.directory / file.path)
        for folder in Path(file.path).parents:
            _sync(self.directory / folder)
        return count

    def _pin(self, files: Sequence[ArchiveFile]) -> list[str]:
        self._database.unpin_all()
        return [self._database.pin(self.directory / file.path) for file in files]

    def _scan(self, table: StoredTable, files: Sequence[ArchiveFile]) -> str:
        return table.scan(self._pin(files))

    def _footers(self, files: Sequence[ArchiveFile]) -> list[Footer]:
        return layout.read_footers(self._database, self.directory, self._pin(files))


def losses(state: Footer, progress: Sequence[Progress], now: int) -> list[Loss]:
    """Return what a read that resumed from `state` found to be gone."""
    last_sent = {(p.topic, p.partition): p.last.timestamp for p in state.positions if p.last}
    return [
        Loss(*place, last_sent.get(place, 0), read.first_timestamp or now, None if read.recreated else read.expired)
        for read in progress
        if read.expired or read.recreated
        for place in [(read.position.topic, read.position.partition)]
    ]


def _advanced(state: Footer, progress: Sequence[Progress], now: int) -> Footer:
    positions = {(p.topic, p.partition): p for p in (*state.positions, *(read.position for read in progress))}
    remembered = [*state.losses, *losses(state, progress, now)][-_MAX_LOSSES:]
    return replace(state, positions=list(positions.values()), losses=remembered)


def _joined(ranges: Iterable[OffsetRange]) -> list[OffsetRange]:
    """Return one range for each partition, from the lowest offset in any of these to the highest."""
    joined: dict[tuple[str, int], OffsetRange] = {}
    for span in sorted(ranges):
        lowest = joined.get((span.topic, span.partition), span)
        joined[span.topic, span.partition] = replace(lowest, next=max(lowest.next, span.next))
    return list(joined.values())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
