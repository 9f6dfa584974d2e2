"""`run` and `top`: the pipeline, until a signal stops it."""

import math
import signal
from argparse import Namespace
from collections.abc import Callable

import anyio

from pipeline import log as logs
from pipeline import systemd
from pipeline.cli.setup import STOP_SIGNALS, load_config, only_looking, patterns, run_loop
from pipeline.config import Config, LogConfig, SinkEntry
from pipeline.errors import ConfigError, FatalError
from pipeline.log import log
from pipeline.service import Service, running
from pipeline.sink import SinkConfig, SinkPlugin
from pipeline.status import TargetStatus
from pipeline.version import VERSION


def run(arguments: Namespace) -> int:
    config = load_config(arguments)
    read_again = (lambda: load_config(arguments)) if arguments.config else None
    run_loop(lambda: serve(config, read_again=read_again), config.top.log)
    return 0


def top(arguments: Namespace) -> int:
    from pipeline.top import Top

    services: list[Service] = []

    def health() -> list[TargetStatus]:
        return [target for service in services for target in service.status().targets if target.source != "clustertap"]

    view = SinkEntry(
        "top", SinkPlugin(config=SinkConfig, build=lambda _: Top(health)), SinkConfig(**patterns(arguments))
    )

    async def watch(config: Config) -> None:
        await serve(only_looking(config, view), started=services.append)

    async def watch_simulators() -> None:
        from pipeline.cli.demo import simulated

        async with simulated(arguments.seed, {}) as config:
            await watch(config)

    config = None if arguments.demo else load_config(arguments, interval="1s")
    # The table shows each target's error, and a log line would tear it.
    run_loop(lambda: watch(config) if config else watch_simulators(), LogConfig(level="error"))
    return 0


async def serve(
    config: Config,
    *,
    read_again: Callable[[], Config] | None = None,
    started: Callable[[Service], None] = lambda _: None,
    seconds: float = math.inf,
) -> None:
    """With no file to read again, SIGHUP keeps its usual meaning: the terminal has gone."""
    with anyio.open_signal_receiver(*STOP_SIGNALS, signal.SIGHUP) as signals:
        async with anyio.create_task_group() as tasks:
            async with running(config) as service:
                started(service)
                sources = ", ".join(dict.fromkeys(entry.type for entry in config.sources))
                log.info("clustertap %s polls %s into %s", VERSION, sources, ", ".join(s.name for s in config.sinks))
                tasks.start_soon(systemd.feed_watchdog)
                systemd.notify("READY=1")
                with anyio.move_on_after(seconds):
                    while await anext(signals) is signal.SIGHUP and read_again:
                        await _reload(service, read_again)
                systemd.notify("STOPPING=1")
            tasks.cancel_scope.cancel()


async def _reload(service: Service, read_again: Callable[[], Config]) -> None:
    systemd.notify_reloading()
    try:
        config = read_again()
        await service.reload(config)
    except (ConfigError, FatalError) as error:
        log.error("not reloaded, so the old config stays in force: %s", error)
    else:
        logs.configure(config.top.log.level, config.top.log.format)
        log.info("reloaded the config")
    systemd.notify("READY=1")
