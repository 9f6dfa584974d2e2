"""Reads all devices off the event loop, so that one whose firmware hangs holds up no other.

A thread for each device would be simpler, but would cost a healthy host more than the reads themselves. So one thread
goes through them all, and gets company only while none is finishing. A thread that is stuck cannot be cancelled: it
keeps its device's lock, later sweeps pass that device by, and so there is never more than one such thread a device.
"""

from collections import deque
from collections.abc import Mapping

import anyio

from pipeline.threads import in_daemon_thread
from sources.rdma.device import Device, Snapshot

_ROUNDS = 16  # doubling the threads in each, far more than any host has devices


async def sweep(devices: Mapping[str, Device], seconds: float) -> dict[str, Snapshot]:
    """The snapshots of those devices that could be read in that time."""
    # If time runs out, those that were left over go first in the next sweep.
    waiting = deque(sorted(devices.items(), key=lambda item: item[1].last_read))
    snapshots: dict[str, Snapshot] = {}
    watch = anyio.CancelScope()

    async def work() -> None:
        await in_daemon_thread(lambda: _drain(waiting, snapshots))
        watch.cancel()

    try:
        with anyio.move_on_after(seconds):
            async with anyio.create_task_group() as workers:
                workers.start_soon(work)
                started = 1
                with watch:
                    while waiting:
                        finished = len(snapshots)
                        await anyio.sleep(seconds / _ROUNDS)
                        for _ in range(min(started, len(waiting)) if len(snapshots) == finished else 0):
                            workers.start_soon(work)
                            started += 1
    finally:
        waiting.clear()
    return snapshots.copy()


def _drain(waiting: deque[tuple[str, Device]], snapshots: dict[str, Snapshot]) -> None:
    while True:
        try:
            name, device = waiting.popleft()
        except IndexError:
            return
        if device.reading.acquire(blocking=False):
            try:
                snapshots[name] = device.read()
            finally:
                device.reading.release()
