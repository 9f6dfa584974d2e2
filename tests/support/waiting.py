"""Waiting for a condition, so that no test sleeps for a guessed time."""

import inspect
import time

import anyio


def wait_until(predicate, timeout=60, what="the condition", *, interval=0.05):
    """Calls `predicate` until its result is true, and returns that result."""
    deadline = time.monotonic() + timeout
    while not (result := predicate()):
        _check(deadline, timeout, what)
        time.sleep(interval)
    return result


async def async_wait_until(predicate, timeout=60, what="the condition", *, interval=0.05):
    """`wait_until` that lets other tasks run. The predicate may be plain or async."""
    deadline = time.monotonic() + timeout
    while True:
        result = predicate()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        _check(deadline, timeout, what)
        await anyio.sleep(interval)


def _check(deadline, timeout, what):
    if time.monotonic() > deadline:
        raise AssertionError(f"waited {timeout} s in vain for {what}")
