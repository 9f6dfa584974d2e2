"""The archive's stored format: where its files lie, and what the footer of each says.

    DIR/samples/topic=clustertap.metrics/day=2026-11-03/0000000041-0000000100.parquet

Every file that is appended gets the next number of one sequence. A merged file is named for the first and last number
of the files that it replaces. Until those are deleted they are `superseded`, and no reader here opens them.
"""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import msgspec
from msgspec import Struct

from pipeline.analysis.database import Database, literal, literals
from pipeline.analysis.tables import TABLES
from pipeline.delivery.readback import Position
from pipeline.errors import FatalError, describe_error

FORMAT_VERSION = 1
FOOTER_KEY = "clustertap"
LOCK_FILE = ".lock"  # the writer makes it as it starts

_PATH = re.compile(r"(\w+)/topic=([^/]+)/day=(\d{4}-\d\d-\d\d)/(\d+)-(\d+)\.parquet")
_SNAPSHOT_ATTEMPTS = 20


class OffsetRange(Struct, frozen=True, order=True):
    topic: str
    partition: int
    first: int
    next: int  # the first offset after the range


class Loss(Struct, frozen=True):
    """Records that left a partition before they were archived. They were sent between `since` and `time`."""

    topic: str
    partition: int
    since: int
    time: int
    offsets: int | None  # how many expired; None if the topic was created anew, so that nobody can tell


class Footer(Struct, frozen=True, kw_only=True):
    """The JSON under the key `clustertap` in a file's metadata. That of the newest file is the archive's state."""

    format: int = FORMAT_VERSION
    offsets: list[OffsetRange] = []  # what this file's rows were read from
    positions: list[Position] = []  # all before these is in this file or in earlier ones
    losses: list[Loss] = []


class _Version(Struct):
    format: int


class ArchiveFile(Struct, frozen=True):
    table: str
    topic: str
    day: date
    first: int
    last: int

    @property
    def folder(self) -> str:
        return f"{self.table}/topic={self.topic}/day={self.day}"

    @property
    def path(self) -> str:
        """The file's path within the archive."""
        return f"{self.folder}/{self.first:010}-{self.last:010}.parquet"


def list_files(directory: Path) -> tuple[list[ArchiveFile], list[ArchiveFile]]:
    """Return the current files, in order of folder and number, and the superseded ones. Raises `OSError`."""
    current: list[ArchiveFile] = []
    superseded: list[ArchiveFile] = []
    for file in sorted(_walk(directory), key=lambda file: (file.folder, file.first, -file.last)):
        covered = current and current[-1].folder == file.folder and file.last <= current[-1].last
        (superseded if covered else current).append(file)
    return current, superseded


def _walk(directory: Path) -> Iterator[ArchiveFile]:
    def fail(error: OSError) -> None:  # a folder that cannot be read must not pass for an empty one
        if not isinstance(error, FileNotFoundError):
            raise error

    for table in TABLES:
        for folder, _, names in os.walk(directory / table.name, onerror=fail, followlinks=True):
            within = os.path.relpath(folder, directory)
            for name in names:
                if match := _PATH.fullmatch(f"{within}/{name}"):
                    yield ArchiveFile(match[1], match[2], date.fromisoformat(match[3]), int(match[4]), int(match[5]))


def by_folder(files: Sequence[ArchiveFile]) -> list[list[ArchiveFile]]:
    return [list(group) for _, group in groupby(files, attrgetter("folder"))]


def newest(files: Sequence[ArchiveFile]) -> ArchiveFile:
    return max(files, key=attrgetter("last"))


def read_footers(database: Database, directory: Path, pinned: Sequence[str]) -> list[Footer]:
    """Return the footers of some files, given by the names that `Database.pin` returned."""
    query = f"SELECT file_name, value FROM parquet_kv_metadata([{literals(pinned)}]) WHERE key = {literal(FOOTER_KEY)}"
    texts = dict(database.execute(query))
    try:
        if (version := max(msgspec.json.decode(texts[name], type=_Version).format for name in pinned)) > FORMAT_VERSION:
            raise FatalError(
                f"the archive {directory} has format {version}, and this clustertap reads up to {FORMAT_VERSION}; "
                "run the newer release that wrote it"
            )
        return [msgspec.json.decode(texts[name], type=Footer) for name in pinned]
    except (KeyError, msgspec.DecodeError):
        raise FatalError(f"the archive {directory} has a file that clustertap did not write; move it away") from None


def snapshot(database: Database, directory: Path) -> tuple[dict[str, list[str]], Footer]:
    """Pin the current files, and return their names by table, with the archive's state. It takes no lock."""
    for _ in range(_SNAPSHOT_ATTEMPTS):
        try:
            files, _ = list_files(directory)
            pinned = {file: database.pin(directory / file.path) for file in files}
            # A listing that ran during a merge can have missed both the old files and the new one.
            if list_files(directory)[0] == files:
                break
        except FileNotFoundError:
            pass
        except OSError as error:
            raise FatalError(f"cannot read {error.filename}: {describe_error(error)}") from None
        database.unpin_all()
    else:
        raise FatalError(f"the files of the archive {directory} keep changing; try again")
    if not files and os.path.exists(directory / LOCK_FILE):
        raise FatalError(
            f"the archive {directory} has no records yet; wait, as `clustertap archive` stores them once a minute by "
            "default. If it stays empty, read the logs of that command and of the poller"
        )
    if not files:
        raise FatalError(f"{directory} has no archived records; give the directory that `clustertap archive` writes")
    (footer,) = read_footers(database, directory, [pinned[newest(files)]])
    return {table.name: [pinned[file] for file in files if file.table == table.name] for table in TABLES}, footer
