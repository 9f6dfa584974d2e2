"""`check`: is the config valid, and with `--probe`, does everything in it answer?"""

import os
from argparse import Namespace
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from pipeline import selfmetrics
from pipeline.cli.once import find_targets
from pipeline.cli.setup import load_config, run_loop
from pipeline.config import Config
from pipeline.errors import FatalError, SinkError, SourceError
from pipeline.settings import Duration
from pipeline.source import Target
from pipeline.text import printable

_SINK_TIMEOUT = 15.0
_MOST_AT_ONCE = 100

Probe = tuple[str, float, Callable[[], Awaitable[str]]]


def check(arguments: Namespace) -> int:
    config = load_config(arguments)
    sources = ", ".join(entry.type for entry in config.sources)
    sinks = ", ".join(entry.name for entry in config.sinks)
    print(f"{arguments.config or 'The config'} is valid: {sources} into {sinks}")
    for warning in _idle_patterns(config):
        print(f"warning: {warning}")
    return run_loop(lambda: _probe_all(config)) if arguments.probe else 0


def _idle_patterns(config: Config) -> Iterator[str]:
    """A pattern that no catalogued name fits is most likely a slip."""
    names = [metric.name for entry in config.sources for metric in entry.plugin.metrics]
    names += [event.name for entry in config.sources for event in entry.plugin.events]
    names += [metric.name for metric in selfmetrics.METRICS]
    used = [pattern for source in config.sources for pattern in (*source.config.include, *source.config.exclude)]
    used += [pattern for sink in config.sinks for pattern in (*sink.config.include, *sink.config.exclude)]
    for pattern in dict.fromkeys(used):
        if ".raw." not in pattern and not any(map(pattern.matches_name, names)):
            yield f"the pattern {pattern!r} matches no metric or event of these sources; see clustertap metrics"


async def _probe_all(config: Config) -> int:
    probes: list[Probe] = []
    results: dict[str, tuple[bool, str]] = {}
    for source in config.sources:
        targets, error = await find_targets(source)
        probes += [(target.name, max(source.context.timeout, 5), partial(_probe_target, target)) for target in targets]
        if error:
            results[f"{source.type} discovery"] = False, error
    probes += [(sink.name, _SINK_TIMEOUT, sink.plugin.build(sink.config).probe) for sink in config.sinks]
    if config.top.state_dir:
        probes.append(("state_dir", _SINK_TIMEOUT, partial(_probe_directory, config.top.state_dir)))
    results |= {name: (False, "") for name, _, _ in probes}
    limiter = anyio.Semaphore(_MOST_AT_ONCE)

    async def run(name: str, timeout: float, probe: Callable[[], Awaitable[str]]) -> None:
        async with limiter:
            try:
                with anyio.fail_after(timeout):
                    results[name] = True, await probe()
            except (SourceError, SinkError, FatalError) as error:
                results[name] = False, str(error)
            except TimeoutError:
                results[name] = False, f"no complete answer within {Duration(timeout)}; check the address and firewalls"

    async with anyio.create_task_group() as tasks:
        for probe in probes:
            tasks.start_soon(run, *probe)
    width = max(map(len, results))
    for name, (good, found) in results.items():
        print(printable(f"{'ok  ' if good else 'FAIL'}  {name:<{width}}  {found}"))
    return 0 if all(good for good, _ in results.values()) else 1


async def _probe_target(target: Target[Any]) -> str:
    try:
        return await target.probe()
    finally:
        with anyio.move_on_after(1, shield=True):
            await target.aclose()


async def _probe_directory(path: Path) -> str:
    return await anyio.to_thread.run_sync(_look_at, path)


def _look_at(path: Path) -> str:
    """It only looks, since the service may be using the directory."""
    existing = next(place for place in (path, *path.parents) if os.path.exists(place))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise FatalError(f"{existing} is no directory that this user can write to; check its mount and owner")
    space = os.statvfs(existing)
    state = "is writable" if existing == path else "will be created"
    return f"{path} {state}, with {space.f_bavail * space.f_frsize / 2**30:.1f} GiB free"
