"""One sysfs file that is read at every poll: kept open while descriptors allow, and left alone while it fails."""

import errno
import os
import resource
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from pipeline import describe_error, steady_seconds, valid_text

_LONGEST_PAUSE_SECONDS = 900
_FAILURES_WITHOUT_PAUSE = 2


class _NoAgentError(ValueError):
    """The device has no PMA, the agent that keeps the standard port counters."""


def parse_count(text: bytes) -> int:
    if not text.strip().isdigit() or (count := int(text)) >= 2**64:
        if text.startswith(b"N/A"):
            raise _NoAgentError("it reads N/A (no PMA)")
        raise ValueError("not an unsigned 64-bit number")
    return count


def parse_state(text: bytes) -> int:
    """Parse a state such as `4: ACTIVE`. Only the number is the same on all kernels."""
    return parse_count(text.partition(b":")[0])


def parse_rate(text: bytes) -> int:
    """Parse a rate such as `2.5 Gb/sec (1X SDR)` into bytes a second."""
    gigabits = float(text.partition(b" ")[0])
    if not 0 <= gigabits < 1e9:
        raise ValueError("not a speed")
    return round(gigabits * 1e9 / 8)


def read_text(path: str) -> str:
    """Return the text of a descriptive file, or "" if it cannot be read: which ones exist varies by driver."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return valid_text(os.read(descriptor, 256).strip())
        finally:
            os.close(descriptor)
    except OSError:
        return ""


def link_name(path: str) -> str:
    """Return the last part of a symbolic link's target, or "" if there is no such link."""
    try:
        return valid_text(os.path.basename(os.readlink(path)))
    except OSError:
        return ""


def real_path(path: str, likely: str) -> str:
    """Resolve a path's links. Checking a `likely` answer takes two system calls, and resolving takes about twenty."""
    with suppress(OSError):
        if os.path.samefile(likely, path):
            return likely
    return os.path.realpath(path)


def list_names(path: str) -> list[str]:
    """Return the sorted entries of a directory, or none if it does not exist."""
    try:
        return sorted(os.listdir(path))
    except (FileNotFoundError, NotADirectoryError):
        return []


@cache
def _spare_descriptors() -> threading.Semaphore:
    """Return the budget of kept-open files: half the process's limit. Each pins a page of kernel memory."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return threading.Semaphore(4096 if limit == resource.RLIM_INFINITY else min(limit // 2, 4096))


class SysfsFile:
    """A file with one number. It closes with its last reference, so never under a thread that is stuck on it."""

    __slots__ = (
        "_descriptor",
        "_failures",
        "_may_dip",
        "_parse",
        "_retry_at",
        "_size",
        "_value",
        "error",
        "path",
        "text",
        "unsupported",
    )

    def __init__(
        self, path: str, parse: Callable[[bytes], int] = parse_count, *, may_dip: bool = False, size: int = 64
    ) -> None:
        self.path = path
        self.error = ""  # why the last read failed
        self.unsupported = False  # it has never been read, and fails as one that the device does not implement
        self._parse = parse
        self._may_dip = may_dip
        self._size = size  # the most bytes that are read
        self._descriptor: int | None = None
        self.text: bytes | None = None  # of the last good read
        self._value = 0
        self._failures = 0
        self._retry_at = 0.0

    def read(self, interval: float) -> int | None:
        """Return the value, or None after a failure. The backoff starts at `interval` and doubles."""
        if self._failures and steady_seconds() < self._retry_at:
            return None
        try:
            text = self._fetch() if self._descriptor is None else os.pread(self._descriptor, self._size, 0)
            if text != self.text:
                self._take(text)
        except (OSError, ValueError) as error:
            refused = isinstance(error, _NoAgentError) or getattr(error, "errno", 0) in (errno.EINVAL, errno.EOPNOTSUPP)
            self.unsupported = refused and self.text is None
            self._fail(describe_error(error), interval)
            return None
        if self._failures:
            self._failures, self.error = 0, ""
        return self._value

    def _take(self, text: bytes) -> None:
        value = self._parse(text)
        if self._may_dip and value < self._value:
            # The kernel adds up several counter sets at each read, and leaves out one whose query failed.
            text = self._fetch()
            value = self._parse(text)
        self.text, self._value = text, value

    def _fetch(self) -> bytes:
        if self._descriptor is not None:
            return os.pread(self._descriptor, self._size, 0)
        descriptor = os.open(self.path, os.O_RDONLY)
        if _spare_descriptors().acquire(blocking=False):
            self._descriptor = descriptor
        try:
            return os.pread(descriptor, self._size, 0)
        finally:
            if self._descriptor is None:
                os.close(descriptor)

    def _fail(self, error: str, interval: float) -> None:
        """Note a failure and back off, since some firmware writes to the kernel log at each failed read."""
        self.error = error
        self._failures += 1
        doublings = min(self._failures - _FAILURES_WITHOUT_PAUSE, 20)
        if doublings > 0:
            self._retry_at = steady_seconds() + min(interval * 2**doublings, _LONGEST_PAUSE_SECONDS)
        self.close()

    def retry(self) -> None:
        """End the backoff, so that the next read tries the file."""
        self._retry_at = 0.0

    def close(self) -> None:
        """Close the descriptor. The next read opens the file again."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
            _spare_descriptors().release()

    __del__ = close
