"""The event loop of a command, and the signals that end it."""

import gc
import resource
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio

from pipeline.config.loader import LogConfig
from pipeline.util import log

T = TypeVar("T")

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def run_loop(main: Callable[[], Awaitable[T]], settings: LogConfig | None = None) -> T:
    """Set up the log and the interpreter, and run `main` on uvloop."""
    settings = settings or LogConfig()
    log.configure(settings.level, settings.format)
    with suppress(ValueError, OSError):  # each target holds a connection, or a descriptor for each counter
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.collect()  # what the start left behind, such as the parser of the command line
    # A poll makes many objects and no cycles, so frequent collections would only walk the baselines again and again.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    # A thread that reads sysfs gives up the GIL at each file, and by default waits 5 ms for a busy loop each time.
    sys.setswitchinterval(0.0002)
    return anyio.run(main, backend_options={"use_uvloop": True})


def run_interruptible(work: Callable[[], Awaitable[T]], settings: LogConfig | None = None) -> T:
    """Run work that has nothing to flush. SIGTERM or Ctrl-C cancels it, and then `KeyboardInterrupt` is raised."""
    results: list[T] = []

    async def main() -> None:
        with anyio.open_signal_receiver(*STOP_SIGNALS) as signals:
            async with anyio.create_task_group() as tasks:

                async def do_work() -> None:
                    results.append(await work())
                    tasks.cancel_scope.cancel()

                tasks.start_soon(do_work)
                await anext(signals)
                tasks.cancel_scope.cancel()

    run_loop(main, settings)
    if not results:
        raise KeyboardInterrupt
    return results[0]
