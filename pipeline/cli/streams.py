"""The standard streams, which may be closed, full, or read by a program that has left."""

import os
import sys

from pipeline.errors import FatalError, describe_error
from pipeline.util import log


def prepare() -> None:
    """Open /dev/null in place of any closed stream, and give stdout a buffer that escapes what it cannot encode."""
    # A socket must never get the number of a closed stream: it would be sent log lines, and libuv aborts on closing it.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    if (own := sys.__stdout__) is not None and sys.stdout is own:
        # Under PYTHONUNBUFFERED, Python's own stream drops the rest of a write that Ctrl-Z cuts short.
        sys.stdout = open(1, "w", encoding=own.encoding, errors="backslashreplace", closefd=False)  # noqa: SIM115


def say(*lines: str) -> None:
    """Print a command's answer. A reader that has left, as `head` does, changes nothing: the exit code still tells."""
    if sys.stdout is None:
        raise FatalError("standard output is closed")
    try:
        print(*lines, sep="\n", flush=True)
    except ConnectionError:
        _discard_output()
    except OSError as error:
        _discard_output()
        raise FatalError(f"cannot write to standard output: {describe_error(error)}") from None


def finish() -> None:
    """Flush the log and stdout before the exit."""
    log.flush()
    try:
        if sys.stdout is not None:
            sys.stdout.flush()
    except OSError:
        _discard_output()


def _discard_output() -> None:
    """Point stdout at /dev/null. Otherwise Python tries to write the rest again at exit, and complains."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
