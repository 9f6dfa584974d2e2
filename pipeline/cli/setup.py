"""What the commands share: a config from a file or flags, and an event loop that ends on a signal."""

import gc
import resource
import signal
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import anyio
from msgspec.structs import replace

from pipeline import config, log, plugins
from pipeline.cli.arguments import UsageError
from pipeline.config import Config, SinkEntry
from pipeline.errors import ConfigError
from pipeline.filters import Pattern
from pipeline.settings import Duration

T = TypeVar("T")


def flag_tables(arguments: Namespace) -> dict[str, Any]:
    """The config document that the flags stand for."""
    document: dict[str, Any] = {}
    for flag in plugins.flags():
        if (value := getattr(arguments, flag.name, None)) is not None:
            section, kind = flag.table.split(".")
            table = document.setdefault(section, {}).setdefault(kind, {})
            if flag.key:
                table[flag.key] = value
    return document


def parse_flags(document: dict[str, Any]) -> Config:
    try:
        return config.parse(document, Path.cwd())
    except ConfigError as error:
        names = {f"{flag.table}.{flag.key}": flag.name for flag in plugins.flags()} | {"interval": "--interval"}
        raise ConfigError(names.get(error.key, error.key), error.message) from None


def load_config(arguments: Namespace, *, interval: str | None = None) -> Config:
    """`interval` is the default for flags. With a file, `--interval` replaces its top-level one."""
    document = flag_tables(arguments)
    overrides = {"interval": arguments.interval} if arguments.interval else {}
    if arguments.config and document:
        raise UsageError("give either a config file or flags for sources and sinks, not both")
    if arguments.config:
        return config.read(arguments.config, overrides)
    if "sources" not in document:
        flags = ", ".join(flag.name for flag in plugins.flags() if flag.table.startswith("sources"))
        raise UsageError(f"there is nothing to poll; give -c FILE or one of {flags}, or try: clustertap demo")
    return parse_flags(document | ({"interval": interval} if interval else {}) | overrides)


def parse_flag(parse: Callable[[str], T], flag: str, text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def patterns(arguments: Namespace) -> dict[str, Any]:
    """`--include` and `--exclude`, as the config keys of those names."""
    return {
        key: tuple(parse_flag(Pattern.parse, f"--{key}", text) for text in getattr(arguments, key))
        for key in ("include", "exclude")
    }


def default_sink(arguments: Namespace) -> SinkEntry:
    plugin = plugins.load("sinks", plugins.default_sink())
    return SinkEntry(plugins.default_sink(), plugin, plugin.config(**patterns(arguments)))


def only_looking(loaded: Config, sink: SinkEntry) -> Config:
    """The same sources, but nothing is stored, served or sent, so it can run beside the service."""
    top = replace(loaded.top, state_dir=None, group=None, admin=None, shutdown_timeout=Duration(1))
    sources = tuple(replace(entry, config=replace(entry.config, heartbeat=None)) for entry in loaded.sources)
    return Config(top, sources, (sink,))


def run_loop(main: Callable[[], Awaitable[T]], settings: config.LogConfig | None = None) -> T:
    settings = settings or config.LogConfig()
    log.configure(settings.level, settings.format)
    with suppress(ValueError, OSError):  # each target holds a connection, or a descriptor for each counter
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A poll makes many objects and no cycles, so frequent collections would only walk the baselines again and again.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    return anyio.run(main, backend_options={"use_uvloop": True})


STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


async def until_signal(work: Callable[[], Awaitable[None]]) -> None:
    """Run `work` until it ends, or until SIGTERM or Ctrl-C."""
    with anyio.open_signal_receiver(*STOP_SIGNALS) as signals:
        async with anyio.create_task_group() as tasks:

            async def watch() -> None:
                await anext(signals)
                tasks.cancel_scope.cancel()

            tasks.start_soon(watch)
            await work()
            tasks.cancel_scope.cancel()
