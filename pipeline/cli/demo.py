"""`demo` and `simulate`: the simulators, with their faults staged on a script."""

import math
import sys
import tempfile
from argparse import Namespace
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
import msgspec
from msgspec.structs import replace

from pipeline import plugins
from pipeline.cli.highlights import Highlights
from pipeline.cli.run import serve
from pipeline.cli.setup import flag_tables, parse_flag, parse_flags, patterns, run_loop, until_signal
from pipeline.config import Config, SinkEntry
from pipeline.errors import FatalError
from pipeline.log import log
from pipeline.settings import Address, Duration
from pipeline.simulator import Simulator, Site
from pipeline.text import describe

_STEP_SECONDS = 0.1
_PORTS_PER_SIMULATOR = 10
_DEMO_REPEATS_AFTER = 60.0
_SIMULATE_REPEATS_AFTER = 600.0


def demo(arguments: Namespace) -> int:
    seconds = parse_flag(Duration.parse, "--duration", arguments.duration) if arguments.duration else math.inf
    filters = patterns(arguments)

    async def main() -> None:
        async with simulated(arguments.seed, flag_tables(arguments)) as config:
            sinks = tuple(replace(entry, config=replace(entry.config, **filters)) for entry in config.sinks)
            if sys.stdout.isatty() and not (arguments.all or arguments.include):
                log.info("showing each system's busiest counter, flags and some events; --all shows every record")
                sinks = tuple(_highlighted(entry) if entry.type == plugins.default_sink() else entry for entry in sinks)
            await serve(replace(config, sinks=sinks), seconds=seconds)

    run_loop(main)
    return 0


def _highlighted(entry: SinkEntry) -> SinkEntry:
    return replace(entry, plugin=replace(entry.plugin, build=lambda config: Highlights(entry.plugin.build(config))))


def simulate(arguments: Namespace) -> int:
    address = parse_flag(Address.parse, "--listen", arguments.listen)

    async def main() -> None:
        site = Site(arguments.directory.absolute(), address.host, address.port)
        async with _serving(arguments.seed, site, _SIMULATE_REPEATS_AFTER) as tables:
            for name, table in tables.items():
                print(f"[[sources.{name}]]", *(f"{key} = {_toml(value)}" for key, value in table.items()), "", sep="\n")
            print(end="", flush=True)
            await anyio.sleep_forever()

    run_loop(lambda: until_signal(main))
    return 0


def _toml(value: object) -> str:
    """Text, numbers, booleans and lists of them are written alike in JSON and TOML."""
    return msgspec.json.encode(value).decode()


@asynccontextmanager
async def simulated(seed: int, document: Mapping[str, Any]) -> AsyncIterator[Config]:
    """Run every simulator, and give the config that polls them."""
    with tempfile.TemporaryDirectory(prefix="clustertap-demo-") as directory:
        async with _serving(seed, Site(Path(directory)), _DEMO_REPEATS_AFTER) as tables:
            yield parse_flags({"interval": "1s", "hostname": "demo", **document, "sources": tables})


@asynccontextmanager
async def _serving(seed: int, first: Site, period: float) -> AsyncIterator[dict[str, dict[str, object]]]:
    simulators: dict[str, Simulator] = {
        name: plugins.load("simulators", name)(seed) for name in plugins.names("simulators")
    }
    async with AsyncExitStack() as stack:
        tables = {}
        for number, (name, simulator) in enumerate(simulators.items()):
            site = Site(first.directory / name, first.host, first.port and first.port + number * _PORTS_PER_SIMULATOR)
            try:
                site.directory.mkdir(parents=True, exist_ok=True)
                tables[name] = await stack.enter_async_context(simulator.serve(site))
            except OSError as error:
                raise FatalError(f"cannot simulate {name} in {site.directory}: {describe(error)}") from None
        tasks = await stack.enter_async_context(anyio.create_task_group())
        for name, simulator in simulators.items():
            tasks.start_soon(_advance, simulator)
            tasks.start_soon(_stage, name, simulator, period)
        yield tables
        tasks.cancel_scope.cancel()


async def _advance(simulator: Simulator) -> None:
    last = anyio.current_time()
    while True:
        await anyio.sleep(_STEP_SECONDS)
        now = anyio.current_time()
        simulator.advance(min(now - last, 5))  # after a suspend, do not catch up on hours
        last = now


async def _stage(name: str, simulator: Simulator, period: float) -> None:
    while True:
        start = anyio.current_time()
        for second, fault in simulator.demo_script:
            await anyio.sleep_until(start + second)
            log.info("staged in the %s simulator: %s", name, simulator.inject(fault))
        await anyio.sleep_until(start + period)
